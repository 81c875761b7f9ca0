"""A comparison that, unlike `==`, tells 1 from 1.0 from True and one key order from another."""

import collections
import dataclasses
import datetime
import decimal
import enum
import reprlib

_COMPARED_BY_EQUALITY = (str, int, bool, bytes, type(None))
_COMPARED_BY_REPR = (float, decimal.Decimal, datetime.datetime, datetime.time)


def assert_same(actual, expected):
    """Fail, naming the path, unless the values are equal and of the same types throughout."""
    __tracebackhide__ = True
    difference = _difference(actual, expected)
    if difference is not None:
        raise AssertionError(f"value{difference}")


def _difference(actual, expected):
    kind = type(expected)
    if type(actual) is not kind:
        return f" is of type {type(actual).__name__}, expected {kind.__name__}"
    if kind in _COMPARED_BY_EQUALITY:
        same = actual == expected
    elif kind in _COMPARED_BY_REPR:
        same = repr(actual) == repr(expected)
    elif (parts := _parts(expected)) is not None:
        return _difference_in_parts(_parts(actual), parts)
    else:
        same = actual == expected
    return None if same else f" is {reprlib.repr(actual)}, expected {reprlib.repr(expected)}"


def _difference_in_parts(actual, expected):
    if len(actual) != len(expected):
        return f" has {len(actual)} parts, expected {len(expected)}"
    for (actual_label, actual_part), (label, part) in zip(actual, expected, strict=True):
        if _difference(actual_label, label) is not None:
            return f" has the key {actual_label!r} where {label!r} was expected"
        if (difference := _difference(actual_part, part)) is not None:
            return f"[{label!r}]{difference}"
    return None


def _parts(value):
    """Return a container's labelled parts, or None for any other value."""
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, (list, tuple)):
        return list(enumerate(value))
    if isinstance(value, (set, frozenset)):
        return list(enumerate(sorted(value, key=repr)))
    if isinstance(value, collections.deque):
        return [("maxlen", value.maxlen), *enumerate(value)]
    if isinstance(value, enum.Enum):
        return None
    if dataclasses.is_dataclass(value):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    if hasattr(value, "model_fields_set"):
        return [("model_fields_set", value.model_fields_set), *value]
    if hasattr(value, "dtype"):
        return [("dtype", value.dtype.str), ("shape", value.shape), ("bytes", value.tobytes())]
    return None

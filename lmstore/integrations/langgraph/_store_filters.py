"""Turns the `filter` of a search, and a condition on namespaces, into a predicate."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from numbers import Number
from typing import Any

import orjson

from lmstore import InvalidArgumentError, Placeholder
from lmstore.extension.toolkit import is_model

Predicate = Callable[[Any], bool]


def as_json_types(value: Any) -> Any:
    """Convert a value to JSON's types where possible. Filters and the index see this form."""
    if value is None or type(value) in (str, int, float, bool):
        return value
    if isinstance(value, Mapping) or is_model(type(value)):
        return {key: as_json_types(member) for key, member in dict(value).items()}
    if isinstance(value, list | tuple):
        return list(map(as_json_types, value))
    if isinstance(value, Placeholder):
        return as_json_types(value.fields)
    try:
        return orjson.loads(orjson.dumps(value))
    except orjson.JSONEncodeError:
        return value


def _ordering(compare: Callable[[Any, Any], bool]) -> Callable[[Any, Any], bool]:
    def is_in_order(value: Any, bound: Any) -> bool:
        try:
            if isinstance(value, str) == isinstance(bound, str):
                return isinstance(value, str | Number) and compare(value, bound)
            return compare(float(value), float(bound))
        except (TypeError, ValueError, ArithmeticError):
            return False  # One item of another type must not fail a search.

    return is_in_order


_OPERATORS: dict[str, Callable[[Any, Any], bool]] = {
    "$eq": operator.eq,
    "$ne": operator.ne,
    "$gt": _ordering(operator.gt),
    "$gte": _ordering(operator.ge),
    "$lt": _ordering(operator.lt),
    "$lte": _ordering(operator.le),
}


def _field(value: Any, name: str) -> Any:
    """A name that is not a key is a dotted path. What is missing counts as None."""
    for step in [name] if name in value else str(name).split("."):
        value = as_json_types(value.get(step)) if isinstance(value, dict) else None
    return value


def compile_filter(wanted: dict[str, Any]) -> Predicate:
    """Return a filter's predicate, or raise if it has an unknown operator."""
    tests = [(name, _compile_value(value)) for name, value in wanted.items()]
    return lambda value: (
        isinstance(value, dict) and all(test(_field(value, name)) for name, test in tests)
    )


def _compile_value(wanted: Any) -> Predicate:
    if isinstance(wanted, list):
        tests = list(map(_compile_value, wanted))
        return lambda value: (
            isinstance(value, list)
            and len(value) == len(tests)
            and all(test(item) for test, item in zip(tests, value, strict=True))
        )
    if not isinstance(wanted, dict):
        return lambda value: bool(value == wanted)
    if not any(str(name).startswith("$") for name in wanted):
        return compile_filter(wanted)
    if unknown := wanted.keys() - _OPERATORS.keys():
        raise InvalidArgumentError(
            f"Unsupported operator: {min(unknown)}. A filter may use {', '.join(_OPERATORS)}"
        )
    return lambda value: all(_OPERATORS[name](value, bound) for name, bound in wanted.items())


def compile_condition(match_type: str, path: Sequence[str]) -> Predicate:
    if match_type not in ("prefix", "suffix"):
        raise InvalidArgumentError(f"Unsupported match type: {match_type}")
    step = 1 if match_type == "prefix" else -1
    return lambda namespace: (
        len(namespace) >= len(path)
        and all(
            wanted in ("*", label)
            for wanted, label in zip(path[::step], namespace[::step], strict=False)
        )
    )

"""The change detector: has a value changed since it was packed? See csrc/python/trace.h.

The answer is exact about types, order and edits made in place. A value always counts as changed if
it holds anything but built-in scalars, dicts, lists, tuples and the classes of its `TraceOptions`.
"""

# Annotations are not postponed in the modules that `open` imports and that define a NamedTuple:
# it would compile them, and a process's first `compile()` takes a few percent of the import.

import sys
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone
from enum import IntEnum
from typing import Any, NamedTuple, TypeAlias

from lmstore.codec._objects import (
    Layout,
    is_unchanged,
    make_layout,
    repack,
    size_of_trace,
    take_trace,
)
from lmstore.codec._objects import copy_traced as copy_traced
from lmstore.codec.native import Buffer

_SMALL_BUFFER = 32 * 1024  # A buffer grows faster while it is small.
_EMPTY = memoryview(b"")


class Rule(IntEnum):
    """How the instances of an immutable class are compared. csrc/python/leaves.h has the same."""

    BY_IDENTITY = 1  # Only the same object is unchanged. A frozenset's items must be immutable.
    BY_REPR = 2  # So is one with the same `repr`, which must show all of it and be written in C.
    BY_CLOCK = 3  # A datetime or time, whose zone must be immutable.
    BY_VALUE = 4  # An enum's member: by identity, and its value must be immutable.
    BY_ITEMS = 5  # A subclass of tuple that holds nothing but its items.


# A class is immutable and has a `Rule`, or is traced by the attributes of its `Layout`.
Rules: TypeAlias = dict[type, Rule | Layout]

STANDARD_RULES: Rules = {
    **dict.fromkeys((complex, frozenset), Rule.BY_IDENTITY),
    **dict.fromkeys((date, timedelta, timezone), Rule.BY_REPR),
    **dict.fromkeys((datetime, time), Rule.BY_CLOCK),
}
# The rules of classes that are slow to import, by module and name.
_RULES_BY_NAME = {
    ("decimal", "Decimal"): Rule.BY_REPR,
    ("pathlib", "PosixPath"): Rule.BY_IDENTITY,
    ("pydantic_core", "TzInfo"): Rule.BY_IDENTITY,
    ("uuid", "UUID"): Rule.BY_IDENTITY,
    ("zoneinfo", "ZoneInfo"): Rule.BY_IDENTITY,  # Its `repr` hides that it was read from a file.
}


def rule_of_immutable(cls: type) -> Rule | Layout:
    """Return how to trace an immutable class for lmstore's own codec."""
    name = cls.__module__, cls.__qualname__
    if name == ("uuid", "UUID"):
        return make_layout(cls, ("int",))  # Pickle would also keep `is_safe`.
    return _RULES_BY_NAME.get(name, Rule.BY_IDENTITY)


class TraceOptions(NamedTuple):
    """What the detector may assume about a packing function."""

    # The models whose bytes depend only on their fields, extras, private attributes and set of
    # assigned fields: a set of exact classes, or one base class.
    models: set[type] | type | None
    # A value of this class packs the same whichever of its fields were assigned.
    ignore_fields_set_of: type | None = None
    # Pack a private copy of the value, so that no other thread can change it meanwhile. Otherwise
    # the value itself is packed, and is compared with its trace once more afterwards.
    packs_copies: bool = False
    # How to trace other exact classes. Entries may be added, but never replaced or removed.
    # With None, nothing at all is traced.
    rules: Rules | None = {}  # noqa: RUF012

    def with_immutable_types(self) -> "TraceOptions":
        """Return options that also trace the usual immutable types that have been imported."""
        rules = STANDARD_RULES.copy()
        for (module, name), rule in _RULES_BY_NAME.items():
            if cls := getattr(sys.modules.get(module), name, None):
                rules[cls] = rule
        return self._replace(rules=rules)


def model_base() -> type | None:
    """Return Pydantic's `BaseModel` if it has been imported."""
    return getattr(sys.modules.get("pydantic.main"), "BaseModel", None)


class PackedValue:
    """A value's bytes, and a trace of what it held when it was packed."""

    __slots__ = ("_trace", "packed")

    def __init__(self, value: Any, options: TraceOptions, pack: Callable[[Any], bytes]) -> None:
        trace, to_pack = take_trace(value, options)
        self.packed = pack(to_pack)
        self._trace = trace if options.packs_copies or is_unchanged(value, trace) else None

    def matches(self, value: Any) -> bool:
        """Return True only if `value` would pack to the same bytes."""
        return is_unchanged(value, self._trace)

    @property
    def memory(self) -> int:
        """The bytes that this object keeps alive."""
        return len(self.packed) + (size_of_trace(self._trace) if self._trace else 0)


class Template:
    """`copy_traced(trace)` copies the value as it is now. False if that cannot be traced."""

    __slots__ = ("memory", "trace")

    def __init__(self, value: Any, options: TraceOptions) -> None:
        self.trace, _ = take_trace(value, options)
        self.memory = size_of_trace(self.trace) if is_unchanged(value, self.trace) else 0

    def __bool__(self) -> bool:
        return bool(self.memory)


class PackedList:
    """The items of a list, packed end to end. An update packs only the new and changed ones.

    While the list only grows, its versions share one append-only buffer. So an earlier `packed`
    stays valid, and a queued write holds only what it added. An instance serves one caller at a
    time, and must be dropped if an update raises.
    """

    __slots__ = ("_buffer", "_traces", "count", "memory", "packed")

    def __init__(self) -> None:
        self._traces: list[object] = []
        self._buffer = self.packed = _EMPTY
        self.count = 0
        self.memory = 0  # The bytes that this object keeps alive.

    def update(
        self, items: list[Any], options: TraceOptions, pack: Callable[[list[Any]], bytes]
    ) -> bytes | None:
        """Make `packed` hold `items`. Return what was appended, or None if it was replaced.

        `pack` gets the changed items, and returns one msgpack value for each, end to end.
        """
        old, buffer = self.packed, self._buffer
        # The new bytes are the first `kept` of the old ones, followed by `rest`.
        kept, rest, memory = repack(items, self._traces, old.obj, options, pack)
        start, size = len(old), kept + len(rest)
        # An item that cannot be traced is packed every time, but often to the same bytes.
        if start and (kept == start or rest.startswith(old[kept:])):
            added = rest[start - kept :]
            if size > len(buffer):
                spare = max(size // 4, min(3 * size, _SMALL_BUFFER))
                buffer = memoryview(bytearray(size + spare))
                buffer[:start] = old
            if added:
                buffer[start:size] = added
        else:
            added = None
            buffer = memoryview(b"".join((old[:kept], rest)) if kept else rest)
        self._buffer, self.packed = buffer, buffer[:size]
        self.count, self.memory = len(self._traces), memory + len(buffer)
        return added


def added_to(old: Buffer, new: Buffer) -> memoryview | None:
    """Return what `new` appends to `old`, if it is quick to tell that it only appends.

    It is for two views of one `PackedList`'s buffer, and for bytes.
    """
    if isinstance(old, memoryview) and isinstance(new, memoryview) and old.obj is new.obj:
        return new[len(old) :] if len(old) <= len(new) else None
    return memoryview(new)[len(old) :] if isinstance(new, bytes) and new.startswith(old) else None

"""Spares serializing again what has not changed since a thread's last checkpoint.

Every write reads all of a value's content and types anew, so an edit made in place is always
seen. The graph runs on while a checkpoint is saved, so a value is read once more after it has
been serialized, and is remembered only if it did not change in between.
"""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from pickle import Pickler
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeAlias

from lmstore.codec.native import Buffer
from lmstore.codec.traces import Trace, count_unchanged, model_base, take_trace
from lmstore.forking import ForkAware
from lmstore.revisions.growth import grow

MAX_BYTES = 32 * 2**20
_ENTRY_SIZE = 500
_WORTH_REMEMBERING = 4
# Past so many times the size of a write, most of what a thread remembers is dead.
_MAX_PIECES_RATIO, _MAX_LAST_RATIO = 6, 16
_SLACK = 256 * 1024

Serialize: TypeAlias = Callable[[Any], bytes]


def is_model(value: object) -> bool:
    return (base := model_base()) is not None and issubclass(type(value), base)


def _fingerprint(value: Any) -> bytes | None:
    """Return a pickle, if there is one. It is only compared: never stored, never loaded."""
    frames: list[bytes] = []
    pickler = Pickler(SimpleNamespace(write=frames.append), 4)
    pickler.fast = True  # No memo, so that equal content gives equal bytes.
    try:
        if is_model(value):  # Without its set of given fields, which loading changes.
            value = vars(value), value.__pydantic_extra__, value.__pydantic_private__
        pickler.dump(value)
    except Exception:
        return None
    return b"".join(frames)


class Traced(NamedTuple):
    """A list as it was written."""

    traces: list[Trace]
    pieces: list[bytes]


def serialize_changes(values: list[Any], old: Traced | None, serialize: Serialize) -> Traced:
    """Serialize just the values that `old` does not hold."""
    if len(values) < _WORTH_REMEMBERING:
        return Traced([], list(map(serialize, values)))
    old, new = old or Traced([], []), Traced([], [])
    positions: dict[bytes, int] | None = None
    at = 0
    while True:
        end = at + count_unchanged(values, len(new.pieces), old.traces, at)
        new.traces.extend(old.traces[at:end])
        new.pieces.extend(old.pieces[at:end])
        if len(new.pieces) == len(values):
            return new
        value = values[len(new.pieces)]
        trace, piece = take_trace(value), serialize(value)
        new.traces.append(trace if count_unchanged([value], 0, [trace], 0) else None)
        new.pieces.append(piece)
        at = end + 1
        if end < len(old.pieces) and piece != old.pieces[end]:
            # If the value has moved, so have those that follow it.
            positions = positions or {known: i for i, known in enumerate(old.pieces, 1)}
            at = positions.get(piece, at)


class Last(NamedTuple):
    """A value as it was last written: its lists in order, all its pieces, and those joined."""

    lists: list[Traced]
    pieces: list[bytes]
    packed: memoryview

    @property
    def weight(self) -> int:
        # The buffer, the pieces, and the text that the traces keep alive.
        return len(self.packed) * 7 // 2 + len(self.pieces) * _ENTRY_SIZE


class Reuse:
    """The serialized values of one thread. An entry is true whoever made it, so none is locked."""

    def __init__(self, serde: object) -> None:
        self.serde = serde
        self._last: dict[Hashable, Last] = {}
        self._pieces: dict[tuple[type, bytes], bytes] = {}
        self._pieces_weight = 0
        self._peak = 0

    def piece(self, value: Any, serialize: Serialize) -> bytes:
        """Give equal content the same bytes wherever it is, though the serializer would not."""
        if (fingerprint := _fingerprint(value)) is None:
            return serialize(value)
        key = type(value), fingerprint
        if (piece := self._pieces.get(key)) is None:
            piece = serialize(value)
            if _fingerprint(value) == fingerprint:
                self._pieces_weight += _ENTRY_SIZE + len(fingerprint) + len(piece)
                # Another thread may be storing the same value, and the two must agree.
                piece = self._pieces.setdefault(key, piece)
        return piece

    def lists_at(self, where: Hashable) -> list[Traced]:
        last = self._last.get(where)
        return last.lists if last else []

    def join(self, where: Hashable, lists: list[Traced], pieces: list[bytes]) -> Buffer:
        """Lay pieces end to end. If they only add to the last ones, the store needs no diff."""
        if len(pieces) < _WORTH_REMEMBERING:
            return b"".join(pieces)
        old = self._last.pop(where, None)  # Taking it keeps other threads from growing it too.
        if old and pieces[: len(old.pieces)] == old.pieces:
            packed = grow(old.packed, b"".join(pieces[len(old.pieces) :]))
        else:
            packed = memoryview(b"".join(pieces))
        self._last[where] = Last(lists, pieces, packed)
        return packed

    def trim(self, size: int, pieces: int) -> int:
        """Note what a write used, let go of what is mostly dead, and return the weight left."""
        self._peak = max(self._peak, size + pieces * _ENTRY_SIZE)
        if self._pieces_weight > _MAX_PIECES_RATIO * self._peak + _SLACK:
            self._pieces, self._pieces_weight, self._peak = {}, 0, 0
        weight = sum(last.weight for last in self._last.copy().values())
        if weight > max(_MAX_LAST_RATIO * self._peak, MAX_BYTES):
            self._last, weight = {}, 0
        return weight + self._pieces_weight


class Reuses(ForkAware):
    """By thread. Bounded in bytes, except that the latest thread stays whatever its size."""

    def __init__(self) -> None:
        self.clear()
        self.watch_forks()

    def clear(self) -> None:
        self._held: OrderedDict[str, tuple[Reuse, int]] = OrderedDict()
        self._lock = threading.Lock()
        self.weight = 0

    def after_fork_in_child(self) -> None:
        self.clear()

    def get(self, thread_id: str, serde: object) -> Reuse:
        with self._lock:
            reuse, weight = self._held.get(thread_id, (None, 0))
            if reuse is None or reuse.serde is not serde:
                reuse = Reuse(serde)
                self._held[thread_id] = reuse, weight
            return reuse

    def keep(self, thread_id: str, reuse: Reuse, weight: int) -> None:
        weight += 2 * _ENTRY_SIZE + len(thread_id)
        with self._lock:
            self.weight += weight - self._held.pop(thread_id, (None, 0))[1]
            self._held[thread_id] = reuse, weight
            while self.weight > MAX_BYTES and len(self._held) > 1:
                self.weight -= self._held.popitem(last=False)[1][1]

    def forget(self, thread_id: str) -> None:
        with self._lock:
            self.weight -= self._held.pop(thread_id, (None, 0))[1]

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
# Past this many times a write's size, most of the remembered pieces are dead.
_MAX_PIECES_RATIO = 6
_PIECES_SLACK = 256 * 1024

Serialize: TypeAlias = Callable[[Any], bytes]


def is_model(value: object) -> bool:
    return (base := model_base()) is not None and issubclass(type(value), base)


def _fingerprint(value: Any) -> bytes | None:
    """Return a pickle, which is only compared: never stored, never loaded. None if there is none."""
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


class _Traced(NamedTuple):
    """A list as it was last written."""

    traces: list[Trace]
    pieces: list[bytes]


class _Joined(NamedTuple):
    pieces: list[bytes]
    packed: memoryview


class Reuse:
    """The serialized values of one thread. An entry is true whoever made it, so none is locked."""

    def __init__(self, serde: object) -> None:
        self.serde = serde
        self._lists: dict[Hashable, _Traced] = {}
        self._joined: dict[Hashable, _Joined] = {}
        self._list_weights: dict[Hashable, int] = {}
        self._pieces: dict[tuple[type, bytes], bytes] = {}
        self._pieces_weight = 0
        self._peak = 0

    @property
    def weight(self) -> int:
        return self._pieces_weight + sum(list(self._list_weights.values()))

    def piece(self, value: Any, serialize: Serialize) -> bytes:
        """Give equal content the same bytes wherever it is, though the serializer would not."""
        if (fingerprint := _fingerprint(value)) is None:
            return serialize(value)
        key = type(value), fingerprint
        if (piece := self._pieces.get(key)) is None:
            piece = serialize(value)
            if _fingerprint(value) == fingerprint:
                self._pieces[key] = piece
                self._pieces_weight += _ENTRY_SIZE + len(fingerprint) + len(piece)
        return piece

    def pieces(self, where: Hashable, values: list[Any], serialize: Serialize) -> list[bytes]:
        """Serialize the values that the last list at `where` did not hold."""
        if len(values) < _WORTH_REMEMBERING:
            return list(map(serialize, values))
        old, new = self._lists.get(where) or _Traced([], []), _Traced([], [])
        positions: dict[bytes, int] | None = None
        at = 0
        while True:
            end = at + count_unchanged(values, len(new.pieces), old.traces, at)
            new.traces.extend(old.traces[at:end])
            new.pieces.extend(old.pieces[at:end])
            if len(new.pieces) == len(values):
                break
            value = values[len(new.pieces)]
            trace, piece = take_trace(value), serialize(value)
            new.traces.append(trace if count_unchanged([value], 0, [trace], 0) else None)
            new.pieces.append(piece)
            at = end + 1
            if end < len(old.pieces) and piece != old.pieces[end]:
                # If the value has moved, so have those that follow it.
                positions = positions or {known: i for i, known in enumerate(old.pieces, 1)}
                at = positions.get(piece, at)
        self._lists[where] = new
        return new.pieces

    def join(self, where: Hashable, pieces: list[bytes]) -> Buffer:
        """Lay pieces end to end. If they only add to the last ones, the store needs no diff."""
        if len(pieces) < _WORTH_REMEMBERING:
            return b"".join(pieces)
        old = self._joined.pop(where, None)  # Taking it keeps other threads from growing it too.
        if old and pieces[: len(old.pieces)] == old.pieces:
            packed = grow(old.packed, b"".join(pieces[len(old.pieces) :]))
        else:
            packed = memoryview(b"".join(pieces))
        self._joined[where] = _Joined(pieces, packed)
        # The buffer, the pieces, and the text that their traces keep alive.
        self._list_weights[where] = len(packed) * 7 // 2 + len(pieces) * _ENTRY_SIZE
        return packed

    def trim(self, size: int, pieces: int) -> None:
        """Note what a write used, and let go of the pieces once most of them are dead."""
        self._peak = max(self._peak, size + pieces * _ENTRY_SIZE)
        if self._pieces_weight > _MAX_PIECES_RATIO * self._peak + _PIECES_SLACK:
            self._pieces, self._pieces_weight, self._peak = {}, 0, 0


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
        held = self._held.get(thread_id)
        return held[0] if held and held[0].serde is serde else Reuse(serde)

    def keep(self, thread_id: str, reuse: Reuse) -> None:
        weight = reuse.weight + 4 * _ENTRY_SIZE + len(thread_id)
        with self._lock:
            self.weight += weight - self._held.pop(thread_id, (None, 0))[1]
            self._held[thread_id] = reuse, weight
            while self.weight > MAX_BYTES and len(self._held) > 1:
                self.weight -= self._held.popitem(last=False)[1][1]

    def forget(self, thread_id: str) -> None:
        with self._lock:
            self.weight -= self._held.pop(thread_id, (None, 0))[1]

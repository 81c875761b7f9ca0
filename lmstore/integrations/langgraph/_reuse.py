"""Spares serializing again what has not changed since a thread's last checkpoint.

Every write reads all of a value's content and types anew, so an edit made in place is always
seen. The graph runs on while a checkpoint is saved, so a value is read once more after it has
been serialized, and is remembered only if it did not change in between.
"""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeAlias

from lmstore.codec.native import Buffer
from lmstore.codec.traces import Trace, count_unchanged, model_base, take_trace
from lmstore.forking import ForkAware
from lmstore.integrations.langgraph._records import Typed
from lmstore.revisions.growth import grow

MAX_BYTES = 32 * 2**20
_ENTRY_SIZE = 500
_WORTH_REMEMBERING = 4
# Past so many times the size of a write, most of what a thread remembers is dead.
_MAX_ENCRYPTED_RATIO, _MAX_LAST_RATIO = 6, 16
_SLACK = 256 * 1024

Serialize: TypeAlias = Callable[[Any], bytes]


def is_model(value: object) -> bool:
    return (base := model_base()) is not None and issubclass(type(value), base)


class Traced(NamedTuple):
    """A list as it was written."""

    traces: list[Trace]
    pieces: list[bytes]


_NOTHING = Traced([], [])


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
        self._short = _NOTHING
        self._last: dict[Hashable, Last] = {}
        self._encrypted: dict[bytes, Typed] = {}
        self._encrypted_weight = 0
        self._peak = 0

    def encrypt(self, plaintext: bytes, encrypt: Callable[[bytes], Typed]) -> Typed:
        """Give equal content the same ciphertext, wherever in the thread it is."""
        plaintext = bytes(plaintext)
        if (encrypted := self._encrypted.get(plaintext)) is None:
            # Another thread may be storing the same value, and the two must agree.
            encrypted = self._encrypted.setdefault(plaintext, encrypt(plaintext))
            self._encrypted_weight += _ENTRY_SIZE + 2 * len(plaintext)
        return encrypted

    def serialize_changes(
        self, values: list[Any], old: Traced | None, serialize: Serialize
    ) -> Traced:
        """Serialize just the values that neither `old` nor the last short list holds."""
        if len(values) < _WORTH_REMEMBERING:
            new = Traced([], [])
            for value in values:
                self._add(new, value, serialize)
            self._short = new
            return new
        old, new = old or _NOTHING, Traced([], [])
        positions: dict[bytes, int] | None = None
        at = 0
        while True:
            end = at + count_unchanged(values, len(new.pieces), old.traces, at)
            new.traces.extend(old.traces[at:end])
            new.pieces.extend(old.pieces[at:end])
            if len(new.pieces) == len(values):
                return new
            piece = self._add(new, values[len(new.pieces)], serialize)
            at = end + 1
            if end < len(old.pieces) and piece != old.pieces[end]:
                # If the value has moved, so have those that follow it.
                positions = positions or {known: i for i, known in enumerate(old.pieces, 1)}
                at = positions.get(piece, at)

    def _add(self, new: Traced, value: Any, serialize: Serialize) -> bytes:
        # A new message comes first as a node's write, and then in the checkpoint.
        short = self._short
        for at in range(len(short.traces)):
            if count_unchanged([value], 0, short.traces, at):
                trace, piece = short.traces[at], short.pieces[at]
                break
        else:
            trace, piece = take_trace(value), serialize(value)
            if not count_unchanged([value], 0, [trace], 0):
                trace = None
        new.traces.append(trace)
        new.pieces.append(piece)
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
        if self._encrypted_weight > _MAX_ENCRYPTED_RATIO * self._peak + _SLACK:
            self._encrypted, self._encrypted_weight, self._peak = {}, 0, 0
        weight = sum(last.weight for last in self._last.copy().values())
        if weight > max(_MAX_LAST_RATIO * self._peak, MAX_BYTES):
            self._last, weight = {}, 0
        return weight + self._encrypted_weight + 2 * sum(map(len, self._short.pieces))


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

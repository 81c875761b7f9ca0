"""What a store remembers of the sessions that it wrote lately. Forgetting only costs a read."""

from __future__ import annotations

import threading
from collections import OrderedDict

from lmstore.codec.native import Buffer
from lmstore.forking import ForkAware
from lmstore.revisions import growth
from lmstore.revisions.revisions import Ref

_MAX_BYTES = 48 * 2**20
_MEMO_SIZE = 2048


class Memo:
    """`stored` is an owner with the values of some of its committed refs, and is replaced whole."""

    __slots__ = ("_growing", "ids", "stored", "weight")

    def __init__(self) -> None:
        self.stored: tuple[bytes, dict[Ref, Buffer]] = (b"", {})
        self.ids: object = None
        self.weight = _MEMO_SIZE
        self._growing: list[Buffer] = [b""]

    def known(self, owner: bytes) -> dict[Ref, Buffer]:
        stored_owner, values = self.stored
        return values if stored_owner == owner else {}

    def keep(self, packed: memoryview) -> tuple[Buffer, int]:
        """Return a lasting copy of a packed history, and how many new bytes that took."""
        try:
            previous = self._growing.pop()  # Taking it keeps other threads from growing it too.
        except IndexError:
            previous = b""
        kept = growth.keep(previous, packed)
        self._growing = [kept]
        addition = growth.added_to(previous, kept)
        return kept, len(kept if addition is None else addition)


class Memos(ForkAware):
    """Bounded in bytes, except that the latest memo stays whatever its size."""

    def __init__(self) -> None:
        self.clear()
        self.watch_forks()

    def clear(self) -> None:
        self._memos: OrderedDict[bytes, Memo] = OrderedDict()
        self._weight = 0
        self._lock = threading.RLock()

    def after_fork_in_child(self) -> None:
        self.clear()  # The parent goes on with these runs of ids.

    def get(self, name: bytes) -> Memo:
        memo = self._memos.get(name)
        if memo is None:
            with self._lock:
                if name not in self._memos:
                    self._weight += _MEMO_SIZE
                memo = self._memos.setdefault(name, Memo())
                self._trim()
        return memo

    def remember(self, name: bytes, owner: bytes, values: dict[Ref, Buffer]) -> None:
        """Note what a commit stored."""
        weight = _MEMO_SIZE + sum(map(len, values.values())) * 5 // 4
        with self._lock:
            memo = self.get(name)
            memo.stored = owner, values
            self._weight += weight - memo.weight
            memo.weight = weight
            self._memos.move_to_end(name)
            self._trim()

    def forget(self, name: bytes) -> None:
        with self._lock:
            if memo := self._memos.pop(name, None):
                self._weight -= memo.weight

    def _trim(self) -> None:
        while self._weight > _MAX_BYTES and len(self._memos) > 1:
            self._weight -= self._memos.popitem(last=False)[1].weight

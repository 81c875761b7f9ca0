"""What this store wrote to a session last, so that the next checkpoint can follow on from it.

All of it is a hint that the transaction checks, so a stale trail only costs time.
"""

from __future__ import annotations

import sys
from typing import Any, TypeAlias

from lmstore.checkpoints import ids, records
from lmstore.codec.diagnosis import MAX_VALUE_BYTES, too_large
from lmstore.codec.native import match_items, new_record
from lmstore.codec.values import Codec
from lmstore.engines.base import Table
from lmstore.revisions.growth import grow
from lmstore.revisions.memo import Memos

# Packed data, summary and metadata.
Others: TypeAlias = tuple[bytes, bytes, bytes]
# A `put` as it was captured: its id, its packed messages, their count, and the rest.
Capture: TypeAlias = tuple[bytes, memoryview, int, Others]

_NO_CAPTURE: Capture = (b"", memoryview(b""), 0, (b"", b"", b""))


class Trail:
    """`place` is the key of the session's head, and the rank that was written there."""

    __slots__ = ("_latest", "_weight", "claims", "name", "numbers", "place", "reads")

    def __init__(self, name: bytes) -> None:
        self.name = name
        self.claims = (records.claim(name),)
        self.reads = ((Table.CHECKPOINT_SESSIONS, name),)
        self.numbers = ids.new_run(name)
        self.place: tuple[bytes, int] | None = None
        # One at most, with the number of its id and its record. Whoever pops it has it alone.
        self._latest: list[tuple[Capture, int, object]] = []
        self._weight = 0

    def capture(
        self, codec: Codec, memos: Memos, messages: list[Any], others: Others
    ) -> tuple[Capture, Capture, bytes | None]:
        """Return this `put`, the last one, and what it adds to that if it follows on."""
        try:
            last, last_number, record = self._latest.pop()
        except IndexError:
            last, last_number, record = _NO_CAPTURE, -1, new_record()
        previous = last[1]
        size = len(previous)
        count, unchanged, weight = match_items(messages, previous.obj, size, record)
        rest, count = codec.pack_rest(messages, count, "messages")
        if unchanged + len(rest) > MAX_VALUE_BYTES:
            raise too_large("messages")
        added = None
        if size and (unchanged == size or rest.startswith(previous[unchanged:])):
            added = rest[size - unchanged :]
            history = grow(previous, added)
        else:
            history = memoryview(b"".join((previous[:unchanged], rest)) if unchanged else rest)
        number = next(self.numbers)
        capture = number.to_bytes(ids.ID_SIZE, "big"), history, count, others
        self._latest = [(capture, number, record)]

        weight += sys.getsizeof(history.obj) + len(others[0]) + len(others[1]) + len(others[2])
        if not self._weight // 2 < weight <= self._weight:
            self._weight = weight + weight // 8  # So that most steps need not take the lock.
            memos.weigh_trail(self.name, self._weight)
        return capture, last, added if number == last_number + 1 else None

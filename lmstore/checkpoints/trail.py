"""What this store wrote to a session last, so that the next checkpoint can follow on from it.

All of it is a hint that the transaction checks, so a stale trail only costs time.
"""

from __future__ import annotations

from typing import Any, TypeAlias

from lmstore.checkpoints import ids, records
from lmstore.codec.values import Codec
from lmstore.engines.base import Table
from lmstore.revisions.growth import grow
from lmstore.revisions.memo import Memos

# Packed data, summary and metadata.
Others: TypeAlias = tuple[bytes, bytes, bytes]
# A `put` as it was captured: its id, its packed messages, their count, and the rest.
Capture: TypeAlias = tuple[bytes, memoryview, int, Others]

NO_CAPTURE: Capture = (b"", memoryview(b""), 0, (b"", b"", b""))


class Trail:
    """`place` is the key of the session's head, and the rank that was written there."""

    __slots__ = ("captures", "claims", "name", "place", "reads", "take_id")

    def __init__(self, name: bytes) -> None:
        self.name = name
        self.claims = (records.claim(name),)
        self.reads = ((Table.CHECKPOINT_SESSIONS, name),)
        self.take_id = ids.IdRun(name).take
        self.place: tuple[bytes, int] | None = None
        self.captures: list[Capture] = []  # The latest alone. A thread pops it to grow its buffer.


def trail_of(memos: Memos, name: bytes) -> Trail:
    memo = memos.get(name)
    trail: Trail | None = memo.trail
    if trail is None:
        trail = memo.trail = Trail(name)
    return trail


def pack_history(
    codec: Codec, messages: list[Any], previous: memoryview
) -> tuple[memoryview, int, bytes | None]:
    """Return the packed messages, their count, and what they add to `previous` if that is all."""
    count, unchanged, rest = codec.pack_changes(messages, "messages", previous)
    repacked = len(previous) - unchanged
    if previous and (not repacked or rest.startswith(previous[unchanged:])):
        added = rest[repacked:]
        return grow(previous, added), count, added
    return memoryview(b"".join((previous[:unchanged], rest)) if unchanged else rest), count, None

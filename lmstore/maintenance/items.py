"""A store's contents, apart from their layout in rows: what `walk` yields and `restore` takes.

A `name` or `key` is a key space's byte followed by an id. Values are packed, and times are
microseconds since the Unix epoch.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeAlias

from lmstore.checkpoints.ids import StoredId
from lmstore.maintenance.reports import Counts

_ITEMS_PER_BATCH = 512
_BYTES_PER_BATCH = 4 * 2**20


class CounterItem(NamedTuple):
    """The last sequence number. Restoring it makes later appends sort after restored entries."""

    number: int


class IndexesItem(NamedTuple):
    """The metadata keys that a key space has indexes on. It comes before that space's sessions."""

    space: bytes
    keys: tuple[str, ...]


class SessionItem(NamedTuple):
    """Comes before a session's checkpoints and attachments, of which there may be none."""

    name: bytes


class Part(NamedTuple):
    """One of a checkpoint's values: `packed`, appended to that of the checkpoint `base`, if any."""

    packed: bytes
    base: StoredId | None = None


class CheckpointItem(NamedTuple):
    name: bytes
    id: StoredId
    parent: StoredId | None
    created: int
    message_count: int
    parts: tuple[Part, ...]  # The messages end to end, then data, summary and metadata.
    depends_on: tuple[StoredId, ...] = ()
    pinned: bool = False


class AttachmentItem(NamedTuple):
    name: bytes
    checkpoint_id: str
    key: bytes  # Its name among that checkpoint's attachments.
    value: bytes


class CopiedItem(NamedTuple):
    """Follows a session that is a copy or was copied, if `walk` was asked to mark those."""

    name: bytes


class StateItem(NamedTuple):
    name: bytes
    revision: str
    written: int
    packed: bytes  # One map, with every patch folded in.


class EntryItem(NamedTuple):
    key: bytes
    written: int
    packed: bytes
    expires: int | None = None


Item: TypeAlias = (
    CounterItem
    | IndexesItem
    | SessionItem
    | CheckpointItem
    | AttachmentItem
    | CopiedItem
    | StateItem
    | EntryItem
)


def in_batches(items: Iterable[Item]) -> Iterator[tuple[list[Item], int]]:
    """Split items into batches for one short transaction each, with the size of their values."""
    batch: list[Item] = []
    size = 0
    for item in items:
        batch.append(item)
        if isinstance(item, EntryItem | StateItem):
            size += len(item.packed)
        elif isinstance(item, CheckpointItem):
            size += sum(len(part.packed) for part in item.parts)
        elif isinstance(item, AttachmentItem):
            size += len(item.value)
        if len(batch) == _ITEMS_PER_BATCH or size >= _BYTES_PER_BATCH:
            yield batch, size
            batch, size = [], 0
    if batch:
        yield batch, size


class Tally:
    def __init__(self) -> None:
        self._seen: Counter[type] = Counter()

    def counting(self, items: Iterable[Item]) -> Iterator[Item]:
        name = None
        for item in items:
            if isinstance(item, CheckpointItem | AttachmentItem) and item.name != name:
                name = item.name  # A session of which nothing is left does not count.
                self._seen[SessionItem] += 1
            if not isinstance(item, SessionItem):
                self._seen[type(item)] += 1
            yield item

    def add_all(self, items: Iterable[Item]) -> None:
        deque(self.counting(items), 0)

    def counts(self) -> Counts:
        seen = self._seen
        return Counts(
            checkpoint_sessions=seen[SessionItem],
            checkpoints=seen[CheckpointItem],
            sessions=seen[StateItem],
            entries=seen[EntryItem],
        )

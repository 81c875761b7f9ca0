"""Tells which session is a fork of which.

The store does not record that. It shows only in a link from one of the fork's chains to the
source's, so a fork whose values were short enough to be copied cannot be told.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from lmstore.checkpoints import lookup
from lmstore.checkpoints.schema import DATA, MESSAGES, CheckpointRecord
from lmstore.codec.keys import END, split_object_id
from lmstore.db import sharing
from lmstore.db.database import Database
from lmstore.db.revisions import size_of
from lmstore.db.transaction import Snapshot
from lmstore.engines.base import Table

_PAGE = 256


def _linked_object(snapshot: Snapshot, object_id: bytes) -> bytes | None:
    """Return the other session that the first row of one of this session's chains links to."""
    start = object_id
    while keys := snapshot.keys(Table.PAYLOADS, start, object_id + END, 1):
        target = sharing.target_of(Table.PAYLOADS, keys[0])
        if target[:1] == object_id[:1]:
            return split_object_id(target)[0]
        chain_prefix = keys[0][: len(object_id) + 1 + keys[0][len(object_id)]]
        start = chain_prefix + END + END
    return None


def source_of(snapshot: Snapshot, object_id: bytes) -> bytes | None:
    """Return the name of the session that this one was forked or copied from, if that exists."""
    linked = _linked_object(snapshot, object_id)
    source = lookup.session_at(snapshot, linked) if linked else None
    return source.name if source else None


def _identity(record: CheckpointRecord) -> tuple[object, ...]:
    """A fork starts with its source's ref for a linked value, which the larger one is."""
    linked = max(record.refs[MESSAGES], record.refs[DATA], key=size_of)
    return linked, record.message_count, record.size


def forks_of(db: Database, name: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield a checkpoint's position and a fork's name. Any fork means reading every session."""

    def find_linked_source(snapshot: Snapshot) -> bytes | None:
        if not (object_id := snapshot.get(Table.CHECKPOINT_SESSIONS, name)):
            return None
        counts = sharing.COUNTS + object_id
        return object_id if snapshot.keys(Table.PAYLOADS, counts, counts + END, 1) else None

    def find_forks(
        source: bytes, names: list[bytes], snapshot: Snapshot
    ) -> list[tuple[bytes, CheckpointRecord]]:
        rows = snapshot.items(Table.CHECKPOINT_SESSIONS, names[0], names[-1] + b"\0")
        return [
            (other, first)
            for other, object_id in rows
            if _linked_object(snapshot, object_id) == source
            and (first := lookup.checkpoint_at(snapshot, object_id, 0))
        ]

    if not (source := db.read(find_linked_source)):
        return
    forks: dict[tuple[object, ...], list[bytes]] = {}
    for names in db.key_pages(Table.CHECKPOINT_SESSIONS, name[:1], name[:1] + END, _PAGE):
        for other, first in db.read(partial(find_forks, source, names)):
            forks.setdefault(_identity(first), []).append(other)
    end = None
    read_page = partial(lookup.checkpoints_before, object_id=source, limit=_PAGE)
    while forks and (page := db.read(partial(read_page, position=end))):
        for position, record in page:
            yield from ((position, other) for other in forks.pop(_identity(record), ()))
        end = page[-1].position

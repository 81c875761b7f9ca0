"""Writes a stream of items into a store, in short transactions. Running it again adds nothing."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from lmstore.checkpoints import ids, indexes, lookup, schema
from lmstore.checkpoints.attachments import Attachments
from lmstore.checkpoints.forking import share_bytes
from lmstore.checkpoints.ids import StoredId
from lmstore.checkpoints.index_building import set_indexes
from lmstore.checkpoints.indexes import Indexers
from lmstore.checkpoints.lookup import Located
from lmstore.checkpoints.schema import CheckpointRecord
from lmstore.checkpoints.session import SessionWriter, create_session, delete_session, open_session
from lmstore.codec.keys import decode_id
from lmstore.db.cache import SessionCache
from lmstore.db.database import Database
from lmstore.db.revisions import Ref
from lmstore.db.transaction import Transaction
from lmstore.db.write import Write
from lmstore.engines.base import Table
from lmstore.entries import schema as entries
from lmstore.entries.live import LiveEntries
from lmstore.errors import AlreadyExistsError
from lmstore.maintenance.comparison import Presence, compare_checkpoint, compare_entry
from lmstore.maintenance.items import (
    AttachmentItem,
    CheckpointItem,
    CopiedItem,
    CounterItem,
    EntryItem,
    IndexesItem,
    Item,
    Part,
    SessionItem,
    StateItem,
    in_batches,
)
from lmstore.maintenance.walker import packed_state
from lmstore.sessions import schema as states


class Restored(NamedTuple):
    """Counts checkpoints, attachments, states and entries."""

    written: int
    unchanged: int


class _RestoreWrite(Write[list[bool | None]]):
    __slots__ = ()
    may_fail_midway = True


def restore(
    db: Database, items: Iterable[Item], indexers: Indexers, *, overwrite: bool = False
) -> Restored:
    """Store what is missing, and skip what is there already.

    Different data under the same id is an `AlreadyExistsError`, and earlier batches stay.
    `overwrite` replaces it instead, and replaces each checkpoint session whole.
    """
    written = unchanged = 0
    previous: CheckpointItem | None = None

    def apply(
        batch: list[Item], last: CheckpointItem | None, txn: Transaction
    ) -> list[bool | None]:
        return list(map(_Restorer(txn, db.cache, indexers, overwrite, last).add, batch))

    def making_indexes() -> Iterator[Item]:
        for item in items:
            if not isinstance(item, IndexesItem):
                yield item
            elif item.space in indexers:
                set_indexes(db, item.space, indexers[item.space], item.keys, True)

    for batch, size in in_batches(making_indexes()):
        plans = [_plan_of(item) for item in batch]
        lock_keys, reads = {key for key, _ in plans}, {row for _, rows in plans for row in rows}
        write = _RestoreWrite(partial(apply, batch, previous), lock_keys, size=size, reads=reads)
        outcomes = db.write(write)
        written += outcomes.count(True)
        unchanged += outcomes.count(False)
        previous = next((i for i in reversed(batch) if isinstance(i, CheckpointItem)), previous)
    return Restored(written, unchanged)


def _plan_of(item: Item) -> tuple[bytes, list[tuple[str, bytes]]]:
    """Return an item's lock key, and the rows that restoring it reads first."""
    if isinstance(item, CounterItem | IndexesItem):
        return b"counter", []
    if isinstance(item, EntryItem):
        return item.key, [(Table.ENTRIES, item.key)]
    if isinstance(item, StateItem):
        return states.lock_key(item.name), [(Table.SESSIONS, item.name)]
    return schema.lock_key(item.name), [
        (Table.CHECKPOINT_SESSIONS, item.name),
        indexes.definitions_row(item.name),
    ]


@dataclass
class _Restorer:
    """Adds items to one transaction. It may raise after a change: see `Write.may_fail_midway`."""

    txn: Transaction
    cache: SessionCache
    indexers: Indexers
    overwrite: bool
    previous: CheckpointItem | None

    def add(self, item: Item) -> bool | None:
        """Return whether the item needed writing, or None for a sort that is not counted."""
        if isinstance(item, EntryItem):
            return self._entry(item)
        if isinstance(item, CheckpointItem):
            return self._checkpoint(item)
        if isinstance(item, AttachmentItem):
            return self._attachment(item)
        if isinstance(item, StateItem):
            return self._state(item)
        if isinstance(item, CopiedItem):
            if session := open_session(self.txn, self.cache, item.name):
                share_bytes(session)
        elif isinstance(item, SessionItem):
            if self.overwrite:
                delete_session(self.txn, self.cache, item.name)
        elif isinstance(item, CounterItem) and self.txn.last_sequence() <= item.number:
            # Go past the number, since a buffered append's id shares the last sequence number.
            self.txn.next_sequence(item.number)
        return None

    def _check_may_replace(self, what: str, name: bytes) -> None:
        if not self.overwrite:
            raise AlreadyExistsError(f"{what} {decode_id(name)!r} exists, with different contents")

    def _entry(self, item: EntryItem) -> bool:
        txn = self.txn
        if (presence := compare_entry(LiveEntries(txn, txn.now), item)) is Presence.SAME:
            return False
        if presence is Presence.DIFFERENT:
            self._check_may_replace("entry", item.key)
        if item.expires is not None:
            entries.check_may_expire(txn.is_format_1)
        entries.delete_entry(txn, item.key)
        entries.add_entries(txn, [item.key], [item.packed], item.written, item.expires)
        return True

    def _state(self, item: StateItem) -> bool:
        if record := states.read_state_record(self.txn, item.name):
            if packed_state(self.txn, record) == item.packed:
                return False
            self._check_may_replace("the state of session", item.name)
        # An edited export has new contents under the stored revision, which `expect=` would miss.
        is_edited = record is not None and record.revision == item.revision
        revision = states.new_revision() if is_edited else item.revision
        states.save_state(
            self.txn, self.cache, item.name, record, item.packed, revision, item.written
        )
        return True

    def _session(self, name: bytes) -> SessionWriter:
        txn, indexer = self.txn, self.indexers.get(name[:1])
        if not (session := open_session(txn, self.cache, name)):
            if indexer:
                indexes.define_own_lists(txn, name[:1])
            session = create_session(txn, self.cache, name)
        session.indexer = indexer
        return session

    def _attachment(self, item: AttachmentItem) -> bool:
        session = self._session(item.name)
        found = session.locate(item.checkpoint_id)
        own = Attachments(session, item.checkpoint_id, found.record if found else None)
        if (stored := own.read(item.key).get(item.key)) is not None:
            if stored == item.value:
                return False
            self._check_may_replace("an attachment of session", item.name)
            own.delete(item.key)
        own.add(item.key, item.value)
        if not item.checkpoint_id:
            session.added = None  # An integration's indexer may read the session's own attachments.
        return True

    def _checkpoint(self, item: CheckpointItem) -> bool:
        session, previous = self._session(item.name), self.previous
        self.previous = item
        newest, object_id = session.newest, session.object_id
        presence = compare_checkpoint(item, previous, newest, session.locate, self.txn, object_id)
        if presence is Presence.DIFFERENT:
            name = decode_id(item.name)
            raise AlreadyExistsError(f"session {name!r} exists, with other checkpoints")
        if presence is Presence.SAME:
            if item.pinned:
                session.set_pin(_locate(session, item.id), True)
            return False
        parent = None if item.parent is None else session.locate(item.parent)
        refs = tuple(
            _store(session, stream, part, parent.record if parent else None)
            for stream, part in enumerate(item.parts)
        )
        depends_on = tuple(_locate(session, dependency).position for dependency in item.depends_on)
        added = session.add(
            item.id, item.parent, item.message_count, refs, depends_on, item.created
        )
        if item.pinned:
            session.set_pin(added, True)
        return True


def _locate(session: SessionWriter, stored: StoredId) -> Located:
    if not (found := session.locate(stored)):
        raise lookup.not_found("restore", ids.show(stored), decode_id(session.name))
    return found


def _store(session: SessionWriter, stream: int, part: Part, parent: CheckpointRecord | None) -> Ref:
    if part.base is None:
        return session.store(stream, part.packed, parent)
    return session.revisions.extend(_locate(session, part.base).record.refs[stream], part.packed)

"""Writes a stream of items into a store, in short transactions. Running it again adds nothing.

`differences` is its dry run, which compares the items with what the store holds under their ids.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from lmstore.checkpoints import ids, indexes, lookup, schema
from lmstore.checkpoints.attachments import Attachments, read_attachments
from lmstore.checkpoints.finding import set_indexes
from lmstore.checkpoints.forking import share_bytes
from lmstore.checkpoints.ids import StoredId
from lmstore.checkpoints.indexes import Indexers
from lmstore.checkpoints.lookup import Located
from lmstore.checkpoints.schema import SUMMARY, CheckpointRecord
from lmstore.checkpoints.session import SessionWriter, create_session, delete_session, open_session
from lmstore.codec.framing import unpack_fields
from lmstore.codec.keys import Space, decode_id, encode_number
from lmstore.db.cache import SessionCache
from lmstore.db.chain_reading import read_rows
from lmstore.db.database import Database
from lmstore.db.revisions import Ref, chain_state, read_revision, size_of
from lmstore.db.transaction import Snapshot, Transaction
from lmstore.db.write import Write
from lmstore.engines.base import Table
from lmstore.entries import schema as entries
from lmstore.entries.live import LiveEntries
from lmstore.errors import AlreadyExistsError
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
from lmstore.maintenance.walker import messages_of, packed_state
from lmstore.sessions import schema as states


class Restored(NamedTuple):
    """Counts checkpoints, attachments, states and entries."""

    written: int
    skipped: int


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
    written = skipped = 0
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
        skipped += outcomes.count(False)
        previous = next((i for i in reversed(batch) if isinstance(i, CheckpointItem)), previous)
    return Restored(written, skipped)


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
        """Return whether the item was written or skipped, or None if it is not counted."""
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
        if is_there := _has_entry(LiveEntries(txn, txn.now), item):
            return False
        if is_there is None:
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
        is_there = _is_stored(item, previous, newest, session.locate, self.txn, object_id)
        if is_there is None:
            name = decode_id(item.name)
            raise AlreadyExistsError(f"session {name!r} exists, with other checkpoints")
        if is_there:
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


def _has_entry(live: LiveEntries, item: EntryItem) -> bool | None:
    """Return True if an entry needs no writing, False if its id is free, and else None."""
    if live.is_past(item.expires):
        return True
    if (body := live.get(item.key)) is None:
        return False
    stored = entries.value_of(live.snapshot, body), entries.expires_at(body)
    return stored == (item.packed, item.expires) or None


def _locate(session: SessionWriter, stored: StoredId) -> Located:
    if not (found := session.locate(stored)):
        raise lookup.not_found("restore", ids.show(stored), decode_id(session.name))
    return found


def _store(session: SessionWriter, stream: int, part: Part, parent: CheckpointRecord | None) -> Ref:
    if part.base is None:
        return session.store(stream, part.packed, parent)
    return session.revisions.extend(_locate(session, part.base).record.refs[stream], part.packed)


def _is_stored(
    item: CheckpointItem,
    previous: CheckpointItem | None,
    newest: CheckpointRecord | None,
    locate: Callable[[StoredId], Located | None],
    snapshot: Snapshot,
    object_id: bytes,
) -> bool | None:
    """Return True if a session has the checkpoint, False if it may be added, and else None.

    A checkpoint may be added only if it continues the session, since it becomes the newest.
    """
    if newest is None:
        return False
    if not (found := locate(item.id)):
        is_next = previous is not None and (previous.name, previous.id) == (item.name, newest.id)
        return False if is_next or newest.id == item.parent else None
    record, state = found.record, lookup.revisions_of(snapshot, object_id)
    read = partial(read_revision, snapshot, object_id, state=state)

    def is_stored_as_addition(ref: Ref, base: Ref, addition: bytes) -> bool:
        """Read only the revision's own rows: reading each value whole takes quadratic time."""
        if isinstance(ref, bytes) or isinstance(base, bytes):
            return False
        number, start, end, _ = ref
        if number != base[0] or start < base[1]:
            return False
        prefix = object_id + encode_number(number)
        rows = read_rows(snapshot, prefix, start, end, chain_state(state, number))
        steps = unpack_fields(b"".join(rows)[: end - start])
        return bool(steps == (start - base[1], 0, size_of(base), addition))

    def matches(stream: int, part: Part) -> bool:
        ref = record.refs[stream]
        if stream == SUMMARY and not item.name.startswith(Space.USER):
            return True  # An integration derives it from the rest, and `detach` may rewrite it.
        if part.base is None:
            return size_of(ref) == len(part.packed) and bytes(read(ref)) == part.packed
        if not (base := locate(part.base)):
            return False
        base_ref = base.record.refs[stream]
        return size_of(ref) == size_of(base_ref) + len(part.packed) and (
            ref == base_ref
            or is_stored_as_addition(ref, base_ref, part.packed)
            or bytes(read(ref)) == bytes(read(base_ref)) + part.packed
        )

    if (record.parent_id, record.message_count) != (item.parent, item.message_count):
        return None
    return all(matches(stream, part) for stream, part in enumerate(item.parts)) or None


# The previous checkpoint, the session whose remaining checkpoints are all new, and the session
# that was last refused. A read may be retried, so each batch returns these for the next.
_Progress = tuple[CheckpointItem | None, bytes, bytes]


def differences(db: Database, items: Iterable[Item]) -> Iterator[Item]:
    """Yield each session, state and entry that `restore` would refuse. Nothing is written."""
    progress: _Progress = None, b"", b""
    for batch, _ in in_batches(items):
        found, progress = db.read(partial(_compare, batch, progress))
        yield from found


def _compare(
    batch: list[Item], progress: _Progress, snapshot: Snapshot
) -> tuple[list[Item], _Progress]:
    found: list[Item] = []
    live = LiveEntries(snapshot)
    previous, new_session, refused_session = progress
    for item in batch:
        if isinstance(item, EntryItem):
            if _has_entry(live, item) is None:
                found.append(item)
        elif isinstance(item, StateItem):
            record = states.read_state_record(snapshot, item.name)
            if record and packed_state(snapshot, record) != item.packed:
                found.append(item)
        elif isinstance(item, AttachmentItem) and item.name != refused_session:
            if _attachment_differs(snapshot, item):
                found.append(SessionItem(refused_session := item.name))
        elif isinstance(item, CheckpointItem) and item.name not in (new_session, refused_session):
            is_there: bool | None = False
            if session := lookup.find_session(snapshot, item.name):
                object_id, newest = session[0], session[1].newest
                locate = partial(lookup.locate, snapshot, object_id)
                is_there = _is_stored(item, previous, newest, locate, snapshot, object_id)
            if is_there is None:
                found.append(SessionItem(refused_session := item.name))
            elif not is_there:
                new_session = item.name
            previous = item
    return found, (previous, new_session, refused_session)


def _attachment_differs(snapshot: Snapshot, item: AttachmentItem) -> bool:
    if (object_id := snapshot.get(Table.CHECKPOINT_SESSIONS, item.name)) is None:
        return False
    read_base = partial(messages_of, snapshot, object_id, item.checkpoint_id)
    stored = read_attachments(snapshot, object_id, item.checkpoint_id, read_base, item.key)
    return stored.get(item.key, item.value) != item.value

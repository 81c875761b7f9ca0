"""The general write path: the only Python code that changes a checkpoint session's rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from lmstore.checkpoints import ids, indexes, lookup, schema
from lmstore.checkpoints.ids import StoredId
from lmstore.checkpoints.lookup import Located
from lmstore.checkpoints.message_index import new_index
from lmstore.checkpoints.schema import MESSAGES, METADATA, CheckpointRecord, SessionRecord
from lmstore.codec.framing import Row, pack_fields
from lmstore.codec.keys import Space, encode_number
from lmstore.codec.native import INLINE_METADATA_SIZE, TAIL_ROOM, Buffer
from lmstore.db.cache import SessionCache, StoredValues
from lmstore.db.chain import LooseRows, read_due_rows
from lmstore.db.revisions import INLINE_SIZE, NO_REVISIONS, Ref, Revisions
from lmstore.db.transaction import CommitEffects, Snapshot, Transaction
from lmstore.db.write import Write
from lmstore.engines.base import Table
from lmstore.errors import CorruptError, format_1_error

# How much a chain of messages must have grown to be indexed anew.
_QUIET_INDEX_GROWTH, _BUSY_INDEX_GROWTH = 8 * 1024, 256 * 1024


def open_session(txn: Transaction, cache: SessionCache, name: bytes) -> SessionWriter | None:
    """Return the transaction's one writer for a session, or None if there is no such session."""
    key = schema.lock_key(name)
    session: SessionWriter | None = txn.open_objects.get(key)
    if session is None and (found := lookup.find_session(txn, name)):
        session = txn.open_objects[key] = SessionWriter(txn, cache, *found)
        session._stored = found[1]
    return session


def create_session(txn: Transaction, cache: SessionCache, name: bytes) -> SessionWriter:
    space, sequence = name[:1], txn.next_sequence()
    object_id = space + encode_number(sequence)
    txn.put(Table.CHECKPOINT_SESSIONS, name, object_id)
    txn.put(Table.CHECKPOINT_INDEX, _hint_key(name, object_id), b"")
    txn.put(Table.CHECKPOINT_INDEX, schema.recent_key(space, sequence), object_id + name)
    record = SessionRecord(name, 0, 0, sequence, 0, None, NO_REVISIONS)
    session = txn.open_objects[schema.lock_key(name)] = SessionWriter(txn, cache, object_id, record)
    session.index_keys = indexes.keys_in_use(txn, space)
    return session


def remembered_values(
    stored: StoredValues, object_id: bytes, record: CheckpointRecord | None
) -> dict[Ref, Buffer]:
    """Return the cached values if they came from this checkpoint, whose dependents may differ."""
    is_same = record and stored.object_id == object_id and stored.version[:-2] == record[:-2]
    return dict(stored.values) if is_same else {}


def follow_up(effects: CommitEffects, when: int, cache: SessionCache, name: bytes) -> None:
    """Have the commit thread seal and index a session, so that no caller waits for that."""
    asked = {schema.lock_key(name): (when, partial(_seal_and_index, cache, name))}
    effects.follow_ups = {**effects.follow_ups, **asked} if effects.follow_ups else asked


def _seal_and_index(
    cache: SessionCache, name: bytes, is_quiet: bool, read: Callable[..., Any]
) -> list[Write[None]]:
    """Read and compress first, so that the write holds the store's lock only briefly."""

    def plan(snapshot: Snapshot) -> tuple[list[LooseRows], Row | None]:
        if not (found := lookup.find_session(snapshot, name)):
            return [], None
        object_id, newest, state = found[0], found[1].newest, found[1].revisions
        due = [
            read_due_rows(snapshot, object_id + encode_number(number), chain, is_quiet)
            for number, chain in state[1]
        ]
        growth = _QUIET_INDEX_GROWTH if is_quiet else _BUSY_INDEX_GROWTH
        index = newest and new_index(snapshot, object_id, newest.refs[MESSAGES], state, growth)
        return list(filter(None, due)), index

    def apply(txn: Transaction) -> None:
        if session := open_session(txn, cache, name):
            session.revisions.seal(sealed)
            if index and not txn.is_format_1 and session.revisions.is_in_use(index[0]):
                txn.put(Table.PAYLOADS, *index)

    due, index = read(plan)
    if not (sealed := [rows.compressed() for rows in due]) and not index:
        return []
    reads = ((Table.CHECKPOINT_SESSIONS, name),)
    return [Write(apply, (schema.lock_key(name),), None, None, reads=reads)]


def _hint_key(name: bytes, object_id: bytes) -> bytes:
    return schema.hint_prefix(name[:1], ids.session_hint(name)) + object_id


def delete_session(txn: Transaction, cache: SessionCache, name: bytes) -> bool:
    """Unlink a session at once, however damaged, and leave its rows to be swept."""
    session: SessionWriter | None = txn.open_objects.pop(schema.lock_key(name), None)
    object_id, may_be_listed = None, True
    try:
        if not (object_id := txn.get(Table.CHECKPOINT_SESSIONS, name)):
            return False
        record = session or lookup.read_session_record(txn, object_id)
        txn.delete(Table.CHECKPOINT_INDEX, schema.recent_key(name[:1], record.last_write_sequence))
        may_be_listed = record.is_indexed or name[:1] != Space.USER
    except CorruptError:
        pass  # `recent` passes over a row whose session is gone.
    txn.delete(Table.CHECKPOINT_SESSIONS, name)
    if object_id:
        if may_be_listed:
            listed = indexes.read_membership(txn, object_id)
            indexes.set_membership(txn, object_id, name, listed, indexes.Membership((), ()))
        txn.delete(Table.CHECKPOINT_INDEX, _hint_key(name, object_id))
        txn.delete(Table.CHECKPOINT_HEADERS, schema.session_record_key(object_id))
        txn.discard(Table.CHECKPOINT_HEADERS, object_id)
        txn.discard(Table.CHECKPOINT_INDEX, object_id)
        txn.discard(Table.CHECKPOINT_ATTACHMENTS, object_id)
        txn.discard(Table.PAYLOADS, object_id)
    if name[:1] != Space.USER:
        indexes.undefine_own_lists(txn, name[:1])
    txn.on_commit.append(lambda: cache.forget(name))
    return True


class SessionWriter:
    """One session during a transaction. `save` writes its record when the transaction ends.

    `save` also keeps up the session's rows in any indexes. Whoever may change an integration's
    session in a way that its indexes show must set `indexer`. Setting `index_keys` moves the
    session into just those indexes.
    """

    __slots__ = (
        "_cache",
        "_known",
        "_newest_position",
        "_next_position",
        "_stored",
        "added",
        "index_keys",
        "indexer",
        "is_indexed",
        "last_write_sequence",
        "name",
        "newest",
        "object_id",
        "revisions",
        "total",
        "txn",
    )

    def __init__(
        self, txn: Transaction, cache: SessionCache, object_id: bytes, record: SessionRecord
    ) -> None:
        self.txn = txn
        self._cache = cache
        self.object_id = object_id
        self.name, self.total, self._next_position, self.last_write_sequence = record[:4]
        self._newest_position, self.newest = record.newest_position, record.newest
        self.revisions = Revisions(txn, object_id, record.revisions, seals_later=True, shares=True)
        self._known: dict[Ref, Buffer] | None = None  # Values at hand, once one is stored.
        self._stored: SessionRecord | None = None  # The record as the transaction found it.
        self.added: list[StoredId] | None = []  # The ids that were put, or None if more changed.
        self.is_indexed = record.is_indexed
        self.indexer = indexes.USER_INDEXERS.get(object_id[:1])
        self.index_keys: tuple[str, ...] | None = None

    def locate_newest(self) -> Located | None:
        return Located(self._newest_position, self.newest) if self.newest else None

    def locate(self, stored: StoredId) -> Located | None:
        if self.newest and self.newest.id == stored:
            return Located(self._newest_position, self.newest)
        return lookup.locate(self.txn, self.object_id, stored)

    def read(self, ref: Ref) -> Buffer:
        """Return a stream's value, from the session cache if it is there."""
        if isinstance(ref, bytes):
            return ref
        known = self._known or self._remembered()
        return known[ref] if ref in known else self.revisions.read(ref)

    def _remembered(self) -> dict[Ref, Buffer]:
        """Return the remembered values, if the checkpoint that they came from is still stored."""
        stored = self._cache.stored(self.name)
        try:
            found = stored.values and self.locate(stored.version.id)
        except CorruptError:
            return {}
        return remembered_values(stored, self.object_id, found.record if found else None)

    def store(self, stream: int, value: Buffer, parent: CheckpointRecord | None) -> Ref:
        """Store one stream's value, as a delta on the parent's if that is smaller."""
        inline_size = INLINE_METADATA_SIZE if stream == METADATA else INLINE_SIZE
        if len(value) <= inline_size:
            return bytes(value)
        if self._known is None:
            self._known = self._remembered()
        bases = self.bases(stream, parent)
        ref = self.revisions.put(value, bases, self._known, inline_size)
        if self.newest:
            self._known.pop(self.newest.refs[stream], None)
        self._known[ref] = value
        return ref

    def bases(self, stream: int, parent: CheckpointRecord | None) -> list[Ref]:
        """Return the refs to try as a delta's base. The parent's chain may be at its size limit."""
        bases = [parent.refs[stream]] if parent else []
        if self.newest and self.newest.refs[stream] not in bases:
            bases.append(self.newest.refs[stream])
        return bases

    def add(
        self,
        stored: StoredId,
        parent: StoredId | None,
        message_count: int,
        refs: tuple[Ref, ...],
        depends_on: tuple[int, ...] = (),
        created: int | None = None,
    ) -> Located:
        """Add a checkpoint, which becomes the newest."""
        txn, newest, position = self.txn, self.newest, self._next_position
        if self.last_write_sequence != txn.last_sequence():
            self._become_most_recent()
        follows_parent = ids.distance(parent, stored) == 1
        continues_run = follows_parent and newest is not None and newest.id == parent
        if not (continues_run and self._newest_position == position - 1):
            self._index(stored, position)
        for dependency in depends_on:
            self._count_dependent(dependency, 1)
        self.revisions.hold(refs)
        self.newest = CheckpointRecord(
            stored,
            follows_parent or parent,
            txn.now if created is None else created,
            self.last_write_sequence,
            message_count,
            refs,
            depends_on,
            0,
        )
        self._put_checkpoint(position, self.newest)
        self._newest_position = position
        self._next_position += 1
        self.total += 1
        self.note_put(stored)
        return Located(position, self.newest)

    def note_put(self, stored: StoredId) -> None:
        if self.added is not None:
            self.added.append(stored)

    def amend(self, amended: Mapping[int, CheckpointRecord]) -> None:
        """Replace the records at these positions. Each keeps its id and `dependent_count`."""
        changes: Counter[int] = Counter()
        for position, record in amended.items():
            old = lookup.checkpoint_at(self.txn, self.object_id, position)
            assert old is not None and old.id == record.id
            self.revisions.hold(record.refs)
            self.revisions.release(old.refs)
            changes.update(record.depends_on)
            changes.subtract(old.depends_on)
            record = record._replace(dependent_count=old.dependent_count)
            self._put_checkpoint(position, record)
            if position == self._newest_position:
                self.newest = record
        for dependency, change in changes.items():
            if change:
                self._count_dependent(dependency, change)

    def remove(self, position: int, record: CheckpointRecord) -> None:
        """Delete one checkpoint. The caller deletes a session that this leaves empty."""
        txn, object_id = self.txn, self.object_id
        txn.delete(Table.CHECKPOINT_HEADERS, schema.checkpoint_key(object_id, position))
        txn.delete(Table.CHECKPOINT_INDEX, schema.id_key(object_id, record.id))
        if isinstance(record.id, str):
            prefix = schema.attachment_prefix(object_id, record.id)
            txn.delete_under(Table.CHECKPOINT_ATTACHMENTS, prefix)
        elif follower := lookup.checkpoint_at(txn, object_id, position + 1):
            self._index(follower.id, position + 1)  # This may have started its run of ids.
        for dependency in record.depends_on:
            self._count_dependent(dependency, -1)
        self.revisions.release(record.refs)
        self.total -= 1
        self.added = None
        if position == self._newest_position:
            older = lookup.checkpoints_before(txn, object_id, position, 1)
            self._newest_position, self.newest = older[0] if older else (0, None)

    def set_pin(self, found: Located, is_pinned: bool) -> None:
        if self.txn.is_format_1:
            raise format_1_error("pins")
        count = found.record.dependent_count % schema.PIN + is_pinned * schema.PIN
        record = found.record._replace(dependent_count=count)
        self._put_checkpoint(found.position, record)
        if found.position == self._newest_position:
            self.newest = record

    def _put_checkpoint(self, position: int, record: tuple[object, ...]) -> None:
        key = schema.checkpoint_key(self.object_id, position)
        self.txn.put(Table.CHECKPOINT_HEADERS, key, pack_fields(record))

    def _index(self, stored: StoredId, position: int) -> None:
        key = schema.id_key(self.object_id, stored)
        self.txn.put(Table.CHECKPOINT_INDEX, key, encode_number(position))

    def _count_dependent(self, position: int, change: int) -> None:
        if record := lookup.checkpoint_at(self.txn, self.object_id, position):
            self._put_checkpoint(position, (*record[:-1], record.dependent_count + change))

    def _become_most_recent(self) -> None:
        txn, space = self.txn, self.name[:1]
        txn.delete(Table.CHECKPOINT_INDEX, schema.recent_key(space, self.last_write_sequence))
        self.last_write_sequence = txn.next_sequence()
        key = schema.recent_key(space, self.last_write_sequence)
        txn.put(Table.CHECKPOINT_INDEX, key, self.object_id + self.name)

    def save(self) -> None:
        refs = self.newest.refs if self.newest else ()
        is_users = self.object_id.startswith(Space.USER)
        may_be_listed = not is_users or self.is_indexed or self.index_keys
        if is_users and self.index_keys is not None:
            self.is_indexed = bool(self.index_keys)
        record = (
            self.name,
            self.total,
            self._next_position,
            self.last_write_sequence,
            self._newest_position,
            self.newest,
            self.revisions.save(refs, TAIL_ROOM),
            self.is_indexed,
        )
        if record != self._stored:
            key = schema.session_record_key(self.object_id)
            self.txn.put(Table.CHECKPOINT_HEADERS, key, pack_fields(record[: 7 + self.is_indexed]))
        if may_be_listed and self.indexer and (self.added != [] or self.index_keys is not None):
            session = self.name, self.object_id, self.last_write_sequence, self.newest
            is_new = self._stored is None
            indexes.reindex(self.txn, self.indexer, *session, self.added, self.index_keys, is_new)
        if when := self.revisions.when_to_follow_up():
            follow_up(self.txn.effects, when, self._cache, self.name)
        if self._known is not None or (self.added and not is_users):  # For the fast path.
            self.txn.on_commit.append(self._remember)

    def _remember(self) -> None:
        if self.newest:
            known = self._known or {}
            values = {ref: known[ref] for ref in self.newest.refs if ref in known}
            self._cache.remember(self.name, StoredValues(self.object_id, self.newest, values))

"""An integration's sessions of checkpoints, whose session and checkpoint ids are external."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from typing import TypeVar

from lmstore.checkpoints import indexes, lookup, schema
from lmstore.checkpoints.api import CheckpointCollection
from lmstore.checkpoints.attachments import (
    add_without_base,
    first_key,
    no_base,
    read_attachments,
    suits_a_delta,
)
from lmstore.checkpoints.fast_path import external_fast_path
from lmstore.checkpoints.forking import copy_session
from lmstore.checkpoints.session import SessionWriter, create_session, open_session
from lmstore.codec.keys import END, decode_id, id_range
from lmstore.db.cache import CaptureState, StoredValues
from lmstore.db.revisions import size_of
from lmstore.db.transaction import Snapshot, Transaction
from lmstore.db.write import Unset, Write
from lmstore.engines.base import Table
from lmstore.errors import AlreadyExistsError, CorruptError, format_1_error
from lmstore.extension.checkpoint_session import SessionSnapshot, SessionTransaction
from lmstore.extension.names import PART_END, id_part, is_hashed

T = TypeVar("T")
C = TypeVar("C", bound=CaptureState)

_PAGE = 256


@lru_cache(256)
def _name(space: bytes, id: str, what: str) -> bytes:
    return space + id_part(id, what=what).encode()


@lru_cache(256)
def _tombstone_key(name: bytes) -> bytes:
    """Return a key in the trash table past the swept range. It hashes the deleted session's id."""
    from hashlib import blake2b  # Slow to import.

    return END + b"s" + blake2b(name, digest_size=16).digest()


class LastPut:
    """The checkpoint that this store put last in a session. It may since have been changed.

    `summary` is None if it is large. `add_child` takes a checkpoint's id, its four values, its
    count of messages, whether it depends on this one, and a transaction. It stores that checkpoint
    by the fast path, or returns False: then `open` the session instead.
    """

    __slots__ = ("add_child", "depends_on", "id", "summary")

    def __init__(self, sessions: ExternalSessions, name: bytes, stored: StoredValues) -> None:
        record: schema.CheckpointRecord = stored.version
        summary = record.refs[schema.SUMMARY]
        self.id, self.depends_on = record.id, record.depends_on
        self.summary = summary if isinstance(summary, bytes) else None
        self.add_child = partial(
            external_fast_path, sessions.db.cache, sessions.indexer, name, stored
        )


class ExternalSessions:
    """The sessions of one key space. A session's id may be any text, and is stored as an `id_part`.

    - `noun` is the framework's word for a session, for error messages.
    - `id_attachment` names the session attachment that holds an id which had to be hashed.
    - `hinted_attachment` names a session attachment that every write looks for.
    - `indexer` gives a session's rows in the indexes of `checkpoint_indexes.py`.

    `db.write` stores a `Write`. Its `apply` passes its transaction to `open` or `create`, and runs
    no user code.
    """

    def __init__(
        self,
        collection: CheckpointCollection,
        noun: str,
        *,
        id_attachment: bytes,
        hinted_attachment: bytes,
        indexer: indexes.Indexer,
    ) -> None:
        self.collection = collection
        self.db = collection.db
        self.indexer = indexer
        self._noun, self._what = noun, f"{noun}_id"
        self._id_attachment = id_attachment
        self._hinted_attachment = hinted_attachment

    def name_of(self, id: str) -> bytes:
        return _name(self.collection.space, id, self._what)

    def session_id(self, id: str) -> str:
        return decode_id(self.name_of(id))

    def read(self, id: str, reading: Callable[[SessionSnapshot], T]) -> T | None:
        """Run `reading`, which runs no user code, on a session. Return None if there is none."""

        def read(snapshot: Snapshot) -> T | None:
            session = self.find(snapshot, id)
            return reading(session) if session else None

        return self.db.read(read, id)

    def find(self, snapshot: Snapshot, id: str) -> SessionSnapshot | None:
        found = lookup.find_session(snapshot, name := self.name_of(id))
        return found and SessionSnapshot(snapshot, id, *found, self.db.cache.stored(name))

    def ids(self, prefix: str = "", after: str | None = None) -> Iterator[str]:
        """Yield ids in the order of their stored forms, to which `prefix` applies."""
        bound = None if after is None else self.session_id(after)
        bounds = id_range(self.collection.space, prefix, bound)
        for page in self.db.key_pages(Table.CHECKPOINT_SESSIONS, *bounds, _PAGE):
            yield from self.external_ids(map(decode_id, page))

    def external_id(self, snapshot: Snapshot, session_id: str) -> str | None:
        """Undo `session_id`. A hashed id is read from its session, and is None if that is gone."""
        if not is_hashed(session_id):
            return session_id.removesuffix(PART_END)
        name, attachment = self.collection.name_of(session_id), self._id_attachment
        if not (object_id := snapshot.get(Table.CHECKPOINT_SESSIONS, name)):
            return None
        found = read_attachments(snapshot, object_id, "", no_base, attachment).get(attachment)
        return None if found is None else found.decode(errors="surrogatepass")

    def external_ids(self, session_ids: Iterable[str]) -> Iterator[str]:
        for session_id in session_ids:
            if not is_hashed(session_id):
                yield session_id.removesuffix(PART_END)
            elif found := self.db.read(
                partial(self.external_id, session_id=session_id), session_id
            ):
                yield found

    def capture_state(self, id: str, kind: type[C]) -> C:
        """Return what the session cache keeps for the integration between a session's writes."""
        return self.db.cache.capture_state(self.name_of(id), kind)

    def find_capture_state(self, id: str) -> object:
        """Return None unless this store has written to the session lately."""
        return self.db.cache.find_capture_state(self.name_of(id))

    def set_capture_size(self, id: str, size: int) -> None:
        self.db.cache.set_capture_size(self.name_of(id), size)

    def write(
        self,
        id: str,
        apply: Callable[[Transaction], T],
        early_result: T | Unset,
        size: int,
        checkpoint_id: str,
        attachment: bytes = b"",
    ) -> Write[T]:
        """Make a write to one checkpoint and its attachments, or only to the named attachment."""
        name = self.name_of(id)
        if not self.db.engine.is_remote:
            return Write(apply, (schema.lock_key(name),), id, early_result, size)
        # The keys to prefetch are right if the session has the object id that this store last saw.
        object_id = self.db.cache.stored(name).object_id
        attached = schema.attachment_prefix(object_id, checkpoint_id) + attachment
        reads = (
            (Table.CHECKPOINT_SESSIONS, name),
            (Table.CHECKPOINT_INDEX, schema.id_key(object_id, checkpoint_id)),
            (Table.CHECKPOINT_ATTACHMENTS, attached),
            (Table.CHECKPOINT_ATTACHMENTS, first_key(object_id, self._hinted_attachment)),
            (Table.CHECKPOINT_INDEX, indexes.membership_key(object_id)),
            indexes.definitions_row(name),
            (Table.TRASH, _tombstone_key(name)),
        )
        return Write(apply, (schema.lock_key(name),), id, early_result, size, reads)

    def last_put(self, id: str) -> LastPut | None:
        stored = self.db.cache.stored(name := self.name_of(id))
        return LastPut(self, name, stored) if stored.version else None

    def attach_quickly(
        self, txn: Transaction, id: str, checkpoint_id: str, name: bytes, value: bytes
    ) -> bool:
        """Add a new attachment that needs no delta. If this returns False, `open` the session."""
        last = self.db.cache.stored(session_name := self.name_of(id)).version
        is_last = last and last.id == checkpoint_id
        if suits_a_delta(
            len(value), size_of(last.refs[schema.MESSAGES]) if is_last else len(value)
        ):
            return False
        object_id = txn.get(Table.CHECKPOINT_SESSIONS, session_name)
        return object_id is not None and add_without_base(
            txn, object_id, checkpoint_id, name, value
        )

    def open(self, txn: Transaction, id: str) -> SessionTransaction | None:
        writer = open_session(txn, self.db.cache, self.name_of(id))
        return self._editing(id, writer) if writer else None

    def _editing(self, id: str, writer: SessionWriter) -> SessionTransaction:
        writer.indexer = self.indexer
        return SessionTransaction(id, writer)

    def create(self, txn: Transaction, id: str) -> SessionTransaction:
        """Make a session that `open` did not find."""
        indexes.define_own_lists(txn, self.collection.space)
        writer = create_session(txn, self.db.cache, self.name_of(id))
        return self._store_id(self._editing(id, writer))

    def _store_id(self, session: SessionTransaction) -> SessionTransaction:
        if is_hashed(self.session_id(session.id)):
            encoded = session.id.encode(errors="surrogatepass")
            session.edit_attachments("").add(self._id_attachment, encoded)
        return session

    def copy(self, source_id: str, target_id: str) -> Write[None]:
        """Copy a session to an unused id. If the source does not exist, do nothing."""
        source_name, target_name = self.name_of(source_id), self.name_of(target_id)
        cache, noun = self.db.cache, self._noun

        def apply(txn: Transaction) -> None:
            if not (source := open_session(txn, cache, source_name)):
                return
            if txn.has(Table.CHECKPOINT_SESSIONS, target_name):
                raise AlreadyExistsError(f"copy_{noun}: {noun} {target_id!r} already exists")
            copy = self._editing(target_id, copy_session(cache, source, target_name))
            copy.edit_attachments("").delete(self._id_attachment)
            self._store_id(copy)

        return Write(apply, (schema.lock_key(source_name), schema.lock_key(target_name)), source_id)

    def delete(self, id: str) -> Write[None]:
        return self.collection.delete_session(self.session_id(id))

    def delete_with_tombstone(
        self, id: str, make: Callable[[SessionSnapshot | None], bytes]
    ) -> Write[None]:
        """Delete a session, and store what `make` returns as its tombstone, which is for good."""
        name, delete = self.name_of(id), self.delete(id)

        def apply(txn: Transaction) -> None:
            if txn.is_format_1:
                raise format_1_error("deletes that stop runs")
            try:
                body = make(self.open(txn, id))
            except CorruptError:
                body = make(None)
            delete.apply(txn)
            txn.put(Table.TRASH, _tombstone_key(name), body)

        return Write(apply, delete.lock_keys, id, reads=delete.reads, is_delete=True)

    def tombstone(self, snapshot: Snapshot, id: str) -> bytes | None:
        return snapshot.get(Table.TRASH, _tombstone_key(self.name_of(id)))

"""An integration's indexes: its own sorted lists of all its sessions, and those on metadata."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar, cast

from lmstore.checkpoints import finding, indexes, lookup
from lmstore.checkpoints.index_building import index_key as index_key
from lmstore.checkpoints.index_building import set_indexes
from lmstore.checkpoints.indexes import OWN_LISTS as OWN_LISTS
from lmstore.checkpoints.indexes import Indexed as Indexed
from lmstore.checkpoints.indexes import may_match as may_match
from lmstore.checkpoints.indexes import rows_for_metadata as rows_for_metadata
from lmstore.checkpoints.reading import as_where as as_where
from lmstore.checkpoints.schema import SessionRecord
from lmstore.codec.keys import END, decode_id, split_object_id
from lmstore.db.transaction import Snapshot
from lmstore.errors import LMStoreError
from lmstore.extension.checkpoint_session import SessionSnapshot, StoredCheckpoint

if TYPE_CHECKING:
    from lmstore.extension.checkpoints import ExternalSessions

T = TypeVar("T")


class IndexedSession:
    """What an `Indexer` is given to make a session's index rows from.

    `keys` are the indexed keys of the metadata, and `old` the session's present index rows. `added`
    has the ids put since those rows were made, or is None if any checkpoint may have changed.
    `newest` is the newest checkpoint, with -1 for its position.
    """

    __slots__ = ("_snapshot", "added", "keys", "metadata", "newest", "object_id", "old")

    def __init__(self, indexed: Indexed) -> None:
        self._snapshot, self.object_id, _, newest, self.keys, self.old, added = indexed
        self.newest = StoredCheckpoint(-1, newest)
        self.metadata = indexed.metadata  # Reads the newest checkpoint's.
        self.added = cast("list[str] | None", added)

    def open(self) -> SessionSnapshot:
        record = lookup.read_session_record(self._snapshot, self.object_id)
        return SessionSnapshot(self._snapshot, "", self.object_id, record)


def time_order(microseconds: int) -> bytes:
    """Return bytes that sort by time. The offset is for times before 1970, from an import."""
    return (microseconds + 2**62).to_bytes(8, "big")


def set_index(sessions: ExternalSessions, key: str, is_wanted: bool) -> None:
    set_indexes(sessions.db, sessions.collection.space, sessions.indexer, [key], is_wanted)


def _has_own_lists(snapshot: Snapshot, space: bytes) -> bool:
    return indexes.read_definitions(snapshot, space).get(OWN_LISTS) is True


def _build_own_lists(sessions: ExternalSessions) -> None:
    """List the sessions that format 1 stored, at the first search in a writable store."""
    db, space = sessions.db, sessions.collection.space

    def is_needed(snapshot: Snapshot) -> bool:
        return not _has_own_lists(snapshot, space) and indexes.has_sessions(snapshot, space)

    if not db.is_readonly and db.engine.format_version > 1 and db.read(is_needed):
        with suppress(LMStoreError):  # The search then reads every session, and is still right.
            set_index(sessions, OWN_LISTS, True)


def newest_first(
    sessions: ExternalSessions,
    own_list: bytes,
    prefix: str,
    where: Mapping[Any, Any],
    describe: Callable[[SessionSnapshot], tuple[bytes, T] | None],
    below: bytes,
    expected: int,
) -> Iterator[T]:
    """Yield what `describe` finds, in the order of `own_list`. The caller checks `where`."""
    space = sessions.collection.space

    def choose_lists(snapshot: Snapshot) -> list[bytes] | None:
        definitions = indexes.read_definitions(snapshot, space)
        if definitions.get(OWN_LISTS) is not True:
            return None
        lists = indexes.lists_for(snapshot, definitions, where) or [own_list]
        return [indexes.lists_prefix(space) + each for each in lists]

    def describe_session(
        snapshot: Snapshot, object_id: bytes, record: SessionRecord
    ) -> tuple[bytes, T] | None:
        id = sessions.external_id(snapshot, decode_id(record.name))
        return None if id is None else describe(SessionSnapshot(snapshot, id, object_id, record))

    _build_own_lists(sessions)
    search = finding.Search(choose_lists, describe_session)
    return finding.newest_first(sessions.db, space, prefix, search, below, expected)


def top_of(sessions: ExternalSessions, own_list: bytes, count: int) -> list[tuple[bytes, str]]:
    """Return a list's greatest sort keys with their sessions' stored ids, if it is built."""
    space = sessions.collection.space
    start = indexes.lists_prefix(space) + own_list

    def read(snapshot: Snapshot) -> list[tuple[bytes, bytes]]:
        if not _has_own_lists(snapshot, space):
            return []
        return snapshot.items(indexes.TABLE, start, start + END + END, count, True)

    _build_own_lists(sessions)
    rows = sessions.db.read(read)
    return [(key[len(start) :], decode_id(split_object_id(body)[1])) for key, body in rows]

"""Indexes: sorted lists of sessions, which the transaction that changes a session keeps up.

An index on a metadata key is one list for each value. A row's key has its list's prefix and then
the session's *order*. Each session's own rows are named in its *membership* row, so they can be
deleted without working them out again. docs/format.md gives the bytes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from lmstore.checkpoints import lookup
from lmstore.checkpoints.ids import StoredId
from lmstore.checkpoints.schema import METADATA, CheckpointRecord
from lmstore.codec.foreign import peek
from lmstore.codec.framing import frame, pack_fields, unpack_fields
from lmstore.codec.keys import END, Space, encode_number
from lmstore.codec.native import Buffer
from lmstore.db.transaction import Snapshot, Transaction
from lmstore.engines.base import RowChanges, Table
from lmstore.errors import CorruptError

TABLE = Table.CHECKPOINT_INDEX
# In the place of a metadata key, it names the lists that an integration keeps of all its sessions.
OWN_LISTS = ""
# Stands for a stored value that must be decoded to be compared. Every search reads those sessions.
OPAQUE = object()
_PLAIN_TYPES = str, int, float, bool
# Each index by its key: True once it is built, and until then a number that names that building.
Definitions = dict[str, bool | int]


class Membership(NamedTuple):
    keys: tuple[str, ...]  # The indexes that the session is kept up in.
    rows: tuple[bytes, ...]  # Its rows' keys, after `lists_prefix`.


class Indexed(NamedTuple):
    """A session to list. `added` has the ids put since `old`, and is None if any may differ."""

    snapshot: Snapshot
    object_id: bytes
    sequence: int
    newest: CheckpointRecord
    keys: tuple[str, ...]
    old: tuple[bytes, ...]
    added: Sequence[StoredId] | None

    def metadata(self) -> Buffer:
        ref = self.newest.refs[METADATA]
        return (
            ref if type(ref) is bytes else lookup.value_reader(self.snapshot, self.object_id)(ref)
        )


# Returns a session's `Membership.rows`. It runs in a transaction, so it calls no user code.
Indexer = Callable[[Indexed], tuple[bytes, ...]]


def definitions_key(space: bytes) -> bytes:
    return space + b"d"


def definitions_row(name: bytes) -> tuple[str, bytes]:
    """Return the row that making a session reads, for a write's `reads`."""
    return TABLE, definitions_key(name[:1])


def lists_prefix(space: bytes) -> bytes:
    return space + b"x"


def membership_key(object_id: bytes) -> bytes:
    return object_id + b"m"


def read_definitions(snapshot: Snapshot, space: bytes) -> Definitions:
    """Damaged ones count as none, since searches are right without. `verify` reports the row."""
    try:
        body = snapshot.get(TABLE, definitions_key(space))
    except CorruptError:
        return {}
    return unpack_fields(body) if body else {}


def store_definitions(txn: Transaction, space: bytes, definitions: Definitions) -> None:
    if definitions:
        txn.put(TABLE, definitions_key(space), pack_fields(definitions))
    else:
        txn.delete(TABLE, definitions_key(space))


def has_sessions(snapshot: Snapshot, space: bytes) -> bool:
    return bool(snapshot.keys(Table.CHECKPOINT_SESSIONS, space, space + END, 1))


def define_own_lists(txn: Transaction, space: bytes) -> None:
    """Before an integration's first session, note that none from format 1 waits to be listed."""
    if txn.is_format_1 or space == Space.USER or txn.get_framed(TABLE, definitions_key(space)):
        return
    if not has_sessions(txn, space):
        store_definitions(txn, space, {OWN_LISTS: True})


def undefine_own_lists(txn: Transaction, space: bytes) -> None:
    """After an integration's last session, so that a store that was emptied has no row left."""
    if not (metadata_keys(txn, space) or has_sessions(txn, space) or txn.is_format_1):
        store_definitions(txn, space, {})


def read_membership(snapshot: Snapshot, object_id: bytes) -> Membership | None:
    """A damaged one counts as missing. A search passes over the rows that this leaves behind."""
    try:
        body = snapshot.get(TABLE, membership_key(object_id))
    except CorruptError:
        return None
    return Membership._make(unpack_fields(body)) if body else None


def metadata_keys(snapshot: Snapshot, space: bytes) -> tuple[str, ...]:
    return tuple(key for key in read_definitions(snapshot, space) if key != OWN_LISTS)


def keys_in_use(txn: Transaction, space: bytes) -> tuple[str, ...]:
    """Return the indexes that a session belongs in."""
    # Definitions show that another host has upgraded the store since this one opened it.
    if txn.is_format_1 and not read_definitions(txn, space):
        return ()
    return (() if space == Space.USER else (OWN_LISTS,)) + metadata_keys(txn, space)


def set_membership(
    txn: Transaction, object_id: bytes, name: bytes, old: Membership | None, new: Membership
) -> None:
    if new == (old or ((), ())):
        return
    prefix, own_key, body = lists_prefix(name[:1]), membership_key(object_id), object_id + name
    changes: RowChanges = {prefix + row: None for row in (old.rows if old else ())}
    changes.update({prefix + row: frame(prefix + row, body) for row in new.rows})
    changes[own_key] = frame(own_key, pack_fields(new)) if new.keys else None
    txn.change(TABLE, changes)


def reindex(
    txn: Transaction,
    indexer: Indexer,
    name: bytes,
    object_id: bytes,
    sequence: int,
    newest: CheckpointRecord | None,
    added: Sequence[StoredId] | None,
    keys: tuple[str, ...] | None = None,
    is_new: bool = False,
) -> None:
    """Bring a session's rows up to date, in the indexes that it is in, or else in `keys`."""
    old = read_membership(txn, object_id)
    if keys is None:
        keys = old.keys if old else keys_in_use(txn, name[:1])
    if old.keys != keys if old else not is_new:
        added = None
    rows: tuple[bytes, ...] = ()
    if keys and newest:
        rows = indexer(
            Indexed(txn, object_id, sequence, newest, keys, old.rows if old else (), added)
        )
    set_membership(txn, object_id, name, old, Membership(keys, rows))


def list_of(key: str, value: Any) -> bytes | None:
    """Return the prefix of the list for a value. Equal values, such as 1 and 1.0, share one.

    None has no list, since most sessions lack most keys. Any other type has that of `OPAQUE`.
    """
    from hashlib import blake2b  # Slow to import.

    if value is None:
        return None
    if type(value) is str:
        content = b"s" + value.encode(errors="surrogatepass")
    elif type(value) is float or (type(value) in (bool, int) and abs(value) <= 2**64):
        content = b"n" + repr(value + 0.0).encode()
    else:
        content = b""
    return b"w" + blake2b(pack_fields((key, content)), digest_size=8).digest()


def lists_for(definitions: Definitions, where: Mapping[Any, Any]) -> list[bytes] | None:
    """Return lists that together hold every session that may match, if an index serves."""
    for key, value in where.items():
        if key != OWN_LISTS and definitions.get(key) is True:
            own, opaque = list_of(key, value), list_of(key, OPAQUE)
            if own and opaque and own != opaque:
                return [own, opaque]
    return None


def rows_for_metadata(
    packed: Buffer | None, keys: Iterable[str], order: bytes, has_paths: bool = False
) -> list[bytes]:
    """`packed` is a msgpack map, or None if it is unreadable. `has_paths` follows dots in a key."""
    metadata = None if packed is None else peek(packed)
    lists = (list_of(key, _stored_value(metadata, key, has_paths)) for key in keys)
    return [prefix + order for prefix in lists if prefix]


def may_match(packed: Buffer, where: Mapping[Any, Any], has_paths: bool = False) -> bool:
    """Return False only if the metadata would not match once decoded. It runs no user code."""
    metadata = peek(packed) if where else None
    for key, wanted in where.items():
        if type(key) is str and type(wanted) in _PLAIN_TYPES:
            stored = _stored_value(metadata, key, has_paths)
            if stored is None or (type(stored) in _PLAIN_TYPES and stored != wanted):
                return False
    return True


def _stored_value(metadata: Any, key: str, has_paths: bool) -> Any:
    # A key of another type, such as an enum, may equal this one once it is decoded.
    if type(metadata) is not dict or not all(type(each) is str for each in metadata):
        return OPAQUE
    if key in metadata or not has_paths:
        return metadata.get(key)
    *path, last = key.split(".")
    for part in path:
        if (metadata := _stored_value(metadata, part, False)) in (None, OPAQUE):
            return metadata
    return _stored_value(metadata, last, False)


def index_user_session(session: Indexed) -> tuple[bytes, ...]:
    """The `Indexer` of `store.checkpoints`, whose lists have the order of `recent`."""
    order = encode_number(session.sequence)
    return tuple(rows_for_metadata(session.metadata(), session.keys, order))


# The indexer of each key space that has one.
Indexers = Mapping[bytes, Indexer]
USER_INDEXERS: Indexers = {Space.USER: index_user_session}

"""`entries` and `states`: read and write a key space's data inside a snapshot or a transaction.

A key is the space's byte followed by a UTF-8 id. Values go in and come out packed, because packing
and unpacking can run user code, which a transaction must not.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple, TypeVar

from lmstore.codec.keys import END
from lmstore.codec.native import Buffer
from lmstore.codec.values import EMPTY_MAP
from lmstore.db.database import Database
from lmstore.db.removal import remove_in_steps
from lmstore.db.transaction import Snapshot, Transaction
from lmstore.db.write import Write
from lmstore.engines.base import Table
from lmstore.entries import schema as entry_schema
from lmstore.errors import CorruptError
from lmstore.extension.values import unpack_all
from lmstore.sessions import schema as state_schema

T = TypeVar("T")

_PAGE = 256


def under(prefix: bytes) -> tuple[bytes, bytes]:
    """Return the start and the stop of the range of keys that start with `prefix`."""
    return prefix, prefix + END


class _Rows:
    """The operations that need only keys. A range includes `start` and excludes `stop`."""

    def __init__(self, table: str, lock_key: Callable[[bytes], bytes]) -> None:
        self._table = table
        self._lock_key = lock_key

    def has(self, snapshot: Snapshot, key: bytes) -> bool:
        return snapshot.has(self._table, key)

    def keys(
        self,
        snapshot: Snapshot,
        start: bytes,
        stop: bytes,
        limit: int | None = None,
        reverse: bool = False,
    ) -> list[bytes]:
        return snapshot.keys(self._table, start, stop, limit, reverse)

    def count(self, snapshot: Snapshot, start: bytes, stop: bytes) -> int:
        return snapshot.count(self._table, start, stop)

    def prefetch(self, snapshot: Snapshot, keys: Iterable[bytes]) -> None:
        """Name the keys that will be read next, so that a server sends them in one round trip."""
        snapshot.prefetch(self._table, keys)

    def read_hints(self, keys: Iterable[bytes]) -> list[tuple[str, bytes]]:
        """Return the `reads` of a `Write`, which a server sends when the transaction begins."""
        return [(self._table, key) for key in keys]

    def write(
        self,
        apply: Callable[[Transaction], T],
        id: str | None,
        keys: Collection[bytes],
        **options: Any,
    ) -> Write[T]:
        """Return a write that locks `keys` and, unless `options` has other `reads`, reads them."""
        if "reads" not in options:
            options["reads"] = self.read_hints(keys)
        return Write(apply, list(map(self._lock_key, keys)), id, **options)


class Entry(NamedTuple):
    """A stored entry. It is valid only as long as the snapshot that it came from."""

    snapshot: Snapshot
    body: bytes

    @property
    def written(self) -> int:
        """The time of its write, in microseconds of Unix time."""
        return entry_schema.written_at(self.body)

    def read(self) -> Buffer:
        """Return the packed value. A large one is fetched only by this call."""
        return entry_schema.value_of(self.snapshot, self.body)


class _Entries(_Rows):
    add = staticmethod(entry_schema.add_entries)
    delete = staticmethod(entry_schema.delete_entry)

    def get(self, snapshot: Snapshot, key: bytes) -> Entry | None:
        body = snapshot.get(Table.ENTRIES, key)
        return None if body is None else Entry(snapshot, body)

    def items(
        self,
        snapshot: Snapshot,
        start: bytes,
        stop: bytes,
        limit: int | None = None,
        reverse: bool = False,
    ) -> list[tuple[bytes, Entry]]:
        rows = snapshot.items(Table.ENTRIES, start, stop, limit, reverse)
        return [(key, Entry(snapshot, body)) for key, body in rows]

    def put(self, txn: Transaction, key: bytes, packed: bytes) -> None:
        """Store a value, and delete the one that it replaces."""
        self.delete(txn, key)
        self.add(txn, [key], [packed])

    def delete_small(self, txn: Transaction, keys: Iterable[bytes]) -> None:
        """Delete entries without reading them. A value over 16 KiB would leak its payload rows."""
        txn.delete(Table.ENTRIES, *keys)

    def remove_where(
        self,
        db: Database,
        prefix: bytes,
        is_due: Callable[[bytes, Entry], bool],
        **options: Any,
    ) -> int:
        """Remove the due entries under `prefix`. `options` are those of `remove_in_steps`."""

        def check(snapshot: Snapshot, key: bytes) -> bool:
            entry = self.get(snapshot, key)
            return entry is not None and is_due(key, entry)

        bounds = under(prefix)
        return remove_in_steps(db, Table.ENTRIES, bounds, step=_PAGE, is_due=check, **options)


class PackedState(NamedTuple):
    """The dict that was last `put`, and the patches since. It outlives its snapshot."""

    saved: Buffer
    patches: Buffer

    def unpack(self, db: Database, id: str) -> dict[str, Any]:
        return state_schema.replay(*unpack_all(db, self, id))


class _States(_Rows):
    """A state is a dict. A write stores only what differs from the previous version."""

    def get(self, snapshot: Snapshot, key: bytes) -> PackedState | None:
        record = state_schema.read_state_record(snapshot, key)
        return record and PackedState(*state_schema.read_packed(snapshot, record))

    def items(self, snapshot: Snapshot, start: bytes, stop: bytes) -> dict[bytes, PackedState]:
        return {
            key: PackedState(*state_schema.read_packed(snapshot, record))
            for key, record in state_schema.read_state_records(snapshot, start, stop).items()
        }

    def put(self, txn: Transaction, db: Database, key: bytes, packed: bytes) -> None:
        """Replace a state, even a damaged one, with a packed dict."""
        try:
            record = state_schema.read_state_record(txn, key)
        except CorruptError:
            record = None
        revision = state_schema.new_revision()
        state_schema.save_state(txn, db.cache, key, record, packed, revision, txn.now)

    def update(self, txn: Transaction, db: Database, key: bytes, packed: bytes) -> None:
        """Set the keys of a packed dict in a state, which need not exist yet."""
        record, revision = state_schema.read_state_record(txn, key), state_schema.new_revision()
        state_schema.patch_state(txn, db.cache, key, record, packed + EMPTY_MAP, revision)

    def delete(self, txn: Transaction, db: Database, key: bytes) -> bool:
        """Delete a state, however damaged, and return whether there was one."""
        return state_schema.delete_state(txn, db.cache, key)


entries = _Entries(Table.ENTRIES, bytes)
states = _States(Table.SESSIONS, state_schema.lock_key)

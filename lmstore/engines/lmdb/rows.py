"""Reading and writing rows in one LMDB transaction."""

from __future__ import annotations

import sys
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import islice, takewhile
from struct import Struct
from typing import Any

from lmstore.codec.framing import Row, frame, unframe
from lmstore.engines.base import RowChanges, RowReader, has_every_lock, local_now
from lmstore.errors import CorruptError

# Like the format record, these are in LMDB's main database, whose page each commit rewrites.
COUNTER_KEY, EPOCH_KEY = b"lmstore:counter", b"lmstore:epoch"
_EPOCH = Struct(">QQI")  # A backlog id may follow.

# What a store with a replica has: a folder, and in each journal record a change that holds its
# time. No table has that number, so no read sees the change.
REPLICA_FOLDER, STAMP_TABLE = "replica", 255

_FIRST_BATCH, _NEXT_BATCH, _COUNTED_AT_ONCE = 128, 512, 4096


def counter_record(sequence: int) -> bytes:
    return frame(COUNTER_KEY, sequence.to_bytes(8, "big"))


def epoch_record(commits: int, salt: int, journal_size: int, backlog_id: bytes) -> bytes:
    return frame(EPOCH_KEY, _EPOCH.pack(commits, salt, journal_size) + backlog_id)


def parse_epoch_record(record: bytes) -> tuple[int, int, int, bytes]:
    """Return the arguments of `epoch_record`."""
    body = unframe(EPOCH_KEY, record)
    commits, salt, journal_size = _EPOCH.unpack_from(body)
    return commits, salt, journal_size, body[_EPOCH.size :]


FIRST_EPOCH = epoch_record(0, 0, 0, b"")


def count_keys(rows: RowReader, table: str, start: bytes, stop: bytes) -> int:
    count = 0
    while keys := rows.keys(table, start, stop, _COUNTED_AT_ONCE, False):
        count, start = count + len(keys), keys[-1] + b"\0"
    return count


class LmdbRows:
    __slots__ = ("commits", "databases", "has_changes", "log", "sequence", "txn", "wants_backlog")
    commits: int  # In a write: how many commits came before it, in LMDB or in the journal.
    wants_backlog: bool

    def __init__(self, txn: Any, databases: dict[str, Any]) -> None:
        self.txn = txn
        self.databases = databases
        self.sequence = 0  # The last sequence number, once it has been read.
        self.has_changes = False
        self.log: Callable[[str, RowChanges], None] | None = None  # It copies them for a replica.

    def get_own(self, key: bytes) -> bytes | None:
        """Return a record of LMDB's main database."""
        record: bytes | None = self.txn.get(key)
        return record

    def get(self, table: str, key: bytes) -> bytes | None:
        record: bytes | None = self.txn.get(key, None, self.databases[table])
        return record

    def prefetch(self, table: str, keys: Iterable[bytes]) -> None:
        pass

    def _walk(
        self, table: str, start: bytes, stop: bytes, reverse: bool, values: bool
    ) -> Iterator[Any]:
        """Iterate from one end of a range. The caller must stop at the other end."""
        cursor = self.txn.cursor(self.databases[table])
        walk: Iterator[Any] = iter(())
        if not reverse:
            if cursor.set_range(start):
                walk = cursor.iternext(True, values)
        elif cursor.prev() if cursor.set_range(stop) else cursor.last():
            walk = cursor.iterprev(True, values)
        return walk

    def keys(
        self, table: str, start: bytes, stop: bytes, limit: int | None, reverse: bool
    ) -> list[bytes]:
        walk = self._walk(table, start, stop, reverse, False)
        is_past = start.__gt__ if reverse else stop.__le__
        # Reading a little too far and cutting back is faster than testing every key.
        keys = list(islice(walk, _FIRST_BATCH if limit is None or limit > _FIRST_BATCH else limit))
        size = 0
        while size < (size := len(keys)):
            if is_past(keys[-1]):
                del keys[bisect_left(keys, True, key=is_past) :]
                break
            if size != limit:
                keys += islice(
                    walk, _NEXT_BATCH if limit is None else min(_NEXT_BATCH, limit - size)
                )
        return keys

    def count(self, table: str, start: bytes, stop: bytes) -> int:
        return count_keys(self, table, start, stop)

    def rows(
        self, table: str, start: bytes, stop: bytes, limit: int | None, reverse: bool
    ) -> list[Row]:
        is_inside = (start,).__le__ if reverse else (stop,).__gt__
        walk = takewhile(is_inside, self._walk(table, start, stop, reverse, True))
        return list(islice(walk, limit and min(limit, sys.maxsize)))

    def apply(self, table: str, changes: RowChanges) -> None:
        if self.log:
            self.log(table, changes)
        txn, database = self.txn, self.databases[table]
        puts: Collection[tuple[bytes, bytes | None]] = changes.items()
        if None in changes.values():
            puts = [change for change in puts if change[1] is not None]
            self._delete(database, [key for key, record in changes.items() if record is None])
        if puts:
            txn.cursor(database).putmulti(puts)
            self.has_changes = True

    def _delete(self, database: Any, keys: list[bytes]) -> None:
        """Most keys that a journal deletes never reached LMDB, so pass over each gap at once."""
        keys.sort()
        cursor, at = self.txn.cursor(database), 0
        while at < len(keys) and cursor.set_range(keys[at]):
            if (found := cursor.key()) == keys[at]:
                self.has_changes |= cursor.delete()
            at = bisect_left(keys, found, at + 1)

    def keep_backlog(self) -> None:
        """Have every writer keep the commits after this one for a replica. See backlog.py."""
        self.wants_backlog = True

    def drop_backlog(self) -> None:
        """Delete the commits that were kept for a replica, which then gets a new snapshot."""
        self.wants_backlog = False

    def last_sequence(self) -> int:
        if not self.sequence:
            record = self.get_own(COUNTER_KEY)
            if record is None:
                raise CorruptError("the store's counter is missing")
            self.sequence = int.from_bytes(unframe(COUNTER_KEY, record), "big")
        return self.sequence

    def next_sequence(self, above: int = 0) -> int:
        self.sequence = max(self.last_sequence(), above) + 1
        self.has_changes = True
        return self.sequence

    lock, now = staticmethod(has_every_lock), staticmethod(local_now)

    def commit(self) -> None:
        if self.sequence:
            self.txn.put(COUNTER_KEY, counter_record(self.sequence))
        self.txn.commit()

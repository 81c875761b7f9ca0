"""The rows of an LMDB snapshot, with the journal's changes laid over them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from lmstore.codec.framing import Journal, Row
from lmstore.engines.base import TABLES, RowChanges, RowReader, has_every_lock, local_now
from lmstore.engines.lmdb.read_cache import PAST_ALL_KEYS, ReadCache
from lmstore.engines.lmdb.rows import LmdbRows, count_keys

# A journal's record names a table by its place in `TABLES`.
_NUMBERS = {table: number for number, table in enumerate(TABLES)}


class DoesNotFit(Exception):
    """A transaction has outgrown the journal, and must run again in LMDB."""


def copy_changes(journal: Journal, since: int, rows: LmdbRows) -> int:
    """Put the journal's changes from the offset `since` on into LMDB, and return their end."""
    end = journal.end
    for table in TABLES if end > since else ():
        changes = journal.scan(_NUMBERS[table], b"", PAST_ALL_KEYS, None, False, since, end)
        rows.apply(table, changes)
    return end


def changed_rows(journal: Journal, since: int, end: int, limit: int) -> list[tuple[str, bytes]]:
    """Return the rows changed between two offsets. Each table may stop short after `limit`."""
    return [
        (table, key)
        for table, number in _NUMBERS.items()
        for key in journal.scan(number, b"", PAST_ALL_KEYS, limit, False, since, end)
    ]


class OverlayReader:
    """It sees the records that `journal` has read so far, and none that come later."""

    __slots__ = ("_end", "base", "journal", "sequence")

    def __init__(self, base: RowReader, journal: Journal) -> None:
        self.base = base
        self.journal = journal
        self._end, self.sequence = journal.end, journal.sequence

    @property
    def journal_end(self) -> int:
        return self._end

    def _snapshot(self) -> RowReader:
        return self.base

    def _base_range(
        self, table: str, start: bytes, stop: bytes, limit: int | None, reverse: bool, values: bool
    ) -> list[Any]:
        base = self._snapshot()
        return (base.rows if values else base.keys)(table, start, stop, limit, reverse)

    def get(self, table: str, key: bytes) -> bytes | None:
        record = self.journal.get(_NUMBERS[table], key, self._end)
        return self._snapshot().get(table, key) if record is False else record

    def prefetch(self, table: str, keys: Iterable[bytes]) -> None:
        pass

    def keys(
        self, table: str, start: bytes, stop: bytes, limit: int | None, reverse: bool
    ) -> list[bytes]:
        return self._range(table, start, stop, limit, reverse, False)

    def rows(
        self, table: str, start: bytes, stop: bytes, limit: int | None, reverse: bool
    ) -> list[Row]:
        return self._range(table, start, stop, limit, reverse, True)

    def _range(
        self, table: str, start: bytes, stop: bytes, limit: int | None, reverse: bool, values: bool
    ) -> list[Any]:
        found = self._base_range(table, start, stop, limit, reverse, values)
        scan, number = self.journal.scan, _NUMBERS[table]
        if found and len(found) == limit:  # Only a change within a full page can affect it.
            last = found[-1][0] if values else found[-1]
            low, high = (last, stop) if reverse else (start, last + b"\0")
            if not scan(number, low, high, 1, reverse, 0, self._end):
                return found
        if not (changes := scan(number, start, stop, limit, reverse, 0, self._end)):
            return found
        deleted = {key for key, record in changes.items() if record is None}
        merged = dict(found) if values else dict.fromkeys(found)
        if limit is not None and len(found) == limit and not deleted.isdisjoint(merged):
            found = self._base_range(table, start, stop, limit + len(deleted), reverse, values)
            merged = dict(found) if values else dict.fromkeys(found)
        merged.update(changes)
        for key in deleted:
            del merged[key]
        return sorted(merged.items() if values else merged, reverse=reverse)[:limit]

    def count(self, table: str, start: bytes, stop: bytes) -> int:
        return count_keys(self, table, start, stop)

    def last_sequence(self) -> int:
        """A record's sequence number is 0 if its writer had no need to know the counter."""
        self.sequence = self.sequence or self._snapshot().last_sequence()
        return self.sequence


class OverlayWriter(OverlayReader):
    """Stages one transaction as the journal's next record, while the journal is locked.

    It also keeps its `changes`, so that they can go to LMDB if the record cannot be appended.
    """

    __slots__ = ("_cache", "_connection", "changes", "fits", "lmdb_rows")
    lock, now = staticmethod(has_every_lock), staticmethod(local_now)

    def __init__(self, journal: Journal, connection: Any, cache: ReadCache) -> None:
        self.journal = journal
        self._cache = cache
        self._end, self.sequence = journal.size, journal.sequence
        self._connection = connection
        self.lmdb_rows: LmdbRows | None = None
        self.changes: list[tuple[str, RowChanges]] = []
        self.fits = True

    def _snapshot(self) -> RowReader:
        """Most writes find all that they read in the journal, and so never call LMDB."""
        if not self.fits:
            raise DoesNotFit  # The overlay lacks some of this transaction's own changes.
        if (rows := self.lmdb_rows) is None:
            rows = self.lmdb_rows = LmdbRows(None, self._connection.databases)
            rows.txn = self._connection.lmdb.begin()
        return rows

    def get(self, table: str, key: bytes) -> bytes | None:
        if not self.fits:
            raise DoesNotFit
        record = self.journal.get(_NUMBERS[table], key, self._end)
        return self._cache.get(table, key, self._snapshot) if record is False else record

    def _base_range(
        self, table: str, start: bytes, stop: bytes, limit: int | None, reverse: bool, values: bool
    ) -> list[Any]:
        if self.fits and self._cache.is_empty(table, start, stop):
            return []
        found = super()._base_range(table, start, stop, limit, reverse, values)
        if not found:
            self._cache.note_gap(table, start, self._snapshot())
        return found

    def apply(self, table: str, changes: RowChanges) -> None:
        self.changes.append((table, changes))
        if self.fits and not self.journal.stage(_NUMBERS[table], changes):
            self.fits = False

    def close(self, *, has_failed: bool) -> None:
        if (rows := self.lmdb_rows) and rows.txn:
            if has_failed:
                rows.txn.abort()  # A traceback may hold a cursor, which would keep it open.
            rows.txn = None  # Only this frees the reader's slot.

    def next_sequence(self, above: int = 0) -> int:
        self.sequence = max(self.last_sequence(), above) + 1
        return self.sequence

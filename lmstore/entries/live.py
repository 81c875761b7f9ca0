"""Reads that leave out the entries which have expired, and are not swept yet."""

from __future__ import annotations

from collections.abc import Iterator
from operator import itemgetter

from lmstore.codec.framing import Row
from lmstore.db import expiry_index
from lmstore.db.transaction import Snapshot
from lmstore.engines.base import RowReader, Table
from lmstore.entries.schema import expires_at
from lmstore.errors import CorruptError

# While expired entries await the sweep, rows are read at least this many at a time.
_PAGE_SIZE = 256
_USED = (expiry_index.USED_KEY,)


def range_after(start: bytes, stop: bytes, last: bytes, reverse: bool) -> tuple[bytes, bytes]:
    """Return what is left of a range once it has been read as far as the key `last`."""
    return (start, last) if reverse else (last + b"\0", stop)


class LiveEntries:
    """One snapshot's entries at one time. A store with no TTL never reads the clock."""

    __slots__ = ("_has_unswept", "_now", "snapshot")

    def __init__(self, snapshot: Snapshot, now: int | None = None) -> None:
        self.snapshot = snapshot
        self._now = now
        self._has_unswept: bool | None = None

    @property
    def now(self) -> int:
        if self._now is None:
            self._now = self.snapshot.clock()
        return self._now

    def is_past(self, expires: int | None) -> bool:
        return expires is not None and expires <= self.now

    def has_unswept(self) -> bool:
        """Return whether any entry in the store awaits the sweep."""
        if self._has_unswept is None:
            # Read only the due range: a journal may have many deleted keys further on.
            is_used = self.snapshot.has(expiry_index.TABLE, expiry_index.USED_KEY)
            self._has_unswept = is_used and any(self._due_pages(1))
        return self._has_unswept

    def get(self, key: bytes) -> bytes | None:
        body = self.snapshot.get(Table.ENTRIES, key)
        return None if body is None or self.is_past(expires_at(body)) else body

    def has(self, key: bytes) -> bool:
        """A damaged entry counts, so that it can be listed, reported and deleted."""
        try:
            return self.get(key) is not None
        except CorruptError:
            return True

    def keys(self, start: bytes, stop: bytes, limit: int | None, reverse: bool) -> list[bytes]:
        """Return a range's keys. No row is read unless some entry awaits the sweep."""
        snapshot = self.snapshot
        page = snapshot.keys(Table.ENTRIES, start, stop, limit, reverse)
        if not page or not self.has_unswept():
            return page
        found: list[bytes] = []
        while page:
            snapshot.prefetch(Table.ENTRIES, page)
            found += filter(self.has, page)
            if limit is None or len(found) >= limit:
                break
            start, stop = range_after(start, stop, page[-1], reverse)
            page = snapshot.keys(Table.ENTRIES, start, stop, _PAGE_SIZE, reverse)
        return found[:limit]

    def items(self, start: bytes, stop: bytes, limit: int | None, reverse: bool) -> list[Row]:
        found: list[Row] = []
        size = limit
        while page := self.snapshot.items(Table.ENTRIES, start, stop, size, reverse):
            # The first bit of a row says that it expires, so the greatest row shows if any does.
            if expires_at(max(map(itemgetter(1), page))) is None:
                found += page
            else:
                found += [row for row in page if not self.is_past(expires_at(row[1]))]
            if limit is None or len(found) >= limit or len(page) != size:
                break
            (start, stop), size = range_after(start, stop, page[-1][0], reverse), _PAGE_SIZE
        return found[:limit]

    def count(self, start: bytes, stop: bytes) -> int:
        self.snapshot.prefetch(expiry_index.TABLE, _USED)
        count = self.snapshot.count(Table.ENTRIES, start, stop)
        for page in self._due_pages(_PAGE_SIZE) if self.has_unswept() else ():
            due = [listed for listed in page if start <= expiry_index.entry_key_in(listed) < stop]
            self.snapshot.prefetch(Table.ENTRIES, map(expiry_index.entry_key_in, due))
            count -= sum(is_current(self.snapshot, listed) for listed in due)
        return count

    def _due_pages(self, size: int) -> Iterator[list[bytes]]:
        start, stop = expiry_index.due_range(self.now)
        while page := self.snapshot.keys(expiry_index.TABLE, start, stop, size):
            yield page
            start = page[-1] + b"\0"


def live_keys(
    rows: RowReader, start: bytes, stop: bytes, limit: int | None, reverse: bool
) -> list[bytes]:
    """`LiveEntries.keys`, with the least overhead in a store that has never used a TTL."""
    rows.prefetch(expiry_index.TABLE, _USED)
    keys = rows.keys(Table.ENTRIES, start, stop, limit, reverse)
    if rows.get(expiry_index.TABLE, expiry_index.USED_KEY) is None:
        return keys
    return LiveEntries(Snapshot(rows)).keys(start, stop, limit, reverse)


def is_current(snapshot: Snapshot, listed: bytes) -> bool:
    """Return whether a key of the expiry index is true of its entry.

    It is not if the entry was written again since the key was read, or was damaged.
    """
    key = expiry_index.entry_key_in(listed)
    try:
        body = snapshot.get(Table.ENTRIES, key)
    except CorruptError:
        return False
    expires = None if body is None else expires_at(body)
    return expires is not None and expiry_index.index_key(expires, key) == listed

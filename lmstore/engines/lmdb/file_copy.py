"""Copies a data file's rows into a new file, and keeps the copy up to date while others write.

Writers do nothing for it. LMDB never changes a page that an open snapshot uses, so two snapshots
differ only in the pages that one has and the other lacks.
"""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice
from typing import Any, BinaryIO

import lmdb

from lmstore.engines.base import TABLES
from lmstore.engines.lmdb.directory import LMDB_OPTIONS
from lmstore.engines.lmdb.pages.layout import PageFile, Tree, parse_tree
from lmstore.engines.lmdb.rows import LmdbRows
from lmstore.errors import CorruptError

_ROWS_AT_ONCE = 64
# A larger flush would hold up those of other processes on the same disk.
_BYTES_PER_COMMIT = 4 * 2**20
_SPARE_MAP_SIZE = 2**26


class FileCopy:
    """`source` is the open environment, `tables` its handles, and `file` its data file.

    Rows are put one by one, so no stale byte in the unused part of a page comes along.
    """

    def __init__(self, source: Any, tables: dict[str, Any], file: BinaryIO, draft: str) -> None:
        self._source, self._source_tables, self._file = source, tables, file
        self._snapshot: Any = None  # Of the source, as the copy has it.
        self._target = lmdb.open(draft, lock=False, **LMDB_OPTIONS)
        self._tables = {table: self._target.open_db(table.encode()) for table in TABLES}

    def _begin_snapshot(self) -> Any:
        snapshot = self._source.begin()
        self._target.set_mapsize(2 * self._file.seek(0, 2) + _SPARE_MAP_SIZE)
        return snapshot

    def copy_all(self) -> None:
        self._snapshot = self._begin_snapshot()
        for table in TABLES:
            rows, size = iter(self._snapshot.cursor(self._source_tables[table])), _BYTES_PER_COMMIT
            while size >= _BYTES_PER_COMMIT:
                with self._target.begin(write=True) as txn:
                    cursor, size = txn.cursor(self._tables[table]), 0
                    while size < _BYTES_PER_COMMIT and (page := list(islice(rows, _ROWS_AT_ONCE))):
                        cursor.putmulti(page, append=True)
                        size += sum([len(key) + len(record) for key, record in page])

    def catch_up(self) -> None:
        """Bring the copy to the source's last LMDB commit, durably."""
        old, new = self._snapshot, self._begin_snapshot()
        pages = PageFile(self._file)
        with self._target.begin(write=True) as txn:
            target = LmdbRows(txn, self._tables)
            for table, handle in self._source_tables.items():
                before, after = (parse_tree(each.get(table.encode())) for each in (old, new))
                keys = _changed_keys(pages, before, after)
                for at in range(0, len(keys), _ROWS_AT_ONCE):
                    some = keys[at : at + _ROWS_AT_ONCE]
                    target.apply(table, {key: new.get(key, None, handle) for key in some})
                if (count := txn.stat(self._tables[table])["entries"]) != after.rows:
                    raise CorruptError(f"table {table!r} counts {after.rows} rows, and has {count}")
            for key, record in new.cursor():  # The store's own records.
                if key.decode() not in TABLES:
                    txn.put(key, record)
        self._snapshot = new
        old.abort()

    def close(self) -> None:
        if self._snapshot is not None:
            self._snapshot.abort()
            self._snapshot = None
        self._target.close()


def _changed_keys(pages: PageFile, old: Tree, new: Tree) -> list[bytes]:
    """Go down both trees a level at a time, and pass over each subtree that they share."""
    before: set[Any] = set()
    after: set[Any] = set()
    for height in range(max(old.depth, new.depth), 0, -1):
        before = {child for _, child in _nodes(pages, before)}
        after = {child for _, child in _nodes(pages, after)}
        before |= {old.root} if old.depth == height else set()
        after |= {new.root} if new.depth == height else set()
        before, after = before - after, after - before
    return sorted({key for key, _ in set(_nodes(pages, before)) ^ set(_nodes(pages, after))})


def _nodes(pages: PageFile, numbers: Iterable[int]) -> Iterable[tuple[bytes, object]]:
    for number in numbers:
        if not (page := pages.page(number)).is_sound:
            raise CorruptError(f"page {number} is damaged")
        yield from zip(page.keys, page.values, strict=True)

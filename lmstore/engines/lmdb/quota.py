"""Divides `max_size` between writes and deletes, which copy pages and so need room too."""

from __future__ import annotations

import os

from lmstore.engines.lmdb.connection import grown_map_size
from lmstore.engines.lmdb.directory import DATA_FILE
from lmstore.engines.lmdb.rows import LmdbRows
from lmstore.engines.lmdb.usage import used_bytes
from lmstore.errors import StoreFullError

# Bounds for each byte of a journal, which holds at most one change in 128 bytes. A change may copy
# three pages, and a value just over half a page takes two.
_COPIED_PER_BYTE, _ADDED_PER_BYTE = 96, 8


class Quota:
    """Writes keep the data under `live_size` and the file under `ceiling`. Deletes are exempt.

    While the map is no larger than `live_size` it enforces both, at no cost.
    """

    def __init__(self, path: str, max_size: int) -> None:
        self._message = f"{path!r} has reached max_size={max_size}"
        self._data_file = os.path.join(path, DATA_FILE)
        self.live_size = max_size * 3 // 4
        self.ceiling = max_size * 7 // 8

    def next_map_size(self, full_size: int) -> int:
        for bound in (self.live_size, self.ceiling):
            if full_size < bound:
                return min(grown_map_size(full_size), bound)
        raise StoreFullError(self._message) from None

    def has_room_to_apply(self, journal_size: int) -> bool:
        """Return whether any full journal would fit, with all the pages that its rows may copy."""
        size = os.path.getsize(self._data_file)
        copied = min(size, _COPIED_PER_BYTE * journal_size)
        return size + copied + _ADDED_PER_BYTE * journal_size <= self.live_size

    def check(self, rows: LmdbRows) -> None:
        if used_bytes(map(rows.txn.stat, rows.databases.values())) > self.live_size:
            raise StoreFullError(self._message)

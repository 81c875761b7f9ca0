"""What writes have read of LMDB during one epoch of the journal, in which LMDB does not change.

py-lmdb gives up the GIL at every call, and beside a busy thread getting it back can take 5 ms. Most
of a write's reads are the same each time: a session's name, and that a new key is not in use.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable

from lmstore.engines.base import RowReader

PAST_ALL_KEYS = b"\xff" * 512
_MAX_ITEMS = 1024
_MAX_RECORD_SIZE = 256


class ReadCache:
    """Use it under the journal's lock. `open_rows` gives an LMDB snapshot, if one is needed."""

    def __init__(self) -> None:
        self._records: dict[tuple[str, bytes], bytes] = {}
        # Ranges that hold no key, in order: each is a table, a start and a stop.
        self._gaps: list[tuple[str, bytes, bytes]] = []

    def get(self, table: str, key: bytes, open_rows: Callable[[], RowReader]) -> bytes | None:
        if record := self._records.get((table, key)):
            return record
        if self.is_empty(table, key, key + b"\0"):
            return None
        if (record := open_rows().get(table, key)) is None:
            self.note_gap(table, key, open_rows())
        elif len(record) <= _MAX_RECORD_SIZE:
            if len(self._records) == _MAX_ITEMS:
                self._records.clear()
            self._records[table, key] = record
        return record

    def is_empty(self, table: str, start: bytes, stop: bytes) -> bool:
        """Return True only if the range is known to hold no key."""
        after = bisect_right(self._gaps, (table, start, PAST_ALL_KEYS))
        return bool(after and (gap := self._gaps[after - 1])[0] == table and stop <= gap[2])

    def note_gap(self, table: str, start: bytes, rows: RowReader) -> None:
        """Find how far the gap reaches, since a session's later keys are likely to fall in it."""
        following = rows.keys(table, start, PAST_ALL_KEYS, 1, False)
        if len(self._gaps) == _MAX_ITEMS:
            self._gaps.clear()
        gap = table, start, following[0] if following else PAST_ALL_KEYS
        self._gaps.insert(bisect_right(self._gaps, gap), gap)

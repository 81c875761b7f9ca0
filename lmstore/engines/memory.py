"""The ":memory:" engine: sorted lists and dicts behind one lock."""

from __future__ import annotations

import threading
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from lmstore.codec.framing import Row
from lmstore.engines.base import (
    TABLES,
    RowChanges,
    RowReader,
    RowWriter,
    WritePlan,
    has_every_lock,
    local_now,
)
from lmstore.engines.encryption import Key, new_cipher
from lmstore.engines.feed import MAX_REPORTED_ROWS, ChangeFeed, Topics, topics_of
from lmstore.engines.format import FORMAT_VERSION
from lmstore.engines.usage import Usage
from lmstore.errors import ClosedError, StoreFullError
from lmstore.util.forking import ForkAware
from lmstore.util.locks import needed_by_commits

T = TypeVar("T")


class _Table:
    def __init__(self) -> None:
        self.keys: list[bytes] = []
        self.records: dict[bytes, bytes] = {}

    def set(self, key: bytes, record: bytes | None) -> None:
        """Put or delete a row. This also repairs a row whose last `set` was interrupted."""
        at = bisect_left(self.keys, key)
        is_listed = at < len(self.keys) and self.keys[at] == key
        if record is None:
            self.records.pop(key, None)
            if is_listed:
                del self.keys[at]
        else:
            self.records[key] = record
            if not is_listed:
                self.keys.insert(at, key)


def _size_of(key: bytes, record: bytes | None) -> int:
    return 0 if record is None else len(key) + len(record)


class _Rows:
    def __init__(self) -> None:
        self.tables = {name: _Table() for name in TABLES}
        self.undo: list[tuple[str, bytes, bytes | None]] = []
        self.size = 0
        self._sequence = 0

    def get(self, table: str, key: bytes) -> bytes | None:
        return self.tables[table].records.get(key)

    def prefetch(self, table: str, keys: Iterable[bytes]) -> None:
        pass

    def keys(
        self, table: str, start: bytes, stop: bytes, limit: int | None, reverse: bool
    ) -> list[bytes]:
        keys = self.tables[table].keys
        low, high = bisect_left(keys, start), bisect_left(keys, stop)
        if limit is not None:
            low, high = (max(low, high - limit), high) if reverse else (low, min(high, low + limit))
        return keys[low:high][::-1] if reverse else keys[low:high]

    def rows(
        self, table: str, start: bytes, stop: bytes, limit: int | None, reverse: bool
    ) -> list[Row]:
        records = self.tables[table].records
        return [(key, records[key]) for key in self.keys(table, start, stop, limit, reverse)]

    def count(self, table: str, start: bytes, stop: bytes) -> int:
        keys = self.tables[table].keys
        return max(0, bisect_left(keys, stop) - bisect_left(keys, start))

    def apply(self, table: str, changes: RowChanges) -> None:
        target = self.tables[table]
        for key, record in changes.items():
            old = target.records.get(key)
            self.undo.append((table, key, old))
            self.size += _size_of(key, record) - _size_of(key, old)
            target.set(key, record)

    def last_sequence(self) -> int:
        return self._sequence

    def next_sequence(self, above: int = 0) -> int:
        self._sequence = max(self._sequence, above) + 1
        return self._sequence

    def copy(self) -> _Rows:
        """Return a snapshot, which shares the records themselves."""
        copied = _Rows()
        copied._sequence = self._sequence
        for name, table in copied.tables.items():
            table.keys = self.tables[name].keys.copy()
            table.records = self.tables[name].records.copy()
        return copied

    lock, now = staticmethod(has_every_lock), staticmethod(local_now)


class _Feed:
    """A writer appends to `_commits` and the notice pops from it, so neither needs a lock."""

    descriptor = None
    pause = float("inf")

    def __init__(self, feeds: list[_Feed], wake: Callable[[], None]) -> None:
        self._feeds, self._wake = feeds, wake
        self._commits: deque[list[tuple[str, bytes]]] = deque(maxlen=MAX_REPORTED_ROWS + 1)
        self._is_new = True
        feeds.append(self)

    def add(self, changed_rows: list[tuple[str, bytes]]) -> None:
        if changed_rows:  # So a full deque, which drops commits, has too many rows to report.
            self._commits.append(changed_rows)
            self._wake()

    def read(self) -> Topics:
        is_new, self._is_new = self._is_new, False
        rows = [row for _ in range(len(self._commits)) for row in self._commits.popleft()]
        return None if is_new else topics_of(rows) if rows else set()

    def close(self) -> None:
        self._feeds.remove(self)


class MemoryEngine(ForkAware):
    directory: str | None = None
    format_version = FORMAT_VERSION
    journaling = None
    is_remote = False
    now = staticmethod(local_now)

    def __init__(self, max_size: int | None, key: Key = None) -> None:
        self.cipher = new_cipher(key)
        self._rows: _Rows | None = _Rows()
        self._max_size = max_size
        self._feeds: list[_Feed] = []
        self._lock = needed_by_commits(threading.RLock())
        self.watch_forks()

    def replace_wrapped_key(self, old: bytes, new: bytes) -> None:
        pass  # Its data key is never stored.

    def _open_rows(self) -> _Rows:
        if self._rows is None:
            raise ClosedError("the store is closed")
        return self._rows

    def read(self, reading: Callable[[RowReader], T]) -> T:
        with self._lock:
            return reading(self._open_rows())

    def read_long(self, reading: Callable[[RowReader], T]) -> T:
        with self._lock:
            rows = self._open_rows().copy()
        return reading(rows)

    def usage(self) -> Usage:
        with self._lock:
            return Usage("memory", live_bytes=self._open_rows().size, file_bytes=0)

    def write(self, writing: Callable[[RowWriter], T], plans: Sequence[WritePlan]) -> T:
        with self._lock:
            rows = self._open_rows()
            rows.undo, size = [], rows.size
            try:
                result = writing(rows)
                is_full = self._max_size is not None and rows.size > self._max_size
                if is_full and not all(plan.is_delete for plan in plans):
                    raise StoreFullError(f"the store has reached max_size={self._max_size}")
            except BaseException:
                for table, key, record in reversed(rows.undo):
                    rows.tables[table].set(key, record)
                rows.size = size
                raise
            for feed in self._feeds.copy():
                feed.add([row[:2] for row in rows.undo[: MAX_REPORTED_ROWS + 1]])
            rows.undo = []
            return result

    def open_feed(self, wake: Callable[[], None]) -> ChangeFeed:
        return _Feed(self._feeds, wake)

    def upgrade(self) -> None:
        pass

    def close(self) -> None:
        with self._lock:
            self._rows = None

    def before_fork(self) -> None:
        self._lock.acquire()

    def after_fork_in_parent(self) -> None:
        self._lock.release()

    def after_fork_in_child(self) -> None:
        self._lock = needed_by_commits(threading.RLock())

"""Reading rows in one transaction, which begins along with its first query."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from psycopg.pq.abc import PGresult

from lmstore.codec.framing import Row
from lmstore.engines.postgres.definitions import CLOCK
from lmstore.engines.postgres.wire import Statement, Wire, int8, integer, row_arrays, rows_of

FETCH = b"SELECT * FROM lmstore_fetch($1, $2)"
_RANGE = "WHERE key >= $1 AND key < $2"
_LAST_SEQUENCE: Statement = (b"SELECT last_value - (NOT is_called)::int FROM numbers", ())
_NOW: Statement = (f"SELECT {CLOCK}".encode(), ())
_MAX_FETCHED_BYTES = 16 * 2**20
_FETCHED_ROW_SIZE = 200
_NO_LIMIT = 2**63 - 1


class PostgresReader:
    def __init__(self, wire: Wire, opening: Iterable[Statement] = ()) -> None:
        self._wire = wire
        self._unsent = list(opening)
        self._fetched: dict[tuple[str, bytes], bytes | None] = {}
        self._fetched_bytes = 0
        self._wanted: set[tuple[str, bytes]] = set()  # To be fetched along with the next query.
        # Maps a missing key to the next key that exists, or to None at the table's end.
        self._gaps: dict[tuple[str, bytes], bytes | None] = {}

    def _query(self, statement: Statement) -> PGresult:
        unsent, self._unsent = self._unsent, []
        wanted, self._wanted = self._wanted, set()
        if not wanted:
            return self._wire.exchange(*unsent, statement)[-1]
        *_, result, fetched = self._wire.exchange(*unsent, statement, (FETCH, row_arrays(wanted)))
        self._cache_rows(fetched)
        return result

    def _cache_rows(self, fetched: PGresult) -> None:
        if self._fetched_bytes > _MAX_FETCHED_BYTES:
            self._fetched.clear()
            self._gaps.clear()
            self._fetched_bytes = 0
        for table, key, record, next_key in rows_of(fetched):
            self._fetched[table.decode(), key] = record
            if record is None:
                self._gaps[table.decode(), key] = next_key
            self._fetched_bytes += _FETCHED_ROW_SIZE + len(record or b"")

    def _is_known(self, table: str, key: bytes) -> bool:
        return (table, key) in self._fetched

    def prefetch(self, table: str, keys: Iterable[bytes]) -> None:
        self._wanted.update((table, key) for key in keys if not self._is_known(table, key))

    def get(self, table: str, key: bytes) -> bytes | None:
        if (table, key) not in self._fetched:
            wanted, self._wanted = {*self._wanted, (table, key)}, set()
            self._cache_rows(self._query((FETCH, row_arrays(wanted))))
        return self._fetched[table, key]

    def _page(
        self, columns: str, table: str, start: bytes, stop: bytes, limit: int | None, reverse: bool
    ) -> list[Any]:
        """Return a tuple of `columns`, which start with the key, for each row of a range."""
        gap_end = self._gaps.get((table, start), start)
        if gap_end is None or stop <= gap_end:
            return []  # The range is known to be empty.
        order = "DESC" if reverse else "ASC"
        sql = f"SELECT {columns} FROM {table} {_RANGE} ORDER BY key {order} LIMIT $3"
        row_limit = _NO_LIMIT if limit is None else min(limit, _NO_LIMIT)
        return rows_of(self._query((sql.encode(), (start, stop, int8(row_limit)))))

    def keys(
        self, table: str, start: bytes, stop: bytes, limit: int | None, reverse: bool
    ) -> list[bytes]:
        is_at_hand = self._is_known(table, start) or (table, start) in self._wanted
        if stop == start + b"\0" and limit != 0 and is_at_hand:
            return [] if self.get(table, start) is None else [start]
        return [row[0] for row in self._page("key", table, start, stop, limit, reverse)]

    def rows(
        self, table: str, start: bytes, stop: bytes, limit: int | None, reverse: bool
    ) -> list[Row]:
        return self._page("key, record", table, start, stop, limit, reverse)

    def count(self, table: str, start: bytes, stop: bytes) -> int:
        sql = f"SELECT count(*) FROM {table} {_RANGE}"
        return integer(self._query((sql.encode(), (start, stop))))

    def last_sequence(self) -> int:
        return integer(self._query(_LAST_SEQUENCE))

    def now(self) -> int:
        return self.time_in(self._query(_NOW))

    @staticmethod
    def time_in(result: PGresult) -> int:
        """Every reading of the server's clock passes here, so that tests can shift it."""
        return integer(result)

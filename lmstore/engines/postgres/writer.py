"""One write transaction, in two round trips: lock and fetch, then change and commit."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection
from struct import iter_unpack
from typing import Any

from lmstore.engines.base import RowChanges, Table
from lmstore.engines.feed import MAX_REPORTED_ROWS
from lmstore.engines.postgres.feed import commit_and_notify
from lmstore.engines.postgres.reader import FETCH, PostgresReader
from lmstore.engines.postgres.schema import Schema
from lmstore.engines.postgres.wire import (
    BYTEA,
    INT8,
    Statement,
    Wire,
    array,
    column,
    int8,
    integer,
    row_arrays,
)

_LOCK = b"SELECT * FROM lmstore_claim($1, $2, $3, $4)"
_LOCK_ONE = b"SELECT pg_advisory_xact_lock($1::int8)"
_APPLY = b"SELECT lmstore_apply($1, $2, $3, $4, $5)"
_STORED_SERIAL = b"SELECT max(serial) FROM commits WHERE writer = $1"
_DRAW_SEQUENCES = b"SELECT int8send(nextval('numbers')) FROM generate_series(1, $1::int8)"
# This changes nothing, but blocks other writers' `nextval`, which `setval` could otherwise undo.
_LOCK_SEQUENCE = b"ALTER SEQUENCE numbers CACHE 1"
_ADVANCE_SEQUENCE = b"SELECT setval('numbers', greatest(last_value, $1::int8)) FROM numbers"
# Only the sequence's owner may call `setval`, but any writer must be able to skip the numbers that
# a server crash rolled back. So a gap up to this size is closed with `nextval`.
_MAX_SKIPPED = 2**16

_MAX_HELD_BYTES = 8 * 2**20
_CHANGE_SIZE = 1024  # Added for each row, since every range read scans all held changes.


class PostgresWriter(PostgresReader):
    """Holds changes back to send them with the commit, and overlays them on what is read.

    They are applied in key order after all locks are taken, so they cannot deadlock.
    """

    def __init__(self, wire: Wire, schema: Schema, writer: bytes, serial: int) -> None:
        super().__init__(wire)
        self._schema = schema
        self._token = writer, int8(serial)
        self._changes: dict[str, dict[bytes, bytes | None]] = {}
        self._held_bytes = 0
        self._changed_rows: list[tuple[str, bytes]] = []  # For the notification.
        self._sequences: deque[int] = deque()
        self._last_sequence: int | None = None
        self._taken = 0
        self._later_locks: set[bytes] = set()
        self.has_changes = False

    def begin(
        self,
        lock_keys: Collection[bytes] | None,
        reads: Collection[tuple[str, bytes]],
        sequence_count: int,
    ) -> int:
        """Take the locks, or the whole store's for None. Return the writer's last stored serial.

        Sequence numbers and the time are read under the locks, so they follow the last holder's.
        """
        schema, writer = self._schema, self._token[0]
        locks = None
        if lock_keys is not None:
            locks = array(INT8, sorted(map(schema.lock_of, {writer, *lock_keys})))
        locking = _LOCK, (schema.store_lock, locks, writer, int8(sequence_count))
        fetching = [(FETCH, row_arrays(reads))] if reads else []
        _, _, locked, *fetched = self._wire.exchange(*schema.begin_write, locking, *fetching)
        # A later lmstore on another host may have upgraded the store since this one opened it.
        schema.check_format(locked.get_value(0, 3) or b"")
        if fetched:
            self._cache_rows(fetched[0])
        self._now = self.time_in(locked)
        self._add_sequences(column(locked, 2))
        if self._sequences:
            self._last_sequence = self._sequences[0] - 1
        return integer(locked, 1)

    def lock(self, lock_key: bytes) -> bool:
        if lock_key in self._later_locks:
            return False
        self._later_locks.add(lock_key)
        self._unsent.append((_LOCK_ONE, [self._schema.lock_of(lock_key)]))
        for known in self._fetched, self._gaps:  # No other table has rows that such a lock guards.
            for row in [row for row in known if row[0] == Table.PAYLOADS]:
                del known[row]
        return True

    def stored_serial(self, writer: bytes) -> int:
        return integer(self._query((_STORED_SERIAL, [writer])))

    def now(self) -> int:
        return self._now

    def _add_sequences(self, packed: list[bytes]) -> None:
        self._sequences += [number for (number,) in iter_unpack(">q", b"".join(packed))]

    def last_sequence(self) -> int:
        if self._last_sequence is None:
            self._last_sequence = super().last_sequence()
        return self._last_sequence

    def next_sequence(self, above: int = 0) -> int:
        self.has_changes = True
        while not self._sequences or self._sequences[0] <= above:
            self._sequences.clear()
            behind = above and above - super().last_sequence()
            if behind > _MAX_SKIPPED:
                self._unsent += [(_LOCK_SEQUENCE, ()), (_ADVANCE_SEQUENCE, [int8(above)])]
            elif behind > 0:
                self._unsent.append((_DRAW_SEQUENCES, [int8(behind)]))
            more = self._query((_DRAW_SEQUENCES, [int8(8 + 4 * self._taken)]))
            self._add_sequences(column(more, 0))
        self._taken += 1
        self._last_sequence = self._sequences.popleft()
        return self._last_sequence

    def _is_known(self, table: str, key: bytes) -> bool:
        return key in self._changes.get(table, ()) or super()._is_known(table, key)

    def get(self, table: str, key: bytes) -> bytes | None:
        if key in self._changes.get(table, ()):
            return self._changes[table][key]
        return super().get(table, key)

    def _changes_in(self, table: str, start: bytes, stop: bytes) -> dict[bytes, bytes | None]:
        changes = self._changes.get(table, {})
        return {key: changes[key] for key in changes if start <= key < stop}

    def _page(
        self, columns: str, table: str, start: bytes, stop: bytes, limit: int | None, reverse: bool
    ) -> list[Any]:
        changes = self._changes_in(table, start, stop)
        stored = super()._page(columns, table, start, stop, limit and limit + len(changes), reverse)
        rows = [row for row in stored if row[0] not in changes]
        rows += [(key, record) for key, record in changes.items() if record is not None]
        return sorted(rows, reverse=reverse)[:limit]

    def count(self, table: str, start: bytes, stop: bytes) -> int:
        if self._changes_in(table, start, stop):
            self._unsent.append(self._apply_statement())
        return super().count(table, start, stop)

    def apply(self, table: str, changes: RowChanges) -> None:
        for key, record in changes.items():
            self.has_changes = True
            self._changes.setdefault(table, {})[key] = record
            self._held_bytes += _CHANGE_SIZE + len(record or b"")
            if self._held_bytes > _MAX_HELD_BYTES:
                self._query(self._apply_statement())

    def _apply_statement(self) -> Statement:
        """Return the statement that stores the held changes and the token, and forget them."""
        changes = self._changes
        rows = sorted((table, key) for table in changes for key in changes[table])
        self._changed_rows += rows[: MAX_REPORTED_ROWS + 1]
        for row in rows:
            self._fetched.pop(row, None)
        self._changes, self._gaps, self._held_bytes = {}, {}, 0
        records = array(BYTEA, [changes[table][key] for table, key in rows])
        return _APPLY, (*row_arrays(rows), records, *self._token)

    def commit(self) -> None:
        statements = [*self._unsent, self._apply_statement()]
        commit_and_notify(self._wire, self._schema, statements, self._changed_rows)

"""Several statements in one round trip, with a limit on how long the server may stay silent.

This uses psycopg's libpq layer, since its cursors can wait for ever. Statements are unnamed, so
nothing outlives a transaction, which is what a pooler needs. Values travel in binary.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from struct import Struct
from typing import Any, TypeAlias

import psycopg
from psycopg.errors import Diagnostic
from psycopg.pq import DiagnosticField, ExecStatus, TransactionStatus
from psycopg.pq.abc import PGresult

from lmstore.engines.postgres.failures import (
    CANCELLED,
    COMMIT_UNCONFIRMED,
    CONNECTION_LOST,
    READ_ONLY,
    Failure,
)
from lmstore.util.platform import wait_for_socket

# The SQL, then the value of each parameter.
Statement: TypeAlias = "tuple[bytes, Sequence[bytes | None]]"

COMMIT: Statement = (b"COMMIT", ())
_ROLLBACK: Statement = (b"ROLLBACK", ())

BYTEA, INT8, TEXT = 17, 20, 25  # The server's numbers for these types.

_BINARY = 1
_ARRAY_HEADER = Struct(">iiiii")
_NULL = b"\xff" * 4


def int8(number: int) -> bytes:
    return number.to_bytes(8, "big", signed=True)


def array(element_type: int, elements: Sequence[bytes | None]) -> bytes:
    parts = [_ARRAY_HEADER.pack(1, 1, element_type, len(elements), 1)]
    for element in elements:
        parts += (_NULL,) if element is None else (len(element).to_bytes(4, "big"), element)
    return b"".join(parts)


def row_arrays(rows: Collection[tuple[str, bytes]]) -> tuple[bytes, bytes]:
    """Return the tables and the keys of rows, as the stored functions take them."""
    tables = array(TEXT, [table.encode() for table, _ in rows])
    return tables, array(BYTEA, [key for _, key in rows])


def column(result: PGresult, index: int) -> list[Any]:
    value = result.get_value
    return [value(row, index) for row in range(result.ntuples)]


def rows_of(result: PGresult) -> list[Any]:
    return list(zip(*(column(result, index) for index in range(result.nfields)), strict=True))


def integer(result: PGresult, index: int = 0) -> int:
    """Return a number in the first row. Null counts as 0."""
    return int.from_bytes(result.get_value(0, index) or b"", "big", signed=True)


class Connection(psycopg.Connection[Any]):
    unconfirmed_commit: Failure | None = None

    def on_notice(self, notice: Diagnostic) -> None:
        """A COMMIT whose wait for a synchronous standby is cancelled succeeds, with a warning.

        The warning has no code of its own and its text is translated, so its origin is matched.
        """
        if notice.source_function == "SyncRepWaitForLSN":
            self.unconfirmed_commit = Failure(notice.message_primary, COMMIT_UNCONFIRMED)


class Wire:
    """One connection, for one transaction. After a failure, every exchange raises it again."""

    __slots__ = ("_connection", "_is_synced", "_needs_primary", "_timeout", "failure")

    def __init__(self, connection: Connection, timeout: float, needs_primary: bool) -> None:
        self._connection = connection
        self._needs_primary = needs_primary
        self._timeout: float | None = timeout
        self._is_synced = True
        self.failure: Failure | None = None

    def remove_timeout(self) -> None:
        """Wait for the server without limit from here on, and do not retry after a failure."""
        self._timeout = None

    def exchange(self, *statements: Statement) -> list[PGresult]:
        """Return each statement's result. Those after one that fails are not run."""
        if self.failure:
            raise self.failure
        try:
            results = self._exchange(statements)
            if self._needs_primary:
                self._needs_primary = False  # A transaction keeps the mode that it began with.
                # From version 14 the server reports this setting unasked, so it costs no query.
                pgconn = self._connection.pgconn
                if pgconn.parameter_status(b"default_transaction_read_only") == b"on":
                    raise Failure("the server has become read-only", READ_ONLY)
            return results
        except psycopg.Error as error:
            self.failure = Failure(error)
        except Failure as failure:
            self.failure = failure
        self.failure.is_final = self._timeout is None
        raise self.failure

    def _exchange(self, statements: Sequence[Statement]) -> list[PGresult]:
        pgconn = self._connection.pgconn
        self._is_synced = False
        self._connection.unconfirmed_commit = None
        pgconn.enter_pipeline_mode()
        for sql, values in statements:
            pgconn.send_query_params(sql, values, None, [_BINARY] * len(values), _BINARY)
        pgconn.pipeline_sync()
        while pgconn.flush():
            self._wait(or_writable=True)
        results: list[PGresult] = []
        refusal = None
        while True:
            while pgconn.is_busy():
                self._wait(or_writable=False)
            if (result := pgconn.get_result()) is None:
                continue  # That ends one statement's results.
            status = result.status
            if status == ExecStatus.PIPELINE_SYNC:
                break
            if status == ExecStatus.FATAL_ERROR:
                refusal = _failure_in(result)
                if refusal.code == CONNECTION_LOST:
                    raise refusal
                if COMMIT in statements[: len(results)] and statements[-1] != COMMIT:
                    refusal = None  # The commit has succeeded, and only its notification failed.
                elif refusal.code == CANCELLED and COMMIT in statements[: len(results) + 1]:
                    refusal.code = COMMIT_UNCONFIRMED  # A cancel can land just after the commit.
            results.append(result)
        pgconn.exit_pipeline_mode()
        self._is_synced = True
        if refusal := refusal or self._connection.unconfirmed_commit:
            raise refusal
        return results

    def _wait(self, *, or_writable: bool) -> None:
        pgconn = self._connection.pgconn
        if not wait_for_socket(pgconn.socket, self._timeout, or_writable=or_writable):
            raise Failure(f"the server was silent for {self._timeout:g} s")
        pgconn.consume_input()

    def end(self) -> None:
        """Roll back what is still open. A connection in an unknown state is closed instead."""
        try:
            status = self._connection.pgconn.transaction_status
            if self._is_synced and status != TransactionStatus.IDLE:
                self._exchange([_ROLLBACK])
        except (psycopg.Error, Failure):
            pass  # Closing rolls back too.
        finally:
            if not self._is_synced:
                self._connection.close()


def _failure_in(result: PGresult) -> Failure:
    def field(name: DiagnosticField) -> str:
        return (result.error_field(name) or b"").decode(errors="replace")

    message = field(DiagnosticField.MESSAGE_PRIMARY) or result.get_error_message()
    code = field(DiagnosticField.SQLSTATE)
    # Any other severity ends the connection. A pooler reports its own troubles in class 08.
    if field(DiagnosticField.SEVERITY_NONLOCALIZED) != "ERROR" or code.startswith("08"):
        return Failure(message)
    return Failure(message, code)

"""Transactions on a server, each applied once however often its connection is lost.

Every commit stores a token: its writer's random name and a serial. If no answer comes, the retry
takes the same locks, which it gets only once the first attempt has ended. The stored serial then
says whether that attempt committed.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Collection, Sequence
from functools import partial
from time import monotonic
from typing import Any, NamedTuple, TypeVar

from lmstore.engines.base import (
    TABLES,
    WHOLE_STORE,
    InDoubtError,
    RowReader,
    RowWriter,
    WritePlan,
    lock_timeout_error,
)
from lmstore.engines.encryption import Key, unlock
from lmstore.engines.postgres.connections import Connections
from lmstore.engines.postgres.definitions import TOKEN_DAYS
from lmstore.engines.postgres.failures import (
    LOCK_TIMED_OUT,
    MAY_HAVE_COMMITTED,
    OUT_OF_LOCKS,
    Failure,
)
from lmstore.engines.postgres.feed import ServerFeed
from lmstore.engines.postgres.reader import PostgresReader
from lmstore.engines.postgres.schema import Schema
from lmstore.engines.postgres.url import Url
from lmstore.engines.postgres.wire import Statement, Wire, integer
from lmstore.engines.postgres.writer import PostgresWriter
from lmstore.engines.usage import Usage
from lmstore.errors import EngineError, LMStoreError
from lmstore.util.forking import ForkAware

T = TypeVar("T")

# The server has room for some thousands of locks. A larger batch locks the whole store instead.
_MAX_LOCKS = 1024
_WRITER_SIZE = 16
_TOKEN_SECONDS = (TOKEN_DAYS - 2) * 86_400

_NO_TIMEOUTS: Statement = (
    b"SELECT set_config('statement_timeout', '0', true), set_config('lock_timeout', '0', true),"
    b" set_config('idle_in_transaction_session_timeout', '0', true)",
    (),
)
_LIVE_BYTES = b"SELECT sum(pg_column_size(key) + pg_column_size(record))::int8 FROM "
_FILES_AND_READERS = b"""
    WITH tables AS (
        SELECT pg_class.oid FROM pg_class JOIN pg_namespace ON relnamespace = pg_namespace.oid
        WHERE nspname = $1::text AND relkind IN ('r', 'S')
    ), readers AS (
        SELECT backend_xmin FROM pg_stat_activity
        WHERE datname = current_database() AND pid <> pg_backend_pid() AND backend_xid IS NULL
            AND backend_xmin IS NOT NULL
            AND pid IN (SELECT pid FROM pg_locks WHERE relation IN (SELECT oid FROM tables)
                AND mode = 'AccessShareLock')
    )
    SELECT (SELECT sum(pg_total_relation_size(oid))::int8 FROM tables),
        count(*), max(age(backend_xmin)) FROM readers"""


class _Sent(NamedTuple):
    """A commit that has had no answer, or that a synchronous standby has not confirmed."""

    writer: bytes
    serial: int
    result: Any


class PostgresEngine(ForkAware):
    """Runs one write at a time, as the commit queue does. Other stores' writes run in parallel."""

    directory = journaling = None
    is_remote = True

    def __init__(
        self, url: Url, *, create: bool, key: Key = None, lock_timeout: float | None = None
    ) -> None:
        self._url = url
        self._schema = Schema(url, lock_timeout)
        self._lock_timeout = lock_timeout
        self._connections = Connections(url)
        try:
            prepare = partial(self._schema.prepare, create=create, key=key)
            self.cipher = unlock(self._connections.run(prepare, is_write=create), key, url.shown)
        except BaseException:
            self.close()
            raise
        self.after_fork_in_child()
        self.watch_forks()

    def after_fork_in_child(self) -> None:
        self._write_lock = threading.Lock()
        self._writer, self._serial = os.urandom(_WRITER_SIZE), 0
        self._acknowledged = self._writer, 0, 0.0  # The last commit's token, and its time.

    @property
    def format_version(self) -> int:
        return self._schema.format_version

    def replace_wrapped_key(self, old: bytes, new: bytes) -> None:
        self._connections.run(partial(self._schema.replace_wrapped_key, old, new), is_write=True)

    def read(self, reading: Callable[[RowReader], T]) -> T:
        return self._connections.run(
            lambda wire: reading(PostgresReader(wire, self._schema.begin_read))
        )

    def read_long(self, reading: Callable[[RowReader], T]) -> T:
        return self._run_long(lambda wire: reading(PostgresReader(wire)))

    def _run_long(self, work: Callable[[Wire], T]) -> T:
        def begin_and_work(wire: Wire) -> T:
            wire.exchange(*self._schema.begin_read, _NO_TIMEOUTS)
            wire.remove_timeout()
            return work(wire)

        return self._connections.run(begin_and_work)

    def open_feed(self, wake: Callable[[], None]) -> ServerFeed:
        return ServerFeed(self._connections, self._schema, self._url.timeout)

    def usage(self) -> Usage:
        sums = [(_LIVE_BYTES + table.encode(), ()) for table in TABLES]
        *live, rest = self._run_long(
            lambda wire: wire.exchange(*sums, (_FILES_AND_READERS, [self._schema.name]))
        )
        return Usage("postgresql", sum(map(integer, live)), *(integer(rest, n) for n in range(3)))

    def now(self) -> int:
        return self._connections.run(lambda wire: PostgresReader(wire).now())

    def write(self, writing: Callable[[RowWriter], T], plans: Sequence[WritePlan]) -> T:
        lock_keys = {lock_key for plan in plans for lock_key in plan.lock_keys}
        reads = {row for plan in plans for row in plan.reads}
        sequence_count = min(
            sum(len(plan.lock_keys) for plan in plans if not plan.is_delete), _MAX_LOCKS
        )
        locked = None if len(lock_keys) > _MAX_LOCKS or WHOLE_STORE in lock_keys else lock_keys
        sent: _Sent | None = None
        started, limit = monotonic(), self._lock_timeout

        def attempt(wire: Wire) -> T:
            nonlocal locked, sent
            self._serial += 1
            rows = PostgresWriter(wire, self._schema, self._writer, self._serial)
            try:
                stored_serial = rows.begin(locked, reads, sequence_count)
                self._check_nothing_was_lost(rows, stored_serial)
                if sent and sent.serial <= stored_serial:
                    # Committing again waits for the standbys, which the first may not have.
                    result: T = sent.result
                else:
                    sent = None
                    result = writing(rows)
                    if not rows.has_changes:
                        return result
                    sent = _Sent(self._writer, self._serial, result)
                rows.commit()
            except Failure as failure:
                if failure.code == OUT_OF_LOCKS:
                    locked = None
                if sent and sent.serial == self._serial and failure.code not in MAY_HAVE_COMMITTED:
                    sent = None  # The server refused the commit, so it is not in doubt.
                # With a commit in doubt, the lock may be its own, and the caller needs the answer.
                is_late = limit is not None and not sent and monotonic() - started >= limit
                if is_late and failure.code == LOCK_TIMED_OUT:
                    raise lock_timeout_error(self._url.shown, limit or 0) from None
                raise
            self._acknowledged = self._writer, self._serial, monotonic()
            return result

        with self._write_lock:
            try:
                return self._connections.run(attempt, is_write=True)
            except Exception as error:
                if sent is None:
                    raise
                self._writer = os.urandom(_WRITER_SIZE)  # The old token must stay as it is.
                cause = error if isinstance(error, LMStoreError) else repr(error)
                doubt = InDoubtError(f"the write may or may not have been stored: {cause}")
                doubt.result = sent.result
                doubt.has_landed = partial(self._has_landed, sent, locked)
                raise doubt from None

    def _has_landed(self, sent: _Sent, lock_keys: Collection[bytes] | None) -> bool:
        def ask(wire: Wire) -> bool:
            rows = PostgresWriter(wire, self._schema, sent.writer, sent.serial)
            has_landed = rows.begin(lock_keys, (), 0) >= sent.serial
            if has_landed:
                rows.commit()
            return has_landed

        return self._connections.run(ask, is_write=True)

    def _check_nothing_was_lost(self, rows: PostgresWriter, stored_serial: int) -> None:
        """Refuse to write after a rollback: the session cache would make deltas on lost data."""
        writer, serial, time = self._acknowledged
        if writer != self._writer:
            stored_serial = rows.stored_serial(writer)
        may_have_expired = not stored_serial and monotonic() - time > _TOKEN_SECONDS
        if stored_serial < serial and not may_have_expired:
            raise EngineError(
                f"{self._url.shown} has lost writes that it acknowledged, as after a restore or "
                "a failover to a standby that lagged: open the store again to go on from there"
            )

    def upgrade(self) -> None:
        self._connections.run(self._schema.upgrade, is_write=True)

    def close(self) -> None:
        self._connections.close()

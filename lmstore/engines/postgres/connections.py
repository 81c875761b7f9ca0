"""A connection pool, which retries a transaction until the URL's timeout."""

from __future__ import annotations

import logging
import os
import random
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import monotonic, sleep
from typing import Any, TypeVar
from weakref import WeakSet, proxy

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg_pool import ConnectionPool, PoolClosed, PoolTimeout

from lmstore.engines.base import UnavailableError
from lmstore.engines.postgres.failures import CONNECTION_LOST, READ_ONLY, Failure, NoPrimaryError
from lmstore.engines.postgres.url import Url
from lmstore.engines.postgres.wire import Connection, Wire
from lmstore.errors import ClosedError, InvalidArgumentError
from lmstore.util.forking import ForkAware
from lmstore.util.locks import needed_by_commits
from lmstore.util.log import logger

T = TypeVar("T")

_FIRST_PAUSE, _MAX_PAUSE = 0.005, 0.25
_POOL_POLL_SECONDS = 1.0
# After a failed search for a primary, reads skip searching for this multiple of its duration.
_SEARCH_BACKOFF = 10
_POOL_NAME = "lmstore-pool"
# The URL may override these. With them a peer that vanished is noticed in about ten seconds.
_DEFAULTS = {
    "fallback_application_name": "lmstore",
    "keepalives_idle": 4,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 10_000,
}


def libpq_parameters(url: Url) -> dict[str, Any]:
    try:
        given = conninfo_to_dict(url.for_libpq)
    except UnicodeError:
        reason = "a percent-encoded part is not UTF-8"
    except psycopg.Error as error:
        # What libpq puts in quotes may be the password.
        reason = str(error).partition('"')[0].strip(": \n")
    else:
        defaults = _DEFAULTS | {"connect_timeout": min(10, round(url.timeout))}
        return defaults | given | {"client_encoding": "UTF8"}
    raise InvalidArgumentError(
        f"{url.shown} is not a valid URL: {reason} (beside libpq's options, it may have schema, "
        "timeout and pool_size; write % as %25 and & as %26)"
    )


class _Dialer:
    """Makes a pool's connections. The pool's own retries are slow, and hide the error's cause."""

    def __init__(self, url: Url) -> None:
        self._parameters = libpq_parameters(url)
        self._timeout = url.timeout
        self.made: WeakSet[Connection] = WeakSet()
        self.spare: list[Connection] = []
        self.failure: Failure | None = None
        self.stop = threading.Event()

    def dial(self) -> Connection:
        try:
            connection = Connection.connect(autocommit=True, **self._parameters)
        except (psycopg.Error, UnicodeError) as error:
            self.failure = Failure(error)
        else:
            self.failure = None
            self.made.add(connection)
            connection.add_notice_handler(partial(Connection.on_notice, proxy(connection)))
            return connection
        raise self.failure

    def connect(self, conninfo: str, **options: object) -> Connection:
        """Called on the pool's thread, in place of `Connection.connect`."""
        deadline = monotonic() + self._timeout
        while True:
            try:
                return self.spare.pop() if self.spare else self.dial()
            except Failure:
                if monotonic() > deadline or self.stop.wait(random.uniform(0, _MAX_PAUSE)):
                    raise


def _divert_pool_warning(record: logging.LogRecord) -> bool:
    """Log our pools' warnings as lmstore's, at INFO, and leave those of other pools alone.

    Python would print them to standard error, though the call is retried or raises their cause.
    """
    if record.levelno < logging.WARNING or not any(
        isinstance(subject, Connection) or str(subject).startswith(_POOL_NAME)
        for subject in (record.threadName, *(record.args or ()))
    ):
        return True
    logger().info("%s", record.getMessage())
    return False


logging.getLogger("psycopg.pool").addFilter(_divert_pool_warning)


class _Pool(ConnectionPool[Any]):
    def __init__(self, dialer: Any, size: int) -> None:
        self._process = os.getpid()
        super().__init__(
            connection_class=dialer,
            min_size=1,
            max_size=size,
            open=True,
            name=_POOL_NAME,
            reconnect_timeout=0,
            num_workers=1,
        )

    def __del__(self) -> None:
        # After a fork and at exit, the threads that it would wait for are gone.
        if not sys.is_finalizing() and self._process == os.getpid():
            with suppress(RuntimeError):  # Collected on a pool thread, which cannot join itself.
                self.close(timeout=1)


class _ThisThread(threading.local):
    """A thread holds its `lock` while it uses a pool, since it may then block a commit."""

    def __init__(self) -> None:
        self.lock = needed_by_commits(threading.RLock())


_this_thread = _ThisThread()


class Connections(ForkAware):
    """The first connection is made at once and not retried, so a wrong URL is a quick error."""

    def __init__(self, url: Url) -> None:
        self._url = url
        self._is_closed = False
        self._reset()
        try:
            first = self._dialer.dial()
        except Failure as failure:
            raise failure.as_error(url.shown, is_write=False) from None
        self._dialer.spare.append(first)
        # Asking libpq covers PGTARGETSESSIONATTRS and service files as well as the URL.
        options = {option.keyword: option.val for option in first.pgconn.info}
        self._wants_primary = options.get(b"target_session_attrs") == b"read-write"
        self._next_search = 0.0
        self.watch_forks()

    def _reset(self) -> None:
        self._dialer = _Dialer(self._url)
        self._pool: _Pool | None = None
        self._lock = threading.Lock()

    def _open_pool(self) -> _Pool:
        with self._lock:
            if self._is_closed:
                raise ClosedError("the store is closed")
            if self._pool is None:
                self._pool = _Pool(self._dialer, self._url.pool_size)
            return self._pool

    def dial(self) -> Connection:
        """Return a connection that is not the pool's, for the caller to close."""
        return self._dialer.dial()

    def run(self, work: Callable[[Wire], T], *, is_write: bool = False) -> T:
        """Run one transaction, and retry it after a transient failure for up to `timeout` seconds.

        A read-only server may be a former primary, so the transaction may reconnect once. While
        no new connection can be made, a write keeps trying and a read uses the server that it has.
        """
        url = self._url
        deadline, pause = None, _FIRST_PAUSE
        wait = url.timeout
        may_reconnect = is_write or monotonic() > self._next_search
        with _this_thread.lock:
            while True:
                try:
                    return self._attempt(work, wait, self._wants_primary and may_reconnect)
                except Failure as error:
                    failure = error
                if failure.code == READ_ONLY and may_reconnect:
                    may_reconnect = not self._reconnect() and is_write
                elif not failure.is_transient:
                    raise failure.as_error(url.shown, is_write=is_write)
                if deadline is None:
                    deadline = monotonic() + url.timeout
                    logger().info("trying %s again: %s", url.shown, failure)
                sleep(random.uniform(0, pause))
                pause = min(2 * pause, _MAX_PAUSE)
                if (wait := deadline - monotonic()) < _MAX_PAUSE:
                    raise self._unavailable(failure)

    def _reconnect(self) -> bool:
        """Replace every pooled connection if a new one can be made, and return whether it can."""
        started = monotonic()
        try:
            self._dialer.dial().close()
        except Failure:
            self._next_search = monotonic() + _SEARCH_BACKOFF * (monotonic() - started)
            return False
        self._open_pool().drain()
        return True

    def _attempt(self, work: Callable[[Wire], T], wait: float, needs_primary: bool) -> T:
        pool = self._open_pool()
        try:
            connection = self._borrow(pool, wait)
        except PoolClosed:
            raise ClosedError("the store is closed") from None
        except PoolTimeout:
            busy = f"no connection came free or could be made (pool_size={self._url.pool_size})"
            raise self._unavailable(self._dialer.failure or busy) from None
        wire = Wire(connection, self._url.timeout, needs_primary)
        try:
            result = work(wire)
            if wire.failure:
                raise wire.failure  # `work` caught it, and went on with half an answer.
            return result
        finally:
            try:
                wire.end()
            finally:
                if wire.failure and wire.failure.code == CONNECTION_LOST:
                    pool.drain()  # The idle ones have most likely gone the same way.
                pool.putconn(connection)

    def _borrow(self, pool: _Pool, wait: float) -> Any:
        """Poll for a connection: a pool that gave up connecting retries only on a new request."""
        deadline = monotonic() + wait
        while wait > _POOL_POLL_SECONDS:
            try:
                return pool.getconn(_POOL_POLL_SECONDS)
            except PoolTimeout:
                wait = deadline - monotonic()
                if self._dialer.failure is None:
                    # The pool is only busy, and each new request joins the back of its queue.
                    break
        return pool.getconn(wait)

    def _unavailable(self, cause: object) -> UnavailableError:
        url = self._url
        is_read_only = isinstance(cause, Failure) and cause.code == READ_ONLY
        error = NoPrimaryError if is_read_only else UnavailableError
        return error(f"gave up on {url.shown} after {url.timeout:g} s: {cause}")

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        self._dialer.stop.set()
        if self._pool:
            self._pool.close(timeout=1)

    def after_fork_in_child(self) -> None:
        # A copy of a socket would keep a killed parent's transaction, and its locks, alive.
        # libpq is left alone, since another thread may have been inside it.
        with open(os.devnull, "rb") as nothing:
            for connection in self._dialer.made:
                if not connection.closed:
                    os.dup2(nothing.fileno(), connection.fileno(), inheritable=False)
        self._reset()

"""A server's commits, by LISTEN and NOTIFY, or by polling where no notification can arrive.

A transaction that notifies holds a lock of the whole server's until its commit is flushed. So a
writer notifies after its commit, in the same round trip, from a transaction that needs no flush.
It does so only while a listener holds the schema's `listener_lock`. A writer that finds none does
not look again for a moment, so a new listener polls at first.
"""

from __future__ import annotations

import os
from contextlib import suppress
from time import monotonic

import psycopg

from lmstore.engines.feed import Topics, topics_of
from lmstore.engines.postgres.connections import Connections
from lmstore.engines.postgres.failures import Failure
from lmstore.engines.postgres.schema import Schema
from lmstore.engines.postgres.wire import COMMIT, Connection, Statement, Wire, column, integer
from lmstore.util.log import logger
from lmstore.util.platform import can_poll
from lmstore.util.settings import settings

_SILENT_SECONDS = 0.025
_NEW_LISTENER_SECONDS = 10 * _SILENT_SECONDS

_NOTIFY = b"SELECT pg_notify($1, $2) WHERE NOT pg_try_advisory_xact_lock($3::int8)"
_HOLD_LOCK = b"SELECT pg_advisory_lock_shared($1::int8)"
_BACKEND: Statement = (b"SELECT pg_backend_pid(), pg_is_in_recovery()", ())
# It changes whenever a transaction that wrote anything on the server ends.
_SNAPSHOT: Statement = (b"SELECT txid_current_snapshot()::text", ())


def commit_and_notify(
    wire: Wire, schema: Schema, statements: list[Statement], rows: list[tuple[str, bytes]]
) -> None:
    """With no `rows`, the commit confirms an earlier attempt, which may have changed any."""
    if (now := monotonic()) < schema.silent_until:
        wire.exchange(*statements, COMMIT)
        return
    payload = b" ".join([b"%x" % topic for topic in (rows and topics_of(rows)) or ()])
    notify = _NOTIFY, (schema.channel, payload, schema.listener_lock)
    if not wire.exchange(*statements, COMMIT, notify)[-1].ntuples:
        schema.silent_until = now + _SILENT_SECONDS


class ServerFeed:
    def __init__(self, connections: Connections, schema: Schema, timeout: float) -> None:
        self._connections = connections
        self._schema = schema
        self._timeout = timeout
        self._process = os.getpid()
        self._listener: Connection | None = None
        self._snapshot: list[bytes] = []
        self._next_poll = self._is_new_until = 0.0
        # The change notice waits for a listener's socket and for a pipe of its own.
        self._next_dial = 0.0 if can_poll() else float("inf")
        self.descriptor: int | None = None

    @property
    def pause(self) -> float:
        return max(0.0, self._next_poll - monotonic())

    def read(self) -> Topics:
        topics: Topics = set()
        try:
            if not self._listener and monotonic() >= self._next_dial:
                self._listen()
            if self._listener:
                topics = self._receive(self._listener)
        except (Failure, psycopg.Error) as error:
            logger().info("polling for commits, since listening failed: %s", error)
            self.close()
            self._next_poll = 0
        # A listener polls too, though seldom: the first release's writers do not notify.
        return None if monotonic() >= self._next_poll and self._poll() else topics

    def _listen(self) -> None:
        self._next_dial = monotonic() + settings.missed_commit_interval
        self._listener = listener = self._connections.dial()
        wire = Wire(listener, self._timeout, needs_primary=False)
        [backend] = wire.exchange(_BACKEND)
        # A pooler makes up the process id that it reports. Through one, the LISTEN and the lock
        # would stay behind in a session that goes on to serve other clients.
        if integer(backend) != listener.pgconn.backend_pid or integer(backend, 1):
            self._next_dial = float("inf")
            self.close()
            return
        listen = b"LISTEN " + self._schema.channel
        wire.exchange((listen, ()), (_HOLD_LOCK, [self._schema.listener_lock]))
        self.descriptor, self._next_poll = listener.pgconn.socket, 0
        self._is_new_until = monotonic() + _NEW_LISTENER_SECONDS

    def _receive(self, listener: Connection) -> Topics:
        payloads = []
        listener.pgconn.consume_input()
        while received := list(iter(listener.pgconn.notifies, None)):
            payloads += [each.extra for each in received]
            listener.pgconn.consume_input()  # TLS may hold more than the socket shows.
        with suppress(ValueError):  # An empty payload stands for any row.
            return {int(topic, 16) for payload in payloads for topic in payload.split(b" ")}
        return None

    def _poll(self) -> bool:
        """Return whether the server has committed anything since the last poll."""
        last = self._snapshot
        self._snapshot = self._connections.run(lambda wire: column(wire.exchange(_SNAPSHOT)[0], 0))
        is_notified = self._listener and monotonic() > self._is_new_until
        self._next_poll = monotonic() + (
            settings.missed_commit_interval if is_notified else settings.server_poll_interval
        )
        return self._snapshot != last

    def close(self) -> None:
        listener, self._listener, self.descriptor = self._listener, None, None
        if listener and self._process == os.getpid():
            listener.close()

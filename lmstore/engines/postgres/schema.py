"""One store's schema: its creation and checks, its transaction settings, and its locks."""

from __future__ import annotations

from hashlib import blake2b
from math import ceil

from lmstore.engines.encryption import Key, new_cipher, rekeyed_error
from lmstore.engines.format import (
    ENCRYPTED_FORMAT_RECORD,
    FORMAT_RECORD,
    FORMAT_VERSION,
    check_format,
)
from lmstore.engines.postgres.definitions import definitions
from lmstore.engines.postgres.url import Url
from lmstore.engines.postgres.wire import COMMIT, Statement, Wire, column
from lmstore.errors import CorruptError, IncompatibleFormatError, NotFoundError

_BEGIN_READ: Statement = (b"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", ())
# Whatever the server's default, each statement must see what the lock's last holder committed.
_BEGIN_WRITE: Statement = (b"BEGIN ISOLATION LEVEL READ COMMITTED", ())

# Every query walks an index, whatever the statistics say: a plan that was made while a table was
# small must still suit it once it is large, and a page must not cost a sort of its whole range.
_READ_SETTINGS = b"""SELECT set_config('search_path', $1, true), set_config('jit', 'off', true),
    set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
    set_config('enable_sort', 'off', true),
    set_config('plan_cache_mode', 'force_generic_plan', true)"""
# Warnings must reach the client, since only a warning reports a cancelled wait for a standby.
_WRITE_SETTINGS = b"""%s, set_config('lock_timeout', $3, true),
    set_config('client_min_messages', 'warning', true),
    set_config('idle_in_transaction_session_timeout', $2, true),
    CASE current_setting('synchronous_commit')
        WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END""" % (_READ_SETTINGS,)

_RELATIONS = b"""
    SELECT relname::text FROM pg_namespace LEFT JOIN pg_class ON relnamespace = pg_namespace.oid
    WHERE nspname = $1::text ORDER BY 1"""


class Schema:
    """The schema's name is the only user text that is ever part of SQL, and is quoted here."""

    def __init__(self, url: Url, lock_timeout: float | None = None) -> None:
        self.name = url.schema.encode()
        self.format_version = FORMAT_VERSION
        self.store_lock = self.lock_of(b"")
        self.listener_lock = self.lock_of(b"listeners")
        self.channel = b"lmstore_" + self.listener_lock.hex().encode()
        self.silent_until = 0.0  # Until then, this store's commits do not notify.
        self._lock_store = b"SELECT pg_advisory_xact_lock($1::int8)", [self.store_lock]
        self._location = url.shown
        self._quoted = '"' + url.schema.replace('"', '""') + '"'
        path = f"{self._quoted}, pg_temp".encode()  # Temporary tables would otherwise come first.
        # Short enough that the locks of a host that vanished are freed before others give up.
        timeout_ms = b"%d" % (url.timeout * 1000 / 2)
        lock_ms = timeout_ms
        if lock_timeout is not None:  # A longer one is made of several equal waits.
            waits = max(1, ceil(2 * lock_timeout / url.timeout))
            lock_ms = b"%d" % max(1, ceil(lock_timeout * 1000 / waits))
        self.begin_read = _BEGIN_READ, (_READ_SETTINGS, [path])
        self.begin_write = _BEGIN_WRITE, (_WRITE_SETTINGS, [path, timeout_ms, lock_ms])

    def lock_of(self, lock_key: bytes) -> bytes:
        """Return a lock key's advisory lock. A collision only serialises two unrelated writes."""
        return blake2b(self.name + b"\0" + lock_key, digest_size=8).digest()

    def prepare(self, wire: Wire, *, create: bool, key: Key) -> bytes | None:
        """Check that the schema holds a store, after making one if it is missing or empty.

        Return its wrapped key, if it is encrypted.
        """
        listing: Statement = (_RELATIONS, [self.name])
        found = column(wire.exchange(listing)[0], 0)  # [] for no schema, [None] for an empty one.
        if create and not any(found):
            found = column(wire.exchange(_BEGIN_WRITE, self._lock_store, listing)[-1], 0)
            if not any(found):
                return self._create(wire, key, has_schema=bool(found))
        if not any(found):
            raise NotFoundError(f"there is no store at {self._location}")
        if b"lmstore_format" not in found:
            raise IncompatibleFormatError(
                f"the schema {self.name.decode()!r} of {self._location} holds something else, "
                f"such as {found[0].decode()!r}: name an unused one with ?schema="
            )
        is_encrypted = self._read_format(wire) == ENCRYPTED_FORMAT_RECORD
        return self._read_wrapped_key(wire) if is_encrypted else None

    def _read_wrapped_key(self, wire: Wire) -> bytes:
        query = f"SELECT wrapped FROM {self._quoted}.lmstore_key"
        return b"".join(column(wire.exchange((query.encode(), ()))[0], 0))

    def replace_wrapped_key(self, old: bytes, new: bytes, wire: Wire) -> None:
        """TRUNCATE gives the table a new file, where an UPDATE would leave the old row in it."""
        wire.exchange(*self.begin_write, self._lock_store)
        if (stored := self._read_wrapped_key(wire)) == old:
            insert = b"INSERT INTO lmstore_key VALUES ($1)", [new]
            wire.exchange((b"TRUNCATE lmstore_key", ()), insert, COMMIT)
        elif stored != new:  # An earlier attempt may have committed without an answer.
            raise rekeyed_error(self._location)

    def _read_format(self, wire: Wire) -> bytes:
        query = f"SELECT record FROM {self._quoted}.lmstore_format"
        record = b"".join(column(wire.exchange((query.encode(), ()))[0], 0))
        self.format_version = self.check_format(record)
        return record

    def upgrade(self, wire: Wire) -> None:
        """The store's lock waits for the writes under way. An older lmstore's next write fails."""
        wire.exchange(*self.begin_write, self._lock_store)
        self._read_format(wire)
        if self.format_version < FORMAT_VERSION:
            wire.exchange((b"UPDATE lmstore_format SET record = $1", [FORMAT_RECORD]), COMMIT)
            self.format_version = FORMAT_VERSION

    def check_format(self, record: bytes) -> int:
        try:
            return check_format(record, self._location)
        except CorruptError as error:
            raise CorruptError(f"the format record of {self._location}: {error}") from None

    def _create(self, wire: Wire, key: Key, *, has_schema: bool) -> bytes | None:
        # A role that was given an empty schema may have no right to make one.
        statements = [] if has_schema else [f"CREATE SCHEMA {self._quoted}"]
        statements += definitions(self._quoted)
        rows = {"lmstore_format": FORMAT_RECORD}
        if cipher := new_cipher(key):
            statements.append(f"CREATE TABLE {self._quoted}.lmstore_key (wrapped bytea NOT NULL)")
            rows = {"lmstore_format": ENCRYPTED_FORMAT_RECORD, "lmstore_key": cipher.wrap()}
        inserts = (
            (f"INSERT INTO {self._quoted}.{table} VALUES ($1)".encode(), [row])
            for table, row in rows.items()
        )
        wire.exchange(*((each.encode(), ()) for each in statements), *inserts, COMMIT)
        return rows.get("lmstore_key")

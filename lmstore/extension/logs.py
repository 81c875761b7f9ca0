"""A session as a log: a log record, stored as a state, and a numbered entry for each item.

Adding an item, popping one and reading the last few cost the same at any length. Every write to a
log locks its record's key.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from lmstore.codec.keys import MAX_ID_BYTES, decode_id
from lmstore.codec.native import Buffer
from lmstore.db.removal import remove_in_steps
from lmstore.db.revisions import read_revision
from lmstore.db.transaction import Snapshot, Transaction
from lmstore.db.write import check_expected
from lmstore.engines.base import Table
from lmstore.entries.schema import add_entries, delete_entries, value_of
from lmstore.errors import AlreadyExistsError
from lmstore.extension.key_space import KeySpace
from lmstore.extension.names import plain_names
from lmstore.extension.rows import states, under
from lmstore.extension.values import VERSION, check_version, unpack_all
from lmstore.sessions import schema
from lmstore.sessions.schema import new_revision as new_revision

_POSITION = b"%012x"
MAX_LOG_ID_BYTES = MAX_ID_BYTES - len(_POSITION % 0)
_LOGS_PER_STEP = 16


class LogRecord(NamedTuple):
    """Items hold the positions from `first` up to `end`. Times are microseconds of Unix time."""

    key: bytes
    names: list[str]
    created: int
    first: int = 0
    end: int = 0
    own: Any = None  # The integration's own fields.
    stored: schema.StateRecord | None = None  # None until the log is first saved.

    @property
    def length(self) -> int:
        return self.end - self.first

    @property
    def revision(self) -> str:
        """It changes with every write, and when an import replaces the log."""
        return self.stored.revision if self.stored else ""

    @property
    def written(self) -> int:
        return self.stored.written if self.stored else self.created


class Logs:
    """The logs of one key space. A log's `key` is the space, then an id that ends in a NUL.

    `add` and `cut` return the changed log record, which the caller must then `save`.
    """

    tag = b""  # What a log's id starts with, if the space also holds other keys.
    key_of: Callable[..., bytes]  # Takes a log's names, or the first few for a prefix of keys.
    write = staticmethod(states.write)

    def __init__(self, collections: KeySpace) -> None:
        self.db = collections.db
        self.space = collections.sessions.space

    @classmethod
    def log_key_of(cls, key: bytes) -> bytes | None:
        """Return the key of the log that a state or an entry is part of, if any."""
        return key[: key.rfind(b"\0") + 1] or None

    def has(self, key: bytes) -> bool:
        return self.db.read(lambda snapshot: states.has(snapshot, key))

    def read_record(self, snapshot: Snapshot, key: bytes) -> LogRecord | None:
        stored = schema.read_state_record(snapshot, key)
        return stored and self._decode(snapshot, key, stored)

    def read_records(self, snapshot: Snapshot, start: bytes, stop: bytes) -> list[LogRecord]:
        found = schema.read_state_records(snapshot, start, stop)
        return [self._decode(snapshot, key, stored) for key, stored in found.items()]

    def _decode(self, snapshot: Snapshot, key: bytes, stored: schema.StateRecord) -> LogRecord:
        id = decode_id(key)
        fields = self.db.unpack(read_revision(snapshot, stored.object_id, stored.saved), id)
        check_version(fields.pop("version", None), id)
        return LogRecord(key, **fields, stored=stored)

    def read(self, snapshot: Snapshot, record: LogRecord, limit: int | None) -> dict[int, Buffer]:
        """Return the last `limit` packed items, by rising position.

        To read part of a log, narrow the record's `first` and `end`. Positions may be missing,
        because salvage leaves a gap where an item was damaged.
        """
        key, start, end = record.key, record.first, record.end
        if start >= end or (limit is not None and limit <= 0):
            return {}
        bounds, size = (key + _POSITION % start, key + _POSITION % end), len(key)
        if limit is None or limit >= end - start:
            rows = snapshot.items(Table.ENTRIES, *bounds)
        else:
            rows = snapshot.items(Table.ENTRIES, *bounds, limit, reverse=True)[::-1]
        return {int(item_key[size:], 16): value_of(snapshot, body) for item_key, body in rows}

    def unpack(self, record: LogRecord, items: dict[int, Buffer]) -> list[Any]:
        return unpack_all(self.db, items.values(), record.names[-1])

    def add(
        self, txn: Transaction, record: LogRecord, items: list[bytes], written: int | None = None
    ) -> LogRecord:
        """Append packed items."""
        key, positions = record.key, range(record.end, record.end + len(items))
        if items:
            add_entries(txn, [key + _POSITION % position for position in positions], items, written)
        return record._replace(end=positions.stop)

    def cut(self, txn: Transaction, record: LogRecord, first: int, end: int) -> LogRecord:
        """Keep only the items from position `first` up to `end`."""
        for start, stop in (record.first, first), (end, record.end):
            if start < stop:
                delete_entries(txn, record.key + _POSITION % start, record.key + _POSITION % stop)
        return record._replace(first=first, end=end)

    def save(self, txn: Transaction, record: LogRecord, written: int | None = None) -> str:
        """Store a log record, and return its new revision."""
        fields = {
            "version": VERSION,
            "names": plain_names(record.names),
            "created": record.created,
            "first": record.first,
            "end": record.end,
            "own": record.own,
        }
        packed, revision = self.db.codec.pack(fields, "log record"), new_revision()
        written = txn.now if written is None else written
        schema.save_state(txn, self.db.cache, record.key, record.stored, packed, revision, written)
        return revision

    def remove(self, txn: Transaction, key: bytes) -> bool:
        """Delete a log, however damaged, and return whether there was one."""
        delete_entries(txn, *under(key))
        return schema.delete_state(txn, self.db.cache, key)

    def make_room(self, txn: Transaction, key: bytes, name: str, replacing: str | None) -> None:
        """Check that `key` holds no log, or delete the log there if its revision is `replacing`."""
        if replacing is not None:
            stored = schema.read_state_record(txn, key)
            check_expected("revision", name, replacing, stored.revision if stored else None)
            self.remove(txn, key)
        elif states.has(txn, key):
            raise AlreadyExistsError(f"session {name!r} already exists")

    def remove_idle(self, prefix: bytes, days: float, dry_run: bool) -> int:
        """Delete the logs under a key prefix that were last written over `days` ago."""
        return remove_in_steps(
            self.db,
            Table.SESSIONS,
            under(prefix),
            step=_LOGS_PER_STEP,
            lock_key=schema.lock_key,
            remove=self.remove,
            is_due=partial(schema.is_idle, self.db.cutoff(days)),
            dry_run=dry_run,
        )

"""An engine's rows as checked bodies: all that the collections see of a store."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import starmap
from types import MappingProxyType
from typing import Any

from lmstore.codec.framing import Row, check_record, frame, pack_fields, unframe
from lmstore.codec.keys import END, decode_id
from lmstore.db import sharing
from lmstore.db.follow_ups import FollowUp
from lmstore.engines.base import RowChanges, RowReader, RowWriter, Table, local_now
from lmstore.errors import CorruptError

_KEYED_BY_ID = {Table.CHECKPOINT_SESSIONS, Table.SESSIONS, Table.ENTRIES}
_DISCARDED_AT_ONCE = 64
_PAGE = 128


class Snapshot:
    """A consistent view of the store. Every body that it returns has passed its checksum."""

    __slots__ = ("_reader",)

    def __init__(self, reader: RowReader) -> None:
        self._reader = reader

    def _range_reader(self, table: str) -> RowReader:
        return self._reader

    def get(self, table: str, key: bytes) -> bytes | None:
        record = self._reader.get(table, key)
        return None if record is None else _checked(table, key, record)

    def has(self, table: str, key: bytes) -> bool:
        return bool(self.keys(table, key, key + b"\0", 1))

    def keys(
        self, table: str, start: bytes, stop: bytes, limit: int | None = None, reverse: bool = False
    ) -> list[bytes]:
        return self._range_reader(table).keys(table, start, stop, limit, reverse)

    def items(
        self, table: str, start: bytes, stop: bytes, limit: int | None = None, reverse: bool = False
    ) -> list[Row]:
        """Return keys with their bodies."""
        rows = self._range_reader(table).rows(table, start, stop, limit, reverse)
        if any(starmap(check_record, rows)):
            for key, record in rows:
                _checked(table, key, record)  # Raises for the first damaged row.
        return [(key, record[1:-4]) for key, record in rows]

    def scan(self, table: str, start: bytes, stop: bytes) -> Iterator[Row]:
        """Like `items`, for a range of any size: it holds one page at a time."""
        while True:
            yield from (rows := self.items(table, start, stop, _PAGE))
            if len(rows) < _PAGE:
                return
            start = rows[-1][0] + b"\0"

    def framed_items(self, table: str, start: bytes, stop: bytes) -> list[Row]:
        """Return keys with their records, unchecked, to compare with those of another snapshot."""
        return self._range_reader(table).rows(table, start, stop, None, False)

    def prefetch(self, table: str, keys: Iterable[bytes]) -> None:
        """Name the rows that will be got next, so that a server can send them together.

        Other engines ignore `keys`, so pass a generator.
        """
        self._reader.prefetch(table, keys)

    def count(self, table: str, start: bytes, stop: bytes) -> int:
        return self._range_reader(table).count(table, start, stop)

    def last_sequence(self) -> int:
        return self._reader.last_sequence()

    @property
    def hash_key(self) -> bytes:
        """The key for any hash of content that goes into a row's key. Empty unless encrypted."""
        return getattr(self._reader, "hash_key", b"")

    def clock(self) -> int:
        """Return the time on the clock that stamps the store's writes, which may be a server's."""
        return getattr(self._reader, "now", local_now)()


def _checked(table: str, key: bytes, record: bytes) -> bytes:
    try:
        return unframe(key, record)
    except CorruptError as error:
        if table in _KEYED_BY_ID:
            error.id = decode_id(key)
        raise


class CommitEffects:
    """What the committer and the engine must know of a commit, apart from its rows."""

    last_sequence = 0  # The greatest sequence number that the commit took, if it took any.
    adds_trash = False  # Whether the commit left rows to be swept.
    # Work for the commit thread, by its object's lock key, with when it is due.
    follow_ups: Mapping[bytes, tuple[int, FollowUp]] = MappingProxyType({})


class Transaction(Snapshot):
    """The one way in which rows and the sequence counter change. It reads its own writes.

    Changes gather here, so a row that several writes change goes to the engine once. They are
    handed over at the end, or earlier when a range of their table is read.

    - `open_objects` holds decoded objects, such as a session, for the later writes of the same
      transaction. Each has a `save` method, which `finish` calls.
    - `on_commit` holds functions to call once the transaction is known to have committed.
    - With `is_format_1`, a write must store nothing that only format 2 has.
    """

    __slots__ = (
        "_pending",
        "_writer",
        "effects",
        "is_format_1",
        "now",
        "on_commit",
        "open_objects",
    )

    def __init__(self, writer: RowWriter, is_format_1: bool) -> None:
        self.is_format_1 = is_format_1
        self._reader = self._writer = writer
        self._pending: dict[str, RowChanges] = {}
        self.effects = CommitEffects()
        self.now = writer.now()
        self.open_objects: dict[bytes, Any] = {}
        self.on_commit: list[Callable[[], None]] = []

    def get(self, table: str, key: bytes) -> bytes | None:
        record = self.get_framed(table, key)
        return None if record is None else _checked(table, key, record)

    def get_framed(self, table: str, key: bytes) -> bytes | None:
        """Return a row's record with its checksum, which the caller must check."""
        if table in self._pending and key in self._pending[table]:
            return self._pending[table][key]
        return self._writer.get(table, key)

    def change(self, table: str, changes: RowChanges) -> None:
        """Put framed records, and delete the keys that map to None. This takes over the dict."""
        if table in self._pending:
            self._pending[table].update(changes)
        else:
            self._pending[table] = changes

    def put(self, table: str, key: bytes, body: bytes) -> None:
        self.change(table, {key: frame(key, body)})

    def put_all(self, table: str, keys: Sequence[bytes], bodies: Iterable[bytes]) -> None:
        self.change(table, dict(zip(keys, map(frame, keys, bodies), strict=True)))

    def delete(self, table: str, *keys: bytes) -> None:
        if keys:
            self.change(table, dict.fromkeys(keys))

    def delete_under(self, table: str, prefix: bytes, limit: int | None = None) -> bool:
        """Delete rows whose keys start with `prefix`, and return whether that was all of them."""
        if table in sharing.LINKING_TABLES:
            return sharing.delete_under(self, table, prefix, limit)
        keys = self.keys(table, prefix, prefix + END + END, limit)
        self.delete(table, *keys)
        return len(keys) != limit

    def discard(self, table: str, prefix: bytes) -> None:
        """Delete the rows under a prefix that is never used again.

        A few go now. If there are more, the prefix is listed in the trash table, to be swept.
        """
        if not self.delete_under(table, prefix, _DISCARDED_AT_ONCE):
            self.add_to_trash(table, prefix)

    def add_to_trash(self, table: str, prefix: bytes) -> None:
        self.put(Table.TRASH, prefix + END + table.encode(), pack_fields((table, prefix)))
        self.effects.adds_trash = True

    def lock(self, lock_key: bytes) -> bool:
        """Take a lock that the write did not declare. Return whether earlier reads may be stale."""
        return self._writer.lock(lock_key)

    def next_sequence(self, above: int = 0) -> int:
        """Take a number from the store's counter. It is greater than `above`."""
        self.effects.last_sequence = sequence = self._writer.next_sequence(above)
        return sequence

    def _range_reader(self, table: str) -> RowReader:
        if table in self._pending:
            self._writer.apply(table, self._pending.pop(table))
        return self._writer

    def finish(self) -> CommitEffects:
        """Hand the remaining changes to the engine, which commits next."""
        if self.open_objects:
            for each in self.open_objects.values():
                each.save()
            self.open_objects.clear()  # They point back at this transaction.
        for table, changes in self._pending.items():
            self._writer.apply(table, changes)
        return self.effects

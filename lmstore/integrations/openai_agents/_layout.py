"""The sessions of the OpenAI Agents SDK: one log each, of JSON values."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from itertools import groupby, takewhile
from operator import itemgetter
from typing import Any, NamedTuple

from lmstore.extension.logs import MAX_LOG_ID_BYTES, LogRecord, Logs
from lmstore.extension.names import id_part
from lmstore.extension.toolkit import Buffer, Snapshot, Transaction, Write
from lmstore.extension.values import through_json

_ITEMS_PER_PAGE = 256


class StoredSession(NamedTuple):
    record: LogRecord
    items: list[Any]
    positions: list[int]


class AgentSessions(Logs):
    def key_of(self, session_id: str) -> bytes:
        return self.space + id_part(session_id, MAX_LOG_ID_BYTES, "session_id").encode()

    def _pack(self, items: Iterable[Any]) -> list[bytes]:
        # The SDK's backends never return a None item, which `pop_item` uses for "empty".
        plain = through_json([item for item in items if item is not None], "items")
        return self.db.codec.pack_each(plain, "items")

    def load(self, session_id: str, limit: int | None = None) -> StoredSession | None:
        """Return a session with its last `limit` items, oldest first.

        A negative limit gives every item, as it does in `SQLiteSession`.
        """
        key, limit = self.key_of(session_id), None if limit and limit < 0 else limit

        def fetch(snapshot: Snapshot) -> tuple[LogRecord, dict[int, Buffer]] | None:
            record = self.read_record(snapshot, key)
            return record and (record, self.read(snapshot, record, limit))

        found = self.db.read(fetch, session_id)
        return found and StoredSession(found[0], self.unpack(*found), list(found[1]))

    def append(self, session_id: str, items: Iterable[Any]) -> Write[None]:
        key, packed = self.key_of(session_id), self._pack(items)

        def apply(txn: Transaction) -> None:
            record = self.read_record(txn, key) or LogRecord(key, [session_id], txn.now)
            self.save(txn, self.add(txn, record, packed))

        return self.write(apply, session_id, [key], early_result=None, size=sum(map(len, packed)))

    def pop(self, session_id: str) -> Write[Any]:
        """Remove and return the newest item, or None."""
        key = self.key_of(session_id)

        def apply(txn: Transaction) -> Any:
            record = self.read_record(txn, key)
            if not record or not (newest := self.read(txn, record, 1)):
                return None
            (position,), (item,) = newest, self.unpack(record, newest)
            self.save(txn, self.cut(txn, record, record.first, position))
            return item

        return self.write(apply, session_id, [key], is_delete=True)

    def pop_validated(self, session_id: str, validate: Callable[[Any], None]) -> Any:
        """Pop the newest item unless `validate` raises for it. This waits for the commit.

        `validate` is user code, so it runs outside any transaction. If the session changed
        meanwhile, the write does nothing and the newest item is read and validated again.
        """
        self.db.check_writable()
        while (stored := self.load(session_id, 1)) and stored.items:
            record, (item,), (position,) = stored
            validate(item)
            if self.db.write(self.splice(record, record.first, position, [])):
                return item
        return None

    def delete(self, session_id: str) -> Write[bool]:
        """Delete a session, and return whether there was one."""
        key = self.key_of(session_id)
        return self.write(partial(self.remove, key=key), session_id, [key], is_delete=True)

    def skip_while(self, record: LogRecord, end: int, is_skipped: Callable[[Any], bool]) -> int:
        """Return the position of the oldest item that is not skipped, or `end` at the latest."""
        key, (session_id,), position = record.key, record.names, record.first

        def fetch(snapshot: Snapshot) -> dict[int, Buffer]:
            is_unchanged = self.read_record(snapshot, key) == record
            page = record._replace(first=position, end=min(end, position + _ITEMS_PER_PAGE))
            return self.read(snapshot, page, None) if is_unchanged else {}

        while True:
            page = self.unpack(record, self.db.read(fetch, session_id))
            skipped = len(list(takewhile(is_skipped, page)))
            position += skipped
            if skipped < _ITEMS_PER_PAGE:
                return position

    def splice(self, record: LogRecord, first: int, end: int, items: Iterable[Any]) -> Write[bool]:
        """Keep positions `first` up to `end` and add items, if `record` is still current."""
        key, (session_id,), packed = record.key, record.names, self._pack(items)

        def apply(txn: Transaction) -> bool:
            # Compare whole records: a delete and then an import can bring a revision back.
            if self.read_record(txn, key) != record:
                return False
            self.save(txn, self.add(txn, self.cut(txn, record, first, end), packed))
            return True

        size = sum(map(len, packed))
        return self.write(apply, session_id, [key], size=size, is_delete=not packed)

    def restore(
        self,
        session_id: str,
        items: Iterable[tuple[int, Any]],
        *,
        created: int,
        written: int,
        replacing: str | None = None,
    ) -> Write[None]:
        """Import a whole session. Each item comes with the time of its write.

        The session must be new, unless `replacing` is the revision of the stored one.
        """
        key = self.key_of(session_id)
        runs = [
            (time, self._pack(item for _, item in run))
            for time, run in groupby(items, itemgetter(0))
        ]

        def apply(txn: Transaction) -> None:
            self.make_room(txn, key, session_id, replacing)
            record = LogRecord(key, [session_id], created)
            for time, packed in runs:
                record = self.add(txn, record, packed, time)
            self.save(txn, record, written)

        size = sum(len(item) for _, packed in runs for item in packed)
        return self.write(apply, session_id, [key], size=size)

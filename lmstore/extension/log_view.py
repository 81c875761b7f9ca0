"""The base of the views of sessions that are stored as logs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from heapq import nlargest
from typing import Any, Generic, TypeVar
from urllib.parse import unquote

from lmstore.codec.keys import END, encode_id
from lmstore.codec.native import Buffer
from lmstore.codec.times import time_of
from lmstore.db.transaction import Snapshot
from lmstore.engines.base import Table
from lmstore.errors import InvalidArgumentError
from lmstore.extension.logs import LogRecord, Logs
from lmstore.extension.names import PART_END, is_hashed
from lmstore.extension.view import (
    IDS_PER_PAGE,
    ConversationView,
    Detail,
    ListRow,
    MessageSlice,
    escape_slashes,
)
from lmstore.sessions.schema import read_state_records
from lmstore.util.wording import counted

L = TypeVar("L", bound=Logs)

# A long name is hashed in its key, but at least this many of its first bytes are kept as they are.
_UNHASHED_BYTES = 60


class LogView(ConversationView, Generic[L]):
    """An id is a log's `depth` names, joined by slashes."""

    depth: int
    item_noun: str
    layout: type[L]

    @cached_property
    def logs(self) -> L:
        return self.layout(self.collections)

    def key_of(self, names: Sequence[str]) -> bytes:
        """Return a log's key or, for fewer names, what the keys under them start with."""
        return self.logs.key_of(*names) if names else self.logs.space + self.logs.tag

    def names_in(self, id: str) -> list[str]:
        *outer, last = id.split("/", self.depth - 1)
        return [*map(unquote, outer), last]

    def _key_prefix(self, prefix: str) -> tuple[bytes, bool]:
        """Return what the keys under `prefix` start with, and whether only those keys do."""
        *outer, last = self.names_in(prefix)
        whole = encode_id(last, "prefix", 0)
        start = whole if len(outer) == self.depth - 1 else whole.partition(b"%")[0]
        start = start[:_UNHASHED_BYTES].decode(errors="ignore").encode()
        return self.key_of(outer) + start, start == whole

    def _record(self, key: bytes) -> LogRecord | None:
        return self.db.read(partial(self.logs.read_record, key=key))

    def _id_of(self, key: bytes) -> str:
        joined = key[len(self.key_of([])) :].decode(errors="replace")
        record = self._record(key) if is_hashed(joined) else None
        *outer, last = record.names if record else joined.removesuffix(PART_END).split(PART_END)
        return "/".join([*map(escape_slashes, outer), last])

    def _key_pages(self, prefix: str, after: str | None = None) -> Iterator[list[bytes]]:
        start = self._key_prefix(prefix)[0]
        first = start if after is None else max(start, self.key_of(self.names_in(after)) + b"\0")
        return self.db.key_pages(Table.SESSIONS, first, start + END, IDS_PER_PAGE)

    def ids(self, prefix: str, after: str | None = None) -> Iterator[str]:
        found = (self._id_of(key) for keys in self._key_pages(prefix, after) for key in keys)
        return (id for id in found if id.startswith(prefix))

    def recent(self, prefix: str, limit: int, where: dict[str, Any]) -> list[str] | None:
        """Logs are in no list by time, so this reads the time of each one under the prefix."""
        if where:
            return None
        is_exact = self._key_prefix(prefix)[1]
        times = (
            (record.written, key)
            for keys in self._key_pages(prefix)
            for key, record in self.db.read(
                partial(read_state_records, start=keys[0], stop=keys[-1] + b"\0")
            ).items()
            if is_exact or self._id_of(key).startswith(prefix)
        )
        return [self._id_of(key) for _, key in nlargest(limit, times)]

    def has(self, id: str) -> bool:
        return self.logs.has(self.key_of(self.names_in(id)))

    def describe(self, id: str) -> ListRow | None:
        if not (record := self._record(self.key_of(self.names_in(id)))):
            return None
        facts = {"revision": record.revision, "message_count": record.length}
        return ListRow(time_of(record.written), facts, counted(record.length, self.item_noun))

    def detail(self, record: LogRecord, **contents: object) -> Detail:
        return Detail.updated(time_of(record.written), contents, revision=record.revision)

    def message_in(self, item: Any) -> Any:
        return item

    def messages(self, id: str, bounds: slice) -> MessageSlice | None:
        key = self.key_of(self.names_in(id))

        def fetch(snapshot: Snapshot) -> tuple[LogRecord, range, dict[int, Buffer]] | None:
            if not (record := self.logs.read_record(snapshot, key)):
                return None
            wanted = range(record.first, record.end)[bounds]
            narrowed = record._replace(first=wanted.start, end=wanted.stop)
            return record, wanted, self.logs.read(snapshot, narrowed, None)

        if not (found := self.db.read(fetch, id)):
            return None
        record, wanted, packed = found
        messages = list(map(self.message_in, self.logs.unpack(record, packed)))
        return MessageSlice(wanted.start - record.first, messages, record.length)

    def changes(self, id: str, seen: str | None) -> Iterator[tuple[str, list[object]]]:
        record = self._record(self.key_of(self.names_in(id)))
        if record and record.revision != seen and (detail := self.read(id)):
            yield detail.facts["revision"], detail.messages

    def cleanup_old(self, days: float, prefix: str, dry_run: bool) -> int:
        start, is_exact = self._key_prefix(prefix)
        if not is_exact:
            raise InvalidArgumentError(
                f"here --prefix must end within {_UNHASHED_BYTES} bytes of a name, before any %"
            )
        return self.logs.remove_idle(start, days, dry_run)

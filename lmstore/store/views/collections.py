"""The views of `store.checkpoints`, `store.sessions` and `store.entries`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from lmstore.checkpoints import ids, lineage, lookup
from lmstore.checkpoints.reading import Described, describe
from lmstore.codec.keys import decode_id
from lmstore.codec.times import time_of
from lmstore.db.revisions import size_of
from lmstore.db.transaction import Snapshot
from lmstore.entries import schema as entry_records
from lmstore.entries.api import Entries
from lmstore.entries.live import LiveEntries
from lmstore.extension.checkpoint_view import CheckpointView, HistoryRow
from lmstore.extension.view import Detail, ListRow, MessageSlice, Preview, View, paged
from lmstore.sessions import schema as state_records
from lmstore.sessions.api import Sessions
from lmstore.store.store import Store
from lmstore.util.wording import format_size

# A listing loads no value larger than this for the sake of a preview.
_MAX_PREVIEW_BYTES = 256 * 1024


class SessionView(CheckpointView):
    noun = "session"
    checkpoint_noun = "checkpoint"
    store: Store

    def ids(self, prefix: str, after: str | None = None) -> Iterator[str]:
        return paged(self.store.checkpoints.list_sessions, prefix, after)

    def recent(self, prefix: str, limit: int, where: dict[str, Any]) -> list[str]:
        found = self.store.checkpoints.recent(limit, prefix=prefix, where=where)
        return [info.session_id for info in found]

    def _row(self, id: str, described: Described) -> HistoryRow:
        it, number = self.collections.checkpoints.info(id, described), described.position + 1
        identity = it.id, it.parent_id, it.created_at
        return HistoryRow(number, *identity, it.message_count, it.size, it.summary, it.metadata)

    def history(self, id: str, before: str | None = None, page: int = 64) -> Iterator[HistoryRow]:
        return (self._row(id, each) for each in self.collections.checkpoints.walk(id, before, page))

    def row(self, id: str, checkpoint_id: str | None = None) -> HistoryRow | None:
        if checkpoint_id is None:
            return next(self.from_latest(id), None)
        key = self._key(id)
        stored = ids.parse(key[:1], checkpoint_id, "checkpoint")

        def find(snapshot: Snapshot) -> list[Described]:
            session = lookup.find_session(snapshot, key)
            located = session and lookup.locate(snapshot, session[0], stored)
            return describe(snapshot, *session, [located]) if session and located else []

        return next((self._row(id, each) for each in self.db.read(find, id)), None)

    def from_latest(self, id: str) -> Iterator[HistoryRow]:
        return self.history(id, page=1)

    def read(self, id: str, checkpoint_id: str | None = None) -> Detail | None:
        if not (found := self.store.checkpoints.get(id, checkpoint_id)):
            return None
        names = "messages", "data", "summary", "metadata"
        contents = {name: getattr(found, name) for name in names}
        return self.detail(id, found.id, found.parent_id, found.created_at, **contents)

    def messages(
        self, id: str, bounds: slice, checkpoint_id: str | None = None
    ) -> MessageSlice | None:
        # The newest checkpoint may be pruned between the two reads, and then another is the newest.
        while row := self.row(id, checkpoint_id):
            wanted = range(total := row.message_count or 0)[bounds]
            messages = self.store.checkpoints.messages(
                id, row.checkpoint_id, start=wanted.start, stop=wanted.stop
            )
            if messages is not None:
                return MessageSlice(wanted.start, messages, total)
        return None

    def forks(self, id: str) -> Iterator[tuple[int, str]]:
        found = lineage.forks_of(self.db, self._key(id))
        return ((position + 1, decode_id(name)) for position, name in found)

    def delete(self, id: str) -> None:
        self.store.checkpoints.delete_session(id)

    def delete_prefix(self, prefix: str) -> int:
        return self.store.checkpoints.delete_prefix(prefix)


class _ValueView(View):
    store: Store

    def _api(self) -> Sessions | Entries:
        return self.store.entries if self.kind == "entries" else self.store.sessions

    def _preview(self, id: str, size: int) -> str | Preview:
        return Preview(self._api().load(id)) if size <= _MAX_PREVIEW_BYTES else format_size(size)

    def delete(self, id: str) -> None:
        self._api().delete(id)

    def delete_prefix(self, prefix: str) -> int:
        return self._api().delete_prefix(prefix)

    def cleanup_old(self, days: float, prefix: str, dry_run: bool) -> int:
        return self._api().cleanup_old(days, prefix=prefix, dry_run=dry_run)


class StateView(_ValueView):
    noun = "session state"

    def ids(self, prefix: str, after: str | None = None) -> Iterator[str]:
        return paged(self.store.sessions.ids, prefix, after)

    def has(self, id: str) -> bool:
        return self.store.sessions.ids(id, limit=1) == [id]

    def _record(self, id: str) -> state_records.StateRecord | None:
        name = self.collections.sessions.name_of(id)
        return self.db.read(lambda snapshot: state_records.read_state_record(snapshot, name), id)

    def describe(self, id: str) -> ListRow | None:
        if not (record := self._record(id)):
            return None
        size = size_of(record.saved) + size_of(record.patches)
        description = self._preview(id, size)
        return ListRow(time_of(record.written), {"revision": record.revision}, description)

    def read(self, id: str) -> Detail | None:
        record, state = self._record(id), self.store.sessions.state(id)
        if not record or state.revision is None:
            return None
        contents = {"state": state.snapshot()}
        return Detail.updated(time_of(record.written), contents, revision=state.revision)


class EntryView(_ValueView):
    noun = "entry"

    def ids(self, prefix: str, after: str | None = None) -> Iterator[str]:
        return paged(self.store.entries.list, prefix, after)

    def has(self, id: str) -> bool:
        return self.store.entries.contains(id)

    def _body(self, id: str) -> bytes | None:
        key = self.collections.entries.key_of(id)
        return self.db.read(lambda snapshot: LiveEntries(snapshot).get(key), id)

    def describe(self, id: str) -> ListRow | None:
        if (body := self._body(id)) is None:
            return None
        size = entry_records.packed_size(body)
        description = self._preview(id, size)
        return ListRow(time_of(entry_records.written_at(body)), {"size": size}, description)

    def read(self, id: str) -> Detail | None:
        body, value = self._body(id), self.store.entries.load(id, default=self)
        if body is None or value is self:
            return None
        return Detail.updated(time_of(entry_records.written_at(body)), {"value": value})

    def count(self, prefix: str) -> int:
        return self.store.entries.count(prefix)

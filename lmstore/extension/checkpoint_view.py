"""The base of the views of sessions that have a history of checkpoints."""

from __future__ import annotations

import re
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import partial
from itertools import islice, takewhile
from typing import Any, Literal, NamedTuple

from lmstore.checkpoints import ids, lineage, lookup
from lmstore.codec.keys import END, decode_id, encode_id
from lmstore.db.transaction import Snapshot
from lmstore.engines.base import Table
from lmstore.extension.view import IDS_PER_PAGE, ConversationView, Detail, ListRow, MessageSlice
from lmstore.util.wording import counted, format_time

_NUMBER = re.compile(r"[1-9][0-9]{0,17}")


class HistoryRow(NamedTuple):
    """One checkpoint. Numbers count a session's commits from 1, and pruning never renumbers."""

    number: int
    checkpoint_id: str
    parent_id: str | None
    created_at: datetime
    message_count: int | None
    size: int
    summary: Any
    metadata: Any


class Mark(NamedTuple):
    """Something notable about a checkpoint.

    A fork's value is the id that it came from, if that is known. A node's is the name of a graph's
    node that ran next, and a subgraph's is the namespace that this node ran in.
    """

    name: Literal["pinned", "fork", "interrupt", "error", "node", "subgraph"]
    value: Any = None


class CheckpointView(ConversationView):
    checkpoint_noun: str
    id_prefix = ""  # What the stored ids of the checkpoints in view start with.

    @abstractmethod
    def history(self, id: str, before: str | None = None) -> Iterator[HistoryRow]:
        """Yield the checkpoints, newest first."""

    @abstractmethod
    def from_latest(self, id: str) -> Iterator[HistoryRow]:
        """Like `history`, from the checkpoint that `read` gives by default. It must be lazy."""

    @abstractmethod
    def row(self, id: str, checkpoint_id: str | None = None) -> HistoryRow | None:
        """Return the row of the checkpoint that `read` gives."""

    @abstractmethod
    def read(self, id: str, checkpoint_id: str | None = None) -> Detail | None: ...

    @abstractmethod
    def messages(
        self, id: str, bounds: slice, checkpoint_id: str | None = None
    ) -> MessageSlice | None: ...

    def id_of(self, session_id: str) -> str | None:
        """Undo `session_of`."""
        return session_id

    def session_of(self, id: str) -> str:
        """Return the session id under which the `checkpoints` collection holds `id`."""
        return id

    def _key(self, id: str) -> bytes:
        return self.collections.checkpoints.name_of(self.session_of(id))

    def has(self, id: str) -> bool:
        session_id = self.session_of(id)
        return self.collections.checkpoints.list_sessions(session_id, limit=1) == [session_id]

    def describe(self, id: str) -> ListRow | None:
        key = self._key(id)
        if not (session := self.db.read(lambda snapshot: lookup.find_session(snapshot, key), id)):
            return None
        if not (newest := next(self.from_latest(id), None)):
            facts = {"checkpoint_count": 0, "message_count": None, "size": 0}
            return ListRow(None, facts, "not started")
        total, messages = session[1].total, newest.message_count
        facts = {"checkpoint_count": total, "message_count": messages, "size": newest.size}
        words = "" if messages is None else f"{counted(messages, 'message')}, "
        return ListRow(newest.created_at, facts, words + counted(total, "checkpoint"))

    def locate(self, id: str, reference: str) -> tuple[int, str] | None:
        """Return the number and id of the checkpoint that has `reference` as either."""
        key = self._key(id)
        encode_id(reference, "a checkpoint's id")

        def find(snapshot: Snapshot) -> tuple[int, str] | None:
            if not (session := lookup.find_session(snapshot, key)):
                return None
            object_id = session[0]
            stored = ids.parse(key[:1], self.id_prefix + reference, "checkpoint")
            if found := lookup.locate(snapshot, object_id, stored):
                return found.position + 1, reference
            if _NUMBER.fullmatch(reference):
                record = lookup.checkpoint_at(snapshot, object_id, int(reference) - 1)
                if record and ids.show(record.id).startswith(self.id_prefix):
                    return int(reference), ids.show(record.id).removeprefix(self.id_prefix)
            return None

        return self.db.read(find, id)

    def marks(self, id: str, row: HistoryRow) -> list[Mark]:
        key = self._key(id)

        def find(snapshot: Snapshot) -> tuple[bool, bytes | None]:
            if not (session := lookup.find_session(snapshot, key)):
                return False, None
            record = lookup.checkpoint_at(snapshot, session[0], row.number - 1)
            source = lineage.source_of(snapshot, session[0]) if row.number == 1 else None
            return bool(record and record.is_pinned), source

        is_pinned, source = self.db.read(find, id)
        marks = [Mark("pinned")] if is_pinned else []
        return [*marks, Mark("fork", self.id_of(decode_id(source)))] if source else marks

    def forks(self, id: str) -> Iterator[tuple[int, str]]:
        """Yield each known fork of `id`: the number of the checkpoint forked, and the fork's id."""
        return iter(())

    def whole_size(self) -> int:
        """Return the bytes that every checkpoint of every id would take, each stored whole."""

        def add_up(names: list[bytes], snapshot: Snapshot) -> int:
            snapshot.prefetch(Table.CHECKPOINT_SESSIONS, names)
            size, object_ids = 0, (snapshot.get(Table.CHECKPOINT_SESSIONS, name) for name in names)
            for object_id in filter(None, object_ids):
                end = None
                while page := lookup.checkpoints_before(snapshot, object_id, end, IDS_PER_PAGE):
                    size, end = size + sum(each.record.size for each in page), page[-1].position
            return size

        space = self.collections.checkpoints.space
        pages = self.db.key_pages(Table.CHECKPOINT_SESSIONS, space, space + END, IDS_PER_PAGE)
        return sum(self.db.read(partial(add_up, names)) for names in pages)

    def detail(
        self, id: str, checkpoint_id: str, parent_id: str | None, at: datetime, **contents: Any
    ) -> Detail | None:
        """Return what `read` does, or None if the checkpoint has been deleted since it was read."""
        if not (located := self.locate(id, checkpoint_id)):
            return None
        facts = {
            "number": located[0],
            "checkpoint_id": checkpoint_id,
            "parent_id": parent_id,
            "created_at": at,
        }
        return Detail(f"checkpoint {located[0]}, {format_time(at)}", facts, contents)

    def changes(self, id: str, seen: str | None) -> Iterator[tuple[str, list[Any]]]:
        newest = next(self.from_latest(id), None)
        if not newest or newest.checkpoint_id == seen:
            return
        log = (row.checkpoint_id for row in self.from_latest(id))
        # If the last one seen is gone, there is no telling which are new.
        is_known = seen is not None and self.locate(id, seen)
        newer = list(takewhile(lambda other: other != seen, log) if is_known else islice(log, 1))
        for checkpoint_id in reversed(newer):
            if detail := self.read(id, checkpoint_id):
                yield checkpoint_id, detail.messages

    def prune(self, ids: Iterable[str], keep_last: int, days: float | None, dry_run: bool) -> int:
        """Delete the checkpoints that are both past `keep_last` and older than `days`."""
        keys, cutoff = map(self._key, ids), None if days is None else self.db.cutoff(days)
        return self.collections.checkpoints.prune_each(keys, keep_last, cutoff, dry_run)

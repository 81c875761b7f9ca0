"""Reading checkpoints. Bytes are fetched in a snapshot, and decoded after it has ended."""

from __future__ import annotations

import builtins
import sys
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from lmstore.checkpoints import ids, lookup, schema
from lmstore.checkpoints.lookup import Located
from lmstore.checkpoints.message_index import read_slice
from lmstore.checkpoints.model import Checkpoint, CheckpointInfo, ThreadState
from lmstore.checkpoints.schema import MESSAGES, METADATA, SUMMARY, CheckpointRecord
from lmstore.codec.keys import as_slice, check_count, check_limit
from lmstore.codec.native import Buffer
from lmstore.codec.times import time_of
from lmstore.codec.values import array_header
from lmstore.db.api import Collection
from lmstore.db.revisions import RevisionsState, read_revision
from lmstore.db.transaction import Snapshot
from lmstore.engines.base import Table
from lmstore.errors import CorruptError, InvalidArgumentError

_PAGE = 256


class Described(NamedTuple):
    """A checkpoint's record, with its summary and metadata still packed."""

    object_id: bytes
    position: int
    record: CheckpointRecord
    summary: Buffer
    metadata: Buffer


def describe(
    snapshot: Snapshot, object_id: bytes, session: schema.SessionRecord, located: list[Located]
) -> list[Described]:
    read = lookup.value_reader(snapshot, object_id, session)
    refs = {record.refs[stream] for _, record in located for stream in (SUMMARY, METADATA)}
    values = {ref: read(ref) for ref in refs}
    return [
        Described(object_id, at, each, values[each.refs[SUMMARY]], values[each.refs[METADATA]])
        for at, each in located
    ]


def _find(
    snapshot: Snapshot, name: bytes, wanted: ids.StoredId | None
) -> tuple[bytes, RevisionsState, CheckpointRecord] | None:
    """Return the object id, the chains and the record of the wanted or the newest checkpoint."""
    if not (found := lookup.find_session(snapshot, name)):
        return None
    object_id, session = found
    record = session.newest
    if wanted is not None and record and record.id != wanted:
        located = lookup.locate(snapshot, object_id, wanted)
        record = located.record if located else None
    return record and (object_id, session.revisions, record)


def as_where(where: Mapping[Any, Any] | None) -> dict[Any, Any]:
    if where is not None and not isinstance(where, Mapping):
        raise InvalidArgumentError(f"where must be a mapping, not {type(where).__name__}")
    return dict(where or {})


def has_all(metadata: Mapping[Any, Any], wanted: Mapping[Any, Any]) -> bool:
    return all(key in metadata and metadata[key] == wanted[key] for key in wanted)


def _identity(session_id: str, record: CheckpointRecord) -> dict[str, Any]:
    parent = record.parent_id
    return {
        "id": ids.show(record.id),
        "session_id": session_id,
        "parent_id": None if parent is None else ids.show(parent),
        "created_at": time_of(record.created),
    }


class CheckpointReading(Collection):
    def _parse(self, checkpoint_id: str | None, what: str) -> ids.StoredId | None:
        return None if checkpoint_id is None else ids.parse(self.space, checkpoint_id, what)

    def info(self, session_id: str, described: Described) -> CheckpointInfo:
        record = described.record
        return CheckpointInfo(
            **_identity(session_id, record),
            summary=self.db.unpack(described.summary, session_id),
            metadata=self.db.unpack(described.metadata, session_id),
            message_count=record.message_count,
            size=record.size,
            pinned=record.is_pinned,
        )

    def get(self, session_id: str, checkpoint_id: str | None = None) -> Checkpoint | None:
        """Return the newest checkpoint or the named one, or None if there is none.

        The caller owns the objects.

            messages = store.checkpoints.get("run-7").messages
        """
        name = self.name_of(session_id)
        wanted = self._parse(checkpoint_id, "checkpoint_id")

        def fetch(snapshot: Snapshot) -> tuple[CheckpointRecord, list[Buffer]] | None:
            if not (found := _find(snapshot, name, wanted)):
                return None
            object_id, state, record = found
            # Messages are stored end to end. With an array's header, they unpack in one call.
            prefixes = array_header(record.message_count), b"", b"", b""
            return record, [
                read_revision(snapshot, object_id, ref, prefix, state)
                for ref, prefix in zip(record.refs, prefixes, strict=True)
            ]

        if not (fetched := self.db.read(fetch, session_id)):
            return None
        messages, data, summary, metadata = (self.db.unpack(c, session_id) for c in fetched[1])
        identity = _identity(session_id, fetched[0])
        return Checkpoint(
            **identity, messages=messages, data=data, summary=summary, metadata=metadata
        )

    def messages(
        self,
        session_id: str,
        checkpoint_id: str | None = None,
        *,
        start: int | None = None,
        stop: int | None = None,
    ) -> builtins.list[Any] | None:
        """Return `get(...).messages[start:stop]` at a cost set by the slice, or None as `get` does.

        A negative bound counts from the end.

            last_page = store.checkpoints.messages("run-7", start=-20)
        """
        name, bounds = self.name_of(session_id), as_slice(start, stop)
        wanted = self._parse(checkpoint_id, "checkpoint_id")

        def fetch(snapshot: Snapshot) -> bytes | None:
            if not (found := _find(snapshot, name, wanted)):
                return None
            object_id, state, record = found
            numbers = range(record.message_count)[bounds]
            packed = read_slice(snapshot, object_id, record.refs[MESSAGES], state, numbers)
            return b"".join((array_header(len(numbers)), packed))

        packed = self.db.read(fetch, session_id)
        return None if packed is None else self.db.unpack(packed, session_id)

    def get_state(self, session_id: str) -> ThreadState | None:
        """Return the newest checkpoint's contents, or None if there is none."""
        if (found := self.get(session_id)) is None:
            return None
        return ThreadState(found.messages, found.data, found.summary, found.metadata)

    def walk(self, session_id: str, before: str | None, page_size: int) -> Iterator[Described]:
        """Yield a session's checkpoints, newest first, reading each page in a new snapshot.

        The first page is read at the call, so that a bad argument raises there.
        """
        name = self.name_of(session_id)
        bound = self._parse(before, "before")

        def first_page(snapshot: Snapshot) -> list[Described]:
            session = lookup.find_session(snapshot, name)
            start = lookup.locate(snapshot, session[0], bound) if session and bound else None
            if bound is not None and not start:
                raise lookup.not_found("before", before, session_id)
            if not session:
                return []
            object_id, record = session
            page = page_before(object_id, start.position if start else None, snapshot)
            is_short = len(page) != min(record.total, page_size)
            if not start and (is_short or (page and page[0].position != record.newest_position)):
                raise CorruptError("a checkpoint's record is missing")
            return page

        def page_before(object_id: bytes, end: int | None, snapshot: Snapshot) -> list[Described]:
            if not (session := lookup.session_at(snapshot, object_id)):
                return []  # The session was deleted since the last page.
            located = lookup.checkpoints_before(snapshot, object_id, end, page_size)
            return describe(snapshot, object_id, session, located)

        def pages(page: list[Described]) -> Iterator[Described]:
            yield from page
            while len(page) == page_size:
                reading = partial(page_before, page[-1].object_id, page[-1].position)
                page = self.db.read(reading, session_id)
                yield from page

        return pages(self.db.read(first_page, session_id))

    def _select(
        self,
        session_id: str,
        offset: int,
        limit: int | None,
        before: str | None,
        where: Mapping[Any, Any] | None,
    ) -> Iterator[Described]:
        check_count("offset", offset)
        check_limit(limit)
        wanted = as_where(where)

        def matches(described: Described) -> bool:
            return has_all(self.db.unpack(described.metadata, session_id), wanted)

        offset = min(offset, sys.maxsize)
        stop = None if limit is None else min(offset + limit, sys.maxsize)
        walk = self.walk(session_id, before, _PAGE if wanted else min(stop or _PAGE, _PAGE))
        return islice(filter(matches, walk) if wanted else walk, offset, stop)

    def history(
        self,
        session_id: str,
        *,
        offset: int = 0,
        limit: int | None = None,
        before: str | None = None,
        where: Mapping[Any, Any] | None = None,
    ) -> Iterator[list[Checkpoint]]:
        """Like `list`, with contents, loading one checkpoint at a time."""

        def load(described: Described) -> list[Checkpoint]:
            # One that was pruned in the meantime is passed over.
            checkpoint = self.get(session_id, ids.show(described.record.id))
            return [checkpoint] if checkpoint else []

        return map(load, self._select(session_id, offset, limit, before, where))

    def list_sessions(
        self, prefix: str = "", *, after: str | None = None, limit: int | None = None
    ) -> list[str]:
        """Return the ids of the sessions that have checkpoints, sorted."""
        return self.db.list_ids(Table.CHECKPOINT_SESSIONS, self.space, prefix, after, limit)

    def list(
        self,
        session_id: str,
        *,
        offset: int = 0,
        limit: int | None = None,
        before: str | None = None,
        where: Mapping[Any, Any] | None = None,
    ) -> list[CheckpointInfo]:
        """Describe a session's checkpoints, newest first, without reading messages or data.

        `before` is a checkpoint id, exclusive. `where` matches metadata keys by equality.

            store.checkpoints.list("run-7", limit=10, where={"source": "tool"})
        """
        selected = self._select(session_id, offset, limit, before, where)
        return [self.info(session_id, described) for described in selected]

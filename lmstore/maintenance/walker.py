"""Reads all that a snapshot holds as a stream of items, without deleted or expired content."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from itertools import groupby
from typing import TypeAlias

from lmstore.checkpoints import ids, indexes, lookup, schema
from lmstore.checkpoints.attachments import NAME_SIZE, no_base, read_attachments
from lmstore.checkpoints.ids import StoredId
from lmstore.checkpoints.schema import MESSAGES, CheckpointRecord
from lmstore.codec.framing import unpack_fields
from lmstore.codec.keys import END, Space, decode_number, id_range, split_object_id
from lmstore.codec.native import Buffer
from lmstore.codec.packed_items import holds_values
from lmstore.db import sharing
from lmstore.db.revisions import Ref, read_revision
from lmstore.db.transaction import Snapshot
from lmstore.engines.base import Table
from lmstore.entries import schema as entries
from lmstore.entries.live import LiveEntries
from lmstore.errors import CorruptError
from lmstore.maintenance.items import (
    AttachmentItem,
    CheckpointItem,
    CopiedItem,
    CounterItem,
    EntryItem,
    IndexesItem,
    Item,
    SessionItem,
    StateItem,
)
from lmstore.maintenance.replay import Replay
from lmstore.maintenance.reports import Kind, Problem, problem_in
from lmstore.maintenance.scans import Bounds, ignore_bad_row, scan, scan_keys, spaces_in, under
from lmstore.sessions import schema as states

OnDamage: TypeAlias = Callable[[Problem], None]


def refuse(problem: Problem) -> None:
    raise CorruptError(problem.detail, problem.id)


def walk(
    snapshot: Snapshot,
    *,
    prefix: str = "",
    spaces: Iterable[bytes] | None = None,
    on_damage: OnDamage = refuse,
    marks_copies: bool = False,
) -> Iterator[Item]:
    """Yield the last sequence number, then each key space's sessions, states and entries.

    Checkpoint sessions come least recently written first, so restoring them keeps `recent`.
    What cannot be read is passed to `on_damage`, and left out.
    """
    walker = Walker(snapshot, on_damage)
    if (number := walker.counter()) is not None:
        yield CounterItem(number)
    for space in walker.spaces() if spaces is None else spaces:
        bounds = id_range(space, prefix) if prefix else under(space)
        if keys := indexes.metadata_keys(snapshot, space):
            yield IndexesItem(space, keys)
        for name, object_id in walker.sessions(bounds):
            yield from walker.session(name, object_id)
            if marks_copies and space != Space.USER and _shares_a_chain(snapshot, object_id):
                yield CopiedItem(name)
        yield from walker.states(bounds)
        yield from walker.entries(bounds)


def _shares_a_chain(snapshot: Snapshot, object_id: bytes) -> bool:
    if any(scan_keys(snapshot, Table.PAYLOADS, under(sharing.COUNTS + object_id))):
        return True
    keys = scan_keys(snapshot, Table.PAYLOADS, under(object_id))
    return any(sharing.target_of(Table.PAYLOADS, key)[:1] == object_id[:1] for key in keys)


class Walker:
    def __init__(self, snapshot: Snapshot, on_damage: OnDamage) -> None:
        self._snapshot = snapshot
        self._on_damage = on_damage

    def _report(self, kind: Kind, name: bytes, cause: Exception | str) -> None:
        self._on_damage(problem_in(kind, name, cause))

    def counter(self) -> int | None:
        try:
            return self._snapshot.last_sequence()
        except CorruptError as error:
            self._on_damage(Problem(kind="store", detail=f"the store's counter is lost: {error}"))
            return None

    def spaces(self) -> list[bytes]:
        named = Table.CHECKPOINT_SESSIONS, Table.CHECKPOINT_INDEX, Table.SESSIONS, Table.ENTRIES
        return spaces_in(self._snapshot, named)

    def sessions(self, bounds: Bounds) -> Iterator[tuple[bytes, bytes]]:
        """Yield names and object ids. A session is found if its name or recency row is sound."""
        snapshot, space = self._snapshot, bounds[0][:1]
        has_bad_name = False

        def on_bad_name(name: bytes, error: CorruptError) -> None:
            nonlocal has_bad_name
            has_bad_name = True
            self._report("checkpoints", name, error)

        for name, object_id in scan(snapshot, Table.CHECKPOINT_SESSIONS, bounds, on_bad_name):
            if not self._recency_key(name, object_id):
                yield name, object_id
        recent = under(schema.recent_prefix(space))
        for key, body in scan(snapshot, Table.CHECKPOINT_INDEX, recent, ignore_bad_row):
            object_id, name = split_object_id(body)
            if not bounds[0] <= name < bounds[1] or self._recency_key(name, object_id) != key:
                continue
            try:
                named = snapshot.get(Table.CHECKPOINT_SESSIONS, name)
            except CorruptError:
                named = object_id
            # A session with no name row was deleted, unless damage changed that row's key.
            if named == object_id or (named is None and has_bad_name):
                yield name, object_id

    def _recency_key(self, name: bytes, object_id: bytes) -> bytes | None:
        try:
            key = schema.recent_key(
                name[:1], lookup.read_session_record(self._snapshot, object_id).last_write_sequence
            )
            return (
                key if self._snapshot.get(Table.CHECKPOINT_INDEX, key) == object_id + name else None
            )
        except CorruptError:
            return None

    def session(self, name: bytes, object_id: bytes) -> Iterator[Item]:
        yield SessionItem(name)
        yield from self._checkpoints(name, object_id)
        yield from self._attachments(name, object_id)

    def _attachments(self, name: bytes, object_id: bytes) -> Iterator[AttachmentItem]:
        snapshot = self._snapshot

        @cache
        def without_index() -> dict[StoredId, Ref]:
            bounds = object_id, schema.session_record_key(object_id)
            rows = scan(snapshot, Table.CHECKPOINT_HEADERS, bounds, ignore_bad_row)
            records = (schema.decode_checkpoint(body) for _, body in rows)
            return {record.id: record.refs[MESSAGES] for record in records}

        def read_base(checkpoint_id: str) -> Buffer:
            try:
                return messages_of(snapshot, object_id, checkpoint_id)
            except CorruptError:
                if (ref := without_index().get(checkpoint_id)) is None:
                    raise
                return lookup.value_reader(snapshot, object_id)(ref)

        keys = scan_keys(snapshot, Table.CHECKPOINT_ATTACHMENTS, under(object_id))
        places = (key[len(object_id) :].partition(END) for key in keys)
        for (encoded, key), _ in groupby((id, rest[:NAME_SIZE]) for id, _, rest in places):
            id = encoded.decode(errors="replace")
            try:
                found = read_attachments(snapshot, object_id, id, partial(read_base, id), key)
                if key not in found:
                    raise CorruptError("its key is damaged")
            except CorruptError as error:
                self._report("checkpoints", name, f"an attachment is lost: {error}")
            else:
                yield AttachmentItem(name, id, key, found[key])

    def _checkpoints(self, name: bytes, object_id: bytes) -> Iterator[CheckpointItem]:
        snapshot, replay = self._snapshot, Replay(self._snapshot, object_id)
        lost: set[int] = set()
        read = 0

        def on_bad_checkpoint(key: bytes, error: CorruptError) -> None:
            lost.add(decode_number(key[len(object_id) :]))
            self._report("checkpoints", name, f"a checkpoint's record is lost: {error}")

        bounds = object_id, schema.session_record_key(object_id)
        for key, body in scan(snapshot, Table.CHECKPOINT_HEADERS, bounds, on_bad_checkpoint):
            record = schema.decode_checkpoint(body)
            try:
                depends_on = self._dependencies(object_id, record, lost)
                parts = replay.parts_of(record)
            except CorruptError as error:
                lost.add(decode_number(key[len(object_id) :]))
                self._on_damage(problem_in("checkpoints", name, error, ids.show(record.id)))
                continue
            read += 1
            facts = record.id, record.parent_id, record.created, record.message_count
            yield CheckpointItem(name, *facts, parts, depends_on, record.is_pinned)
        try:
            total = lookup.read_session_record(snapshot, object_id).total
        except CorruptError as error:
            self._report("checkpoints", name, f"its session record is lost: {error}")
        else:
            if total != read + len(lost):
                self._report(
                    "checkpoints", name, f"{read + len(lost)} of {total} checkpoints remain"
                )

    def _dependencies(
        self, object_id: bytes, record: CheckpointRecord, lost: set[int]
    ) -> tuple[StoredId, ...]:
        if not record.depends_on:
            return ()
        if not lost.isdisjoint(record.depends_on):
            raise CorruptError("it depends on a checkpoint that is damaged")
        records = (lookup.checkpoint_at(self._snapshot, object_id, at) for at in record.depends_on)
        return tuple(found.id for found in records if found)

    def states(self, bounds: Bounds) -> Iterator[StateItem]:
        report = partial(self._report, "sessions")
        for name, body in scan(self._snapshot, Table.SESSIONS, bounds, report):
            try:
                record = states.StateRecord._make(unpack_fields(body))
                packed = packed_state(self._snapshot, record)
            except CorruptError as error:
                report(name, error)
            else:
                yield StateItem(name, record.revision, record.written, packed)

    def entries(self, bounds: Bounds) -> Iterator[EntryItem]:
        report = partial(self._report, "entries")
        live = LiveEntries(self._snapshot)
        for key, body in scan(self._snapshot, Table.ENTRIES, bounds, report):
            if live.is_past(expires := entries.expires_at(body)):
                continue
            try:
                packed = bytes(entries.value_of(self._snapshot, body))
            except CorruptError as error:
                report(key, error)
            else:
                yield EntryItem(key, entries.written_at(body), packed, expires)


def messages_of(snapshot: Snapshot, object_id: bytes, checkpoint_id: str) -> Buffer:
    """Return what a checkpoint's attachments may be deltas on."""
    found = lookup.locate(snapshot, object_id, checkpoint_id)
    return (
        lookup.value_reader(snapshot, object_id)(found.record.refs[MESSAGES])
        if found
        else no_base()
    )


def packed_state(snapshot: Snapshot, record: states.StateRecord) -> bytes:
    saved = bytes(read_revision(snapshot, record.object_id, record.saved))
    patches = bytes(read_revision(snapshot, record.object_id, record.patches))
    if not (holds_values(saved, 1) and holds_values(patches, 2 * record.patch_count)):
        raise CorruptError("its bytes are not the whole values that its record counts")
    return states.fold(saved, patches) if patches else saved

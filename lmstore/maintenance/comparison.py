"""Compares items with what a store holds under the same ids."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial

from lmstore.checkpoints import lookup
from lmstore.checkpoints.attachments import read_attachments
from lmstore.checkpoints.ids import StoredId
from lmstore.checkpoints.lookup import Located
from lmstore.checkpoints.schema import SUMMARY, CheckpointRecord
from lmstore.codec.framing import unpack_fields
from lmstore.codec.keys import Space, decode_number, encode_number
from lmstore.db.chain import read_rows
from lmstore.db.database import Database
from lmstore.db.revisions import Ref, chain_state, read_revision, size_of
from lmstore.db.transaction import Snapshot
from lmstore.engines.base import Table
from lmstore.entries import schema as entries
from lmstore.maintenance.items import (
    AttachmentItem,
    CheckpointItem,
    EntryItem,
    Item,
    Part,
    SessionItem,
    StateItem,
    in_batches,
)
from lmstore.maintenance.walker import messages_of, packed_state
from lmstore.sessions import schema as states


def is_stored(
    item: CheckpointItem,
    previous: CheckpointItem | None,
    newest: CheckpointRecord | None,
    locate: Callable[[StoredId], Located | None],
    snapshot: Snapshot,
    object_id: bytes,
) -> bool | None:
    """Return True if a session has the checkpoint, False if it may be added, and else None.

    A checkpoint may be added only if it continues the session, since it becomes the newest.
    """
    if newest is None:
        return False
    if not (found := locate(item.id)):
        is_next = previous is not None and (previous.name, previous.id) == (item.name, newest.id)
        return False if is_next or newest.id == item.parent else None
    record, state = found.record, lookup.revisions_of(snapshot, object_id)
    read = partial(read_revision, snapshot, object_id, state=state)

    def is_stored_as_addition(ref: Ref, base: Ref, addition: bytes) -> bool:
        """Read only the revision's own rows: reading each value whole takes quadratic time."""
        if isinstance(ref, bytes) or isinstance(base, bytes):
            return False
        number, start, end, _ = ref
        if number != base[0] or start < base[1]:
            return False
        prefix = object_id + encode_number(number)
        keys = snapshot.keys(Table.PAYLOADS, prefix, prefix + encode_number(start + 1), 1, True)
        offset = decode_number(keys[0][len(prefix) :]) if keys else 0
        rows = read_rows(snapshot, prefix, offset, end, chain_state(state, number))
        steps = unpack_fields(b"".join(block for _, block in rows)[start - offset : end - offset])
        return bool(steps == (start - base[1], 0, size_of(base), addition))

    def matches(stream: int, part: Part) -> bool:
        ref = record.refs[stream]
        if stream == SUMMARY and not item.name.startswith(Space.USER):
            return True  # An integration derives it from the rest, and `detach` may rewrite it.
        if part.base is None:
            return size_of(ref) == len(part.packed) and bytes(read(ref)) == part.packed
        if not (base := locate(part.base)):
            return False
        base_ref = base.record.refs[stream]
        return size_of(ref) == size_of(base_ref) + len(part.packed) and (
            ref == base_ref
            or is_stored_as_addition(ref, base_ref, part.packed)
            or bytes(read(ref)) == bytes(read(base_ref)) + part.packed
        )

    if (record.parent_id, record.message_count) != (item.parent, item.message_count):
        return None
    return all(matches(stream, part) for stream, part in enumerate(item.parts)) or None


# The previous checkpoint, the session whose remaining checkpoints are all new, and the session
# that was last refused. A read may be retried, so each batch returns these for the next.
_Progress = tuple[CheckpointItem | None, bytes, bytes]


def differences(db: Database, items: Iterable[Item]) -> Iterator[Item]:
    """Yield each session, state and entry that `restore` would refuse. Nothing is written."""
    progress: _Progress = None, b"", b""
    for batch, _ in in_batches(items):
        found, progress = db.read(partial(_compare, batch, progress))
        yield from found


def _compare(
    batch: list[Item], progress: _Progress, snapshot: Snapshot
) -> tuple[list[Item], _Progress]:
    found: list[Item] = []
    previous, new_session, refused_session = progress
    for item in batch:
        if isinstance(item, EntryItem):
            body = snapshot.get(Table.ENTRIES, item.key)
            if body is not None and entries.value_of(snapshot, body) != item.packed:
                found.append(item)
        elif isinstance(item, StateItem):
            record = states.read_state_record(snapshot, item.name)
            if record and packed_state(snapshot, record) != item.packed:
                found.append(item)
        elif isinstance(item, AttachmentItem) and item.name != refused_session:
            if _attachment_differs(snapshot, item):
                found.append(SessionItem(refused_session := item.name))
        elif isinstance(item, CheckpointItem) and item.name not in (new_session, refused_session):
            is_there = _is_there(snapshot, item, previous)
            if is_there is None:
                found.append(SessionItem(refused_session := item.name))
            elif not is_there:
                new_session = item.name
            previous = item
    return found, (previous, new_session, refused_session)


def _attachment_differs(snapshot: Snapshot, item: AttachmentItem) -> bool:
    if (object_id := snapshot.get(Table.CHECKPOINT_SESSIONS, item.name)) is None:
        return False
    read_base = partial(messages_of, snapshot, object_id, item.checkpoint_id)
    stored = read_attachments(snapshot, object_id, item.checkpoint_id, read_base, item.key)
    return stored.get(item.key, item.value) != item.value


def _is_there(
    snapshot: Snapshot, item: CheckpointItem, previous: CheckpointItem | None
) -> bool | None:
    if not (session := lookup.find_session(snapshot, item.name)):
        return False
    object_id, session_record = session
    locate = partial(lookup.locate, snapshot, object_id)
    return is_stored(item, previous, session_record.newest, locate, snapshot, object_id)

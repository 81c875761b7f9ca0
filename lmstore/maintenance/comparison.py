"""Compares items with what a store holds under their ids, for `restore` and as its dry run."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from enum import Enum, auto
from functools import partial

from lmstore.checkpoints import lookup
from lmstore.checkpoints.attachments import read_attachments
from lmstore.checkpoints.ids import StoredId
from lmstore.checkpoints.lookup import Located
from lmstore.checkpoints.schema import SUMMARY, CheckpointRecord
from lmstore.codec.framing import unpack_fields
from lmstore.codec.keys import Space, encode_number
from lmstore.db.chain_reading import read_rows
from lmstore.db.database import Database
from lmstore.db.revisions import Ref, chain_state, read_revision, size_of
from lmstore.db.transaction import Snapshot
from lmstore.engines.base import Table
from lmstore.entries import schema as entries
from lmstore.entries.live import LiveEntries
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


class Presence(Enum):
    ABSENT = auto()  # The item can be added.
    SAME = auto()  # The item needs no writing.
    DIFFERENT = auto()  # Other data is in the item's place.


def compare_entry(live: LiveEntries, item: EntryItem) -> Presence:
    if live.is_past(item.expires):
        return Presence.SAME  # An expired entry is absent from reads, whether or not it is stored.
    if (body := live.get(item.key)) is None:
        return Presence.ABSENT
    stored = entries.value_of(live.snapshot, body), entries.expires_at(body)
    return Presence.SAME if stored == (item.packed, item.expires) else Presence.DIFFERENT


def compare_checkpoint(
    item: CheckpointItem,
    previous: CheckpointItem | None,
    newest: CheckpointRecord | None,
    locate: Callable[[StoredId], Located | None],
    snapshot: Snapshot,
    object_id: bytes,
) -> Presence:
    """A missing checkpoint can be added only if it continues the session, as it becomes the newest.

    `previous` is the checkpoint before it among the items.
    """
    if newest is None:
        return Presence.ABSENT
    if not (found := locate(item.id)):
        is_next = previous is not None and (previous.name, previous.id) == (item.name, newest.id)
        return Presence.ABSENT if is_next or newest.id == item.parent else Presence.DIFFERENT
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
        rows = read_rows(snapshot, prefix, start, end, chain_state(state, number))
        steps = unpack_fields(b"".join(rows)[: end - start])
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

    is_same = (record.parent_id, record.message_count) == (item.parent, item.message_count) and all(
        matches(stream, part) for stream, part in enumerate(item.parts)
    )
    return Presence.SAME if is_same else Presence.DIFFERENT


# The previous checkpoint, the session whose remaining checkpoints are all new, and the session
# that was last refused. A read may be retried, so each batch returns these for the next.
_Progress = tuple[CheckpointItem | None, bytes, bytes]


def differences(db: Database, items: Iterable[Item]) -> Iterator[Item]:
    """Yield each session, state and entry that `restore` would refuse. Nothing is written."""
    progress: _Progress = None, b"", b""
    for batch, _ in in_batches(items):
        found, progress = db.read(partial(_compare_batch, batch, progress))
        yield from found


def _compare_batch(
    batch: list[Item], progress: _Progress, snapshot: Snapshot
) -> tuple[list[Item], _Progress]:
    found: list[Item] = []
    live = LiveEntries(snapshot)
    previous, new_session, refused_session = progress
    for item in batch:
        if isinstance(item, EntryItem):
            if compare_entry(live, item) is Presence.DIFFERENT:
                found.append(item)
        elif isinstance(item, StateItem):
            record = states.read_state_record(snapshot, item.name)
            if record and packed_state(snapshot, record) != item.packed:
                found.append(item)
        elif isinstance(item, AttachmentItem) and item.name != refused_session:
            if _attachment_differs(snapshot, item):
                found.append(SessionItem(refused_session := item.name))
        elif isinstance(item, CheckpointItem) and item.name not in (new_session, refused_session):
            presence = Presence.ABSENT
            if session := lookup.find_session(snapshot, item.name):
                object_id, newest = session[0], session[1].newest
                locate = partial(lookup.locate, snapshot, object_id)
                presence = compare_checkpoint(item, previous, newest, locate, snapshot, object_id)
            if presence is Presence.DIFFERENT:
                found.append(SessionItem(refused_session := item.name))
            elif presence is Presence.ABSENT:
                new_session = item.name
            previous = item
    return found, (previous, new_session, refused_session)


def _attachment_differs(snapshot: Snapshot, item: AttachmentItem) -> bool:
    if (object_id := snapshot.get(Table.CHECKPOINT_SESSIONS, item.name)) is None:
        return False
    read_base = partial(messages_of, snapshot, object_id, item.checkpoint_id)
    stored = read_attachments(snapshot, object_id, item.checkpoint_id, read_base, item.key)
    return stored.get(item.key, item.value) != item.value

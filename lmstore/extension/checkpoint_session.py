"""One session of checkpoints with external ids, as an integration reads and changes it.

A checkpoint has four packed values, whose meaning is the integration's. It may depend on older
checkpoints, which pruning then keeps. It may also have attachments: named byte strings that are
deleted with it. The attachments under the empty id belong to the session.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial

from lmstore.checkpoints import attachments, lookup, schema
from lmstore.checkpoints.attachments import Attachments, read_attachments
from lmstore.checkpoints.message_index import read_slice
from lmstore.checkpoints.schema import CheckpointRecord, SessionRecord
from lmstore.checkpoints.session import SessionWriter, remembered_values
from lmstore.codec.framing import Row
from lmstore.codec.keys import END
from lmstore.codec.native import INLINE_EXTERNAL_DATA_SIZE, SHORT_SESSION, Buffer
from lmstore.db.cache import NOTHING_STORED, StoredValues
from lmstore.db.revisions import Ref
from lmstore.db.transaction import Snapshot, Transaction
from lmstore.engines.base import Table

MESSAGES, DATA, SUMMARY, METADATA = schema.MESSAGES, schema.DATA, schema.SUMMARY, schema.METADATA
ATTACHMENT_NAME_SIZE = attachments.NAME_SIZE
RawRows = tuple[list[Row], list[Row]]


class StoredCheckpoint:
    """A checkpoint without its values.

    `position` numbers a session's checkpoints in the order in which they were added, and
    `depends_on` holds such positions. `created` is in microseconds.
    """

    __slots__ = ("_record", "created", "depends_on", "id", "parent_id", "position")

    def __init__(self, position: int, record: CheckpointRecord) -> None:
        self.position = position
        self.id = str(record.id)
        self.parent_id = record.parent if isinstance(record.parent, str) else None
        self.created = record.created
        self.depends_on = record.depends_on
        self._record = record

    @property
    def sequence(self) -> int:
        """A number that no other session's checkpoint has, and that later commits exceed."""
        return self._record.last_write_sequence

    @property
    def size(self) -> int:
        return self._record.size


class SessionSnapshot:
    """A session in one snapshot, valid until the function that was given it returns.

    `newest` is the checkpoint that was added last, or None if there are only attachments so far.
    """

    __slots__ = ("_read", "_snapshot", "_values", "id", "newest", "object_id")

    def __init__(
        self,
        snapshot: Snapshot,
        id: str,
        object_id: bytes,
        record: SessionRecord,
        cached: StoredValues = NOTHING_STORED,
    ) -> None:
        self.id = id
        self.newest = record.newest and StoredCheckpoint(record.newest_position, record.newest)
        self._snapshot = snapshot
        self.object_id = object_id
        self._read: Callable[[Ref], Buffer] = lookup.value_reader(snapshot, object_id, record)
        self._values: dict[Ref, Buffer] | None = remembered_values(cached, object_id, record.newest)

    @property
    def is_format_1(self) -> bool:
        """Whether this is a write to a store that the first release may have open too."""
        return isinstance(self._snapshot, Transaction) and self._snapshot.is_format_1

    def find(self, checkpoint_id: str) -> StoredCheckpoint | None:
        if self.newest and self.newest.id == checkpoint_id:
            return self.newest
        found = lookup.locate(self._snapshot, self.object_id, checkpoint_id)
        return found and StoredCheckpoint(*found)

    def at(self, position: int) -> StoredCheckpoint | None:
        record = lookup.checkpoint_at(self._snapshot, self.object_id, position)
        return record and StoredCheckpoint(position, record)

    def before(self, position: int | None, limit: int) -> list[StoredCheckpoint]:
        """Return checkpoints backwards, from just before `position` or else from the newest."""
        page = lookup.checkpoints_before(self._snapshot, self.object_id, position, limit)
        return [StoredCheckpoint(*found) for found in page]

    def greatest_ids(self, prefix: str, below: str | None, limit: int) -> list[str]:
        """Return the ids that start with `prefix` and sort below `below`, greatest first."""
        base = schema.id_key(self.object_id, "")
        start = base + prefix.encode()
        stop = start + END if below is None else min(start + END, base + below.encode())
        if start >= stop:
            return []
        keys = self._snapshot.keys(Table.CHECKPOINT_INDEX, start, stop, limit, True)
        return [key[len(base) :].decode() for key in keys]

    def value(self, checkpoint: StoredCheckpoint, which: int, keep: bool = True) -> Buffer:
        """Return a checkpoint's MESSAGES, DATA, SUMMARY or METADATA.

        A snapshot keeps what it has read, since checkpoints share values. A scan of the whole
        session passes `keep=False`.
        """
        ref = checkpoint._record.refs[which]
        if isinstance(ref, bytes):
            return ref
        if self._values is None or not keep:
            return self._read(ref)
        if ref not in self._values:
            self._values[ref] = self._read(ref)
        return self._values[ref]

    def messages(self, checkpoint: StoredCheckpoint, wanted: range) -> Buffer:
        """Return some of the packed values in a checkpoint's MESSAGES. Not for a transaction."""
        state = lookup.revisions_of(self._snapshot, self.object_id)
        ref = checkpoint._record.refs[MESSAGES]
        return read_slice(self._snapshot, self.object_id, ref, state, wanted)

    def attachments(self, checkpoint: StoredCheckpoint, name: bytes = b"") -> dict[bytes, bytes]:
        """Return a checkpoint's attachments by name, or only the named one."""
        read_base = partial(self.value, checkpoint, MESSAGES)
        return read_attachments(self._snapshot, self.object_id, checkpoint.id, read_base, name)

    def attachments_of(self, checkpoints: list[StoredCheckpoint]) -> list[dict[bytes, bytes]]:
        """Return each checkpoint's attachments. It reads one range, so the ids should be close."""
        bases = {each.id: partial(self.value, each, MESSAGES) for each in checkpoints}
        return attachments.read_adjacent(self._snapshot, self.object_id, bases)

    def rows_between(self, oldest: StoredCheckpoint, newer: StoredCheckpoint) -> RawRows:
        """Return the records and the attachments from one checkpoint to just before another.

        They are only for comparing with an earlier result, and are neither checked nor decoded.
        """
        object_id, ends = self.object_id, (oldest, newer)
        records = (schema.checkpoint_key(object_id, each.position) for each in ends)
        attached = (schema.attachment_prefix(object_id, each.id) for each in ends)
        read = self._snapshot.framed_items
        headers = read(Table.CHECKPOINT_HEADERS, *records)
        return headers, read(Table.CHECKPOINT_ATTACHMENTS, *attached)

    def has_attachments(self, checkpoint: StoredCheckpoint) -> bool:
        prefix = schema.attachment_prefix(self.object_id, checkpoint.id)
        return bool(self._snapshot.keys(Table.CHECKPOINT_ATTACHMENTS, prefix, prefix + END, 1))

    def has_attachments_under(self, id_prefix: str) -> bool:
        """Return whether any id with that prefix has one, even if its checkpoint is yet to come."""
        start = self.object_id + id_prefix.encode()
        return bool(self._snapshot.keys(Table.CHECKPOINT_ATTACHMENTS, start, start + END, 1))

    def early_attachments(self) -> list[bytes]:
        """Return the attachments that wait for their checkpoints, in a session that has none."""
        return attachments.read_early(self._snapshot, self.object_id)

    def session_attachment(self, name: bytes) -> bytes | None:
        found = read_attachments(self._snapshot, self.object_id, "", attachments.no_base, name)
        return found.get(name)

    def has_session_attachment(self, name: bytes) -> bool:
        """This gets a single row, which a server can send with the rest of a write's reads."""
        key = attachments.first_key(self.object_id, name)
        return self._snapshot.get(Table.CHECKPOINT_ATTACHMENTS, key) is not None


class SessionTransaction(SessionSnapshot):
    """A session during one write. It reads its own changes."""

    __slots__ = ("_writer",)

    def __init__(self, id: str, writer: SessionWriter) -> None:
        self.id = id
        self._snapshot = writer.txn
        self._writer = writer
        self.object_id = writer.object_id
        self._read = writer.read
        self._values = None  # The writer has the session cache.
        self._refresh()

    def _refresh(self) -> None:
        found = self._writer.locate_newest()
        self.newest = found and StoredCheckpoint(*found)

    def put(
        self,
        id: str,
        parent_id: str | None,
        values: tuple[Buffer, bytes, bytes, bytes],
        *,
        message_count: int,
        base: StoredCheckpoint | None,
        messages_base: StoredCheckpoint | None,
        depends_on: tuple[int, ...],
        created: int | None,
        replaces: StoredCheckpoint | None,
        drop_attachment: bytes | None,
    ) -> None:
        """Add a checkpoint as the newest, or put it in the position of `replaces`, of the same id.

        `values` are its messages, data, summary and metadata. The messages are stored as a delta
        on those of `messages_base`, and the others on those of `base`. `created` defaults to the
        commit's time. The attachments under the id stay, except for `drop_attachment`.
        """
        writer = self._writer
        messages, data, summary, metadata = values
        parent = base._record if base else None
        old = replaces._record if replaces else None
        is_inline = len(data) <= INLINE_EXTERNAL_DATA_SIZE and writer.total >= SHORT_SESSION
        refs = (
            writer.store(MESSAGES, messages, messages_base._record if messages_base else None),
            data if is_inline else writer.store(DATA, data, parent),
            writer.store(SUMMARY, summary, parent),
            writer.store(METADATA, metadata, parent),
        )
        attached = Attachments(writer, id, old).read()
        if replaces:
            record = replaces._record._replace(
                parent=parent_id,
                created=writer.txn.now if created is None else created,
                message_count=message_count,
                refs=refs,
                depends_on=depends_on,
            )
            writer.amend({replaces.position: record})
            writer.note_put(id)
            self._refresh()
        else:
            position, record = writer.add(id, parent_id, message_count, refs, depends_on, created)
            self.newest = StoredCheckpoint(position, record)
        # An attachment that came first can now be a delta on the messages, and a delta on the
        # replaced messages must be made anew.
        for name, value in attached.items():
            own = Attachments(writer, id, record)
            if name == drop_attachment:
                own.delete(name)
            elif replaces or own.suits_a_delta(value):
                own.replace(name, value)

    def set_dependencies(self, changes: Mapping[StoredCheckpoint, tuple[int, ...]]) -> None:
        """Set `depends_on`. A dependency that moves between these checkpoints is not rewritten."""
        self._writer.amend(
            {each.position: each._record._replace(depends_on=new) for each, new in changes.items()}
        )
        self._refresh()

    def edit_attachments(self, of: StoredCheckpoint | str) -> Attachments:
        """`of` is a checkpoint, the id of one that is not stored yet, or "" for the session."""
        if isinstance(of, str):
            return Attachments(self._writer, of)
        return Attachments(self._writer, of.id, of._record)

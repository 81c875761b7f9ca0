"""The checkpoints' records and their keys. docs/format.md gives the bytes.

A session's `name` is its key space and its id. The name maps to an `object_id`, which starts the
keys of all the session's other rows. An object id is never reused, so a session that is deleted
and made again shares no key with the old one.

csrc/core/schema.c lists the same records for the append fast path. Change the two together.
"""

from __future__ import annotations

from typing import NamedTuple

from lmstore.checkpoints import ids
from lmstore.checkpoints.ids import StoredId
from lmstore.codec.framing import unpack_fields
from lmstore.codec.keys import END, encode_number
from lmstore.db.revisions import Ref, RevisionsState, size_of

# A checkpoint's four values. Each is a stream: it is stored as a delta on its earlier versions.
MESSAGES, DATA, SUMMARY, METADATA = range(4)


PIN = 2**31  # A pin adds this to `dependent_count`, so pruning spares the checkpoint.


class CheckpointRecord(NamedTuple):
    id: StoredId
    parent: StoredId | bool | None  # True stands for the generated id just before this one.
    created: int
    last_write_sequence: int  # The session's, as of this checkpoint. `recent` pages by it.
    message_count: int
    refs: tuple[Ref, ...]  # Indexed by MESSAGES, DATA, SUMMARY and METADATA.
    depends_on: tuple[int, ...]  # The positions of older checkpoints that must outlive this one.
    dependent_count: int  # How many checkpoints list this one in `depends_on`, plus any `PIN`.

    @property
    def parent_id(self) -> StoredId | None:
        if isinstance(self.parent, bool):
            assert isinstance(self.id, bytes)
            return ids.preceding(self.id)
        return self.parent

    @property
    def is_pinned(self) -> bool:
        return self.dependent_count >= PIN

    @property
    def size(self) -> int:
        """The bytes in its messages and data, before deltas and compression."""
        return size_of(self.refs[MESSAGES]) + size_of(self.refs[DATA])


class SessionRecord(NamedTuple):
    name: bytes
    total: int  # How many checkpoints the session has.
    next_position: int  # Positions number a session's checkpoints from 0, and are never reused.
    last_write_sequence: int  # Orders the store's sessions by their last writes.
    newest_position: int
    newest: CheckpointRecord | None  # A copy, so that writing or resuming reads only this row.
    revisions: RevisionsState
    # Stored only if true. The fast path keeps up no index, and cannot decode such a record.
    is_indexed: bool = False


def decode_checkpoint(body: bytes) -> CheckpointRecord:
    return CheckpointRecord._make(unpack_fields(body))


def decode_session(body: bytes) -> SessionRecord:
    fields = unpack_fields(body)
    return SessionRecord._make(
        (*fields[:5], fields[5] and CheckpointRecord._make(fields[5]), fields[6], len(fields) > 7)
    )


def checkpoint_key(object_id: bytes, position: int) -> bytes:
    return object_id + encode_number(position)


def session_record_key(object_id: bytes) -> bytes:
    """It sorts just after the newest checkpoint's key, so a commit changes one page for both."""
    return object_id + END


def id_key(object_id: bytes, stored: StoredId) -> bytes:
    """Return the index key that leads from a generated or an external id to its position."""
    return object_id + (b"g" + stored if isinstance(stored, bytes) else b"c" + stored.encode())


def recent_prefix(space: bytes) -> bytes:
    return space + b"r"


def recent_key(space: bytes, sequence: int) -> bytes:
    """Return the index key that lists a session by its `last_write_sequence`."""
    return recent_prefix(space) + encode_number(sequence)


def hint_prefix(space: bytes, hint: bytes) -> bytes:
    """Return the start of the index keys that lead from a generated id's hint to its session."""
    return space + b"h" + hint


def attachment_prefix(object_id: bytes, checkpoint_id: str) -> bytes:
    return object_id + checkpoint_id.encode() + END


def lock_key(name: bytes) -> bytes:
    return b"c" + name

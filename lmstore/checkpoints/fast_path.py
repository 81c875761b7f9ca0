"""The commonest write, a checkpoint that only adds messages, encoded in one call to C.

Each function stores a checkpoint on top of the one that this store wrote last, if that is still the
newest. Otherwise it changes nothing, and the write takes the general path in session.py.
"""

from __future__ import annotations

from lmstore.checkpoints import schema
from lmstore.checkpoints.attachments import awaits_a_base
from lmstore.checkpoints.capture import Addition, CachedSession, Place
from lmstore.checkpoints.indexes import Indexer, reindex
from lmstore.checkpoints.schema import CheckpointRecord
from lmstore.checkpoints.session import follow_up
from lmstore.codec.changes import added_to
from lmstore.codec.framing import Journal, append_header, encode_append, pack_fields, stage_append
from lmstore.codec.native import Buffer
from lmstore.db.cache import SessionCache, StoredValues
from lmstore.db.chain import when_to_seal
from lmstore.db.transaction import CommitEffects, Transaction
from lmstore.engines.base import TABLES, Table, local_now

_TABLES = Table.CHECKPOINT_HEADERS, Table.PAYLOADS, Table.CHECKPOINT_INDEX
_TABLE_NUMBERS = bytes(map(TABLES.index, _TABLES))
_REVISION_OVERHEAD = len(append_header(1, 0, 0))


def _append(
    cache: SessionCache, name: bytes, place: Place, addition: Addition, txn: Transaction
) -> bytes | None:
    """Return the new checkpoint's packed record."""
    # If an earlier write of this transaction has opened the session, its stored record is stale.
    if txn.open_objects and schema.lock_key(name) in txn.open_objects:
        return None
    if (session := txn.get_framed(Table.CHECKPOINT_HEADERS, place[0])) is None:
        return None
    rows = encode_append(place, addition, txn.now, session, txn.last_sequence(), txn.next_sequence)
    if rows is None:
        return None
    records, payloads, index, record, loose_bytes, loose_rows = rows
    txn.change(Table.CHECKPOINT_HEADERS, records)
    if payloads:
        txn.change(Table.PAYLOADS, payloads)
    if index:
        txn.change(Table.CHECKPOINT_INDEX, index)
    if when := when_to_seal(loose_bytes, loose_rows, len(addition[2]) + _REVISION_OVERHEAD):
        follow_up(txn.effects, when, cache, name)
    return record


def append_fast_path(
    cache: SessionCache, cached: CachedSession, addition: Addition, txn: Transaction
) -> bool:
    place = cached.last_place
    if place is None or (record := _append(cache, cached.name, place, addition, txn)) is None:
        return False
    cached.last_place = place[0], record
    return True


def stage_fast_path(
    cache: SessionCache, cached: CachedSession, addition: Addition, journal: Journal
) -> CommitEffects | None:
    """For a write that commits alone: C puts its rows straight into the journal."""
    place = cached.last_place
    staged = place and stage_append(place, addition, local_now(), journal, _TABLE_NUMBERS)
    if not place or not staged:
        return None
    effects = CommitEffects()
    effects.last_sequence, record, loose_bytes, loose_rows = staged
    if when := when_to_seal(loose_bytes, loose_rows, len(addition[2]) + _REVISION_OVERHEAD):
        follow_up(effects, when, cache, cached.name)
    cached.last_place = place[0], record
    return effects


def external_fast_path(
    cache: SessionCache,
    indexer: Indexer,
    name: bytes,
    last: StoredValues,
    checkpoint_id: str,
    values: tuple[Buffer, bytes, bytes, bytes],
    message_count: int,
    depends_on_parent: bool,
    txn: Transaction,
) -> bool:
    """For an external id. `last` is what the session cache remembers of the parent."""
    parent: CheckpointRecord
    object_id, parent, known = last
    old_messages, old_data, old_summary, old_metadata = [
        ref if isinstance(ref, bytes) else known.get(ref) for ref in parent.refs
    ]
    messages, data, summary, metadata = values
    added = None if old_messages is None else added_to(old_messages, messages)
    if added is None or message_count < parent.message_count:
        return False
    # The general path replaces a checkpoint of this id, and encodes attachments that came first.
    if txn.get_framed(Table.CHECKPOINT_INDEX, schema.id_key(object_id, checkpoint_id)):
        return False
    if awaits_a_base(txn, object_id, checkpoint_id, len(messages)):
        return False
    addition = (
        checkpoint_id,
        message_count - parent.message_count,
        bytes(added),
        b"" if data == old_data else data,
        b"" if summary == old_summary else summary,
        b"" if metadata == old_metadata else metadata,
        bytes(old_data or b""),
        depends_on_parent,
    )
    place = schema.session_record_key(object_id), pack_fields(parent)
    if (packed := _append(cache, name, place, addition, txn)) is None:
        return False
    # No stored record equals this one unless the transaction commits, so it is remembered now.
    record = schema.decode_checkpoint(packed)
    held = {r: value for r, value in zip(record.refs, values, strict=True) if type(r) is tuple}
    cache.remember(name, StoredValues(object_id, record, held))
    reindex(txn, indexer, name, object_id, record.last_write_sequence, record, [checkpoint_id])
    return True

"""The commonest write, a checkpoint that only adds messages, encoded in one call to C."""

from __future__ import annotations

from lmstore.checkpoints.capture import Addition, CachedSession
from lmstore.checkpoints.session import follow_up
from lmstore.codec.framing import Journal, append_header, encode_append, stage_append
from lmstore.db.cache import SessionCache
from lmstore.db.chain import when_to_seal
from lmstore.db.transaction import ChangeSet, Transaction
from lmstore.engines.base import TABLES, Table, local_now

_TABLES = Table.CHECKPOINT_HEADERS, Table.PAYLOADS, Table.CHECKPOINT_INDEX
_TABLE_NUMBERS = bytes(map(TABLES.index, _TABLES))
_REVISION_OVERHEAD = len(append_header(1, 0, 0))


def append_fast_path(
    cache: SessionCache, cached: CachedSession, addition: Addition, txn: Transaction
) -> bool:
    """Store a checkpoint on top of the one that this store wrote last, if that is the newest.

    Return False, with nothing changed, if the write needs the general path in session.py.
    """
    place = cached.last_place
    # If an earlier write of this transaction has opened the session, its stored record is stale.
    if place is None or cached.lock_keys[0] in txn.open_objects:
        return False
    key, _, position = place
    record = txn.get_framed(Table.CHECKPOINT_HEADERS, key)
    if record is None:
        return False
    rows = encode_append(place, addition, txn.now, record, txn.last_sequence(), txn.next_sequence)
    if rows is None:
        return False
    records, payloads, index, loose_bytes, loose_rows = rows
    txn.change(Table.CHECKPOINT_HEADERS, records)
    if payloads:
        txn.change(Table.PAYLOADS, payloads)
    if index:
        txn.change(Table.CHECKPOINT_INDEX, index)
    if when := when_to_seal(loose_bytes, loose_rows, len(addition[2]) + _REVISION_OVERHEAD):
        follow_up(txn.changes, when, cache, cached.name)
    cached.last_place = key, addition[0], position + 1
    return True


def stage_fast_path(
    cache: SessionCache, cached: CachedSession, addition: Addition, journal: Journal
) -> ChangeSet | None:
    """The same for a write that commits alone: C puts its rows straight into the journal."""
    place = cached.last_place
    staged = place and stage_append(place, addition, local_now(), journal, _TABLE_NUMBERS)
    if not place or not staged:
        return None
    changes = ChangeSet()
    changes.last_sequence, loose_bytes, loose_rows = staged
    if when := when_to_seal(loose_bytes, loose_rows, len(addition[2]) + _REVISION_OVERHEAD):
        follow_up(changes, when, cache, cached.name)
    cached.last_place = place[0], addition[0], place[2] + 1
    return changes

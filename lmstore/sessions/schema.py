"""A session's stored state: a packed dict, and the patches committed since it was saved."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import NamedTuple, TypeVar

from lmstore.codec.framing import pack_fields, unpack_fields
from lmstore.codec.keys import Space, encode_number
from lmstore.codec.native import Buffer
from lmstore.codec.packed_items import join_map, split_maps
from lmstore.codec.values import EMPTY_MAP, NIL, array_header
from lmstore.db.cache import SessionCache, StoredValues
from lmstore.db.revisions import (
    NO_REVISIONS,
    Ref,
    Revisions,
    RevisionsState,
    read_revision,
    size_of,
)
from lmstore.db.transaction import Snapshot, Transaction
from lmstore.engines.base import Table
from lmstore.errors import CorruptError

K = TypeVar("K")
V = TypeVar("V")

# A state of this size and the rest of its record fill one LMDB page, the least that any write
# costs. Storing it in a chain would only slow its writes and reads.
_INLINE_SIZE = 3584
# Patches are folded into the saved dict once replaying them costs about as much as loading it.
# Each counts as its size plus `_PATCH_OVERHEAD` bytes.
_PATCH_OVERHEAD = 256
_PATCH_SLACK = 32 * 1024
# A patch repeats the whole of each value, though a large one has often only grown. So a large patch
# is merged into the saved dict, or else into the other patches, and the result is stored as a
# delta. That reads what it is merged into, which may be at most `_MAX_MERGE_RATIO` times the patch.
_LARGE_PATCH = 1024
_MAX_MERGE_RATIO = 32


class StateRecord(NamedTuple):
    revision: str
    written: int
    object_id: bytes
    saved: Ref
    patches: Ref  # Two maps each: the keys that were set, and those that were removed.
    patch_count: int
    revisions: RevisionsState


def new_revision() -> str:
    return os.urandom(16).hex()


def lock_key(name: bytes) -> bytes:
    return b"s" + name


def read_state_record(snapshot: Snapshot, name: bytes) -> StateRecord | None:
    body = snapshot.get(Table.SESSIONS, name)
    return None if body is None else StateRecord._make(unpack_fields(body))


def read_state_records(snapshot: Snapshot, start: bytes, stop: bytes) -> dict[bytes, StateRecord]:
    rows = snapshot.items(Table.SESSIONS, start, stop)
    return {name: StateRecord._make(unpack_fields(body)) for name, body in rows}


def is_idle(cutoff: int, snapshot: Snapshot, name: bytes) -> bool:
    """Return whether a state exists and was last written at or before `cutoff`."""
    record = read_state_record(snapshot, name)
    return record is not None and record.written <= cutoff


def read_packed(snapshot: Snapshot, record: StateRecord) -> tuple[Buffer, Buffer]:
    """Return the saved dict, and the patches' maps as one list."""
    lead = array_header(2 * record.patch_count)
    saved = read_revision(snapshot, record.object_id, record.saved)
    return saved, read_revision(snapshot, record.object_id, record.patches, lead)


def replay(state: dict[K, V], maps: list[dict[K, V]]) -> dict[K, V]:
    for updated, removed in zip(maps[::2], maps[1::2], strict=True):
        state.update(updated)
        for key in removed:
            state.pop(key, None)
    return state


def _replay_packed(saved: Buffer, patches: Buffer) -> dict[bytes, bytes]:
    """Apply patches without decoding any value, whose class this process may not know."""
    return replay(split_maps(saved)[0], split_maps(patches))


def fold(saved: Buffer, patches: Buffer) -> bytes:
    return join_map(_replay_packed(saved, patches))


def _merge_patches(patches: bytes) -> bytes:
    """Return two patches with the effect of many: one that removes keys, then one that sets keys.

    One would not do, since a key that was removed and set again moves to the end of the state.
    """
    maps = split_maps(patches)
    removed = {key: NIL for keys in maps[1::2] for key in keys}
    return pack_patch({}, list(removed)) + pack_patch(replay({}, maps), [])


def _is_worth_merging(patch: bytes, into: Ref) -> bool:
    return len(patch) >= max(_LARGE_PATCH, size_of(into) // _MAX_MERGE_RATIO)


def difference(
    snapshot: Snapshot, record: StateRecord | None, packed: bytes
) -> tuple[dict[bytes, bytes], list[bytes]]:
    """Return the packed keys to set and to remove, for the stored state to equal a packed dict."""
    (wanted,) = split_maps(packed)
    stored = {}
    if record:
        saved = read_revision(snapshot, record.object_id, record.saved)
        patches = read_revision(snapshot, record.object_id, record.patches)
        stored = _replay_packed(saved, patches)
    updated = {key: value for key, value in wanted.items() if stored.get(key) != value}
    return updated, [key for key in stored if key not in wanted]


def pack_patch(updated: dict[bytes, bytes], removed: list[bytes]) -> bytes:
    return join_map(updated) + join_map(dict.fromkeys(removed, NIL))


def _new_record(txn: Transaction, name: bytes) -> StateRecord:
    object_id = name[:1] + encode_number(txn.next_sequence())
    return StateRecord("", 0, object_id, EMPTY_MAP, b"", 0, NO_REVISIONS)


def _put_record(
    txn: Transaction, name: bytes, old: StateRecord, revisions: Revisions, new: StateRecord
) -> None:
    revisions.hold((new.saved, new.patches))
    revisions.release((old.saved, old.patches))
    state = revisions.save((new.saved, new.patches))
    txn.put(Table.SESSIONS, name, pack_fields((*new[:-1], state)))


def _known_values(cache: SessionCache, name: bytes, record: StateRecord) -> Mapping[Ref, Buffer]:
    cached = cache.stored(lock_key(name))
    return cached.values if cached[:2] == (record.object_id, record.revision) else {}


def _remember(
    txn: Transaction, cache: SessionCache, name: bytes, record: StateRecord, saved: Buffer
) -> None:
    stored = StoredValues(record.object_id, record.revision, {record.saved: saved})
    txn.on_commit.append(lambda: cache.remember(lock_key(name), stored))


def save_state(
    txn: Transaction,
    cache: SessionCache,
    name: bytes,
    record: StateRecord | None,
    packed: bytes,
    revision: str,
    written: int,
) -> None:
    record = record or _new_record(txn, name)
    if len(packed) <= _INLINE_SIZE and not record.revisions[1]:  # It has no chain to release.
        new = StateRecord(revision, written, record.object_id, packed, b"", 0, record.revisions)
        txn.put(Table.SESSIONS, name, pack_fields(new))
        return
    # Only bundles' transcripts share bytes, so damage to one session's state stays in it.
    object_id, shares = record.object_id, name.startswith(Space.BUNDLES)
    revisions = Revisions(txn, object_id, record.revisions, shares=shares)
    saved = revisions.put(packed, [record.saved], _known_values(cache, name, record), _INLINE_SIZE)
    new = StateRecord(revision, written, object_id, saved, b"", 0, NO_REVISIONS)
    _put_record(txn, name, record, revisions, new)
    _remember(txn, cache, name, new, packed)


def patch_state(
    txn: Transaction,
    cache: SessionCache,
    name: bytes,
    record: StateRecord | None,
    patch: bytes,
    revision: str,
) -> None:
    record = record or _new_record(txn, name)
    object_id, saved = record.object_id, record.saved
    revisions = Revisions(txn, object_id, record.revisions)
    cost = size_of(record.patches) + len(patch) + record.patch_count * _PATCH_OVERHEAD
    known = _known_values(cache, name, record).get(saved)
    if _is_worth_merging(patch, saved) or cost > size_of(saved) + _PATCH_SLACK:
        folded = fold(known or revisions.read(saved), bytes(revisions.read(record.patches)) + patch)
        save_state(txn, cache, name, record, folded, revision, txn.now)
        return
    if _is_worth_merging(patch, record.patches):
        old = bytes(revisions.read(record.patches))
        merged = _merge_patches(old + patch)
        patches, count = revisions.put(merged, [record.patches], {record.patches: old}), 2
    else:
        patches, count = revisions.extend(record.patches, patch), record.patch_count + 1
    new = StateRecord(revision, txn.now, object_id, saved, patches, count, NO_REVISIONS)
    _put_record(txn, name, record, revisions, new)
    if known:
        _remember(txn, cache, name, new, known)


def delete_state(txn: Transaction, cache: SessionCache, name: bytes) -> bool:
    """Delete a state, however damaged, and return whether there was one."""
    try:
        record = read_state_record(txn, name)
        if record is None:
            return False
        txn.discard(Table.PAYLOADS, record.object_id)
    except CorruptError:
        pass
    txn.delete(Table.SESSIONS, name)
    txn.on_commit.append(lambda: cache.forget(lock_key(name)))
    return True

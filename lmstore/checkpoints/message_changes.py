"""Finds the messages in which one checkpoint differs from another, at a cost set by those."""

from __future__ import annotations

from lmstore.checkpoints.message_index import IndexedChain, read_slice
from lmstore.checkpoints.schema import MESSAGES, CheckpointRecord
from lmstore.codec.framing import parse_revision
from lmstore.codec.native import Buffer
from lmstore.codec.packed_items import sizes_from
from lmstore.db.chain_reading import read_rows
from lmstore.db.revisions import RevisionsState, Span, chain_state, read_revision
from lmstore.db.transaction import Snapshot

_MAX_REVISIONS = 64  # Two checkpoints that are further apart are compared whole.


def changed_messages(
    snapshot: Snapshot,
    object_id: bytes,
    state: RevisionsState,
    old: CheckpointRecord | None,
    new: CheckpointRecord,
) -> tuple[int, Buffer]:
    """Return how many leading messages `new` shares with `old`, and its other ones, packed."""
    ref, count = new.refs[MESSAGES], new.message_count
    if old is None:
        return 0, read_revision(snapshot, object_id, ref, state=state)
    if (old_ref := old.refs[MESSAGES]) == ref:
        return count, b""
    if not isinstance(ref, bytes) and not isinstance(old_ref, bytes) and ref[0] == old_ref[0]:
        chain = IndexedChain(snapshot, object_id, max(ref, old_ref), state)
        if (added := _appended(snapshot, chain.prefix, state, old_ref, ref)) is not None:
            return old.message_count, added
        changed_bytes = ref[3] - _shared_bytes(chain, old_ref, ref)
        wanted = max(0, count - old.message_count) + 8
        while 2 * changed_bytes < ref[3]:
            numbers = range(count)[-wanted:]
            last = bytes(read_slice(snapshot, object_id, ref, state, numbers))
            if len(last) >= changed_bytes:
                skipped, rest = _skip(last, len(last) - changed_bytes)
                return numbers.start + skipped, rest
            wanted *= 8
    before, after = (read_revision(snapshot, object_id, r, state=state) for r in (old_ref, ref))
    return _skip(bytes(after), _common_prefix(bytes(before), memoryview(after)))


def _appended(
    snapshot: Snapshot, prefix: bytes, state: RevisionsState, old: Span, new: Span
) -> bytes | None:
    """Return what a revision adds to the end of `old`, or None if it does anything else."""
    number, start, end, _ = new
    if start <= old[1]:
        return None
    content = b"".join(read_rows(snapshot, prefix, start, end, chain_state(state, number)))
    _, _, distance, steps = parse_revision(lambda first, stop: content[first:stop], 0)
    if start - distance != old[1] or steps[:1] != [(True, 0, old[3])]:
        return None
    # No revision copies a byte twice, so the other steps insert.
    return b"".join([content[at : at + size] for _, at, size in steps[1:]])


def _shared_bytes(chain: IndexedChain, one: Span, other: Span) -> int:
    """Return how many leading bytes two revisions have both kept from a common base."""
    starts, shared = {one[1], other[1]}, min(one[3], other[3])
    for _ in range(_MAX_REVISIONS):
        start, _, distance, steps = chain.parse(max(starts))
        if not steps or steps[0][:2] != (True, 0):
            break
        starts, shared = {min(starts), start - distance}, min(shared, steps[0][2])
        if len(starts) == 1:
            return shared
    return 0


def _common_prefix(one: bytes, other: memoryview) -> int:
    low, high = 0, min(len(one), len(other))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if one.startswith(other[low:middle], low) else (low, middle - 1)
    return low


def _skip(packed: bytes, size: int) -> tuple[int, Buffer]:
    """Return how many values lie wholly in the first `size` bytes, and the values after them."""
    count = offset = 0
    for length in sizes_from(packed, 0) if size else ():
        if offset + length > size:
            break
        count, offset = count + 1, offset + length
    return count, memoryview(packed)[offset:]

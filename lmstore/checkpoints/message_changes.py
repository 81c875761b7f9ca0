"""Finds the messages in which one checkpoint differs from another, at a cost set by those."""

from __future__ import annotations

from lmstore.checkpoints.message_index import IndexedChain, read_slice
from lmstore.checkpoints.schema import MESSAGES, CheckpointRecord
from lmstore.codec.framing import parse_revision
from lmstore.codec.packed_items import sizes_from
from lmstore.db.chain_reading import read_rows
from lmstore.db.revisions import Ref, RevisionsState, Span, chain_state, read_revision
from lmstore.db.transaction import Snapshot

_MAX_REVISIONS = 64  # Two checkpoints that are further apart are compared whole.
_MAX_KEPT_BYTES = 2**16

# The end of a list of messages: the index at which it starts, and those messages, packed.
Suffix = tuple[int, bytes]


class MessageChanges:
    """Serves one follower. It keeps the last change, which a streaming reply will edit again."""

    def __init__(self) -> None:
        self._kept: dict[Ref, Suffix] = {}

    def between(
        self,
        snapshot: Snapshot,
        object_id: bytes,
        state: RevisionsState,
        old: CheckpointRecord | None,
        new: CheckpointRecord,
    ) -> Suffix:
        """Return the messages of `new` from the first that `old` does not have in that place."""
        ref = new.refs[MESSAGES]
        if old is None:
            return 0, bytes(read_revision(snapshot, object_id, ref, state=state))
        if (old_ref := old.refs[MESSAGES]) == ref:
            return new.message_count, b""
        changed = None
        if not isinstance(ref, bytes) and not isinstance(old_ref, bytes) and ref[0] == old_ref[0]:
            chain = IndexedChain(snapshot, object_id, max(ref, old_ref), state)
            known = self._kept.get(old_ref, (old.message_count, b""))
            changed = _patched(snapshot, chain.prefix, state, old_ref, ref, known)
            if not changed and 2 * (shared := _shared_bytes(chain, old_ref, ref)) > ref[3]:
                changed = _last_bytes(snapshot, object_id, state, new, ref[3] - shared)
        if not changed:
            values = (read_revision(snapshot, object_id, it, state=state) for it in (old_ref, ref))
            changed = _difference(0, *map(bytes, values))
        self._kept = {ref: changed} if len(changed[1]) <= _MAX_KEPT_BYTES else {}
        return changed


def _patched(
    snapshot: Snapshot, prefix: bytes, state: RevisionsState, old: Span, new: Span, known: Suffix
) -> Suffix | None:
    """Apply one revision to the known end of `old`. Return None if that does not give `new`."""
    (number, start, end, _), (first_known, suffix) = new, known
    if start <= old[1]:
        return None
    content = b"".join(read_rows(snapshot, prefix, start, end, chain_state(state, number)))
    _, _, distance, steps = parse_revision(lambda first, stop: content[first:stop], 0)
    unknown, kept = old[3] - len(suffix), _leading_copy(steps)
    if start - distance != old[1] or not kept or kept < unknown:
        return None
    # No revision copies a byte twice, so every later copy is from the known bytes.
    parts = [
        suffix[max(0, at - unknown) : at + size - unknown] if is_copy else content[at : at + size]
        for is_copy, at, size in steps
    ]
    return _difference(first_known, suffix, b"".join(parts))


def _leading_copy(steps: list[tuple[bool, int, int]]) -> int:
    """Return how many of its base's first bytes a revision starts with."""
    return steps[0][2] if steps and steps[0][:2] == (True, 0) else 0


def _shared_bytes(chain: IndexedChain, one: Span, other: Span) -> int:
    """Return how many leading bytes two revisions have both kept from a common base."""
    starts, shared = {one[1], other[1]}, min(one[3], other[3])
    for _ in range(_MAX_REVISIONS):
        start, _, distance, steps = chain.parse(max(starts))
        starts, shared = {min(starts), start - distance}, min(shared, _leading_copy(steps))
        if len(starts) == 1 or not shared:
            return shared
    return 0


def _last_bytes(
    snapshot: Snapshot, object_id: bytes, state: RevisionsState, new: CheckpointRecord, size: int
) -> Suffix:
    """Return the fewest last messages that take `size` bytes or more."""
    numbers, wanted = range(new.message_count), 1
    while True:
        wanted *= 16
        last = bytes(read_slice(snapshot, object_id, new.refs[MESSAGES], state, numbers[-wanted:]))
        if len(last) >= size or wanted >= len(numbers):
            return _without_first(len(last) - size, numbers[-wanted:].start, last)


def _difference(start: int, old: bytes, new: bytes) -> Suffix:
    """Compare two lists' messages from the index `start` on."""
    low, high, view = 0, min(len(old), len(new)), memoryview(new)
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if old.startswith(view[low:middle], low) else (low, middle - 1)
    return _without_first(low, start, new)


def _without_first(size: int, start: int, packed: bytes) -> Suffix:
    """Drop the messages that lie wholly in the first `size` bytes."""
    offset = 0
    for length in sizes_from(packed, 0) if size else ():
        if offset + length > size:
            break
        start, offset = start + 1, offset + length
    return start, packed[offset:]

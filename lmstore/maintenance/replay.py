"""Reads one session's checkpoints oldest first, each as a change to the one before.

Reading each by itself would fold its whole chain again, which is quadratic in the session.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lmstore.checkpoints import lookup
from lmstore.checkpoints.ids import StoredId
from lmstore.checkpoints.schema import MESSAGES, CheckpointRecord
from lmstore.codec import native
from lmstore.codec.framing import unpack_fields
from lmstore.codec.keys import encode_number
from lmstore.codec.packed_items import holds_values
from lmstore.db.chain_reading import ChainState, read_rows
from lmstore.db.revisions import Ref, chain_state, read_revision, size_of
from lmstore.db.transaction import Snapshot
from lmstore.errors import CorruptError
from lmstore.maintenance.items import Part

_MAX_KEPT_BYTES = 8 * 2**20


class _Window:
    """The part of a chain that has been read, from `offset` on."""

    def __init__(self, snapshot: Snapshot, prefix: bytes, state: ChainState) -> None:
        self._state = state
        self._snapshot = snapshot
        self._prefix = prefix
        self.offset = 0
        self.content = bytearray()

    def read_to(self, end: int) -> None:
        known = len(self.content)
        try:
            for block in read_rows(
                self._snapshot, self._prefix, self.offset + known, end, self._state
            ):
                self.content += block
        except CorruptError:
            del self.content[known:]  # Rows from beyond a gap must not take its place.
            raise

    def take_revision(self, start: int, end: int) -> tuple[Any, ...]:
        """Return a revision at or after `offset`. Of a long chain, drop all bytes up to its end."""
        revision = unpack_fields(memoryview(self.content)[start - self.offset : end - self.offset])
        if len(self.content) > _MAX_KEPT_BYTES:
            self.offset, self.content = end, self.content[end - self.offset :]
        return tuple(revision)


class Replay:
    def __init__(self, snapshot: Snapshot, object_id: bytes) -> None:
        self._snapshot = snapshot
        self._object_id = object_id
        self._state = lookup.revisions_of(snapshot, object_id)
        self._chains: dict[int, _Window] = {}
        self._last_id: StoredId | None = None
        self._last_count = 0
        self._last_refs: Sequence[Ref | None] = [None] * 4
        self._last_values: list[list[bytes]] = [[], [], [], []]  # Each in pieces.

    def parts_of(self, record: CheckpointRecord) -> tuple[Part, ...]:
        """Return a checkpoint's parts, as changes to the last checkpoint that was read whole."""
        parts = tuple(self._part(stream, ref) for stream, ref in enumerate(record.refs))
        self._check_counts(parts, record.message_count)
        self._last_count = record.message_count
        for pieces, part in zip(self._last_values, parts, strict=True):
            if part.base is None:
                pieces.clear()
            if part.packed:
                pieces.append(part.packed)
        self._last_id, self._last_refs = record.id, record.refs
        if len(self._chains) > 2 * len(parts):
            in_use = {ref[0] for ref in record.refs if not isinstance(ref, bytes)}
            self._chains = {number: self._chains[number] for number in in_use}
        return parts

    def _check_counts(self, parts: tuple[Part, ...], message_count: int) -> None:
        """A delta on the wrong base has a sound checksum and size, but seldom parses."""
        messages, *others = parts
        added = message_count - (0 if messages.base is None else self._last_count)
        if added < 0 or not holds_values(messages.packed, added):
            raise CorruptError(f"its messages are not the {message_count} that its record counts")
        if not all(holds_values(part.packed, 1) for part in others if part.base is None):
            raise CorruptError("its data, summary or metadata is not one whole value")

    def _part(self, stream: int, ref: Ref) -> Part:
        last = self._last_refs[stream]
        if ref == last:
            return Part(b"", self._last_id)
        if isinstance(ref, bytes):
            return Part(ref)
        number, start, end, size = ref
        if number not in self._chains:
            self._chains[number] = _Window(
                self._snapshot,
                self._object_id + encode_number(number),
                chain_state(self._state, number),
            )
        chain = self._chains[number]
        chain.read_to(end)
        if start >= chain.offset:
            distance, *steps = chain.take_revision(start, end)
            if not distance:
                return _applied(steps, b"", size)
            if isinstance(last, tuple) and last[:2] == (number, start - distance):
                return self._changed(stream, size_of(last), steps, size)
        if chain.offset:
            return Part(
                bytes(read_revision(self._snapshot, self._object_id, ref, state=self._state))
            )
        return Part(bytes(native.patch(memoryview(chain.content)[:end], start, size)))

    def _changed(self, stream: int, old_size: int, steps: list[Any], size: int) -> Part:
        is_append = len(steps) == 3 and steps[:2] == [0, old_size]
        if stream == MESSAGES and is_append and old_size + len(steps[2]) == size:
            return Part(steps[2], self._last_id)
        return _applied(steps, b"".join(self._last_values[stream]), size)


def _applied(steps: list[Any], base: bytes, size: int) -> Part:
    old, remaining = memoryview(base), iter(steps)
    pieces = [
        step if isinstance(step, bytes) else old[step : step + next(remaining, 0)]
        for step in remaining
    ]
    if sum(map(len, pieces)) != size:
        raise CorruptError("a revision does not have the size that its record gives")
    return Part(b"".join(pieces))

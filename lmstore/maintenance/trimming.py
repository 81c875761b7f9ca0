"""Finds the checkpoints that a `Retention` no longer keeps, with no help from the write path.

The order of recent writes shows which sessions have grown, whichever process wrote them.
A slow tour of all sessions finds what has aged, and what was written before this store opened.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from datetime import timedelta
from functools import partial

from lmstore.backend import Backend
from lmstore.checkpoints import lookup, records
from lmstore.checkpoints.pruning import CheckpointPruning, Doomed
from lmstore.codec.keys import Space, split_owner
from lmstore.engines.base import Table
from lmstore.errors import CorruptError
from lmstore.log import logger
from lmstore.maintenance.retention import Retention
from lmstore.transaction import Snapshot

# The other spaces use checkpoints as storage for a single current value.
_SPACES = (Space.USER, Space.LANGGRAPH_CHECKPOINTS)
_SESSIONS_PER_SLICE = 64
_MAX_NAMED = 1000

Bounds = tuple[bytes, bytes]


def ranked(first: int, last: int) -> list[Bounds]:
    """Both are included, since the latest session keeps its rank when it is written again."""
    return [(records.recent_key(s, first), records.recent_key(s, last + 1)) for s in _SPACES]


def everything(number: int) -> list[Bounds]:
    """It starts anywhere, so that processes which live for a moment share the work."""
    start = int.from_bytes(os.urandom(8), "big") % (number + 1)
    return ranked(start, number) + ranked(0, start - 1)


class Trimmer:
    def __init__(self, retention: Retention) -> None:
        self._keep_last = retention.keep_last
        age = retention.max_age
        self._max_age = None if age is None else age // timedelta(microseconds=1)
        self._named: set[bytes] = set()

    def trim_slice(self, backend: Backend, ranges: list[Bounds], *, by_age: bool) -> int:
        """Trim the first few sessions in `ranges`, take them out of it, and count what went."""
        start, stop = ranges[0]
        cutoff = None
        if by_age and self._max_age is not None:
            cutoff = backend.engine.now() - self._max_age
        keys, due = backend.read(partial(self._due_among, start, stop, cutoff))
        if len(keys) < _SESSIONS_PER_SLICE:
            del ranges[0]
        else:
            ranges[0] = keys[-1] + b"\0", stop
        pruning = CheckpointPruning(backend, start[:1])
        try:
            return pruning.remove(self._doomed(pruning, due))
        except CorruptError:
            return sum(self._trim_alone(pruning, *session) for session in due)

    def _trim_alone(self, pruning: CheckpointPruning, name: bytes, cutoff: int | None) -> int:
        try:
            return pruning.remove(self._doomed(pruning, [(name, cutoff)]))
        except CorruptError as error:
            self._name(name, error)
            return 0

    def _doomed(
        self, pruning: CheckpointPruning, due: list[tuple[bytes, int | None]]
    ) -> Iterator[Doomed]:
        for name, cutoff in due:
            if self._keep_last is not None:
                yield from pruning.doomed(name, self._keep_last)
            if cutoff is not None:
                yield from pruning.doomed(name, 1, cutoff)

    def _due_among(
        self, start: bytes, stop: bytes, cutoff: int | None, snapshot: Snapshot
    ) -> tuple[list[bytes], list[tuple[bytes, int | None]]]:
        """Return the rows seen, and each due session with the cutoff if it has aged."""
        keys = snapshot.keys(Table.CHECKPOINT_INDEX, start, stop, _SESSIONS_PER_SLICE)
        snapshot.prefetch(Table.CHECKPOINT_INDEX, keys)
        due = []
        for key in keys:
            name = key
            try:
                owner, name = split_owner(snapshot.get(Table.CHECKPOINT_INDEX, key) or b"")
                if (found := lookup.find_session(snapshot, name)) and found[0] == owner:
                    head = found[1]
                    has_aged = cutoff is not None and _has_aged(snapshot, owner, head, cutoff)
                    if has_aged or head.total > (self._keep_last or head.total):
                        due.append((name, cutoff if has_aged else None))
            except CorruptError as error:
                self._name(name, error)
        return keys, due

    def _name(self, name: bytes, error: CorruptError) -> None:
        if name not in self._named and len(self._named) < _MAX_NAMED:
            self._named.add(name)
            logger().warning("retention passes over a damaged session (see verify): %s", error)


def _has_aged(snapshot: Snapshot, owner: bytes, head: records.Head, cutoff: int) -> bool:
    if head.total < 2 or head.newest is None:
        return False
    rows = snapshot.items(Table.CHECKPOINT_HEADERS, owner, records.head_key(owner), 1)
    oldest = records.decode_header(rows[0][1]).created if rows else 0
    return oldest <= cutoff or oldest > head.newest.created  # Then the clock was set back.

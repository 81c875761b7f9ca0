"""Finds the checkpoints that a `Retention` no longer keeps, with no help from the write path.

The recency index shows which sessions have grown, whichever process wrote them. A slow full scan
finds checkpoints that have aged, and sessions that were written before this store opened.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import timedelta
from functools import partial
from itertools import takewhile
from typing import NamedTuple

from lmstore.checkpoints import lookup, schema
from lmstore.checkpoints.pruning import Candidate, CheckpointPruning, PruningHooks
from lmstore.codec.keys import END, decode_id, decode_number, split_object_id
from lmstore.db.database import Database
from lmstore.db.transaction import Snapshot
from lmstore.engines.base import Table
from lmstore.errors import CorruptError
from lmstore.maintenance.scans import under
from lmstore.util.log import logger
from lmstore.util.settings import settings

_SESSIONS_PER_CALL = 256
_CHECKPOINTS_PER_STEP = 4096
# Once this many writes are queued, a long step adds little to their wait, and lets removal keep up.
_BUSY_QUEUE_LENGTH, _LONG_STEP_SECONDS = 1024, 0.1
_MAX_WARNINGS = 1000


class SessionRange(NamedTuple):
    """Sessions to visit: a range of their names, or of their rows in the recency index."""

    table: str
    start: bytes
    stop: bytes


def _names(snapshot: Snapshot, table: str, keys: list[bytes]) -> list[bytes]:
    if table == Table.CHECKPOINT_SESSIONS:
        return keys
    snapshot.prefetch(table, keys)
    names = []
    for key in keys:
        with suppress(CorruptError):  # The session's next write replaces the row.
            names.append(split_object_id(snapshot.get(table, key) or key)[1])
    return names


class _OverLimit(NamedTuple):
    name: bytes
    keep_last: int
    cutoff: int | None = None


class Trimmer:
    """Removes checkpoints through a commit queue of its own.

    Waiting behind the writes in the store's queue, removal would fall ever further behind them.
    """

    def __init__(
        self,
        db: Database,
        keep_last: int | None,
        max_age: timedelta | None,
        spaces: Mapping[bytes, PruningHooks],
    ) -> None:
        self._spaces = spaces
        self.db = Database(db.engine, db.codec, is_buffered=False, is_readonly=False)
        self._store_queue = db.commit_queue
        self._keep_last = keep_last
        self._max_age = None if max_age is None else max_age // timedelta(microseconds=1)
        self._warned_of: set[bytes] = set()

    def written_between(self, first: int, last: int) -> list[SessionRange]:
        """Both ends are included, since the latest session keeps its sequence when rewritten."""
        key, table = schema.recent_key, Table.CHECKPOINT_INDEX
        return [SessionRange(table, key(s, first), key(s, last + 1)) for s in self._spaces]

    def last_write_sequence(self, snapshot: Snapshot) -> int:
        """Read the recency index, since a server's sequence also counts uncommitted writes."""
        latest = 0
        for table, start, stop in self.written_between(0, snapshot.last_sequence()):
            for key in snapshot.keys(table, start, stop, 1, True):
                latest = max(latest, decode_number(key[len(schema.recent_prefix(start[:1])) :]))
        return latest

    def all_sessions(self, snapshot: Snapshot) -> list[SessionRange]:
        """Start at a random session, so that short-lived processes cover all between them."""
        last, ranges = snapshot.last_sequence(), []
        first = int.from_bytes(os.urandom(8), "big") % (last + 1)
        for table, start, stop in self.written_between(first, last):
            low, high = under(start[:1])
            middle = max([low, *_names(snapshot, table, snapshot.keys(table, start, stop, 1))])
            ranges.append(SessionRange(Table.CHECKPOINT_SESSIONS, middle, high))
            ranges.append(SessionRange(Table.CHECKPOINT_SESSIONS, low, middle))
        return ranges

    def trim_next(
        self, ranges: list[SessionRange], *, by_age: bool, may_go_on: Callable[[], bool]
    ) -> int:
        """Trim the first few sessions, drop them from `ranges`, and count removed checkpoints."""
        current = ranges[0]
        space = current.start[:1]
        pruning, cutoff = CheckpointPruning(self.db, space, self._spaces[space]), None
        if by_age and self._max_age is not None:
            cutoff = self.db.engine.now() - self._max_age
        keys, over_limit = self.db.read(partial(self._over_limit, current, cutoff))

        def candidates(sessions: list[_OverLimit]) -> Iterator[Candidate]:
            for session in sessions:
                yield from takewhile(lambda _: may_go_on(), pruning.candidates(*session))

        remove = partial(
            pruning.remove,
            spares_newest=True,
            step=_CHECKPOINTS_PER_STEP,
            seconds=self._step_seconds,
        )
        removed = 0
        try:
            removed = remove(candidates(over_limit))
        except CorruptError:
            for session in over_limit:
                try:
                    removed += remove(candidates([session]))
                except CorruptError as error:
                    self._warn(session.name, error)
        has_more = len(keys) == _SESSIONS_PER_CALL and keys[-1] < current.stop
        ranges[:1] = [current._replace(start=keys[-1] + b"\0")] if has_more else []
        return removed

    def _step_seconds(self) -> float:
        is_busy = len(self._store_queue.queue) >= _BUSY_QUEUE_LENGTH
        return _LONG_STEP_SECONDS if is_busy else settings.removal_step

    def _over_limit(
        self, current: SessionRange, cutoff: int | None, snapshot: Snapshot
    ) -> tuple[list[bytes], list[_OverLimit]]:
        table, start, stop = current
        if table == Table.CHECKPOINT_INDEX:
            # A busy session's row has moved past `stop`.
            stop = schema.recent_prefix(start[:1]) + END
        keys = snapshot.keys(table, start, stop, _SESSIONS_PER_CALL)
        names = _names(snapshot, table, keys)
        snapshot.prefetch(Table.CHECKPOINT_SESSIONS, names)
        over_limit = []
        for name in names:
            try:
                if not (found := lookup.find_session(snapshot, name)):
                    continue
                if self._keep_last is not None and found[1].total > self._keep_last:
                    over_limit.append(_OverLimit(name, self._keep_last))
                if cutoff is not None and _has_aged(snapshot, *found, cutoff):
                    over_limit.append(_OverLimit(name, 1, cutoff))
            except CorruptError as error:
                self._warn(name, error)
        return keys, over_limit

    def _warn(self, name: bytes, error: CorruptError) -> None:
        if name not in self._warned_of and len(self._warned_of) < _MAX_WARNINGS:
            self._warned_of.add(name)
            logger().warning(
                "retention passes over %r, which is damaged: %s", decode_id(name), error.args[0]
            )


def _has_aged(
    snapshot: Snapshot, object_id: bytes, record: schema.SessionRecord, cutoff: int
) -> bool:
    if record.total < 2 or record.newest is None:
        return False
    stop = schema.session_record_key(object_id)
    rows = snapshot.items(Table.CHECKPOINT_HEADERS, object_id, stop, 1)
    oldest = schema.decode_checkpoint(rows[0][1]).created if rows else 0
    return oldest <= cutoff or oldest > record.newest.created  # The clock was set back.

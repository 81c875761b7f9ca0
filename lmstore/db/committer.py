"""Makes one commit, and keeps account of the work that commits leave for later."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from operator import methodcaller
from time import perf_counter
from typing import Any, TypeVar

from lmstore.db.follow_ups import FollowUps
from lmstore.db.group_commit import commit_group
from lmstore.db.journal_upkeep import JournalUpkeep
from lmstore.db.pending import unwrap
from lmstore.db.scheduler import Job
from lmstore.db.transaction import Snapshot
from lmstore.db.trash import sweep_step
from lmstore.db.write import COMMITTED, Write
from lmstore.engines.base import Engine
from lmstore.errors import ClosedError, LMStoreError, StoreFullError
from lmstore.util.log import logger

T = TypeVar("T")

_must_flush = methodcaller("must_flush")


class Committer:
    """The commit queue calls `commit` and `sweep_once` under its commit lock.

    `commit_job` is woken for a follow-up. In buffered mode, a commit to a journal leaves its flush
    to a background job.
    """

    def __init__(self, engine: Engine, commit_job: Job, *, is_buffered: bool) -> None:
        self._engine = engine
        self._commit_job = commit_job
        self._journaling = journaling = engine.journaling
        self._upkeep = journaling and JournalUpkeep(journaling)
        self._defers_flushes = is_buffered and journaling is not None
        self.commits = 0
        self.commit_seconds: deque[float] = deque(maxlen=1024)

    def reset(self, queue_lock: threading.RLock) -> None:
        """Start with no work left over. `queue_lock` guards `follow_ups`."""
        self._queue_lock = queue_lock
        self.follow_ups = FollowUps()
        self.is_committing = self.has_trash = False

    def commit(self, writes: list[Write[Any]], is_follow_up: bool = False) -> None:
        """Store the writes in one transaction, and set their outcomes."""
        started, first, journaling, effects = perf_counter(), writes[0], self._journaling, None
        may_defer = self._defers_flushes and not any(map(_must_flush, writes))
        flush = not (may_defer or (is_follow_up and journaling))
        try:
            # A follow-up is quick, so a caller waits for the commit lock instead of queueing.
            self.is_committing = not is_follow_up
            if first.stage and journaling and len(writes) == 1 and not first.attempt:
                effects = journaling.append(first.stage, flush)
            if effects is not None:
                first.attempt = COMMITTED
            else:
                commit = self._engine.write if flush else self._write_unflushed
                effects = commit_group(commit, writes, self._engine.format_version == 1)
        except StoreFullError:
            if not self.has_trash:
                raise
            while self.has_trash:  # Deleted rows still take the room that is wanted.
                self.sweep_once()
            return self.commit(writes, is_follow_up)
        finally:
            self.is_committing = False
        self.commit_seconds.append(perf_counter() - started)
        self.commits += 1
        if effects is None or effects.adds_trash:
            self.has_trash = True
        if effects is not None and (effects.follow_ups or self.follow_ups) and not is_follow_up:
            with self._queue_lock:
                is_earlier = self.follow_ups.note_commit(writes, effects.follow_ups)
            if is_earlier:
                self._commit_job.wake()
        if self._upkeep:
            # A follow-up only tidies up, so it can wait for the next write's flush.
            self._upkeep.after_commit(needs_flush=not (flush or is_follow_up))

    def _write_unflushed(self, writing: Any, writes: list[Write[Any]]) -> Any:
        assert self._journaling
        return self._journaling.write(writing, writes, False)

    def sweep_once(self) -> None:
        """Delete some of the rows that the trash table lists."""
        self.has_trash = False
        try:
            self.commit([step := sweep_step()])
            self.has_trash |= unwrap(step.outcome)
        except Exception as error:
            logger().warning("deleted rows are left for the next delete or opening: %s", error)

    def prepare_follow_ups(self, is_closing: bool) -> list[Write[Any]]:
        """Return the writes of some that are due. A later write asks again for one that fails."""
        with self._queue_lock:
            due = self.follow_ups.take_due(is_closing)
        writes = []
        for follow_up in due:
            with suppress(LMStoreError):
                writes += follow_up(self._read)
        return writes

    def _read(self, reading: Callable[[Snapshot], T]) -> T:
        return self._engine.read(lambda rows: reading(Snapshot(rows)))

    def flush(self) -> None:
        """Make the commits durable whose flush was left for later."""
        if self._defers_flushes and self._journaling:
            self._journaling.flush()

    def close(self) -> None:
        if self._upkeep:
            self._upkeep.job.stop()
        with suppress(ClosedError):  # Another thread has closed the engine, after its own flush.
            self.flush()

"""Group commit: decides which thread commits which writes, and when.

A lone caller commits on its own thread. While a commit is under way, other writes are queued for
the commit thread, which then stores them all in one transaction. A caller does not commit queued
writes, because an interrupt would hit them too, unless no commit thread can be started.

In buffered mode, an engine with a journal commits as usual, and leaves only the flush for later.
On any other engine a buffered write waits in the queue, and its caller returns at once.
"""

from __future__ import annotations

import sys
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from itertools import islice
from time import monotonic
from typing import Any, TypeVar

from lmstore.db.committer import Committer
from lmstore.db.pending import PendingWrite, unwrap, wake
from lmstore.db.scheduler import Job, is_exiting
from lmstore.db.steps import PAUSE_SECONDS
from lmstore.db.write import UNSET, Failed, Write
from lmstore.engines.base import Engine, UnavailableError
from lmstore.errors import ClosedError, LMStoreError, reentry_error
from lmstore.util.forking import ForkAware
from lmstore.util.locks import is_held_here
from lmstore.util.log import log_failure
from lmstore.util.settings import settings

T = TypeVar("T")

_MAX_QUEUED_BYTES = 32 * 2**20
_MAX_GROUP_SIZE = 1024
_MAX_GROUP_WAIT_SECONDS = 0.005
_STALL_RETRY_SECONDS = 0.25
# A fork holds other modules' locks, such as logging's, and the commit thread may need one.
_FORK_TIMEOUT_SECONDS = 10.0


class CommitQueue(ForkAware):
    """A write stays in `queue` until its commit has ended, so an empty queue means flushed."""

    fork_order = 2

    def __init__(self, engine: Engine, *, is_buffered: bool, max_size: int | None) -> None:
        self._job = Job("commit", self._run_due, retry_seconds=0.005, is_daemon=False)
        self._committer = Committer(engine, self._job, is_buffered=is_buffered)
        self.commit_seconds = self._committer.commit_seconds
        self.holds_writes = is_buffered and not engine.journaling
        # On a server, even two writes gain by waiting for each other: they save two round trips.
        self._min_expected_group_size = 2 if engine.is_remote else 4
        # Do not buffer a write larger than half of max_size: it might never commit, and would
        # block every write behind it.
        self.max_buffered_size = max_size // 2 if max_size else sys.maxsize
        self.is_closed = False
        self.after_fork_in_child()
        self.watch_forks()

    @property
    def commits(self) -> int:
        return self._committer.commits

    def after_fork_in_child(self) -> None:
        """Start empty. What was queued at the fork is the parent's to commit."""
        self.queue: deque[PendingWrite] = deque()
        self.queued_bytes = 0
        self._lock = threading.RLock()  # Guards the queue and the flags. Never held for long.
        self._commit_lock = threading.RLock()
        self._committer.reset(self._lock)
        self._is_closing = False
        # How many writes shared the last commit or came during it. Their callers are likely to
        # write again, so the next commit waits briefly for as many. Otherwise they would split
        # into two groups that take turns, and flush twice as often.
        self._expected_group_size = 0
        # That takes two crowded commits in a row. One is often the end of an agent's turn, whose
        # pending writes come together and do not come again.
        self._was_crowded = False
        self._was_queued_behind_caller = False  # The queue filled during a lone caller's commit.
        self._deadline: float | None = None  # When the queue is committed, however few it holds.
        self._unwoken: Sequence[PendingWrite] = ()  # Finished, with callers still to be woken.
        self._stall: BaseException | None = None  # Why the first buffered write will not commit.
        self._loss: BaseException | None = None  # Why a buffered write had to be dropped.

    def before_fork(self) -> None:
        """Commit the buffered writes, so that the child can read them."""
        with suppress(ClosedError):
            self.wait_for_buffered(_FORK_TIMEOUT_SECONDS)

    # What callers do.

    def write(self, write: Write[T]) -> T:
        """Return the write's result once it is committed or, in buffered mode, queued."""
        if self.holds_writes and self._buffer(write):
            return write.return_early()
        # A signal handler inside `_lock` must not wait for the commit lock, whose holder needs it.
        is_busy = self.queue or self._committer.is_committing or self._expected_group_size
        if is_busy or is_held_here(self._lock):
            outcome: T | Failed = self._enqueue_and_wait(write)
        else:
            with self._commit_lock:
                if self._is_closing or self.is_closed:
                    raise _closed()
                self._committer.commit([write])
                self._was_queued_behind_caller = bool(self.queue)
            if self._committer.has_trash:
                self._wake_commit_thread()
            outcome = write.outcome
        if isinstance(outcome, Failed):
            raise outcome.error
        return outcome

    async def write_async(self, write: Write[T]) -> T:
        if self.holds_writes and self._buffer(write):
            return write.return_early()
        import asyncio  # Slow to import, and loaded by now.

        future = asyncio.get_running_loop().create_future()
        pending = PendingWrite(write, None, future)
        self._enqueue(pending)
        await future
        return unwrap(pending.outcome)  # type: ignore[no-any-return]

    def flush(self) -> None:
        """Wait for every queued write. Raise if a buffered one was dropped since the last flush."""
        if self.is_closed:
            raise _closed()
        if self.queue:
            unwrap(self._enqueue_and_wait(None))
        self._committer.flush()
        if (loss := self._loss) is not None:
            self._loss = None
            raise loss

    def wait_for_buffered(self, timeout: float | None = None) -> None:
        """Let a read see the buffered writes. If they are stalled, it sees what is committed."""
        if self.holds_writes and self.queue and self._stall is None:
            self._enqueue_and_wait(None, timeout)

    def sweep(self) -> None:
        """Start deleting the rows that the trash table lists."""
        self._committer.has_trash = True
        self._wake_commit_thread()

    def close(self) -> None:
        """Drain the queue and refuse further writes."""
        if self.is_closed or (sys.is_finalizing() and not self.queue):
            return  # At finalization, a daemon thread may have been stopped with its locks held.
        self._refuse_reentry()
        try:
            while not self.is_closed:
                self._is_closing = True  # Otherwise busy writers would keep the queue filled.
                self.flush()
                while self._committer.follow_ups:
                    self._follow_up(is_closing=True)
                with self._commit_lock, self._lock:
                    self.is_closed = not any(pending.write for pending in self.queue)
        except ClosedError:
            return  # Another thread has closed it.
        finally:
            self._is_closing = False
        self._drain()  # Only other threads' flushes can be left.
        self._job.stop()
        self._committer.close()  # It flushes, since a thread may have written after the last flush.

    # Queueing.

    def _buffer(self, write: Write[Any]) -> bool:
        """Queue a write without waiting, if it cannot be refused and the queue has room."""
        if write.early_result is UNSET or self.queued_bytes > _MAX_QUEUED_BYTES or self._stall:
            return False
        if write.size > self.max_buffered_size:
            return False
        self._enqueue(PendingWrite(write))
        return True

    def _enqueue_and_wait(self, write: Write[Any] | None, timeout: float | None = None) -> Any:
        self._refuse_reentry()
        pending = PendingWrite(write, threading.Lock())
        self._enqueue(pending)
        return pending.wait(timeout)

    def _refuse_reentry(self) -> None:
        """Raise if a signal handler or `__del__` is about to wait for the call that it is in."""
        is_inside = is_held_here(self._commit_lock) or is_held_here(self._lock)
        if is_inside or self._is_on_commit_thread():
            raise reentry_error()

    def _is_on_commit_thread(self) -> bool:
        thread = self._job.thread
        return thread is not None and thread.ident == threading.get_ident()

    def _enqueue(self, pending: PendingWrite) -> None:
        try:
            with self._lock:
                if self.is_closed or (self._is_closing and pending.write):
                    raise _closed()
                count = len(self.queue) + 1
                if count == 1 or (not pending.is_buffered and count >= self._expected_group_size):
                    self._job.notify()
                self.queued_bytes += pending.size
                self.queue.append(pending)
            if self._job.thread is None:
                self._wake_commit_thread()
        except BaseException:
            if self.queue:
                self._wake_commit_thread()  # An interrupted write lands now, not at a later call.
            raise

    def _wake_commit_thread(self) -> None:
        if not self._job.wake() and not is_held_here(self._commit_lock):
            self._drain()

    # When the queue is committed.

    def _run_due(self) -> float | None:
        """The commit thread's step: commit what is due, and return how long to pause."""
        wake(self._unwoken)
        if is_exiting():
            # Daemon threads may never stop writing. From here on, each commits for itself.
            self._job.stop()
            self._drain()
            return None
        with self._lock:
            if delay := self._group_delay():
                self._deadline = self._deadline or monotonic() + delay
                if (remaining := self._deadline - monotonic()) > 0:
                    return remaining
        self._commit_and_sweep()
        if self._committer.follow_ups:
            self._follow_up(is_closing=False)
        if self.queue:
            return 0
        if self._committer.has_trash:
            return PAUSE_SECONDS
        with self._lock:
            if not self._committer.follow_ups:
                return None
            # The program's exit waits for this thread, so it must not sleep for long.
            due = min(self._committer.follow_ups.seconds_until_due(), settings.idle_thread_life)
        return max(due, PAUSE_SECONDS)

    def _group_delay(self) -> float:
        """Return how long the queue may wait for more writes."""
        if not self.queue or (len(self.queue) >= _MAX_GROUP_SIZE and not self._stall):
            return 0
        if len(self.queue) < self._expected_group_size:
            return min(self.commit_seconds[-1], _MAX_GROUP_WAIT_SECONDS)
        if all(pending.is_buffered for pending in reversed(self.queue)):
            return _STALL_RETRY_SECONDS if self._stall else settings.commit_delay
        return 0

    def _drain(self) -> None:
        """Commit what is in the queue now, on this thread."""
        for _ in range(len(self.queue) // _MAX_GROUP_SIZE + 1):
            self._commit_and_sweep()
        if self._stall and is_exiting():
            log_failure("exiting with writes not stored (%d): %s", len(self.queue), self._stall)

    def _commit_and_sweep(self) -> None:
        self._deadline = None
        if not (self.queue or self._committer.has_trash):
            # Avoid the commit lock: after waiting for it, this thread would hold it while it
            # waits for the GIL, and so delay the next caller.
            return
        with self._commit_lock:
            if self.queue:
                self._commit_queued()
            if self._committer.has_trash and not self.is_closed:
                self._committer.sweep_once()

    def _follow_up(self, is_closing: bool) -> None:
        if writes := self._committer.prepare_follow_ups(is_closing):
            with self._commit_lock, suppress(LMStoreError):
                if not self.is_closed:
                    self._committer.commit(writes, is_follow_up=True)

    # Committing the queue, under `_commit_lock`.

    def _commit_queued(self) -> None:
        with self._lock:
            group = list(islice(self.queue, _MAX_GROUP_SIZE))
        error = self._try_to_commit(group)
        # After a failure, go one by one: the cause may be one write, such as a very large one.
        for pending in group if error else ():
            attempt = pending.write and pending.write.attempt
            may_differ = len(group) > 1 and not isinstance(error, UnavailableError)
            if may_differ or (attempt and attempt.is_committed):
                error = self._try_to_commit([pending])
            if error is None:
                continue
            is_transient = isinstance(error, OSError | MemoryError)
            if isinstance(error, UnavailableError) or (pending.is_buffered and is_transient):
                self._stall_on(error)
                return
            self._finish([pending], Failed(error))

    def _try_to_commit(self, group: list[PendingWrite]) -> BaseException | None:
        """Commit and finish the writes, or return why the commit failed."""
        try:
            if writes := [pending.write for pending in group if pending.write]:
                self._committer.commit(writes)
        except MemoryError as error:
            return error.with_traceback(None)  # Its frames hold the memory that a retry needs.
        except BaseException as error:
            if not isinstance(error, Exception) and not self._is_on_commit_thread():
                raise  # An interrupt of this caller is no fault of the writes.
            return error
        self._finish(group)
        return None

    def _finish(self, group: list[PendingWrite], failure: Failed | None = None) -> None:
        """Take writes out of the queue, and give each caller its outcome or else `failure`."""
        for pending in group:
            pending.outcome = outcome = failure or (pending.write and pending.write.outcome)
            if pending.is_buffered and type(outcome) is Failed:
                # No retry would help: the write's session is damaged, for example.
                log_failure("a buffered write was dropped: %s", outcome.error)
                self._loss = outcome.error
        with self._lock:
            if group[0] is self.queue[0]:
                self._stall = None
            count = len(self.queue) + (1 if self._was_queued_behind_caller else 0)
            self._was_queued_behind_caller = False
            is_crowded = count >= self._min_expected_group_size and not self.holds_writes
            is_lasting = is_crowded and self._was_crowded and self.commit_seconds
            self._expected_group_size, self._was_crowded = count if is_lasting else 0, is_crowded
            self._unwoken = group
            for pending in group:
                self.queue.remove(pending)
                self.queued_bytes -= pending.size
            if not self.queue:
                self.queued_bytes = 0  # An interrupted `_enqueue` may have counted in vain.
        wake(group)
        self._unwoken = ()

    def _stall_on(self, error: BaseException) -> None:
        """Keep the buffered writes for a retry, in order, and fail the others.

        A delete is still tried if it touches none of the kept writes, since it may free room.
        """
        with self._lock:
            queued = list(self.queue)
        if any(pending.is_buffered for pending in queued):
            if self._stall is None:
                log_failure("a background commit failed, and will be retried: %s", error)
            self._stall = error
        kept_keys: set[bytes] = set()
        for pending in queued:
            write = pending.write
            failure: BaseException | None = error
            may_overtake = write and write.is_delete and kept_keys.isdisjoint(write.touched())
            if may_overtake and not isinstance(error, UnavailableError):
                failure = self._try_to_commit([pending])
            if failure is None:
                continue
            if not pending.is_buffered:
                self._finish([pending], Failed(copy(failure)))
            elif write is not None:
                kept_keys.update(write.touched())
                self._stall = error


def _closed() -> ClosedError:
    return ClosedError("the store is closed")

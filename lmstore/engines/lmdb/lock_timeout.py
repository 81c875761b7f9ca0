"""The engine of a store that was opened with `lock_timeout`.

LMDB's write lock has no timeout, and no wait for it can be interrupted. So each commit runs on a
thread of its own, which the caller abandons if it waits too long. When an abandoned commit does get
the lock, it ends without having changed anything. The first read of `open` is run in the same way.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from functools import partial
from time import monotonic, sleep
from typing import Any, TypeVar

from lmstore.codec.framing import Journal
from lmstore.engines.base import RowWriter, S, WritePlan, lock_timeout_error
from lmstore.engines.lmdb.engine import LmdbEngine
from lmstore.engines.lmdb.environment import registry
from lmstore.engines.lmdb.rows import LmdbRows
from lmstore.util.settings import settings

T = TypeVar("T")

# Taking a free lock takes time too: a thread must start, and the journal may be applied first.
_MIN_SECONDS = 0.1
_POLL_SECONDS = 0.001


class _Abandoned(Exception):
    pass


class _Commit(threading.Thread):
    """`deadline` is None while the commit has the lock, and it cannot be abandoned then."""

    def __init__(self, work: Callable[[], Any], deadline: float) -> None:
        super().__init__(name="lmstore-timed-commit", daemon=True)
        self._work = work
        self.deadline: float | None = deadline
        self.is_abandoned = False
        self.state_lock = threading.Lock()
        self.unfinished = threading.Lock()
        self.unfinished.acquire()
        self.result: Any = None
        self.error: BaseException | None = None

    def run(self) -> None:
        try:
            self.result = self._work()
        except BaseException as error:
            self.error = error
        with self.state_lock:
            self.deadline = None
        self.unfinished.release()
        if self.is_abandoned:
            registry.release(self)


def _with_lock(work: Callable[[Any], T], rows: Any) -> T:
    """The engine calls this once it has the lock."""
    if isinstance(commit := threading.current_thread(), _Commit):
        with commit.state_lock:
            if commit.is_abandoned:
                raise _Abandoned
            commit.deadline = None
    return work(rows)


class TimedEngine(LmdbEngine):
    def __init__(self, lock_timeout: float, path: str, **options: Any) -> None:
        self._timeout = lock_timeout
        self._seconds = min(max(lock_timeout, _MIN_SECONDS), threading.TIMEOUT_MAX)
        self._abandoned: _Commit | None = None
        super().__init__(path, **options)

    def write(
        self, writing: Callable[[RowWriter], T], plans: Sequence[WritePlan], flush: bool = True
    ) -> T:
        return self._run(partial(super().write, partial(_with_lock, writing), plans, flush))

    def append(self, stage: Callable[[Journal], S | None], flush: bool) -> S | None:
        return self._run(partial(super().append, partial(_with_lock, stage), flush))

    def _try_lmdb_commit(self, writing: Callable[[LmdbRows], Any], *arguments: Any) -> Any:
        locked = partial(_with_lock, writing)
        return self._run(partial(super()._try_lmdb_commit, locked, *arguments))

    def _read_format_version(self) -> int:
        """Connecting takes LMDB's write lock, and recovering the journal takes the journal's."""
        return self._run(super()._read_format_version, settings.min_opening_timeout)

    def _run(self, work: Callable[[], T], min_seconds: float = _MIN_SECONDS) -> T:
        deadline = monotonic() + self._seconds
        if isinstance(commit := threading.current_thread(), _Commit):
            # A write that has had the journal's lock may now have to wait for LMDB's.
            commit.deadline = commit.deadline or deadline
            return work()
        if earlier := self._abandoned:  # Wait behind it, so that threads do not pile up.
            earlier.join(self._seconds)
            if earlier.is_alive():
                raise lock_timeout_error(repr(self.directory), self._timeout)
            self._abandoned = None
        commit = _Commit(work, max(deadline, monotonic() + min_seconds))
        try:
            try:
                commit.start()
            except RuntimeError:  # No thread can be started, as at exit.
                commit.deadline = None
                return work()
            while not commit.unfinished.acquire(True, self._seconds_left(commit) or _MIN_SECONDS):
                if not self._seconds_left(commit) and self._abandon(commit):
                    raise lock_timeout_error(repr(self.directory), self._timeout)
        except BaseException:
            # An interrupted write must not land after its call, where it could undo a later one.
            while not self._abandon(commit) and commit.is_alive():
                sleep(_POLL_SECONDS)
            raise
        if commit.error:
            raise commit.error
        result: T = commit.result
        return result

    def _seconds_left(self, commit: _Commit) -> float:
        deadline = commit.deadline
        return self._seconds if deadline is None else max(0, deadline - monotonic())

    def _abandon(self, commit: _Commit) -> bool:
        """Return False if it has the lock, or has finished."""
        with commit.state_lock:
            if commit.deadline is not None and commit.ident is not None:
                # It keeps the environment open, so that closing the store need not wait for it.
                self._environment.engines.add(commit)
                self._abandoned = commit
            commit.is_abandoned |= commit.deadline is not None
            return commit.is_abandoned

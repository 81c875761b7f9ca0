"""The journal's background work: flushing buffered writes, and applying it before it fills."""

from __future__ import annotations

from contextlib import suppress
from time import monotonic

from lmstore.db.scheduler import Job, is_exiting
from lmstore.engines.base import JournalingEngine
from lmstore.errors import ClosedError, LMStoreError
from lmstore.util.forking import ForkAware
from lmstore.util.settings import settings

_RETRY_SECONDS = 0.25


class JournalUpkeep(ForkAware):
    def __init__(self, engine: JournalingEngine) -> None:
        self._engine = engine
        self.job = Job("journal", self._run_due, retry_seconds=_RETRY_SECONDS, is_daemon=False)
        self.after_fork_in_child()
        self.watch_forks()

    def after_fork_in_child(self) -> None:
        self._flush_at: float | None = None

    def after_commit(self, *, needs_flush: bool) -> None:
        if needs_flush and (self._flush_at is None or self.job.thread is None):
            self._flush_at = monotonic() + settings.commit_delay
            if not self.job.wake():
                self._engine.flush()
        elif self._engine.should_apply():
            self.job.wake()

    def _run_due(self) -> float | None:
        if is_exiting():
            self.job.stop()  # Daemon threads may never stop writing. Each now flushes for itself.
        elif self._engine.should_apply():
            with suppress(LMStoreError):  # The write that finds the journal full will report it.
                self._engine.apply_journal()
        if self._flush_at is not None:
            if (remaining := self._flush_at - monotonic()) > 0 and not self.job.is_stopped:
                return remaining
            self._flush_at = None
            try:
                self._engine.flush()
            except ClosedError:
                pass
            except BaseException:
                self._flush_at = 0  # The job logs the error, and tries again.
                raise
        return None

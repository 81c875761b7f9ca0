"""The `retention=` option, and when it is applied: in the background, at close and at exit."""

from __future__ import annotations

import atexit
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from time import monotonic
from weakref import WeakSet, ref

from lmstore.checkpoints.pruning import PruningHooks
from lmstore.codec.keys import check_count
from lmstore.codec.public_names import publish
from lmstore.db.database import Database
from lmstore.db.notice import Watch
from lmstore.db.scheduler import Job
from lmstore.errors import ClosedError, InvalidArgumentError, LMStoreError
from lmstore.maintenance.trimmer import SessionRange, Trimmer
from lmstore.util.forking import ForkAware
from lmstore.util.log import logger
from lmstore.util.settings import settings


@dataclass(frozen=True)
class Retention:
    """Trims each session's checkpoints in the background, the users' and LangGraph's.

    A checkpoint goes once it is not among the `keep_last` newest, or is older than `max_age`.
    A session's newest always stays, and so does any that is pinned, or that a surviving one needs.

        lmstore.open("agent.lmstore", retention=lmstore.Retention(keep_last=100))
    """

    keep_last: int | None = None
    max_age: timedelta | None = None

    def __post_init__(self) -> None:
        if self.keep_last is not None:
            check_count("keep_last", self.keep_last, 1)
        age = self.max_age
        if age is not None and not (isinstance(age, timedelta) and age >= timedelta(0)):
            # Days taken for seconds would delete nearly everything.
            raise InvalidArgumentError(
                f"max_age must be a timedelta of 0 or more, such as timedelta(days=30), not {age!r}"
            )


publish("lmstore", Retention)


_RETRY_SECONDS = 5.0
_CLOSING_SECONDS = 1.0
_MAX_SCAN_INTERVAL = 3600.0
_SCANS_PER_MAX_AGE = 10
_IDLE_SCAN_FACTOR = 9  # After a scan step that removed nothing, pause this many times as long.


class RetentionJob(ForkAware):
    """Refers to its Database weakly, so that the job ends with a store that is dropped unclosed."""

    fork_order = 3

    def __init__(
        self, db: Database, retention: Retention, spaces: Mapping[bytes, PruningHooks]
    ) -> None:
        self._job = job = Job("retention", self._step, retry_seconds=_RETRY_SECONDS)
        self._db = ref(db, lambda _: job.notify())
        self._watch = Watch(db, is_urgent=False)
        self._trimmer = trimmer = Trimmer(db, retention.keep_last, retention.max_age, spaces)
        age = retention.max_age
        interval = _MAX_SCAN_INTERVAL if age is None else age.total_seconds() / _SCANS_PER_MAX_AGE
        self._scan_interval = min(interval, _MAX_SCAN_INTERVAL)
        # The last write sequence at the two latest passes. A pass looks back to the older one,
        # since another store may commit a sequence number after a higher one.
        self._older_pass = self._newer_pass = trimmer.db.read(trimmer.last_write_sequence)
        self._scan: list[SessionRange] = []
        self._next_pass = self._next_scan = self._next_scan_step = 0.0
        self._commits_at_fork = -1
        self._start()
        self.watch_forks()
        _open_jobs.add(self)

    def _start(self) -> None:
        if not self._job.start():
            logger().warning("retention has no thread, and will run only when the store closes")

    def after_fork_in_child(self) -> None:
        if (db := self._db()) and self._is_running():
            self._commits_at_fork = db.commit_queue.commits
            self._start()

    def _step(self) -> float:
        with suppress(ClosedError):
            if db := self._db():
                return self._trim_due(db)
        self._job.stop()
        self._watch.close()
        return 0.0

    def _trim_due(self, db: Database) -> float:
        """Trim what was written, scan if it is time to, and return how long to pause."""
        interval, commits = settings.retention_interval, db.commit_queue.commits
        if commits == self._commits_at_fork:
            return interval  # A forked child that never writes leaves the work to its parent.
        if not self._watch.is_armed and (started := monotonic()) >= self._next_pass:
            sequence = self._trim_written(by_age=False, may_go_on=self._is_running)
            self._older_pass, self._newer_pass = self._newer_pass, sequence
            self._next_pass = started + interval
            self._watch.arm(self._job.notify)
        if not self._scan and monotonic() >= self._next_scan:
            self._scan = self._trimmer.db.read(self._trimmer.all_sessions)
            self._next_scan = monotonic() + max(self._scan_interval, interval)
        if self._scan and monotonic() >= self._next_scan_step:
            started = monotonic()
            if not self._trimmer.trim_next(self._scan, by_age=True, may_go_on=self._is_running):
                self._next_scan_step = monotonic() + (monotonic() - started) * _IDLE_SCAN_FACTOR
        due = self._next_scan_step if self._scan else self._next_scan
        return max(0.0, (due if self._watch.is_armed else min(due, self._next_pass)) - monotonic())

    def _is_running(self) -> bool:
        return not self._job.is_stopped

    def _trim_written(self, *, by_age: bool, may_go_on: Callable[[], bool]) -> int:
        """Trim the sessions written since the older pass, and return the last write sequence."""
        sequence = self._trimmer.db.read(self._trimmer.last_write_sequence)
        ranges = self._trimmer.written_between(self._older_pass, sequence)
        while ranges and may_go_on():
            self._trimmer.trim_next(ranges, by_age=by_age, may_go_on=may_go_on)
        return sequence

    def catch_up(self) -> None:
        """Trim recently written sessions at close or exit, so a short-lived process trims too."""
        db = self._db()
        if db is None or self._job.is_stopped:
            return
        try:
            db.commit_queue.wait_for_buffered()
            deadline = monotonic() + _CLOSING_SECONDS
            if db.commit_queue.commits > max(self._commits_at_fork, 0):
                self._trim_written(by_age=True, may_go_on=lambda: monotonic() < deadline)
        except ClosedError:
            pass
        except LMStoreError as error:
            logger().warning("retention is left for the next opening: %s", error)

    def stop(self) -> None:
        self._job.stop(_CLOSING_SECONDS)
        self._watch.close()
        self._trimmer.db.commit_queue.close()


_open_jobs: WeakSet[RetentionJob] = WeakSet()


@atexit.register
def _finish_all() -> None:
    for job in list(_open_jobs):
        job.catch_up()
        job.stop()

"""The change notice: one thread that wakes the readers whose rows a commit has changed.

A reader says what it last saw, and is woken once that is out of date. So it misses no commit,
whenever that lands, and it holds no transaction while it waits.
"""

from __future__ import annotations

import os
import select
import threading
from collections.abc import Callable
from contextlib import suppress
from time import monotonic

from lmstore.db.database import Database
from lmstore.db.scheduler import Job
from lmstore.db.transaction import Snapshot
from lmstore.engines.base import Engine
from lmstore.engines.feed import ANY_COMMIT, ChangeFeed, Topics, topic_of
from lmstore.errors import ClosedError, EngineError, LMStoreError
from lmstore.util.forking import ForkAware, fork_safe_lock
from lmstore.util.locks import is_held_here
from lmstore.util.settings import settings

# After a commit the thread rests, so that a busy writer cannot keep it at work all the time.
_MIN_REST, _MAX_REST, _REST_PER_WORK = 0.001, 0.25, 4
_CLOSING_SECONDS = 1.0

_making_notice = fork_safe_lock()


class Seen:
    """What a snapshot showed: a row's body, None for no row, or with `stop` an empty range."""

    __slots__ = ("body", "key", "stop", "table")

    def __init__(
        self, table: str, key: bytes, body: bytes | None = None, *, stop: bytes | None = None
    ) -> None:
        self.table, self.key, self.body, self.stop = table, key, body, stop

    @property
    def topic(self) -> int:
        return topic_of(self.table, self.key if self.stop is None else b"")

    def is_outdated(self, snapshot: Snapshot) -> bool:
        if self.stop is None:
            return snapshot.get(self.table, self.key) != self.body
        return bool(snapshot.keys(self.table, self.key, self.stop, 1))


class Watch:
    """One reader's link to the notice. It is armed anew for each wait.

    Where commits must be polled for, one that is not `is_urgent` may be woken a second late.
    """

    def __init__(self, db: Database, *, is_urgent: bool = True) -> None:
        self.is_urgent = is_urgent
        with _making_notice:
            self._notice = db.notice = db.notice or ChangeNotice(db.engine)
        db.check_open()  # A close that came before this found no notice to close.
        self.seen: Seen | None = None
        self.topic = ANY_COMMIT
        self.wake: Callable[[], object] | None = None  # Set while it is armed.
        self.generation = -1  # The notice's, when it last woke this reader.

    @property
    def is_armed(self) -> bool:
        return self.wake is not None

    def arm(self, wake: Callable[[], object], seen: Seen | None = None) -> None:
        """Have `wake`, which must not block, called once: when `seen` is out of date.

        Without `seen`, that is at any commit since the last call of `wake`. It may also be called
        for no reason, and is called when the store closes or cannot be read.

        A reader must not read while armed and then arm again: a `wake` between the two would count
        as if the read had followed it.
        """
        self._notice.arm(self, wake, seen)

    def wait(self, seconds: float, seen: Seen | None = None) -> bool:
        """Block as `arm` describes, and return False if `seconds` pass first."""
        latch = threading.Lock()
        latch.acquire()
        self.arm(latch.release, seen)
        is_woken = latch.acquire(True, min(seconds, threading.TIMEOUT_MAX))
        return is_woken or not self.disarm()  # It may have fired at the last moment.

    def disarm(self) -> bool:
        """Return whether the watch was armed."""
        return self._notice.disarm(self)

    def close(self) -> None:
        self._notice.forget(self)


class ChangeNotice(ForkAware):
    """It has a thread and a feed only while a watch is armed, or an open one was a moment ago."""

    fork_order = 1

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._is_closed = False
        self._feed: ChangeFeed | None = None
        self._pipe: tuple[int, ...] = ()  # Writing to it ends the thread's wait for the feed.
        self._watches: set[Watch] = set()
        self._generation = 0  # Counts the reports of commits.
        self._job = Job("notice", self._step, retry_seconds=_MAX_REST)
        self.after_fork_in_child()
        self.watch_forks()

    def before_fork(self) -> None:
        self._opening.acquire()  # Opening a feed imports modules, which a child could not finish.

    def after_fork_in_parent(self) -> None:
        if is_held_here(self._opening):
            self._opening.release()

    def after_fork_in_child(self) -> None:
        # The garbage collector may close a watch in a thread that holds this lock. So every loop
        # over the sets below runs on a copy.
        self._lock = threading.RLock()
        self._opening = threading.RLock()
        self._close_feed()
        for watch in self._watches.copy():
            watch.wake = None
        self._watches = set()
        self._armed: dict[int, set[Watch]] = {}  # By topic.
        self._unchecked: set[Watch] = set()  # Armed after a report that may have concerned them.
        self._last_needed = 0.0

    # What readers do.

    def arm(self, watch: Watch, wake: Callable[[], object], seen: Seen | None) -> None:
        with self._lock:
            if self._is_closed:
                raise ClosedError("the store is closed")
            is_resting = not self._armed
            self.disarm(watch)
            watch.wake, watch.seen, watch.topic = wake, seen, seen.topic if seen else ANY_COMMIT
            self._watches.add(watch)
            self._armed.setdefault(watch.topic, set()).add(watch)
            if watch.generation != self._generation:
                self._unchecked.add(watch)
                self._interrupt()
            elif is_resting:
                self._job.notify()
        if self._job.thread is None and not self._job.wake() and not self._is_closed:
            self.forget(watch)
            raise EngineError("no thread could be started to wait for commits")

    def disarm(self, watch: Watch) -> bool:
        """Return whether the watch was armed."""
        with self._lock:
            wake, watch.wake = watch.wake, None
            self._unchecked.discard(watch)
            others = self._armed.get(watch.topic, set())
            others.discard(watch)
            if not others:
                self._armed.pop(watch.topic, None)
            return wake is not None

    def forget(self, watch: Watch) -> None:
        with self._lock:
            self.disarm(watch)
            self._watches.discard(watch)
            if not self._armed:
                self._interrupt()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._fire(self._watches.copy())
            self._watches.clear()
            self._interrupt()
        if (thread := self._job.thread) and thread is not threading.current_thread():
            thread.join(_CLOSING_SECONDS)

    # Under the lock.

    def _fire(self, watches: set[Watch]) -> None:
        for watch in watches:
            if wake := watch.wake:
                self.disarm(watch)
                watch.generation = self._generation
                with suppress(RuntimeError):  # The reader's event loop has closed.
                    wake()

    def _interrupt(self) -> None:
        self._job.notify()
        if self._pipe:
            with suppress(BlockingIOError):
                os.write(self._pipe[1], b"\0")

    def _close_feed(self) -> None:
        feed, pipe, self._feed, self._pipe = self._feed, self._pipe, None, ()
        for descriptor in pipe:
            os.close(descriptor)
        if feed:
            feed.close()

    # The thread.

    def _step(self) -> float | None:
        with self._lock:
            if not self._armed:
                left = self._last_needed + settings.notice_linger - monotonic()
                if self._watches and left > 0:
                    return left
                self._close_feed()
                if self._is_closed:
                    self._job.stop()
                    return 0
                return None
        with self._opening:
            feed = self._feed = self._feed or self._engine.open_feed(self._job.notify)
        try:
            rest = self._report(feed.read())
        except Exception as error:
            with self._lock:  # Each reader meets the error in a read of its own, if it lasts.
                self._fire(self._watches.copy())
            if not isinstance(error, LMStoreError):
                raise
            rest = _MAX_REST
        if not rest and feed.descriptor is not None:
            self._wait_for(feed.descriptor, feed.pause)
        self._last_needed = monotonic()
        if rest or feed.descriptor is not None:
            return rest
        is_urgent = any(watch.is_urgent for watch in self._watches.copy())
        return feed.pause if is_urgent else max(feed.pause, settings.missed_commit_interval)

    def _report(self, topics: Topics) -> float:
        """Wake the readers whom some commits concern, and return how long to rest."""
        started, has_commits = monotonic(), topics != set()
        with self._lock:
            self._generation += has_commits
            doubtful, self._unchecked = self._unchecked, set()
            for topic in list(self._armed) if topics is None else topics:
                concerned = self._armed.get(topic, set()).copy()
                doubtful |= concerned
                if topics is not None:  # A row's own topic leaves no doubt.
                    self._fire({it for it in concerned if it.seen and it.seen.stop is None})
            self._fire({watch for watch in doubtful if not watch.seen})
            to_check = {watch: watch.seen for watch in doubtful if watch.wake and watch.seen}
        if to_check:
            outdated = self._engine.read(lambda rows: _outdated(Snapshot(rows), to_check))
            with self._lock:
                self._fire(outdated)
        work = monotonic() - started if to_check else 0
        return min(max(_REST_PER_WORK * work, _MIN_REST), _MAX_REST) if has_commits else 0

    def _wait_for(self, descriptor: int, seconds: float) -> None:
        with self._lock:
            if not self._pipe:
                self._pipe = os.pipe()
                for end in self._pipe:
                    os.set_blocking(end, False)
            if self._unchecked or not self._armed:
                return
        poll = select.poll()
        poll.register(descriptor, select.POLLIN)
        poll.register(self._pipe[0], select.POLLIN)
        if self._pipe[0] in dict(poll.poll(seconds * 1000)):
            os.read(self._pipe[0], 2**16)


def _outdated(snapshot: Snapshot, watches: dict[Watch, Seen]) -> set[Watch]:
    for table in {seen.table for seen in watches.values()}:
        snapshot.prefetch(table, (seen.key for seen in watches.values() if seen.table == table))
    return {watch for watch, seen in watches.items() if seen.is_outdated(snapshot)}

"""One mirror's background job: it schedules the attempts and makes the calls to the backend."""

from __future__ import annotations

import math
import threading
from contextlib import suppress
from time import monotonic

from lmstore.bundles import change_log
from lmstore.bundles.backends.protocol import BundleBackend
from lmstore.bundles.backends.registry import Factory
from lmstore.bundles.backends.store import StoreBackend
from lmstore.bundles.change_log import MirrorRecord
from lmstore.bundles.collection import BundleCollection
from lmstore.bundles.locations import BackendLocation
from lmstore.bundles.mirrors.attempt import DeliveryAttempt
from lmstore.bundles.mirrors.lease import MirrorLease
from lmstore.db.database import Database
from lmstore.db.notice import Watch
from lmstore.db.scheduler import Job
from lmstore.db.transaction import Snapshot
from lmstore.errors import ClosedError
from lmstore.util.log import logger
from lmstore.util.settings import settings

_MAX_BACKOFF = 60.0


class MirrorWorker:
    """The job is never idle, so one thread opens, calls and closes the backend.

    That thread is a daemon, because a mirror that hangs must not keep the process alive.
    """

    def __init__(self, db: Database, row: str, location: BackendLocation, factory: Factory) -> None:
        self._db, self.row, self._location, self._factory = db, row, location, factory
        self._backend: BundleBackend | None = None
        self._attempt: DeliveryAttempt | None = None
        self._call_started_at = math.inf
        self._has_changes = True
        self._due_at = math.inf
        self._backoff = self._retry_at = 0.0
        self._is_down = self._is_stopped = self._is_up_to_date = False
        self._watch = Watch(db, is_urgent=False)  # For the bundles that other stores write.
        self._flush_done = threading.Condition()
        self._flushes_requested = self._flushes_done = 0
        # The mirror's count of attempts when a flush found that another store had the lease.
        self._attempts_before_flush: int | None = None
        self.local_error: str | None = None  # An error that is not in the mirror's record.
        self.job = Job("mirror", self._step, retry_seconds=settings.mirror_first_backoff)

    def wake(self) -> None:
        if not (self._has_changes and self.job.thread):
            self._has_changes = True
            if not self.job.wake():
                self.local_error = "no thread could be started for the mirror"

    def request_flush(self) -> int:
        """Ask for an attempt at once, and return the number to pass to `wait_for_flush`."""
        with self._flush_done:
            self._flushes_requested += 1
            self.job.notify()
            return self._flushes_requested

    def wait_for_flush(self, number: int, deadline: float) -> None:
        with self._flush_done:
            while self._flushes_done < number and self.job.thread and not self.hang_error():
                if self._is_stopped or (left := deadline - monotonic()) <= 0:
                    return
                self._flush_done.wait(min(left, settings.mirror_interval))

    def stop(self) -> None:
        """Have the job close the backend and end, once any call in progress has returned."""
        with self._flush_done:
            self._is_stopped = True
            self._flush_done.notify_all()
        if attempt := self._attempt:
            attempt.is_cancelled = True
        self.job.notify()

    def hang_error(self) -> str | None:
        if monotonic() - self._call_started_at < settings.mirror_call_timeout:
            return None
        return f"the mirror has not answered for over {settings.mirror_call_timeout:g} seconds"

    def _step(self) -> float:
        if self._is_stopped:
            self._watch.close()
            self._close_backend()
            self.job.stop()
            return 0
        requested, is_done = self._flushes_requested, True
        is_flush = requested > self._flushes_done
        if self._is_up_to_date and self._watch.is_armed and not (is_flush or self._has_changes):
            return math.inf
        if self._has_changes and not self._is_down:
            self._due_at = min(self._due_at, monotonic() + settings.mirror_batch_delay)
        if not is_flush and (pause := self._due_at - monotonic()) > 0:
            return pause
        try:
            self._has_changes = self._is_up_to_date = False
            is_done = self._deliver(is_flush)
            self.local_error = None
        except ClosedError:
            self.stop()
        except BaseException as error:
            self.local_error = self._location.explain(error)
            self._back_off(self.local_error, is_down=True)
        finally:  # Even if reporting an error has failed, `flush` must return.
            if is_done:
                with self._flush_done:
                    self._flushes_done, self._attempts_before_flush = requested, None
                    self._flush_done.notify_all()
        self._due_at = monotonic() + settings.mirror_interval
        if self._is_down or monotonic() < self._retry_at < self._due_at:
            self._due_at = self._retry_at
        return 0 if is_done else settings.mirror_batch_delay

    def _read_progress(self, snapshot: Snapshot) -> tuple[MirrorRecord | None, bool]:
        """Return the mirror's record, and whether the change log goes past its cursor."""
        record = change_log.read_mirror(snapshot, self.row)
        return record, not record or bool(change_log.changes_after(snapshot, record.cursor, 1))

    def _deliver(self, is_flush: bool) -> bool:
        """Make an attempt if anything is due. Return False if a flush must keep waiting."""
        self._watch.disarm()  # A commit that this read misses must still count at the next `arm`.
        record, is_behind = self._db.read(self._read_progress)
        should_retry = is_flush or monotonic() >= self._retry_at
        self._is_down = False
        if record and not is_behind and not (record.owed and should_retry):
            self._watch.arm(self.job.notify)
            self._is_up_to_date = not record.owed
            return True
        lease = record.lease if record else None
        if record and lease and MirrorLease.is_in_force(lease, now := self._db.engine.now()):
            if lease["expires"] < now and not lease["is_silent"]:
                # The holder is a closed store of this process, which cannot record that it hangs.
                raise TimeoutError("a call made before the store was last closed has not returned")
            if self._attempts_before_flush is None:
                self._attempts_before_flush = record.attempts
            # Wait for two of the holder's attempts: the first may have begun before the flush.
            has_tried = record.attempts >= self._attempts_before_flush + 2
            return not is_flush or has_tried or lease["is_silent"]

        self._attempt = attempt = DeliveryAttempt(
            self._db, self.row, self._location.name, self.hang_error
        )
        try:
            if not attempt.run(self._send, should_retry):
                return False
        finally:
            self._attempt = None
        self._is_down = attempt.is_mirror_down
        if attempt.error:
            self._back_off(attempt.error, attempt.is_mirror_down)
        elif should_retry:
            self._backoff = 0
        return True

    def _back_off(self, error: str, is_down: bool) -> None:
        is_first, name = not self._backoff, self._location.name
        self._backoff = min(max(2 * self._backoff, settings.mirror_first_backoff), _MAX_BACKOFF)
        self._retry_at, self._is_down = monotonic() + self._backoff, is_down
        if is_first:  # Log last, because a log handler may raise.
            logger().warning("the mirror %r failed, and will be retried: %s", name, error)

    def _send(self, attempt: DeliveryAttempt, bundle_id: str) -> str | None:
        """Copy a bundle's current state to the mirror. Return the error's text if that fails."""
        try:
            bundle = BundleCollection(self._db).load(bundle_id)
            self._call_started_at = monotonic()
            if (backend := self._backend) is None:
                backend = self._backend = self._factory(self._location.text)
            if isinstance(backend, StoreBackend):
                backend.deliver(bundle_id, bundle, attempt.check_may_write)
            else:
                with backend.locked():
                    attempt.check_may_write()
                    if bundle:
                        backend.save(bundle)
                    else:
                        backend.delete(bundle_id)
        except BaseException as error:  # A user's backend may raise anything.
            self._close_backend()  # The next call gets a new connection.
            return f"bundle {bundle_id}: {self._location.explain(error)}"
        finally:
            self._call_started_at = math.inf
        return None

    def _close_backend(self) -> None:
        backend, self._backend = self._backend, None
        if backend is not None:
            with suppress(BaseException):
                backend.close()

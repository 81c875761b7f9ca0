"""The mirrors of one open store.

Each has a `MirrorWorker`, whose job makes one `DeliveryAttempt` after another. An attempt takes
the mirror's lease, and sends the bundles that the change log lists after the mirror's cursor.
"""

from __future__ import annotations

import atexit
import math
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from time import monotonic

from lmstore.bundles import change_log
from lmstore.bundles.backends.registry import Factory, find_factory
from lmstore.bundles.change_log import MirrorRecord
from lmstore.bundles.locations import BackendLocation
from lmstore.bundles.mirrors.worker import MirrorWorker
from lmstore.db.database import Database
from lmstore.db.transaction import Snapshot
from lmstore.engines import MEMORY, is_url
from lmstore.errors import ClosedError, InvalidArgumentError, LMStoreError
from lmstore.util.forking import ForkAware
from lmstore.util.settings import settings


@dataclass(frozen=True, kw_only=True)
class MirrorStatus:
    """One mirror in `stats()`. `name` is its location without any password.

    `lag` counts the bundles that it lacks. `last_error` clears once every failed one is delivered.
    """

    name: str
    lag: int
    last_error: str | None


class Mirrors(ForkAware):
    """Made before the store is opened, so that a bad location is refused first."""

    def __init__(
        self, locations: Iterable[str | os.PathLike[str]], primary: str | os.PathLike[str]
    ) -> None:
        if isinstance(locations, str | bytes) or not isinstance(locations, Iterable):
            raise InvalidArgumentError(
                f"bundle_mirrors must be a list of locations, not {type(locations).__name__}"
            )
        is_directory = isinstance(primary, str) and not is_url(primary)
        # A `Path` is never read as a scheme, even if the directory's name has a colon.
        own = BackendLocation.parse(Path(primary) if is_directory else primary)
        self._mirrors: dict[str, tuple[BackendLocation, Factory]] = {}
        for location in map(BackendLocation.parse, locations):
            if location.text == MEMORY:
                raise InvalidArgumentError(
                    "a mirror must outlive its process, which :memory: does not"
                )
            if location.identity == own.identity:
                raise InvalidArgumentError(f"{location.name!r} cannot be a mirror of itself")
            row, factory = change_log.mirror_row(location.identity), find_factory(location.scheme)
            if self._mirrors.setdefault(row, (location, factory))[0] != location:
                raise InvalidArgumentError(
                    f"two mirrors at {location.name!r} differ only in a password or token, "
                    "and would share one cursor"
                )
        self._db: Database | None = None
        self._workers: list[MirrorWorker] = []

    def start(self, db: Database) -> None:
        if self._mirrors and not db.is_readonly:
            self._db = db
            self.after_fork_in_child()
            self.watch_forks()
            atexit.register(self._close_at_exit)
            self.wake()

    def after_fork_in_child(self) -> None:
        """A child gets new workers, whose threads start when it writes a bundle or flushes."""
        if db := self._db:
            self._workers = [MirrorWorker(db, row, *each) for row, each in self._mirrors.items()]

    def wake(self) -> None:
        with suppress(MemoryError):  # This runs after a commit, so it must not fail the write.
            for worker in self._workers:
                worker.wake()

    def flush(self) -> None:
        """Wait for one attempt at each mirror. The caller has flushed the primary."""
        self.wake()
        self._wait_for_attempts(math.inf)

    def _wait_for_attempts(self, deadline: float) -> None:
        for worker, number in [(each, each.request_flush()) for each in self._workers]:
            worker.wait_for_flush(number, deadline)

    def close(self) -> None:
        """Make a last attempt, and stop. If the primary cannot be flushed, raise and stay open."""
        if not (db := self._db):
            return
        with suppress(ClosedError):
            db.commit_queue.flush()
            self._wait_for_attempts(monotonic() + settings.mirror_close_timeout)
        self._db = None
        atexit.unregister(self._close_at_exit)
        for worker in self._workers:
            worker.stop()
        deadline = monotonic() + settings.mirror_stop_timeout
        for thread in filter(None, (worker.job.thread for worker in self._workers)):
            thread.join(max(0, deadline - monotonic()))

    def _close_at_exit(self) -> None:
        with suppress(LMStoreError):  # The commit queue has logged it.
            self.close()


def mirror_statuses(db: Database, mirrors: Mirrors | None) -> list[MirrorStatus]:
    """Describe the mirrors that this store was opened with, and all that it has a record of."""
    configured, workers = (mirrors._mirrors, mirrors._workers) if mirrors else ({}, [])
    unrecorded = {row: MirrorRecord(location.name) for row, (location, _) in configured.items()}
    errors = {worker.row: worker.hang_error() or worker.local_error for worker in workers}

    def fetch(snapshot: Snapshot) -> list[MirrorStatus]:
        return [
            MirrorStatus(
                name=record.name,
                lag=change_log.lag_of(snapshot, record),
                last_error=errors.get(row) or record.error,
            )
            for row, record in (unrecorded | change_log.read_mirrors(snapshot)).items()
        ]

    return sorted(db.read(fetch), key=lambda status: status.name)

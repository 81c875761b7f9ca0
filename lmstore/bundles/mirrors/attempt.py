"""One attempt to bring a mirror up to date, under the lease that one attempt holds at a time.

The holder checks the lease after taking the mirror's own lock. The next holder has to wait for
that lock, so a late call either lands before the next holder's calls or is not made.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from functools import partial

from lmstore.bundles import change_log
from lmstore.bundles.change_log import MirrorRecord, update_mirrors
from lmstore.bundles.mirrors.lease import MirrorLease, running
from lmstore.db.database import Database
from lmstore.db.transaction import Snapshot, Transaction
from lmstore.errors import ConflictError, InvalidArgumentError

PAGE_SIZE = 1000
MAX_OWED = 256
_SAVE_INTERVAL = 0.5
# One failure may be caused by the bundle. Two in a row mean that the mirror is down.
_MAX_FAILURES_IN_A_ROW = 2


class DeliveryAttempt:
    def __init__(
        self, db: Database, row: str, name: str, hang_error: Callable[[], str | None]
    ) -> None:
        self._db, self._row = db, row
        self._lease = MirrorLease(db, row, name, hang_error)
        self._record = MirrorRecord(name)
        self._unsaved: list[str] = []  # The bundles sent since the progress was last saved.
        self.is_cancelled = False
        self.error: str | None = None
        self.is_mirror_down = False  # The latest new change failed, or too many are owed.

    def run(self, send: Callable[[DeliveryAttempt, str], str | None], should_retry: bool) -> bool:
        """Call `send` for each bundle that is due. Return False if another store has the lease."""
        running.add(self._lease.id)
        try:
            if not (record := update_mirrors(self._db, self._acquire)):
                return False
            self._record, failures, saved_at = record, 0, time.monotonic()
            try:
                self._lease.start_renewing()
                for number, bundle_id in self._due(list(record.owed) if should_retry else []):
                    error = send(self, bundle_id)
                    self._unsaved.append(bundle_id)
                    # A bundle that fails goes to the end of `owed`, so that it blocks no other.
                    owed = [each for each in record.owed if each != bundle_id]
                    record.owed = [*owed, bundle_id] if error else owed
                    self.error, failures = error or self.error, failures + 1 if error else 0
                    if number is not None:
                        record.cursor, self.is_mirror_down = number, bool(error)
                    if self.is_cancelled or failures >= _MAX_FAILURES_IN_A_ROW:
                        break
                    if time.monotonic() - saved_at > _SAVE_INTERVAL:
                        if not update_mirrors(self._db, partial(self._save, is_last=False)):
                            self._unsaved = []
                            break
                        self._unsaved, saved_at = [], time.monotonic()
            finally:
                update_mirrors(self._db, partial(self._save, is_last=True))
        finally:
            self._lease.stop_renewing()
            running.discard(self._lease.id)
        return True

    def _acquire(self, txn: Transaction) -> MirrorRecord | None:
        return change_log.read_mirror(txn, self._row) if self._lease.take(txn) else None

    def _due(self, retries: list[str]) -> Iterator[tuple[int | None, str]]:
        """Yield the new changes with their numbers, and then the retries with None."""
        yield from self._new_changes()
        was_cut_short = len(self._record.owed) >= MAX_OWED
        yield from ((None, each) for each in retries if each in self._record.owed)
        if was_cut_short:
            yield from self._new_changes()

    def _new_changes(self) -> Iterator[tuple[int, str]]:
        """A bundle that changes meanwhile moves to the log's end, so read until a short page."""
        while True:
            read = partial(change_log.changes_after, cursor=self._record.cursor, limit=PAGE_SIZE)
            for change in (page := self._db.read(read)):
                if len(self._record.owed) >= MAX_OWED:
                    self.is_mirror_down = True
                    return
                yield change
            if len(page) < PAGE_SIZE:
                return

    def _save(self, txn: Transaction, is_last: bool) -> bool:
        """Store the progress, and return whether this attempt still had the lease."""
        if not (self._lease.is_held(txn) and (stored := change_log.read_mirror(txn, self._row))):
            # If the mirror has no shared lock, these may have overwritten the new holder's writes.
            for bundle_id in self._unsaved:
                change_log.append_transient(txn, bundle_id)
            return False
        stored.cursor, stored.owed = self._record.cursor, self._record.owed
        stored.error = (self.error or self._record.error) if stored.owed else None
        stored.attempts += is_last
        stored.lease = None if is_last else stored.lease
        change_log.store_mirror(txn, self._row, stored)
        return True

    def check_may_write(self, mirror: Snapshot | None = None) -> None:
        """Raise unless the mirror may be written. `mirror` is its transaction, if it is a store."""
        if time.time() >= self._lease.safe_until:
            raise ConflictError("the lease ran out before the mirror was ready")
        # A mirror that holds this very lease is the primary under another name, and a copy sent
        # there could overwrite a later write.
        if mirror and self._lease.is_held(mirror):
            raise InvalidArgumentError("a store cannot be a mirror of itself")

"""One attempt to bring a mirror up to date, under the lease that one attempt holds at a time.

The lease is part of the mirror's record, so it works on every engine. It ends when its holder
stops renewing it, or at once if the holder's process is known to have died.

The holder checks the lease after taking the mirror's own lock. The next holder has to wait for
that lock, so a late call either lands before the next holder's calls or is not made.
"""

from __future__ import annotations

import hashlib
import os
import platform
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from lmstore.bundles import change_log
from lmstore.bundles.change_log import MirrorRecord, update_mirrors
from lmstore.db.database import Database
from lmstore.db.transaction import Snapshot, Transaction
from lmstore.errors import ConflictError, InvalidArgumentError
from lmstore.util.settings import settings

PAGE_SIZE = 1000
MAX_OWED = 256
_SAVE_INTERVAL = 0.5
# One failure may be caused by the bundle. Two in a row mean that the mirror is down.
_MAX_FAILURES_IN_A_ROW = 2
# The tokens of this process's running attempts, whose leases count as held even if they expire.
_in_use: set[str] = set()


@cache
def _machine() -> str:
    """Return an id that is shared by the processes which can see each other's process ids."""
    parts = [platform.node()]
    with suppress(OSError):  # Containers and machines may share a host name.
        parts.append(os.readlink("/proc/self/ns/pid"))
        parts.append(Path("/proc/sys/kernel/random/boot_id").read_text())
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def is_held(stored: dict[str, Any] | None, now: int) -> bool:
    if stored is None:
        return False
    if stored["machine"] == _machine():
        if stored["process"] == os.getpid():
            return stored["token"] in _in_use
        if _has_died(stored["process"]):
            return False
    # A lease that expires too far ahead was taken before the clock was set back.
    return bool(0 < stored["expires"] - now <= 2 * settings.mirror_lease * 10**6)


def _has_died(process: int) -> bool:
    try:
        if os.name == "posix":  # On Windows, `os.kill` would end the process.
            os.kill(process, 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


class DeliveryAttempt:
    def __init__(self, db: Database, row: str, name: str) -> None:
        self._db, self._row = db, row
        self._token = os.urandom(8).hex()
        self._safe_until = 0.0  # By the wall clock, which also runs while the machine sleeps.
        self._record = MirrorRecord(name)
        self._unsaved: list[str] = []  # The bundles sent since the progress was last saved.
        self.is_cancelled = False
        self.error: str | None = None
        self.is_mirror_down = False  # The latest new change failed, or too many are owed.

    def run(self, send: Callable[[DeliveryAttempt, str], str | None], should_retry: bool) -> bool:
        """Call `send` for each bundle that is due. Return False if another store has the lease."""
        _in_use.add(self._token)
        try:
            if not (record := update_mirrors(self._db, self._acquire)):
                return False
            self._record, failures, saved_at = record, 0, time.monotonic()
            try:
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
            _in_use.discard(self._token)
        return True

    def _lease(self, txn: Transaction, is_hung: bool = False) -> dict[str, Any]:
        """Return the extended lease to store. `is_hung` tells other stores' flushes not to wait."""
        safe_until = time.time() + settings.mirror_lease * 2 / 3
        txn.on_commit.append(lambda: setattr(self, "_safe_until", safe_until))
        return {
            "token": self._token,
            "machine": _machine(),
            "process": os.getpid(),
            "expires": txn.now + int(settings.mirror_lease * 10**6),
            "is_silent": is_hung,
        }

    def _leased_record(self, snapshot: Snapshot) -> MirrorRecord | None:
        """Return the mirror's stored record, if it has this attempt's lease."""
        stored = change_log.read_mirror(snapshot, self._row)
        return stored if stored and stored.lease and stored.lease["token"] == self._token else None

    def _acquire(self, txn: Transaction) -> MirrorRecord | None:
        record = change_log.read_mirror(txn, self._row) or MirrorRecord(self._record.name)
        if is_held(record.lease, txn.now):
            return None
        record.lease = self._lease(txn)
        change_log.store_mirror(txn, self._row, record)
        return record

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
        if not (stored := self._leased_record(txn)):
            # If the mirror has no shared lock, these may have overwritten the new holder's writes.
            for bundle_id in self._unsaved:
                change_log.append_transient(txn, bundle_id)
            return False
        stored.cursor, stored.owed = self._record.cursor, self._record.owed
        stored.error = (self.error or self._record.error) if stored.owed else None
        stored.attempts += is_last
        stored.lease = None if is_last else self._lease(txn)
        change_log.store_mirror(txn, self._row, stored)
        return True

    def check_may_write(self, mirror: Snapshot | None = None) -> None:
        """Raise unless the mirror may be written. `mirror` is its transaction, if it is a store."""
        if time.time() >= self._safe_until:
            raise ConflictError("the lease ran out before the mirror was ready")
        # A mirror that holds this very lease is the primary under another name, and a copy sent
        # there could overwrite a later write.
        if mirror and self._leased_record(mirror):
            raise InvalidArgumentError("a store cannot be a mirror of itself")

    def renew(self, txn: Transaction, hang_error: str | None) -> None:
        """Keep the lease through a long call. This runs for the lease job, on another thread."""
        if stored := self._leased_record(txn):
            stored.lease = self._lease(txn, is_hung=hang_error is not None)
            stored.error = hang_error or stored.error
            change_log.store_mirror(txn, self._row, stored)

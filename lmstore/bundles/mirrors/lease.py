"""The lease that lets one process at a time deliver to a mirror. It is in the mirror's record.

It names the holder's machine and process, so that another process on that machine can take over
as soon as the holder dies, without waiting for the lease to expire.
"""

from __future__ import annotations

import hashlib
import os
import platform
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from lmstore.bundles import change_log, rows
from lmstore.bundles.change_log import MirrorRecord
from lmstore.db.database import Database
from lmstore.db.leases import LeaseHolder, LeaseRecord
from lmstore.db.transaction import Snapshot, Transaction
from lmstore.util.platform import has_exited
from lmstore.util.settings import settings

# The holders of this process's running attempts, whose leases are in force even if they expire.
running: set[str] = set()


@cache
def _machine() -> str:
    """Return an id that is shared by the processes which can see each other's process ids."""
    parts = [platform.node()]
    with suppress(OSError):  # Containers and machines may share a host name.
        parts.append(os.readlink("/proc/self/ns/pid"))
        parts.append(Path("/proc/sys/kernel/random/boot_id").read_text())
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


class MirrorLease(LeaseHolder):
    def __init__(
        self, db: Database, row: str, name: str, hang_error: Callable[[], str | None]
    ) -> None:
        super().__init__(db, rows.LOCK_KEYS[0], settings.mirror_lease)
        self._row, self._name, self._hang_error = row, name, hang_error
        self.safe_until = 0.0  # By the wall clock, which also runs while the machine sleeps.

    def read(self, snapshot: Snapshot) -> LeaseRecord | None:
        mirror = change_log.read_mirror(snapshot, self._row)
        return mirror.lease if mirror else None

    def store(self, txn: Transaction, record: LeaseRecord | None) -> None:
        mirror = change_log.read_mirror(txn, self._row) or MirrorRecord(self._name)
        mirror.lease, mirror.error = record, self._hang_error() or mirror.error
        change_log.store_mirror(txn, self._row, mirror)

    def extend(self, txn: Transaction, record: LeaseRecord) -> None:
        safe_until = time.time() + self.ttl * 2 / 3
        txn.on_commit.append(lambda: setattr(self, "safe_until", safe_until))
        is_hung = self._hang_error() is not None  # This tells other stores' flushes not to wait.
        holder = {"machine": _machine(), "process": os.getpid(), "is_silent": is_hung}
        super().extend(txn, record | holder)

    @staticmethod
    def is_in_force(record: LeaseRecord, now: int) -> bool:
        if record["machine"] == _machine():
            if record["process"] == os.getpid():
                return record.get("holder") in running
            if has_exited(record["process"]):
                return False
        # A lease that expires too far ahead was taken before the clock was set back.
        return bool(0 < record["expires"] - now <= 2 * settings.mirror_lease * 10**6)

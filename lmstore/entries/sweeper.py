"""Deletes expired entries in the background. Reads leave them out meanwhile."""

from __future__ import annotations

from contextlib import suppress
from itertools import chain
from weakref import ref

from lmstore.db import expiry_index
from lmstore.db.database import Database
from lmstore.db.expiry_index import entry_key_in
from lmstore.db.removal import write_in_steps
from lmstore.db.scheduler import Job
from lmstore.db.transaction import Transaction
from lmstore.engines.base import Table
from lmstore.entries import schema
from lmstore.entries.live import is_current
from lmstore.errors import ClosedError, ReadOnlyError
from lmstore.util.settings import settings

_ENTRIES_PER_STEP = 500
_RETRY_SECONDS = 30


def _remove(txn: Transaction, listed: bytes) -> bool:
    was_current = is_current(txn, listed)
    txn.delete(expiry_index.TABLE, listed)
    return was_current and schema.delete_entry(txn, entry_key_in(listed))


def sweep_expired(db: Database) -> None:
    due = expiry_index.due_range(db.engine.now())
    write_in_steps(
        db,
        chain.from_iterable(db.key_pages(expiry_index.TABLE, *due, _ENTRIES_PER_STEP)),
        step=_ENTRIES_PER_STEP,
        lock_key=entry_key_in,
        reads=lambda listed: [(Table.ENTRIES, entry_key_in(listed))],
        remove=_remove,
    )


class ExpirySweeper:
    """Once woken, it sweeps at intervals until no entry has an expiry time.

    It refers to its Database weakly, so that the job ends with a store that is dropped unclosed.
    """

    def __init__(self, db: Database) -> None:
        self._will_run_again = False
        self.job = job = Job("expiry", self._step, retry_seconds=_RETRY_SECONDS)
        self._db = ref(db, lambda _: job.notify())

    def wake(self) -> None:
        if not (self._will_run_again and self.job.thread):
            with suppress(MemoryError):  # This runs after a commit, so it must not fail the write.
                self.job.wake()

    def _step(self) -> float | None:
        if (db := self._db()) is None:
            return None
        try:
            self._will_run_again = False  # Before the read, so that no later write is missed.
            if db.read(expiry_index.is_empty):
                return None
            self._will_run_again = True
            sweep_expired(db)
        except (ClosedError, ReadOnlyError):
            return None
        return settings.expiry_sweep_interval

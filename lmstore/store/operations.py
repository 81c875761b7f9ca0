"""The calls on a whole store, shared by `Store` and `AsyncStore`. Each imports its code lazily."""

from __future__ import annotations

import os
from collections.abc import Iterator
from datetime import timedelta
from typing import TYPE_CHECKING

from lmstore.codec.keys import END, Space
from lmstore.codec.values import Codec
from lmstore.db import expiry_index
from lmstore.db.api import Collection
from lmstore.db.database import Database
from lmstore.engines.base import Table
from lmstore.store.durability import Durability
from lmstore.store.lazy import lazy_property

if TYPE_CHECKING:
    from lmstore.bundles.mirrors import Mirrors, MirrorStatus
    from lmstore.entries.sweeper import ExpirySweeper
    from lmstore.maintenance.reports import BackupReport, CompactReport, Stats, VerifyReport
    from lmstore.maintenance.retention import Retention, RetentionJob
    from lmstore.replication.bucket import Bucket
    from lmstore.replication.shipper import Shipper
    from lmstore.replication.state import ReplicaStatus
    from lmstore.store.lease import Lease
    from lmstore.store.search import Match
    from lmstore.store.store import Store


class StoreOperations(Collection):
    def __init__(
        self,
        db: Database,
        mode: Durability,
        retention: Retention | None,
        mirrors: Mirrors | None,
        replica: Bucket | None,
        store_class: type[Store],
    ) -> None:
        super().__init__(db)
        self.durability, self.mirrors = mode, mirrors
        self._store_class = store_class
        self.wake_mirrors = mirrors.wake if mirrors else None
        self._shipper: Shipper | None = None
        if replica:
            from lmstore.replication import shipper

            self._shipper = shipper.Shipper(db.engine, replica)
        self._retention_job: RetentionJob | None = None
        has_limit = retention and (retention.keep_last, retention.max_age) != (None, None)
        if retention and has_limit and not db.is_readonly:
            from lmstore.maintenance.retention import RetentionJob
            from lmstore.store.kinds import retained_spaces

            self._retention_job = RetentionJob(db, retention, retained_spaces())
        if mirrors:
            mirrors.start(db)
        if not db.is_readonly and not db.read(expiry_index.is_empty):
            self.expiry_sweeper.wake()
        if self._shipper:
            self._shipper.start()

    @lazy_property
    def expiry_sweeper(self) -> ExpirySweeper:
        from lmstore.entries.sweeper import ExpirySweeper

        return ExpirySweeper(self.db)

    @lazy_property
    def _lease_class(self) -> type[Lease]:
        from lmstore.store.lease import Lease

        return Lease

    def lease(
        self, name: str, *, ttl: float | timedelta = 30, wait: float | timedelta | None = 0
    ) -> Lease:
        """Return a lease for `with` or `async with`. Each name has one holder at a time.

        It is freed when the block ends, or `ttl` seconds after its holder dies. If it is not free
        within `wait` seconds, entering the block raises `ConflictError`. None waits without limit.
        """
        return self._lease_class(self.db, name, ttl, wait)

    def search(
        self,
        text: str,
        *,
        kind: str | None = None,
        prefix: str = "",
        ignore_case: bool = False,
        limit: int | None = None,
    ) -> Iterator[list[Match]]:
        """Find a literal text in the strings of each id's newest state, in any kind or in one.

        It reads as you iterate, and holds no transaction between matches. A damaged id raises
        `CorruptError` after the last match.

            for match in store.search("refund", prefix="ada/", ignore_case=True):
                print(match.id, match.index, match.excerpt)
        """
        from lmstore.codec.phrase import Phrase
        from lmstore.store.search import match_pages, search_steps

        steps = search_steps(self._without_types(), Phrase(text, ignore_case), kind, prefix)
        return match_pages(steps, limit)

    def _without_types(self) -> Store:
        """Return this store as the command reads it, so that `types` cannot change a search."""
        from copy import copy

        db, store_class = copy(self.db), self._store_class
        db.codec, db.is_readonly = Codec(), True
        return store_class(StoreOperations(db, self.durability, None, None, None, store_class))

    def stats(self) -> Stats:
        """Return counts, sizes, the largest sessions, and the state of this store's commit queue.

        It reads every session's record and every key, but no value.
        """
        from lmstore.maintenance.stats import stats
        from lmstore.store.kinds import space_name

        return stats(self.db, self._mirror_statuses, space_name, self._replica_status)

    def _replica_status(self) -> ReplicaStatus | None:
        from lmstore.replication.state import status

        if self._shipper:
            return self._shipper.status()
        return status(self.db.engine, path) if (path := self.db.engine.directory) else None

    def _mirror_statuses(self, db: Database) -> list[MirrorStatus]:
        prefix = Space.BUNDLES + b"mirror/"
        if not self.mirrors and not any(db.key_pages(Table.ENTRIES, prefix, prefix + END * 2, 1)):
            return []  # Bundles take long to import.
        from lmstore.bundles.mirrors import mirror_statuses

        return mirror_statuses(db, self.mirrors)

    def verify(self) -> VerifyReport:
        """Check every checksum, delta chain and index, and name each damaged object.

        Writers carry on meanwhile. A directory is read in a child process.

            assert store.verify().ok
        """
        from lmstore.store.maintenance import verify_engine

        self.db.wait_for_buffered()
        return verify_engine(self.db.engine)

    def backup(self, destination: str | os.PathLike[str]) -> BackupReport:
        """Copy one snapshot into a new store, in a directory that is missing or empty.

        The copy is flushed, owner-only and free of deleted content. Writers carry on meanwhile.

            store.backup("backups/monday.lmstore")
        """
        from lmstore.store.maintenance import backup

        self.db.wait_for_buffered()
        return backup(self.db.engine, destination)

    def compact(self) -> CompactReport:
        """Shrink a directory's files, and erase from them all that was deleted before this call.

        Readers and writers carry on meanwhile, in every process. It runs in a child process.

            store.checkpoints.delete_prefix("ada/")
            store.compact()
        """
        from lmstore.store.maintenance import compact_engine

        self.db.check_writable()
        self.db.wait_for_buffered()
        return compact_engine(self.db.engine)

    def flush(self) -> None:
        """Wait until every earlier write is on stable storage, and each mirror has been tried."""
        self.db.commit_queue.flush()
        if self.mirrors:
            self.mirrors.flush()

    def close(self) -> None:
        """Flush and close. If the flush fails the store stays open, with its writes queued."""
        if self._retention_job:
            self._retention_job.catch_up()
        if self.mirrors:
            self.mirrors.close()
        if self._retention_job:
            self.db.commit_queue.close()
            self._retention_job.stop()
        if self._shipper:
            self.db.commit_queue.close()
            self._shipper.close()
        self.db.close()
        if "expiry_sweeper" in vars(self):
            self.expiry_sweeper.job.stop()

"""The LMDB engine's transactions: in the journal where that is possible, and otherwise in LMDB.

Locks are taken in this order: the environment's write lock, the remap lock, LMDB's write lock,
the journal's lock in this process, and the journal's file lock. An append needs only the second
and the last two.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import lmdb

from lmstore.codec.framing import Journal
from lmstore.engines.base import RowReader, RowWriter, S, UnavailableError, WritePlan
from lmstore.engines.lmdb.connection import RetiredError, grown_map_size
from lmstore.engines.lmdb.directory import DRAFT_PREFIX
from lmstore.engines.lmdb.environment import Environment
from lmstore.engines.lmdb.failures import raise_from_journal, translate
from lmstore.engines.lmdb.journal import OPEN, Epoch, JournalFile
from lmstore.engines.lmdb.overlay import DoesNotFit, OverlayReader, OverlayWriter
from lmstore.engines.lmdb.rows import LmdbRows
from lmstore.errors import ClosedError, ReadOnlyError, StoreFullError, reentry_error
from lmstore.util.locks import is_held_here
from lmstore.util.platform import HAS_JOURNAL, free_bytes
from lmstore.util.settings import settings

if TYPE_CHECKING:
    from lmstore.engines.lmdb.quota import Quota

T = TypeVar("T")

_SLOT_PAUSE, _MAX_SLOT_WAITS = 0.005, 6000
# A killed reader's slot keeps pages from being reused until `reader_check` clears it.
_COMMITS_PER_READER_CHECK = 32
# The free disk that a journal needs, as a multiple of its size. See quota.py for the bound.
_SPARE_JOURNALS = 104
_ROOM_CHECK_SECONDS = 1.0
_TRY_AGAIN: Any = object()


def do_nothing(rows: object) -> None:
    """As a write, this applies the journal. As a read, it finds the current epoch."""


class LmdbTransactions:
    """The base of `LmdbEngine`, which opens the store and sets `_environment` and `_journal`."""

    _environment: Environment
    _journal: JournalFile

    def __init__(self, directory: str, max_size: int | None) -> None:
        self.directory = directory
        self._is_draft = os.path.basename(directory).startswith(DRAFT_PREFIX)
        self._quota: Quota | None = None
        if max_size:
            from lmstore.engines.lmdb import quota

            self._quota = quota.Quota(directory, max_size)
        self._commits = 0
        self._last_empty_commit = 0
        self._room_is_known_until = 0.0  # Until then, there is room to apply a journal.
        self._salt_applied = 0  # Of the last epoch that this engine has tried to apply.

    def read(self, reading: Callable[[RowReader], T]) -> T:
        environment, journal = self._environment, self._journal
        connection, remap_lock = environment.connection, environment.remap_lock
        waits = 0
        while True:
            try:
                with remap_lock.this_thread.lock:
                    if remap_lock.is_open:
                        env, rows = connection.lmdb, LmdbRows(None, connection.databases)
                        try:
                            with env.begin() as rows.txn:
                                if (epoch := journal.current_epoch(rows, env)) is None:
                                    continue
                                result = reading(OverlayReader(rows, epoch) if epoch.end else rows)
                            rows.txn = None  # Only this frees the reader's slot.
                            return result
                        except BaseException:
                            rows.txn = None  # A `finally` would not cover an interrupt in itself.
                            raise
                environment.ensure_open()
            except lmdb.Error as error:
                if isinstance(error, lmdb.ReadersFullError) and waits < _MAX_SLOT_WAITS:
                    waits += 1
                    self._clear_stale_readers()
                    time.sleep(_SLOT_PAUSE)
                else:
                    self._recover(error, env)

    read_long = read

    def write(
        self, writing: Callable[[RowWriter], T], plans: Sequence[WritePlan], flush: bool = True
    ) -> T:
        """Commit to the journal if that is possible. After a `break`, LMDB commits the write."""
        environment, journal = self._environment, self._journal
        if is_held_here(journal.lock):
            raise reentry_error()
        for plan in plans:
            if plan.is_bulk:
                return self._write_to_lmdb(writing, plans)
        remap_lock, rows = environment.remap_lock, None
        while (epoch := journal.epoch).size:
            try:
                with remap_lock.this_thread.lock:
                    if remap_lock.is_open and epoch is journal.epoch:
                        with journal.lock, epoch as status:
                            if status == OPEN and self._may_append(epoch):
                                rows = OverlayWriter(
                                    epoch, environment.connection, epoch.read_cache
                                )
                                try:
                                    result = writing(rows)
                                    rows.close(has_failed=False)
                                except BaseException:
                                    rows.close(has_failed=True)
                                    raise
                                try:
                                    if rows.fits and epoch.append(rows.sequence, flush):
                                        return result
                                except OSError as error:
                                    raise self._in_doubt(error) from None
                                # There was no room, or the append failed and was taken back.
                                writing = partial(_replay, writing, rows, epoch.commits, result)
                                break
            except (DoesNotFit, lmdb.Error):  # An LMDB transaction deals with LMDB's errors.
                break
            except OSError as error:
                raise_from_journal(error, self.directory)
            self.read(do_nothing)
            if journal.epoch is epoch:
                break
        return self._write_to_lmdb(writing, plans)

    def append(self, stage: Callable[[Journal], S | None], flush: bool) -> S | None:
        remap_lock, journal = self._environment.remap_lock, self._journal
        if is_held_here(journal.lock):
            raise reentry_error()
        try:
            with remap_lock.this_thread.lock:
                if not remap_lock.is_open or not (epoch := journal.epoch).end:
                    return None
                with journal.lock, epoch as status:
                    may_append = status == OPEN and self._may_append(epoch)
                    if not may_append or (staged := stage(epoch)) is None:
                        return None
                    try:
                        return staged if epoch.append(staged.last_sequence, flush) else None
                    except OSError as error:
                        raise self._in_doubt(error) from None
        except OSError as error:
            raise_from_journal(error, self.directory)

    def _in_doubt(self, error: OSError) -> UnavailableError:
        return UnavailableError(
            f"the write may or may not have been stored: {translate(error, self.directory)}"
        )

    def _may_append(self, epoch: Epoch) -> bool:
        if not epoch.end:  # An empty epoch has no record on which a flush could have failed.
            self._journal.is_trusted = True
            self._room_is_known_until = 0
        if (now := time.monotonic()) > self._room_is_known_until:
            if not self._has_room_for_journal():
                return False
            self._room_is_known_until = now + _ROOM_CHECK_SECONDS
        return self._journal.is_trusted

    def _has_room_for_journal(self) -> bool:
        """Near a limit, commit to LMDB itself: a journal that cannot be applied blocks deletes."""
        size = settings.journal_size
        if not HAS_JOURNAL or (self._quota and not self._quota.has_room_to_apply(size)):
            return False
        return free_bytes(self.directory) >= _SPARE_JOURNALS * size

    def flush(self) -> None:
        environment = self._environment
        try:
            with environment.remap_lock.this_thread.lock:
                is_open = environment.remap_lock.is_open and self._journal.epoch.lmdb_commit >= 0
                is_flushed = is_open and self._journal.flush()
            if not is_open:  # A read connects, and finds the epoch.
                is_flushed = self.read(lambda _: self._journal.flush())
        except OSError:
            is_flushed = False
        if not is_flushed:
            self._write_to_lmdb(do_nothing, ())

    def should_apply(self) -> bool:
        epoch = self._journal.epoch
        return epoch.is_half_full and epoch.salt != self._salt_applied

    def apply_journal(self) -> None:
        self._salt_applied = self._journal.epoch.salt  # If this fails, `should_apply` gives up.
        self._write_to_lmdb(do_nothing, (), only_after=self._journal.epoch.lmdb_commit)

    def _write_to_lmdb(
        self,
        writing: Callable[[LmdbRows], T],
        plans: Sequence[WritePlan],
        *,
        is_last_try: bool = False,
        keeps_journal: bool = True,
        only_after: int | None = None,
    ) -> T:
        """Commit the journal's rows and then `writing`, in one LMDB transaction.

        Given `only_after`, do nothing unless that is still the id of LMDB's last commit.
        """
        if is_held_here(self._journal.lock):
            raise reentry_error()
        quota = self._quota
        if quota and all(plan.is_delete for plan in plans):
            quota = None
        self._commits += 1
        if self._journal.epoch.size or not self._commits % _COMMITS_PER_READER_CHECK:
            self._clear_stale_readers()

        def wants_journal(epoch: Epoch) -> bool:
            if epoch.size or not plans or self._is_draft:
                return keeps_journal and bool(epoch.size)
            return self._commits >= settings.commits_before_journal and self._has_room_for_journal()

        try:
            result: T = _TRY_AGAIN
            while result is _TRY_AGAIN:
                result = self._try_lmdb_commit(writing, wants_journal, quota, only_after)
            return result
        except StoreFullError:
            if is_last_try or not self._release_freed_pages():
                raise
        return self._write_to_lmdb(writing, plans, is_last_try=True, keeps_journal=keeps_journal)

    def _try_lmdb_commit(
        self,
        writing: Callable[[LmdbRows], Any],
        wants_journal: Callable[[Epoch], bool],
        quota: Quota | None,
        only_after: int | None,
    ) -> Any:
        """Return the result of `writing`, or `_TRY_AGAIN` after connecting or resizing the map."""
        environment = self._environment
        connection, remap_lock = environment.connection, environment.remap_lock

        def write_within_quota(rows: LmdbRows) -> Any:
            result = writing(rows)
            if quota and map_size > quota.live_size:
                quota.check(rows)
            return result

        try:
            if quota and connection.asked_size > quota.ceiling:
                environment.resize(quota.live_size)
            with environment.write_lock, remap_lock.this_thread.lock:
                if remap_lock.is_open:
                    env, rows = connection.lmdb, LmdbRows(None, connection.databases)
                    map_size = connection.map_size
                    with env.begin(write=True) as rows.txn:
                        if only_after not in (None, rows.txn.id() - 1):
                            return None
                        return self._journal.commit(env, rows, write_within_quota, wants_journal)
            environment.ensure_open()
        except lmdb.MapFullError:
            environment.grow(quota.next_map_size(map_size) if quota else grown_map_size(map_size))
        except lmdb.Error as error:
            self._check_files_are_writable()
            self._recover(error, env)
        except OSError as error:
            raise_from_journal(error, self.directory)
        return _TRY_AGAIN

    def _check_files_are_writable(self) -> None:
        if self._environment.connection.is_readonly:
            raise ReadOnlyError(
                f"the files of {self.directory!r} cannot be written: open it with readonly=True"
            )

    def _recover(self, error: lmdb.Error, env: object) -> None:
        """Remove the cause of `error` so that the transaction can be retried, or raise."""
        if isinstance(error, lmdb.MapResizedError):
            self._environment.resize(None)  # Another process has written past this one's map.
        elif isinstance(error, lmdb.PanicError | RetiredError):
            self._environment.reconnect(env)
        elif self in self._environment.engines:
            raise translate(error, self.directory) from None
        else:
            raise ClosedError("the store is closed") from None

    def _clear_stale_readers(self) -> None:
        remap_lock = self._environment.remap_lock
        # The next transaction will raise the same error.
        with remap_lock.this_thread.lock, suppress(lmdb.Error):
            if remap_lock.is_open:
                self._environment.connection.lmdb.reader_check()

    def _release_freed_pages(self) -> bool:
        """Commit an empty transaction unless the last was one, and return False if it cannot fit.

        LMDB reuses the pages that a commit freed only after a further commit.
        """

        def commit_nothing(rows: LmdbRows) -> int:
            if rows.txn.id() == self._last_empty_commit + 1:
                return 0
            rows.next_sequence()
            return int(rows.txn.id())

        self._clear_stale_readers()
        try:
            committed = self._write_to_lmdb(commit_nothing, (), is_last_try=True)
        except StoreFullError:
            return False
        self._last_empty_commit = committed or self._last_empty_commit
        return True


def _replay(
    writing: Callable[[RowWriter], T], staged: OverlayWriter, commits: int, result: T, rows: Any
) -> T:
    """Store changes that were made for the journal, or make them anew if a commit came between."""
    if rows.commits != commits:
        return writing(rows)
    for table, changes in staged.changes:
        rows.apply(table, changes)
    if staged.sequence > rows.sequence:
        rows.sequence, rows.has_changes = staged.sequence, True
    return result

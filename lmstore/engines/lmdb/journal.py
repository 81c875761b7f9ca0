"""The journal's file, and its epochs as one process knows them.

An epoch is the records that follow one LMDB commit. Each LMDB commit stores all the rows of the
epoch before it and a new salt, so it empties the journal in the same atomic step.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from lmstore.codec.framing import Journal
from lmstore.engines.base import local_now
from lmstore.engines.format import FORMAT_KEY, check_format
from lmstore.engines.lmdb.directory import DATA_FILE, JOURNAL_FILE, owner_only
from lmstore.engines.lmdb.failures import raise_from_journal
from lmstore.engines.lmdb.overlay import copy_changes
from lmstore.engines.lmdb.read_cache import ReadCache
from lmstore.engines.lmdb.rows import (
    EPOCH_KEY,
    FIRST_EPOCH,
    STAMP_TABLE,
    LmdbRows,
    epoch_record,
    parse_epoch_record,
)
from lmstore.errors import CorruptError, EngineError, reentry_error
from lmstore.util.locks import is_held_here, needed_by_commits
from lmstore.util.log import logger
from lmstore.util.platform import HAS_JOURNAL, close_all, copy_access, flush_file, sync_directory
from lmstore.util.settings import settings

T = TypeVar("T")

# What follows the last record. See JournalStatus in csrc/core/journal.h.
OPEN, CLOSED, PENDING, BROKEN = range(4)

_ZEROS_AT_ONCE = 2**16
# Others go on appending while records are copied to LMDB, and wait only for the last pass. Each
# pass before it copies what came during the one before, and so leaves less.
_UNLOCKED_PASSES = 3


class Epoch(Journal):
    """`lmdb_commit` is the id of the LMDB commit that it follows. Size 0 means no journal.

    `with epoch as status` takes the file's lock, and reads every whole record, published or not.
    """

    lmdb_commit = -1
    format_version = 0
    backlog_id = b""  # Empty unless the store has a replica. See backlog.py.
    checked_end = -1  # The last place at which a break was found to be no damage.

    def __init__(self, *_: object) -> None:
        self.read_cache = ReadCache()

    def record(self) -> bytes:
        return epoch_record(self.commits, self.salt, self.size, self.backlog_id)


class StampedEpoch(Epoch):
    """In a store with a replica, a record's last change has the commit's time as its key."""

    def append(self, sequence: int, flush: bool, /) -> bool:
        if self.staged and not self.stage(STAMP_TABLE, {local_now().to_bytes(8, "big"): None}):
            return False
        return super().append(sequence, flush)


def _new_epoch(file: int | bytes, salt: int, size: int, backlog_id: bytes) -> Epoch:
    epoch = (StampedEpoch if backlog_id else Epoch)(file, salt, size)
    epoch.backlog_id = backlog_id
    return epoch


def no_epoch(backlog_id: bytes = b"") -> Epoch:
    return _new_epoch(b"", 0, 0, backlog_id)


def read_epoch(record: bytes, open_file: Callable[[int, int], int | bytes]) -> Epoch:
    """`open_file` is given the salt and the size, unless the record says that there is no file."""
    commits, salt, size, backlog_id = parse_epoch_record(record)
    epoch = _new_epoch(open_file(salt, size) if size else b"", salt, size, backlog_id)
    epoch.commits = commits
    return epoch


def check_size(path: str, found: int | None, expected: int) -> None:
    if found != expected:
        fault = "is missing" if found is None else f"has {found} bytes instead of {expected}"
        raise CorruptError(f"the journal of {path!r}, which holds its newest writes, {fault}")


def damage_in(epoch: Epoch, path: str) -> CorruptError:
    return CorruptError(
        f"the journal of {path!r} is damaged at byte {epoch.end}, or belongs to another copy of "
        "the store: the writes from there on are unreadable"
    )


class JournalFile:
    """`epoch` is the latest that this process has seen, so each use checks that it is current.

    After a failed flush, Linux drops the unwritten pages and reports the error once to each
    descriptor that is open by then. So a process may append after records only if no flush can
    have failed on them unseen, which is what `is_trusted` says. An LMDB commit restores the trust.
    """

    def __init__(self, path: str) -> None:
        self._path = path
        self._name = os.path.join(path, JOURNAL_FILE)
        # Two for each file: appends use the first, and `flush` the second, so that both are told
        # of an error.
        self._descriptors: list[int] = []
        self._file_id = -1
        self.epoch = no_epoch()
        self.is_trusted = False
        self._first_commit: int | None = None  # The LMDB commit that this connection found.
        self.make_locks()

    def make_locks(self) -> None:
        self.lock = needed_by_commits(threading.RLock())  # Take it before the file's lock.
        self._flush_lock = threading.RLock()

    def close(self) -> None:
        self.epoch.descriptor = self._file_id = -1
        self.epoch, self._first_commit = no_epoch(), None
        close_all(self._descriptors)

    def _open_file(self, salt: int, size: int) -> int:
        """The high half of a salt is random for each file, and the low half counts its epochs."""
        if salt >> 32 != self._file_id:
            if not HAS_JOURNAL:
                raise EngineError(
                    f"{self._path!r} has a journal, which cannot be applied on Windows: open and "
                    "close the store on Linux or macOS before you copy it, or `lmstore salvage` it"
                )
            flags = os.O_RDWR if os.access(self._name, os.W_OK) else os.O_RDONLY
            check_size(self._path, os.path.getsize(self._name) if self.exists() else None, size)
            # Both in one step, as in `open_into`, so that the last two are always a pair.
            self._descriptors.extend(map(os.open, [self._name] * 2, [flags] * 2))
            self.is_trusted, self._file_id = False, salt >> 32
        return self._descriptors[-2]

    def adopt(self, rows: LmdbRows, lmdb_commit: int, env: Any) -> Epoch:
        """Move to the epoch of the commit that `rows` reads."""
        version = check_format(rows.get_own(FORMAT_KEY), self._path)
        if (record := rows.get_own(EPOCH_KEY) if version > 1 else FIRST_EPOCH) is None:
            raise CorruptError(f"the record of the journal's epoch is missing from {self._path!r}")
        epoch = read_epoch(record, self._open_file)
        epoch.lmdb_commit, epoch.format_version = lmdb_commit, version
        if self._first_commit is None:
            self._first_commit = lmdb_commit
        # After a power cut, the last record may have been acknowledged and yet lack its mark.
        # Several threads may adopt that epoch at once, and each must take the record in.
        if lmdb_commit <= self._first_commit and epoch.catch_up() in (PENDING, BROKEN):
            self._recover(epoch, env)
        self.epoch = epoch
        return epoch

    def _recover(self, epoch: Epoch, env: Any) -> None:
        """Wait out any writer, and so take in a whole record that a crash left unpublished."""
        if is_held_here(self.lock):
            raise reentry_error()
        with self.lock, epoch as status:
            if status == BROKEN and env.info()["last_txnid"] == epoch.lmdb_commit:
                self.check_break(epoch)
                with suppress(OSError):  # Its writer may have been killed before the flush.
                    flush_file(epoch.descriptor)

    def check_break(self, epoch: Epoch) -> None:
        """Raise unless a torn write explains why the locked, current epoch is `BROKEN`."""
        if epoch.is_damaged():
            raise damage_in(epoch, self._path)
        if epoch.checked_end != epoch.end:
            epoch.checked_end = epoch.end
            logger().warning(
                "the journal of %r breaks off at byte %d, as after a crash: any write from there "
                "on is dropped",
                self._path,
                epoch.end,
            )

    def current_epoch(self, rows: LmdbRows, env: Any) -> Epoch | None:
        """Return the epoch of a reader's snapshot, caught up, or None if it is overwritten."""
        epoch, lmdb_commit = self.epoch, rows.txn.id()
        try:
            if epoch.lmdb_commit != lmdb_commit:
                epoch = self.adopt(rows, lmdb_commit, env)
            if epoch.catch_up() != BROKEN:
                return epoch
            is_new = epoch.checked_end != epoch.end and env.info()["last_txnid"] == lmdb_commit
            # A record that is being written can look damaged, so only the lock settles it.
            if is_new and epoch.is_damaged():
                self._recover(epoch, env)
        except OSError as error:
            # After a later commit, the snapshot's journal may rightly have been removed.
            if env.info()["last_txnid"] == lmdb_commit:
                raise_from_journal(error, self._path)
        return epoch if env.info()["last_txnid"] == lmdb_commit else None

    def commit(
        self,
        env: Any,
        rows: LmdbRows,
        writing: Callable[[LmdbRows], T],
        wants_file: Callable[[Epoch], bool],
    ) -> T:
        """Commit an LMDB transaction with the epoch's rows and `writing`, and start a new epoch."""
        epoch, lmdb_commit = self.epoch, rows.txn.id()
        if epoch.lmdb_commit != lmdb_commit - 1:
            epoch = self.adopt(rows, lmdb_commit - 1, env)
        rows.wants_backlog, copied = bool(epoch.backlog_id), 0
        for _ in range(_UNLOCKED_PASSES):
            epoch.catch_up()
            copied = copy_changes(epoch, copied, rows)
        with self.lock, epoch as status:
            if status == BROKEN:
                self.check_break(epoch)
            copy_changes(epoch, copied, rows)
            rows.commits, rows.sequence, rows.has_changes = epoch.commits, epoch.sequence, False
            if epoch.backlog_id:
                from lmstore.engines.lmdb import backlog

                rows.log = (logged := backlog.ChangeLog()).add
            result = writing(rows)
            has_file = epoch.format_version > 1 and wants_file(epoch)
            is_switched = rows.wants_backlog != bool(epoch.backlog_id)
            if not (rows.has_changes or epoch.end or is_switched or (epoch.size and not has_file)):
                return result
            backlog_id = b""
            if is_switched:
                from lmstore.engines.lmdb import backlog

                backlog.trim(self._path)
                backlog_id = backlog.first_id() if rows.wants_backlog else b""
            elif epoch.backlog_id:
                own = logged if rows.has_changes else None
                backlog_id = backlog.extend(self._path, epoch.backlog_id, epoch, own)
            following = self._next_epoch(epoch, has_file, backlog_id)
            following.lmdb_commit, following.format_version = lmdb_commit, epoch.format_version
            following.commits, following.sequence = epoch.commits + rows.has_changes, rows.sequence
            if epoch.format_version > 1:
                rows.txn.put(EPOCH_KEY, following.record())
            epoch.mark(CLOSED)  # A process that sees the end mark does not ask LMDB.
            rows.commit()
            self.is_trusted = True
            with suppress(OSError):  # After an error here, the next commit goes to LMDB too.
                if epoch.size:
                    following.mark(OPEN)
                elif following.size:  # A new file has its mark, and may have records by now.
                    following.descriptor = self._open_file(following.salt, following.size)
                self.epoch = following
            return result

    def _next_epoch(self, epoch: Epoch, has_file: bool, backlog_id: bytes) -> Epoch:
        if not has_file:
            return no_epoch(backlog_id)
        if epoch.size:
            return _new_epoch(epoch.descriptor, epoch.salt + 1, epoch.size, backlog_id)
        salt, size = int.from_bytes(os.urandom(4), "big") << 32 | 1, settings.journal_size
        try:
            return self._create(salt, size, backlog_id)
        except OSError:
            self.delete()  # The store works without it, at two flushes a commit.
            return no_epoch(backlog_id)

    def _create(self, salt: int, size: int, backlog_id: bytes) -> Epoch:
        """Write every block now: a flush is quickest where it need not allocate any."""
        self.delete()
        with open(self._name, "xb", opener=owner_only) as file:
            copy_access(os.path.join(self._path, DATA_FILE), file.fileno())
            # One large write would get large pages in the cache, each of which is flushed whole.
            for _ in range(0, size, _ZEROS_AT_ONCE):
                file.write(bytes(_ZEROS_AT_ONCE))
            file.flush()
            first = _new_epoch(file.fileno(), salt, size, backlog_id)
            first.mark(OPEN)
            first.flush(file.fileno())
        sync_directory(self._path)
        return first

    def delete(self) -> None:
        with suppress(OSError):
            os.unlink(self._name)

    def exists(self) -> bool:
        return os.path.lexists(self._name)

    def flush(self) -> bool:
        """Flush every record. Return False if only an LMDB commit can make them durable."""
        with self._flush_lock:
            epoch = self.epoch
            if not self._descriptors or (epoch.catch_up() == OPEN and epoch.flushed == epoch.end):
                return True
            if not self.is_trusted:
                return False
            try:
                epoch.flush(self._descriptors[-1])
            except OSError:
                self.is_trusted = False
                return False
            return True

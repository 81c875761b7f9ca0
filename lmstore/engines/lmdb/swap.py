"""Puts a packed copy in the place of a data file that other processes are using.

Under the exclusive swap lock, one commit *retires* the file: it takes in the journal and changes
the generation record. Any process that sees the new record disconnects, and connects again under
the shared swap lock. It then finds the copy, or the old file if the swap was killed. Both have the
same rows, so nothing above the engine notices.

Windows replaces no file that is open, so there the store must be closed in other processes.
"""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from time import monotonic

from lmstore.codec.framing import frame
from lmstore.engines.lmdb import directory, lockfile
from lmstore.engines.lmdb.connection import GENERATION_KEY, Connection
from lmstore.engines.lmdb.directory import DATA_FILE, DRAFT_PREFIX, LOCK_FILE, NEXT_LOCK_PREFIX
from lmstore.engines.lmdb.directory_lock import in_use_error
from lmstore.engines.lmdb.environment import Environment
from lmstore.engines.lmdb.file_copy import FileCopy
from lmstore.engines.lmdb.header import checked_extent
from lmstore.engines.lmdb.journal import no_epoch
from lmstore.engines.lmdb.rows import LmdbRows
from lmstore.util import platform

_DRAFT = DRAFT_PREFIX + "compaction"
_SPARE_MAP_SIZE = 2**22 if platform.MAP_SETS_FILE_LENGTH else min(2**36, sys.maxsize // 4)
# Writers are stopped once catching up takes so little, or has failed so often to get quicker.
_QUICK_SECONDS, _MAX_SLOW_ROUNDS = 0.01, 8


@contextmanager
def compaction_draft(path: str, *, may_wait: bool = True) -> Iterator[str]:
    """Yield an empty directory in the store's. Its lock makes compactions take turns."""
    draft = os.path.join(path, _DRAFT)

    def create() -> None:
        with suppress(FileExistsError):
            os.mkdir(draft, 0o700)

    with platform.path_lock(draft, may_wait=may_wait, create=create):
        _remove_leftovers(path, draft)
        try:
            yield draft
        finally:
            _remove_leftovers(path, draft)
            os.rmdir(draft)


def remove_abandoned_draft(path: str) -> None:
    """Remove what a killed compaction left, unless another is under way."""
    with suppress(OSError), compaction_draft(path, may_wait=False):
        pass


def _remove_leftovers(path: str, draft: str) -> None:
    directory.finish_swap(path)
    for name in os.listdir(path):
        if name.startswith(NEXT_LOCK_PREFIX):
            os.unlink(os.path.join(path, name))
        elif name.startswith(DRAFT_PREFIX) and name != _DRAFT:
            shutil.rmtree(os.path.join(path, name))
    for name in os.listdir(draft):
        os.unlink(os.path.join(draft, name))


def swap_in_copy(
    environment: Environment,
    draft: str,
    apply_journal: Callable[[], None],
    commit_and_end_journal: Callable[[Callable[[LmdbRows], None]], None],
) -> None:
    path, connection = environment.path, environment.connection
    data_file, new_file = os.path.join(path, DATA_FILE), os.path.join(draft, DATA_FILE)

    def retire(rows: LmdbRows) -> None:
        rows.txn.put(GENERATION_KEY, frame(GENERATION_KEY, connection.origin + os.urandom(8)))
        rows.has_changes = True
        rows.drop_backlog()  # It may hold what was deleted.

    if not platform.CAN_REPLACE_OPEN_FILES:
        environment.ensure_open(_check_is_alone)
    # A remap would end the copy's snapshots, so leave room for all that others may write.
    environment.resize(os.path.getsize(data_file) + _SPARE_MAP_SIZE)
    with (
        _freeing_old_file(environment, data_file),
        environment.write_lock,
        environment.remap_lock.this_thread.lock,
        open(data_file, "rb", buffering=0) as file,
        closing(FileCopy(connection.lmdb, connection.databases, file, draft)) as copy,
    ):
        _prepare_files(path, new_file)
        apply_journal()  # Or the copy would get, and keep in a free page, what it has deleted.
        copy.copy_all()
        _catch_up_until_quick(copy, apply_journal)
        with directory.swap_lock(path, is_exclusive=True):
            try:
                commit_and_end_journal(retire)
            finally:
                connection.journal.epoch = no_epoch()  # So this process reads the record too.
            connection.journal.delete()
            copy.catch_up()
            if not platform.CAN_REPLACE_OPEN_FILES:
                for each in copy, file, environment.remap_lock:
                    each.close()
                connection.disconnect()
            if platform.MAP_SETS_FILE_LENGTH:
                os.truncate(new_file, checked_extent(new_file))
            os.replace(new_file, data_file)
            directory.finish_swap(path)


def _check_is_alone(connection: Connection) -> None:
    connection.disconnect()
    with directory.swap_lock(connection.path):
        if lockfile.is_in_use(os.path.join(connection.path, LOCK_FILE)):
            raise in_use_error(connection.path)


@contextmanager
def _freeing_old_file(environment: Environment, data_file: str) -> Iterator[None]:
    if not platform.CAN_REPLACE_OPEN_FILES:
        yield
        return
    descriptor = os.open(data_file, os.O_RDWR)
    try:
        yield
        environment.ensure_open(Connection.disconnect)
    finally:
        platform.close_old_file(descriptor)


def _prepare_files(path: str, new_file: str) -> None:
    """Make the copy's lock file, and give both the owner and the mode of those they replace."""
    new_lock = directory.next_lock_file(path, new_file)
    lockfile.allocate(new_lock)
    for name, new in (DATA_FILE, new_file), (LOCK_FILE, new_lock):
        with open(new, "ab", opener=directory.owner_only) as file:
            platform.copy_access(os.path.join(path, name), file.fileno())
            platform.flush_file(file.fileno())


def _catch_up_until_quick(copy: FileCopy, apply_journal: Callable[[], None]) -> None:
    """Catch up until little is left to do while writers wait."""
    quickest, slow_rounds = float("inf"), 0
    while quickest > _QUICK_SECONDS and slow_rounds < _MAX_SLOW_ROUNDS:
        started = monotonic()
        apply_journal()
        copy.catch_up()
        seconds = monotonic() - started
        slow_rounds += seconds > 0.8 * quickest
        quickest = min(quickest, seconds)

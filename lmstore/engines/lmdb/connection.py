"""Opens LMDB on a directory, which other processes may be opening, closing or killed in."""

from __future__ import annotations

import os
import time
from _thread import start_new_thread
from contextlib import nullcontext, suppress
from itertools import count
from typing import Any

import lmdb

from lmstore.engines.base import TABLES
from lmstore.engines.lmdb import directory, lockfile
from lmstore.engines.lmdb.directory_lock import NamespaceLock
from lmstore.engines.lmdb.header import checked_extent
from lmstore.engines.lmdb.journal import Epoch, JournalFile
from lmstore.engines.lmdb.rows import LmdbRows
from lmstore.errors import CorruptError, EngineError
from lmstore.util import platform

_INITIAL_MAP_SIZE = 2**20 if platform.MAP_SETS_FILE_LENGTH else 2**28
_MIN_SPARE_BYTES = 2**16
_ATTEMPTS = 12
# Only a compacted store has this record: its `origin`, and 8 bytes that each compaction changes.
GENERATION_KEY = b"lmstore:generation"


class RetiredError(lmdb.Error):
    """A compaction is replacing this data file, or has: the process must connect again."""


class _GuardedJournal(JournalFile):
    """Every transaction adopts a new LMDB commit before it uses it, so none uses a retired file."""

    generation: bytes | None = None

    def adopt(self, rows: LmdbRows, lmdb_commit: int, env: Any) -> Epoch:
        if rows.get_own(GENERATION_KEY) != self.generation:
            raise RetiredError("the data file is retired")
        return super().adopt(rows, lmdb_commit, env)


def grown_map_size(map_size: int) -> int:
    return max(2 * map_size, _INITIAL_MAP_SIZE)


class Connection:
    """One LMDB handle. `lmdb` is None while disconnected.

    `map_size` is at least `asked_size`, unless the process is short of address space. `origin` is
    the inode that the data file had before any compaction.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        self._data_file = os.path.join(path, directory.DATA_FILE)
        self._lock_file = os.path.join(path, directory.LOCK_FILE)
        self._locks = lockfile.DescriptorLocks()
        self._namespace = NamespaceLock()
        self._data_descriptor = -1
        self.identity = 0, 0, 0
        self.origin = b""
        self.journal = _GuardedJournal(path)
        self.lmdb: Any = None
        self.databases: dict[str, Any] = {}
        self.asked_size = self.map_size = 0
        self.is_readonly = False

    def connect(self, map_size: int | None = None) -> None:
        for attempt in count(1):
            try:
                with directory.swap_lock(self.path):
                    self._try_to_connect(map_size)
                return
            except lmdb.ReadersFullError:
                if attempt == 10 * _ATTEMPTS:
                    raise
                lockfile.free_a_dead_slot(self._lock_file)
            except (lmdb.LockError, lmdb.InvalidError, lmdb.InvalidParameterError, _StaleLockFile):
                # Another process was initialising the lock file. The next opener that finds the
                # file unused initialises it again.
                if attempt >= _ATTEMPTS:
                    raise
            time.sleep(attempt * os.urandom(1)[0] / 50_000)

    def _try_to_connect(self, map_size: int | None) -> None:
        extent = checked_extent(self._data_file)
        self.is_readonly = not os.access(self._data_file, os.W_OK)
        options = {"readonly": self.is_readonly, "lock": self._prepare_lock_file()}
        self.asked_size = map_size or grown_map_size(extent)
        try:
            if options["lock"]:
                self._namespace.take(self.path)
            self._map(extent, self.asked_size - extent, options)
            env = self.lmdb
            if options["lock"]:
                self._locks.take(self._lock_file)
                env.reader_check()
            self._close_on_exec()
            directory.check_is_lmstore(env, self.path)
            self._check_origin(env)
            self.databases = self._open_tables(env)
            self.map_size = env.info()["map_size"]
        except BaseException:
            self.disconnect()
            raise

    def _check_origin(self, env: Any) -> None:
        """Accept another data file than at the last connection only if a compaction made it."""
        with env.begin() as txn:
            record = txn.get(GENERATION_KEY)
        del txn  # Otherwise a traceback would keep the reader slot.
        identity = directory.identify(self.path)
        origin = record[1:9] if record else identity[2].to_bytes(16, "little")[:8]
        if self.origin not in (b"", origin):
            raise replaced_error(self.path)
        self.identity, self.origin, self.journal.generation = identity, origin, record

    def _prepare_lock_file(self) -> bool:
        """Create the lock file if need be, and return whether this process can use it."""
        if self.is_readonly and not os.access(self._lock_file, os.W_OK):
            if lockfile.is_in_use(self._lock_file):
                raise EngineError(
                    f"another process has {self.path!r} open, and reading beside it needs write "
                    f"access to {directory.LOCK_FILE}"
                )
            return False
        if is_new := not os.path.exists(self._lock_file):
            # Check first, so that refusing a foreign database leaves no lock file in it.
            with lmdb.open(
                self.path, map_size=1, readonly=True, lock=False, **directory.LMDB_OPTIONS
            ) as env:
                directory.check_is_lmstore(env, self.path)
            platform.sync_directory(self.path)  # The data file's name may not be flushed yet.
        lockfile.allocate(self._lock_file)
        if is_new:  # Root must not lock the store's owner out.
            platform.copy_owner(self._data_file, self._lock_file)
        return True

    def _map(self, extent: int, spare: int, options: dict[str, bool]) -> None:
        """Map the file plus `spare` bytes. Under `ulimit -v`, take at most half of what is left."""
        wanted = spare
        while True:
            try:
                self.lmdb = lmdb.open(
                    self.path,
                    map_size=self._mappable(extent + spare),
                    max_readers=lockfile.READER_SLOTS,
                    create=False,
                    **directory.LMDB_OPTIONS,
                    **options,
                )
                if spare != wanted:
                    self.lmdb.set_mapsize(self._mappable(extent + spare // 2))
                return
            except lmdb.MemoryError:
                self._close_lmdb()
                if spare <= 0:
                    raise
                spare = spare // 2 if spare > _MIN_SPARE_BYTES else 0

    def _mappable(self, map_size: int) -> int:
        """Where a map sets the file's length, never shorten it: others may have mapped or filled
        the rest. The swap lock keeps that length from changing. A reader cannot extend it.
        """
        if not platform.MAP_SETS_FILE_LENGTH:
            return map_size
        length = os.path.getsize(self._data_file)
        return length if self.is_readonly else max(map_size, length)

    def _close_on_exec(self) -> None:
        """Keep programs that this one runs from inheriting LMDB's writable descriptor."""
        with suppress(OSError):
            status = os.stat(self._data_file)
            for descriptor in platform.open_descriptors():
                with suppress(OSError):
                    is_inheritable = os.get_inheritable(descriptor)
                    if is_inheritable and os.path.samestat(os.fstat(descriptor), status):
                        self._data_descriptor = descriptor
                        os.set_inheritable(descriptor, False)

    def _open_tables(self, env: Any) -> dict[str, Any]:
        try:
            if self.is_readonly:
                return {name: env.open_db(name.encode(), create=False) for name in TABLES}
            # Table handles stay valid only if a write transaction commits them. This one is empty.
            with env.begin(write=True) as txn:
                if txn.id() != env.info()["last_txnid"] + 1:
                    raise _StaleLockFile(f"the lock file of {self.path!r} does not match its data")
                return {name: env.open_db(name.encode(), txn, create=False) for name in TABLES}
        except lmdb.NotFoundError:
            raise CorruptError(f"a table is missing from {self.path!r}") from None

    def resize(self, map_size: int | None) -> None:
        """Set the map's size, or with None make it twice what the data takes."""
        env = self.lmdb
        if map_size is None:
            map_size = grown_map_size((env.info()["last_pgno"] + 1) * env.stat()["psize"])
        try:
            with directory.swap_lock(self.path) if platform.MAP_SETS_FILE_LENGTH else nullcontext():
                env.set_mapsize(self._mappable(map_size))
            self.asked_size, self.map_size = map_size, env.info()["map_size"]
        except BaseException as error:
            self.disconnect()  # A failed resize leaves the environment unusable.
            if not isinstance(error, lmdb.MemoryError):
                raise
            self.connect(map_size)

    def leave_file(self) -> None:
        """Disconnect from a file that may be deleted. Its last close frees it, which is slow."""
        descriptors: list[int] = []
        with suppress(OSError):
            descriptors.append(os.dup(self._data_descriptor))
        self.disconnect()
        for descriptor in descriptors:
            try:
                start_new_thread(platform.close_old_file, (descriptor,))
            except RuntimeError:
                os.close(descriptor)

    def disconnect(self) -> None:
        try:
            self._close_handles()
        except BaseException:
            self._close_handles()  # After an interrupt, `lmdb` must not be a closed handle.
            raise

    def _close_handles(self) -> None:
        self._locks.unlock()
        self._close_lmdb()
        self._locks.close()
        self._namespace.release()
        self.journal.close()

    def _close_lmdb(self) -> None:
        self._data_descriptor = -1
        if self.lmdb is not None:
            self.lmdb.close()
        self.lmdb = None


def replaced_error(path: str) -> EngineError:
    return EngineError(f"{path!r} was replaced while the store was open")


class _StaleLockFile(EngineError):
    """An opener was killed before it noted the last commit, so a write would undo that commit."""

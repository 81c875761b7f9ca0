"""The one LMDB environment that a process may have for a directory, and its memory map."""

from __future__ import annotations

import threading
import time
from contextlib import ExitStack
from typing import Any

import lmdb

from lmstore.engines.base import TABLES
from lmstore.engines.disk import directory
from lmstore.engines.disk.gate import Gate
from lmstore.errors import ClosedError, CorruptError
from lmstore.forking import ForkAware

# A map only reserves addresses; the file grows as pages are written.
INITIAL_MAP_SIZE = 2**28
# Shared by all processes. A slot is held for one read, and takes 64 bytes of the lock file.
_READER_SLOTS = 254
_OPEN_ATTEMPTS = 5


class Environment:
    """`lmdb` and `databases` may be used only inside the gate; `lmdb` is None until opened."""

    def __init__(self, path: str, identity: tuple[int, int]) -> None:
        self.path = path
        self.identity = identity
        self.users = 0
        self.lmdb: Any = None
        self.databases: dict[str, Any] = {}
        self.map_size = INITIAL_MAP_SIZE
        self.make_locks()

    def make_locks(self) -> None:
        self.gate = Gate()
        # py-lmdb's own record of the writing thread is racy. Take this before the gate.
        self.write_lock = threading.Lock()

    def ensure_open(self) -> None:
        with self.gate.shut():
            if not self.users:
                raise ClosedError("the store is closed")
            if self.lmdb is None:
                self._open()

    def _open(self) -> None:
        directory.check_before_locking(self.path)
        env = self._connect()
        try:
            env.reader_check()
            directory.check_is_ours(env, self.path)
            # Handles outlive only a committed write transaction. This one changes nothing.
            txn = env.begin(write=True)
            try:
                self.databases = {
                    name: env.open_db(name.encode(), txn, create=False) for name in TABLES
                }
                txn.commit()
            except lmdb.NotFoundError:
                raise CorruptError(f"a table is missing from {self.path!r}") from None
            finally:
                txn.abort()
        except BaseException:
            env.close()
            raise
        self.lmdb = env

    def _connect(self) -> Any:
        attempt = 0
        while True:
            try:
                return lmdb.open(
                    self.path,
                    map_size=self.map_size,
                    max_readers=_READER_SLOTS,
                    create=False,
                    **directory.LMDB_OPTIONS,
                )
            except (lmdb.LockError, lmdb.InvalidParameterError):
                # Another process was opening or closing the directory.
                attempt += 1
                if attempt == _OPEN_ATTEMPTS:
                    raise
                time.sleep(0.01 * attempt)

    def used_bytes(self) -> int:
        used: int = (self.lmdb.info()["last_pgno"] + 1) * self.lmdb.stat()["psize"]
        return used

    def resize(self, map_size: int | None) -> None:
        """Set the map's size, or with None make it twice what the data takes."""
        with self.gate.shut():
            if self.lmdb is None:
                return
            if map_size is None:
                map_size = max(2 * self.used_bytes(), INITIAL_MAP_SIZE)
            try:
                self.lmdb.set_mapsize(map_size)
            except lmdb.Error:
                self.disconnect()  # A failed resize leaves the environment unusable.
                raise
            self.map_size = map_size

    def disconnect(self) -> None:
        env, self.lmdb, self.databases = self.lmdb, None, {}
        if env is not None:
            env.close()


class _Registry(ForkAware):
    """Counts the users of each environment: a second open would drop the first one's locks."""

    def __init__(self) -> None:
        self._environments: dict[tuple[int, int], Environment] = {}
        self._lock = threading.RLock()
        self._paused = ExitStack()
        self.watch_forks()

    def acquire(self, path: str, *, create: bool) -> Environment:
        with self._lock:
            status = directory.prepare(path, create=create)
            identity = status.st_dev, status.st_ino
            environment = self._environments.setdefault(identity, Environment(path, identity))
            environment.users += 1
        try:
            if environment.lmdb is None:
                environment.ensure_open()
        except BaseException:
            self.release(environment)
            raise
        return environment

    def release(self, environment: Environment) -> None:
        with self._lock:
            environment.users -= 1
            if not environment.users:
                del self._environments[environment.identity]
                with environment.gate.shut():
                    environment.disconnect()

    def before_fork(self) -> None:
        # A child that inherits a transaction would free its parent's reader slot.
        self._paused.enter_context(self._lock)
        for environment in self._environments.values():
            self._paused.enter_context(environment.gate.shut())

    def after_fork_in_parent(self) -> None:
        self._paused.pop_all().close()

    def after_fork_in_child(self) -> None:
        self._paused.pop_all().close()
        self._lock = threading.RLock()
        for environment in self._environments.values():
            environment.make_locks()
            environment.disconnect()


registry = _Registry()

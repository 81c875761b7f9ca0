"""The one LMDB environment that a process may have for a directory, shared by its stores."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import lmdb

from lmstore.engines.encryption import Key
from lmstore.engines.lmdb import directory
from lmstore.engines.lmdb.connection import Connection, replaced_error
from lmstore.engines.lmdb.directory_lock import DirectoryLock
from lmstore.engines.lmdb.failures import out_of_addresses, translate
from lmstore.engines.lmdb.remap_lock import RemapLock
from lmstore.errors import ClosedError, EngineError, LMStoreError, reentry_error
from lmstore.util.forking import ForkAware
from lmstore.util.locks import is_held_here, needed_by_commits


class Environment:
    """`connection` may be used under `remap_lock`, and changed only while that lock is closed."""

    def __init__(self, path: str, identity: tuple[int, int, int]) -> None:
        self.path = path
        self.engines: set[object] = set()
        self.connection = Connection(path)
        self.connection.identity = identity
        # Kept here and not in each engine, so that an unclosed store holds no descriptor.
        self.directory_lock: DirectoryLock | None = None
        self.has_had_writer = False
        self._is_idle = True  # Whether a child would inherit no transaction.
        self._is_abandoned = False
        self._make_locks()

    def _make_locks(self) -> None:
        self.remap_lock = RemapLock()
        # py-lmdb's own record of the writing thread is racy. Take this before `remap_lock`.
        self.write_lock = needed_by_commits(threading.RLock())

    def ensure_open(self, change: Callable[[Connection], None] | None = None) -> None:
        """Connect if need be, apply `change` while no transaction runs, and open `remap_lock`."""
        remap_lock = self.remap_lock
        if remap_lock.is_held_here():
            raise reentry_error()
        with remap_lock.exclusive:
            if not self.engines:
                raise ClosedError("the store is closed")
            if self._is_abandoned:
                raise EngineError("this process was forked in the middle of a call to the store")
            self._is_idle = False
            try:
                if change:
                    remap_lock.close()
                    self._ensure_connected()
                    change(self.connection)
                self._ensure_connected()
            except (lmdb.Error, OSError) as error:
                raise translate(error, self.path) from None
            remap_lock.is_open = True

    def _ensure_connected(self) -> None:
        if self.connection.lmdb is None:
            if directory.identify(self.path)[:2] != self.connection.identity[:2]:
                raise replaced_error(self.path)
            self.connection.connect()

    def serves(self, path: str, found: tuple[int, int, int]) -> bool:
        """Return whether this is the environment of the store that was `found` at `path`."""
        own = self.connection.identity
        if found != own and found[:2] == own[:2]:  # It may have been compacted.
            with suppress(LMStoreError):
                self.ensure_open(Connection.leave_file)
            return directory.identify(path) == self.connection.identity
        return found == own

    def resize(self, map_size: int | None) -> None:
        self.ensure_open(lambda connection: connection.resize(map_size))

    def grow(self, map_size: int) -> None:
        def enlarge(connection: Connection) -> None:
            if (before := connection.map_size) < map_size:  # Another thread may have grown it.
                connection.resize(map_size)
                if connection.map_size <= before:
                    raise out_of_addresses(self.path)

        self.ensure_open(enlarge)

    def reconnect(self, broken: Any) -> None:
        """Replace an LMDB handle that has panicked or is retired, unless another thread has."""
        self.ensure_open(lambda current: current.leave_file() if current.lmdb is broken else None)

    def close(self) -> None:
        with self.remap_lock.exclusive:
            self.remap_lock.close()
            if not self._is_abandoned:
                self.connection.disconnect()
            if self.directory_lock:
                self.directory_lock.release()

    def pause_for_fork(self) -> None:
        is_in_a_call = self.remap_lock.is_held_here()
        self.remap_lock.exclusive.acquire()
        self.remap_lock.close()
        self._is_idle = not is_in_a_call

    def restart_in_child(self) -> None:
        """Drop the inherited handle, or abandon it if the fork came during a transaction.

        Closing it then would hang, or free the parent's reader slot.
        """
        self._make_locks()
        self.connection.journal.make_locks()
        if self._is_idle and not self._is_abandoned:
            self.connection.disconnect()
        else:
            self._is_abandoned = True
            self.connection.journal.close()  # Its lock is shared with the parent's descriptor.


class _Registry(ForkAware):
    """Shares each environment among its engines, since a second open would drop LMDB's locks."""

    def __init__(self) -> None:
        self._environments: list[Environment] = []
        self._lock = threading.RLock()
        self.watch_forks()

    def prepare(self, path: str, *, create: bool, key: Key) -> None:
        with self._lock:  # A child must not inherit a store that is half made.
            directory.prepare(path, create=create, key=key)

    def acquire(self, path: str, engine: object) -> Environment:
        """Return the directory's environment, which may not be connected yet."""
        with self._lock:
            found = directory.identify(path)
            environment = next((it for it in self._environments if it.serves(path, found)), None)
            if environment is None:
                self._environments.append(environment := Environment(path, found))
            environment.engines.add(engine)
            if not (environment.directory_lock and environment.directory_lock.is_held):
                environment.directory_lock = DirectoryLock(path)
            return environment

    def if_alone(self, engine: object, environment: Environment, work: Callable[[], None]) -> None:
        """Do `work` under the exclusive directory lock, unless the store is open elsewhere.

        The shared lock is given up, not converted, since a forked child may share it.
        """
        with self._lock:
            if environment.engines != {engine} or not environment.directory_lock:
                return
            try:
                environment.directory_lock.release()
                environment.directory_lock = DirectoryLock(environment.path, is_exclusive=True)
                work()
            except BlockingIOError:
                pass
            finally:
                environment.directory_lock.release()
                environment.directory_lock = DirectoryLock(environment.path)

    def release(self, engine: object) -> None:
        """Close environments that no engine uses. Calling it again finishes an interrupted call."""
        with self._lock:
            for environment in self._environments.copy():
                environment.engines.discard(engine)
                if not environment.engines:
                    environment.close()
                    self._environments = [it for it in self._environments if it is not environment]

    def before_fork(self) -> None:
        self._lock.acquire()
        for environment in self._environments:
            environment.pause_for_fork()

    def after_fork_in_parent(self) -> None:
        if is_held_here(self._lock):
            remap_locks = [environment.remap_lock.exclusive for environment in self._environments]
            for lock in filter(is_held_here, [*remap_locks, self._lock]):
                lock.release()

    def after_fork_in_child(self) -> None:
        self._lock = threading.RLock()
        for environment in self._environments:
            environment.restart_in_child()


registry = _Registry()

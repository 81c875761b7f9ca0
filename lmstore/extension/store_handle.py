"""An adapter's reference to its store.

The caller closes a `Store` that it passed in. Adapters that name the same location share one
`Store`, and so its group commits. That one closes when the last of them is closed, or shortly
after the last is garbage-collected, so that an adapter per request does not reopen it each time.
"""

from __future__ import annotations

import os
import threading
import weakref
from _thread import start_new_thread
from collections.abc import Callable, Hashable
from contextlib import suppress
from time import monotonic
from typing import TypeAlias

from lmstore.db.scheduler import Job
from lmstore.engines import MEMORY, is_url
from lmstore.engines.lmdb.directory import identify
from lmstore.engines.paths import expand_home
from lmstore.errors import ClosedError, InvalidArgumentError
from lmstore.extension.key_space import AnyStore, KeySpace, key_space
from lmstore.util.forking import ForkAware
from lmstore.util.settings import settings

Location: TypeAlias = "str | os.PathLike[str]"
Open: TypeAlias = Callable[[Location], AnyStore]


class _AdapterClosedError(ClosedError, RuntimeError):
    """The Agents SDK's `SQLiteSession` raises a `RuntimeError` once it is closed."""


def _identity(location: Location) -> Hashable:
    """Identify a directory by its inode and its data file's, so a replaced one is opened anew.

    A server is identified by its URL. A path with no store gets an identity that equals no other.
    """
    if is_url(path := expand_home(location)):
        return path
    try:
        return identify(path)
    except (OSError, ValueError):
        return object()


class _SharedStore:
    def __init__(self, store: AnyStore, identity: Hashable) -> None:
        self.store = store
        self.identity = identity
        self.holders: set[object] = set()
        self.close_at: float | None = None


class _Pool(ForkAware):
    def __init__(self) -> None:
        self._shared: dict[Hashable, _SharedStore] = {}
        self._closer = Job("close-unused", self._close_due, retry_seconds=1)
        self.after_fork_in_child()
        self.watch_forks()

    def after_fork_in_child(self) -> None:
        self._lock = threading.RLock()
        for shared in self._shared.values():
            shared.close_at = None

    def acquire(self, location: Location, holder: object, open: Open) -> _SharedStore:
        with self._lock:
            if shared := self._shared.get(_identity(location)):
                shared.holders.add(holder)
                return shared
        store = open(location)  # Outside the lock, since opening may wait for a commit.
        identity = _identity(location)
        with self._lock:
            shared = self._shared.setdefault(identity, _SharedStore(store, identity))
            shared.holders.add(holder)
        if shared.store is not store:
            store.close()
        return shared

    def close_if_unused(self, shared: _SharedStore) -> None:
        with self._lock:
            if shared.holders:
                return
            if self._shared.get(shared.identity) is shared:
                del self._shared[shared.identity]
        shared.store.close()

    def release_later(self, shared: _SharedStore, holder: object) -> None:
        """The garbage collector calls this at any point in any thread, so it takes no lock."""
        shared.holders.discard(holder)
        if not shared.holders and shared.close_at is None:
            shared.close_at = monotonic() + settings.shared_store_close_delay
            with suppress(RuntimeError):  # The interpreter is exiting.
                start_new_thread(self._closer.wake, ())  # `wake` takes locks, so not here.

    def _close_due(self) -> float | None:
        waits = []
        for shared in self._shared.copy().values():
            if shared.close_at is None:
                continue
            if (wait := shared.close_at - monotonic()) > 0:
                waits.append(wait)
            else:
                shared.close_at = None
                self.close_if_unused(shared)
        return min(waits, default=None)


_pool = _Pool()


class StoreHandle:
    """The key space of the kind that is named. Copies of an adapter share its handle.

    `open` is `lmstore.open`, which this layer cannot import.
    """

    def __init__(self, store: AnyStore | Location, kind: str, open: Open) -> None:
        self._shared: _SharedStore | None = None
        self._owns_store = False
        self._is_closed = False
        if not isinstance(store, str | os.PathLike):
            if not hasattr(store, "_key_space"):
                raise InvalidArgumentError(
                    f"store must be an lmstore.Store or a location, not {type(store).__name__}"
                )
            self.store = store
        elif store == MEMORY:
            self.store, self._owns_store = open(MEMORY), True
        else:
            self._holder = object()
            self._shared = _pool.acquire(store, self._holder, open)
            self._on_drop = weakref.finalize(self, _pool.release_later, self._shared, self._holder)
            self._on_drop.atexit = False
            self.store = self._shared.store
        self._collections = key_space(self.store, kind)

    def check_open(self) -> None:
        if self._is_closed:
            raise _AdapterClosedError("this adapter is closed")

    @property
    def collections(self) -> KeySpace:
        self.check_open()
        return self._collections

    def close(self) -> None:
        """Idempotent. It may wait for a commit, so async code calls it in a thread."""
        self._is_closed = True
        if self._owns_store:
            self.store.close()
        elif self._shared and self._on_drop.detach():
            self._shared.holders.discard(self._holder)
            _pool.close_if_unused(self._shared)

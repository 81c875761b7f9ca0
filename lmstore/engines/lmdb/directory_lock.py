"""Locks on a store's directory, which outlast a compaction, unlike those on its files."""

from __future__ import annotations

import weakref

from lmstore.errors import ConflictError, EngineError
from lmstore.util import platform


class DirectoryLock:
    """Shared by all who have the store open, or exclusive for work that must be done alone.

    A forked child inherits it, so it lasts until both have released it. On Windows it does nothing,
    since there is no journal to remove there, and an open file cannot be replaced.
    """

    def __init__(self, path: str, *, is_exclusive: bool = False) -> None:
        """An exclusive lock is not waited for: it raises `BlockingIOError`."""
        self._descriptors: list[int] = []
        if not platform.IS_WINDOWS:
            # An interrupt may drop this object before the caller has stored it.
            weakref.finalize(self, platform.close_all, self._descriptors).atexit = False
            try:
                descriptor = platform.open_into(self._descriptors, path)
                is_shared = not is_exclusive
                platform.lock_file(descriptor, is_shared=is_shared, may_wait=is_shared)
            except BaseException:
                self.release()
                raise

    @property
    def is_held(self) -> bool:
        return bool(self._descriptors)

    def release(self) -> None:
        platform.close_all(self._descriptors)


class NamespaceLock:
    """Keeps out processes of other PID namespaces. Take it before LMDB opens its lock file.

    LMDB knows a reader by its process id, and the kernel knows the holder of LMDB's mutexes by its
    thread id. Where ids can be equal, one process's exit may free another's slot or write lock.
    """

    def __init__(self) -> None:
        self._descriptors: list[int] = []

    def take(self, path: str) -> None:
        """Lock the directory's byte at this namespace's id, and raise if another byte is locked.

        Two namespaces that race may both be refused, but never both admitted.
        """
        if (byte := platform.pid_namespace()) is None:
            return
        descriptor = platform.open_into(self._descriptors, path)
        if platform.set_descriptor_lock(descriptor, byte, 1) and (
            platform.is_locked(descriptor, 0, byte) or platform.is_locked(descriptor, byte + 1, 0)
        ):
            raise other_namespace_error(path)

    def release(self) -> None:
        platform.close_all(self._descriptors)


def other_namespace_error(path: str) -> EngineError:
    return EngineError(
        f"{path!r} is open in another container, and all processes that share a store must be in "
        "one PID namespace: stop that container first, run this inside it (docker exec), share its "
        "namespace (docker run --pid=container:NAME, or shareProcessNamespace in a Kubernetes "
        "pod), or use PostgreSQL"
    )


def in_use_error(path: str) -> ConflictError:
    return ConflictError(f"{path!r} is open, in this process or another: close it everywhere first")

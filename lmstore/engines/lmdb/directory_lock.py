"""A lock on a store's directory: shared by all who have it open, or exclusive for work done alone.

LMDB's own lock will not do: a process that waited on it would go on to trust a lock file that
describes the data file from before the compaction.
"""

from __future__ import annotations

import os
import sys
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from lmstore.engines.lmdb.directory import LOCK_FILE
from lmstore.errors import ConflictError

# Windows needs no lock, since it refuses to replace a file that is open.
if sys.platform != "win32":
    import fcntl


def _close(descriptors: list[int]) -> None:
    while descriptors:
        next(map(os.close, iter(descriptors.pop, None)))


class DirectoryLock:
    """A forked child inherits it, so it lasts until both have released it.

    Descriptors enter and leave the list through `map`, which runs in C, so an interrupt cannot come
    between a system call and the list's update.
    """

    def __init__(self, path: str, *, is_exclusive: bool = False) -> None:
        """An exclusive lock is not waited for: it raises `BlockingIOError`."""
        self._descriptors: list[int] = []
        if sys.platform != "win32":
            # An interrupt may drop this object before the caller has stored it.
            weakref.finalize(self, _close, self._descriptors).atexit = False
            try:
                self._descriptors.extend(map(os.open, [path], [os.O_RDONLY]))
                mode = fcntl.LOCK_EX | fcntl.LOCK_NB if is_exclusive else fcntl.LOCK_SH
                fcntl.flock(self._descriptors[0], mode)
            except BaseException:
                self.release()
                raise

    @property
    def is_held(self) -> bool:
        return bool(self._descriptors)

    def release(self) -> None:
        _close(self._descriptors)


def in_use_error(path: str) -> ConflictError:
    return ConflictError(f"{path!r} is open, in this process or another: close it everywhere first")


@contextmanager
def exclusive_lock(path: str) -> Iterator[None]:
    """Take the exclusive lock, or raise if the store is open. New openers wait for its release."""
    with ExitStack() as held:
        if sys.platform != "win32":
            descriptor = os.open(path, os.O_RDONLY)
            held.callback(os.close, descriptor)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                held.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # A child's copy too.
                # LMDB's own tools lock only this file. Closing it would drop this process's locks
                # on it, but it has none, since the store is not open here.
                if os.path.exists(lock_file := os.path.join(path, LOCK_FILE)):
                    with open(lock_file, "r+b") as file:
                        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1)
            except BlockingIOError:
                raise in_use_error(path) from None
        yield

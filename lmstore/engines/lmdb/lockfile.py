"""Guards around `lock.mdb`, where LMDB keeps its write lock and the table of readers.

A process that uses the store locks byte 0 of it and, except on Windows, the byte at its process id.
"""

from __future__ import annotations

import os
from contextlib import suppress
from struct import Struct

from lmstore.util import platform

# Shared by all processes. A slot is held for one read. With LMDB's header they fill the file.
READER_SLOTS = 252
_FILE_SIZE = 16384
_SLOT = Struct("Ni0l")  # It starts with a transaction and a process id.
_SLOT_SIZE = 64


def allocate(lock_file: str) -> None:
    """Allocate the file's blocks. LMDB maps it sparse, which ends in SIGBUS on a full disk."""
    platform.allocate(lock_file, _FILE_SIZE)


def is_in_use(lock_file: str) -> bool:
    with suppress(OSError), open(lock_file, "rb", buffering=0) as file:
        return platform.is_locked(file.fileno(), 0)
    return False


def free_a_dead_slot(lock_file: str) -> None:
    """Clear the last slot if its reader is dead. LMDB needs a slot before it can clear any."""
    with open(lock_file, "r+b", buffering=0) as file:
        last = file.seek(-_SLOT_SIZE, os.SEEK_END)
        _, pid = _SLOT.unpack(file.read(_SLOT.size))
        if pid and platform.is_reader_dead(file.fileno(), pid):
            file.seek(last)
            file.write(bytes(_SLOT.size))


class DescriptorLocks:
    """Duplicates LMDB's POSIX locks as open file description (OFD) locks.

    LMDB's own are lost when any code in the process closes the file, as `copytree` does. The
    next process to open the store would then reset the write lock and the readers' table.
    """

    def __init__(self) -> None:
        self._descriptor: int | None = None
        self._pid = 0

    def take(self, lock_file: str) -> None:
        if not platform.IS_WINDOWS:  # There, a lock belongs to its handle already.
            self._pid = pid = os.getpid()
            self._descriptor = descriptor = os.open(lock_file, os.O_RDONLY)
            platform.downgrade_lock(descriptor, pid)  # LMDB's exclusive lock would block ours.
            platform.set_descriptor_lock(descriptor, 0, 1)
            platform.set_descriptor_lock(descriptor, pid, 1)

    def unlock(self) -> None:
        """Call it before LMDB closes: on macOS, only a lone user removes LMDB's semaphores.

        A forked child shares the locks, so it leaves them. The parent cannot rely on closing its
        descriptor, since a child's would keep them held.
        """
        if self._descriptor is not None and self._pid == os.getpid():
            platform.set_descriptor_lock(self._descriptor, 0, 0, is_held=False)

    def close(self) -> None:
        """Call it after LMDB has closed, since this drops LMDB's own locks."""
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)

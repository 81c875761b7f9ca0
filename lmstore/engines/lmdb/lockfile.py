"""Guards around `lock.mdb`, where LMDB keeps its write lock and the table of readers.

A process that uses the store locks byte 0 of it, and the byte at its process id.
"""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from struct import Struct

# Shared by all processes. A slot is held for one read. With LMDB's header they fill the file.
READER_SLOTS = 252
_FILE_SIZE = 16384
_SLOT = Struct("Ni0l")  # It starts with a transaction and a process id.
_SLOT_SIZE = 64
_FLOCK = Struct("hhqqi0q")

IS_LINUX = sys.platform == "linux"
if sys.platform == "linux":
    import fcntl


def allocate(lock_file: str) -> None:
    """Allocate the file's blocks. LMDB maps it sparse, which ends in SIGBUS on a full disk."""
    size = _FILE_SIZE
    with suppress(FileNotFoundError):
        status = os.stat(lock_file)
        if not IS_LINUX or status.st_blocks * 512 >= status.st_size > 0:
            return
        size = status.st_size or size
    if IS_LINUX:
        descriptor = os.open(lock_file, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            os.posix_fallocate(descriptor, 0, size)
        finally:
            os.close(descriptor)


def _is_locked(descriptor: int, byte: int, length: int = 1) -> bool:
    answer = fcntl.fcntl(descriptor, fcntl.F_GETLK, _FLOCK.pack(fcntl.F_WRLCK, 0, byte, length, 0))
    return bool(_FLOCK.unpack(answer)[0] != fcntl.F_UNLCK)


def claim_byte(descriptor: int, byte: int) -> bool:
    """Lock one byte of a file, shared, and return False if anyone has locked another."""
    with suppress(OSError):  # Some sandboxes lack such locks.
        fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, _FLOCK.pack(fcntl.F_RDLCK, 0, byte, 1, 0))
        return not (_is_locked(descriptor, 0, byte) or _is_locked(descriptor, byte + 1, 0))
    return True


def is_in_use(lock_file: str) -> bool:
    with suppress(OSError), open(lock_file, "rb", buffering=0) as file:
        return IS_LINUX and _is_locked(file.fileno(), 0)
    return False


def free_a_dead_slot(lock_file: str) -> None:
    """Clear the last slot if its reader is dead. LMDB needs a slot before it can clear any."""
    with open(lock_file, "r+b", buffering=0) as file:
        last = file.seek(-_SLOT_SIZE, os.SEEK_END)
        _, pid = _SLOT.unpack(file.read(_SLOT.size))
        if IS_LINUX and pid and not _is_locked(file.fileno(), pid):
            os.pwrite(file.fileno(), bytes(_SLOT.size), last)


class DescriptorLocks:
    """Duplicates LMDB's POSIX locks as open file description (OFD) locks.

    LMDB's own are lost when any code in the process closes the file, as `copytree` does. The
    next process to open the store would then reset the write lock and the readers' table.
    """

    def __init__(self) -> None:
        self._descriptor: int | None = None
        self._pid = 0

    def _set(self, descriptor: int, kind: int, byte: int, length: int) -> None:
        with suppress(OSError):  # Some sandboxes lack such locks.
            fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, _FLOCK.pack(kind, 0, byte, length, 0))

    def take(self, lock_file: str) -> None:
        if IS_LINUX:
            self._pid = pid = os.getpid()
            self._descriptor = descriptor = os.open(lock_file, os.O_RDONLY)
            # Downgrade LMDB's exclusive lock, which would block the OFD lock.
            fcntl.lockf(descriptor, fcntl.LOCK_SH, 1, pid)
            self._set(descriptor, fcntl.F_RDLCK, 0, 1)
            self._set(descriptor, fcntl.F_RDLCK, pid, 1)

    def release(self) -> None:
        if (descriptor := self._descriptor) is not None:
            # A forked child shares the locks, so it only closes its descriptor. The parent unlocks
            # explicitly, or a child's descriptor would keep them held.
            if self._pid == os.getpid():
                self._set(descriptor, fcntl.F_UNLCK, 0, 0)
            self._descriptor = None
            os.close(descriptor)

"""The system calls that differ between Linux, macOS and Windows, and what each platform allows.

csrc/core/platform.h has the journal's calls. docs/install.md says what the differences mean to a
user, and which of this code has run.
"""

from __future__ import annotations

import errno
import os
import stat
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from struct import Struct

if sys.platform == "win32":
    import _winapi
    import msvcrt
else:
    import fcntl

IS_LINUX, IS_WINDOWS = sys.platform == "linux", sys.platform == "win32"
HAS_JOURNAL = CAN_REPLACE_OPEN_FILES = not IS_WINDOWS
# Elsewhere an LMDB map only reserves addresses, and the file grows as pages are written.
MAP_SETS_FILE_LENGTH = IS_WINDOWS

_FREED_AT_ONCE, _FREEING_PAUSE = 8 * 2**20, 0.005
_IN_MODIFY = 2
# The fields of `struct flock`. macOS has them in another order, and may have OFD locks though its
# Python was built without their name.
_FLOCK = Struct("qqihh" if sys.platform == "darwin" else "hhqqi0q")
_MACOS_OFD_SETLK = 90
_WIN32_ERRNOS = {
    5: errno.EACCES,
    8: errno.ENOMEM,
    19: errno.EROFS,
    39: errno.ENOSPC,
    112: errno.ENOSPC,
    223: errno.EFBIG,
    1295: errno.EDQUOT,
}
_WIN32_NO_SUCH_PROCESS, _MUTEX_WAIT_MILLISECONDS = 87, 100


# Files


def open_into(descriptors: list[int], path: str) -> int:
    """Open a path for reading, append its descriptor to the list, and return it.

    `map` does both in C, so a KeyboardInterrupt cannot come between them and leak the descriptor.
    """
    descriptors.extend(map(os.open, [path], [os.O_RDONLY]))
    return descriptors[-1]


def close_all(descriptors: list[int]) -> None:
    """Empty the list. As in `open_into`, each descriptor is removed and closed in one step."""
    while descriptors:
        next(map(os.close, iter(descriptors.pop, None)))


def flush_file(descriptor: int, *, is_data_only: bool = False) -> None:
    """Put a file on stable storage. On macOS, `os.fsync` leaves it in the disk's cache."""
    if sys.platform == "darwin":
        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
        except OSError as error:
            if error.errno != errno.ENOTSUP:  # As on a network share, which an export may go to.
                raise
    elif sys.platform == "linux" and is_data_only:
        os.fdatasync(descriptor)
        return
    os.fsync(descriptor)


def sync_directory(path: str) -> None:
    """Put a directory's names on stable storage. On Windows, `os.open` refuses a directory."""
    if sys.platform != "win32":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            flush_file(descriptor)
        finally:
            os.close(descriptor)


def copy_access(name: str, descriptor: int) -> None:
    """Give a new file the owner and the mode of another, since the store may be another user's."""
    if sys.platform != "win32":
        status = os.stat(name)
        if (os.geteuid(), os.getegid()) != (status.st_uid, status.st_gid):
            os.fchown(descriptor, status.st_uid, status.st_gid)
        os.fchmod(descriptor, stat.S_IMODE(status.st_mode))


def copy_owner(name: str, new: str) -> None:
    if sys.platform != "win32":
        with suppress(OSError):
            owner = os.stat(name)
            os.lchown(new, owner.st_uid, owner.st_gid)


def allocate(name: str, new_size: int) -> None:
    """On Linux, give a file all its blocks. One that is missing or empty gets `new_size` bytes."""
    if sys.platform == "linux":
        size = new_size
        with suppress(FileNotFoundError):
            status = os.stat(name)
            if status.st_blocks * 512 >= status.st_size > 0:
                return
            size = status.st_size or size
        descriptor = os.open(name, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            os.posix_fallocate(descriptor, 0, size)
        finally:
            os.close(descriptor)


def free_bytes(path: str) -> int:
    if sys.platform == "win32":
        from shutil import disk_usage

        return disk_usage(path).free
    disk = os.statvfs(path)
    return disk.f_bavail * disk.f_frsize


def close_old_file(descriptor: int) -> None:
    """The last user of a deleted file frees it in steps: all at once stalls others' flushes."""
    try:
        if sys.platform == "linux" and not (status := os.fstat(descriptor)).st_nlink:
            time.sleep(_FREEING_PAUSE * (1 + os.urandom(1)[0] / 32))  # Others are closing it too.
            # Linux grants this lease only if nobody else has the file open or mapped.
            fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_WRLCK)
            fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
            for size in range(status.st_size - _FREED_AT_ONCE, 0, -_FREED_AT_ONCE):
                os.ftruncate(descriptor, size)
                time.sleep(_FREEING_PAUSE)
    except OSError:
        pass
    finally:
        os.close(descriptor)


def errno_of(lmdb_code: int) -> int:
    """On Windows, LMDB reports a failed system call by its Win32 code."""
    return _WIN32_ERRNOS.get(lmdb_code, lmdb_code) if IS_WINDOWS else lmdb_code


# Locks on a whole file or directory


def lock_file(descriptor: int, *, is_shared: bool = False, may_wait: bool = True) -> None:
    """Take a `flock`, or raise `BlockingIOError`. Windows has none, so this does nothing there."""
    if sys.platform != "win32":
        mode = fcntl.LOCK_SH if is_shared else fcntl.LOCK_EX
        fcntl.flock(descriptor, mode if may_wait else mode | fcntl.LOCK_NB)


def unlock_file(descriptor: int) -> None:
    """Closing is not enough, since a forked child may have the descriptor too."""
    if sys.platform != "win32":
        fcntl.flock(descriptor, fcntl.LOCK_UN)


@contextmanager
def path_lock(
    path: str,
    *,
    is_shared: bool = False,
    may_wait: bool = True,
    create: Callable[[], object] | None = None,
) -> Iterator[None]:
    """Lock the file or directory that is at `path`, which a holder may replace or remove.

    `create` makes it if it is missing. A kill frees the lock. On Windows it is never shared.
    """
    if sys.platform == "win32":
        with _named_mutex(path, may_wait):
            if create:
                create()
            yield
        return
    while True:
        if create:
            create()
        descriptors: list[int] = []
        try:
            try:
                descriptor = open_into(descriptors, path)
                lock_file(descriptor, is_shared=is_shared, may_wait=may_wait)
                is_current = os.path.samestat(os.fstat(descriptor), os.stat(path))
            except FileNotFoundError:
                if not create:
                    raise
                is_current = False
            if is_current:
                yield
            _release(descriptors)
        except BaseException:
            _release(descriptors)  # A `finally` would not cover an interrupt in itself.
            raise
        if is_current:
            return


def _release(descriptors: list[int]) -> None:
    if descriptors:
        unlock_file(descriptors[0])
        close_all(descriptors)


if sys.platform == "win32":

    @contextmanager
    def _named_mutex(path: str, may_wait: bool) -> Iterator[None]:
        """A lock on the file itself would keep it open, and so keep it from being replaced."""
        import ctypes

        folder, name = os.path.split(path)
        status = os.stat(folder or os.curdir)
        kernel = ctypes.WinDLL("kernel32", use_last_error=True)
        kernel.CreateMutexW.restype = ctypes.c_void_p
        mutex_name = f"Global\\lmstore-{status.st_dev}-{status.st_ino}-{name.lower()[:128]}"
        if not (mutex := kernel.CreateMutexW(None, False, mutex_name)):
            raise ctypes.WinError(ctypes.get_last_error())
        try:
            pause = _MUTEX_WAIT_MILLISECONDS * may_wait  # Ctrl-C is seen between two waits.
            while _winapi.WaitForSingleObject(mutex, pause) == _winapi.WAIT_TIMEOUT:
                if not may_wait:
                    raise BlockingIOError(errno.EAGAIN, "another process holds the lock", path)
            yield
        finally:
            kernel.ReleaseMutex(ctypes.c_void_p(mutex))  # It does nothing unless this is the owner.
            _winapi.CloseHandle(mutex)


# Locks on bytes. A length of 0 reaches past the end of any file.


def _flock_record(kind: int, byte: int, length: int) -> bytes:
    if sys.platform == "darwin":
        return _FLOCK.pack(byte, length, 0, kind, os.SEEK_SET)
    return _FLOCK.pack(kind, os.SEEK_SET, byte, length, 0)


def is_locked(descriptor: int, byte: int, length: int = 1) -> bool:
    """Return whether another process has locked any of these bytes."""
    if sys.platform == "win32":
        os.lseek(descriptor, byte, os.SEEK_SET)
        try:
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, length)
        except PermissionError:
            return True
        msvcrt.locking(descriptor, msvcrt.LK_UNLCK, length)
        return False
    answer = fcntl.fcntl(descriptor, fcntl.F_GETLK, _flock_record(fcntl.F_WRLCK, byte, length))
    return bool(_FLOCK.unpack(answer)[3 if sys.platform == "darwin" else 0] != fcntl.F_UNLCK)


def set_descriptor_lock(descriptor: int, byte: int, length: int, *, is_held: bool = True) -> bool:
    """Take or free a shared open file description (OFD) lock, which no other close can drop.

    Return False if there are no such locks, as in some sandboxes.
    """
    if sys.platform == "linux" or sys.platform == "darwin":
        command = fcntl.F_OFD_SETLK if sys.platform == "linux" else _MACOS_OFD_SETLK
        record = _flock_record(fcntl.F_RDLCK if is_held else fcntl.F_UNLCK, byte, length)
        with suppress(OSError):
            fcntl.fcntl(descriptor, command, record)
            return True
    return False


def downgrade_lock(descriptor: int, byte: int) -> None:
    """Make this process's POSIX lock on a byte a shared one."""
    if sys.platform != "win32":
        fcntl.lockf(descriptor, fcntl.LOCK_SH, 1, byte)


# Processes


def has_exited(pid: int) -> bool:
    try:
        if sys.platform == "win32":  # There, `os.kill` would end the process.
            process = _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, pid)
            try:
                return _winapi.WaitForSingleObject(process, 0) == _winapi.WAIT_OBJECT_0
            finally:
                _winapi.CloseHandle(process)
        os.kill(pid, 0)
    except OSError as error:
        is_unknown = getattr(error, "winerror", None) == _WIN32_NO_SUCH_PROCESS
        return is_unknown or isinstance(error, ProcessLookupError)
    return False


def is_reader_dead(lock_descriptor: int, pid: int) -> bool:
    """Ask as LMDB does. Except on Windows, a reader locks the lock file's byte at its own id."""
    return has_exited(pid) if IS_WINDOWS else not is_locked(lock_descriptor, pid)


def pid_namespace() -> int | None:
    with suppress(OSError):
        return os.stat("/proc/self/ns/pid").st_ino if IS_LINUX else None
    return None


def open_descriptors() -> list[int]:
    return [] if IS_WINDOWS else list(map(int, os.listdir("/dev/fd")))


# Waiting


def can_poll() -> bool:
    """Return whether one call can wait for both a socket and a pipe."""
    import select

    return hasattr(select, "poll")


def wait_for_socket(socket: int, seconds: float | None, *, or_writable: bool) -> bool:
    """Return False if `seconds` pass before it is readable, or has failed."""
    import select

    # `select` comes second, because outside Windows it refuses a descriptor above 1023.
    if sys.platform != "win32" and hasattr(select, "poll"):
        poll = select.poll()
        poll.register(socket, select.POLLIN | select.POLLOUT * or_writable)
        return bool(poll.poll(seconds and seconds * 1000))
    return any(select.select([socket], [socket] * or_writable, [socket], seconds))


def watch_writes(directory: str) -> int | None:
    """Return a descriptor that a write to a file in the directory makes readable, if one exists."""
    if sys.platform == "linux":
        with suppress(ImportError, OSError, AttributeError):
            import ctypes

            libc = ctypes.CDLL(None)
            descriptor: int = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
            if descriptor >= 0:  # A user may have only so many.
                if libc.inotify_add_watch(descriptor, os.fsencode(directory), _IN_MODIFY) >= 0:
                    return descriptor
                os.close(descriptor)
    return None

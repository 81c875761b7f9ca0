"""Translates the errors of LMDB and of the operating system into lmstore's."""

from __future__ import annotations

import errno
import os
from typing import NoReturn

import lmdb

from lmstore.engines.lmdb.directory import DATA_FILE
from lmstore.engines.lmdb.directory_lock import other_namespace_error
from lmstore.errors import (
    CorruptError,
    EngineError,
    IncompatibleFormatError,
    LMStoreError,
    ReadOnlyError,
    StoreFullError,
    reentry_error,
)
from lmstore.util.platform import errno_of

_NO_ROOM = {
    errno.ENOSPC: "the disk that holds {!r} is full",
    errno.EDQUOT: "the disk quota for {!r} is used up",
    errno.EFBIG: "{!r} has reached the limit on file size (ulimit -f, or the filesystem's)",
}
# With the calls that lmstore makes, only damaged pages raise these.
_DAMAGE = (
    lmdb.BadTxnError,
    lmdb.CorruptedError,
    lmdb.CursorFullError,
    lmdb.IncompatibleError,
    lmdb.InvalidError,
    lmdb.PageFullError,
    lmdb.PageNotFoundError,
)
_PROBE_SIZE = 2**20


def _cause_of_eio(path: str) -> int | None:
    """LMDB reports a short write as EIO. Write at the same offset of another file to learn why."""
    from tempfile import TemporaryFile

    try:
        with TemporaryFile(dir=path) as probe:
            probe.seek(os.path.getsize(os.path.join(path, DATA_FILE)))
            probe.write(bytes(_PROBE_SIZE))
    except OSError as error:
        return error.errno
    return errno.EIO


def translate(error: Exception, path: str) -> LMStoreError:
    if isinstance(error, LMStoreError):
        return error
    code = error.errno if isinstance(error, OSError) else errno_of(getattr(error, "code", 0))
    if code == errno.EIO and isinstance(error, lmdb.Error):
        code = _cause_of_eio(path)
    if code in _NO_ROOM:
        return StoreFullError(_NO_ROOM[code].format(path))
    if code == errno.EROFS:
        return ReadOnlyError(f"{path!r} is on a read-only filesystem")
    if isinstance(error, lmdb.VersionMismatchError):
        return IncompatibleFormatError(f"another version of LMDB uses {path!r}: {error}")
    if isinstance(error, _DAMAGE):
        return CorruptError(f"LMDB's pages in {path!r} are damaged: {error}")
    if code == errno.ENOMEM and isinstance(error, lmdb.Error):
        return out_of_addresses(path)
    if code == errno.EBUSY and isinstance(error, lmdb.Error):
        return reentry_error()  # This thread already has a write transaction.
    if isinstance(error, lmdb.LockError):
        return other_namespace_error(path)  # Another process has this one's id.
    if code == errno.EACCES and type(error) is lmdb.Error:  # LMDB takes Win32's code for EIO.
        error = OSError(code, os.strerror(code))
    return EngineError(f"cannot use the store at {path!r}: {error}")


def raise_from_journal(error: OSError, path: str) -> NoReturn:
    """Translate a failed system call. Any other error, such as a signal handler's, stays."""
    if error.errno is None:
        raise error
    raise translate(error, path) from None


def out_of_addresses(path: str) -> EngineError:
    return EngineError(f"there is too little memory or address space (ulimit -v) to map {path!r}")

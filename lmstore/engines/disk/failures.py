"""LMDB's and the operating system's errors, as lmstore's."""

from __future__ import annotations

import errno

import lmdb

from lmstore.errors import (
    CorruptError,
    EngineError,
    IncompatibleFormatError,
    LMStoreError,
    StoreFullError,
)


def translate(error: Exception, path: str) -> LMStoreError:
    if isinstance(error, LMStoreError):
        return error
    if isinstance(error, lmdb.InvalidError | lmdb.VersionMismatchError):
        return IncompatibleFormatError(f"{path!r} does not hold an lmstore's data file: {error}")
    if isinstance(error, lmdb.CorruptedError | lmdb.PageNotFoundError):
        return CorruptError(f"LMDB's pages in {path!r} are damaged: {error}")
    if isinstance(error, lmdb.DiskError) or getattr(error, "errno", None) == errno.ENOSPC:
        return StoreFullError(f"the disk that holds {path!r} is full")
    return EngineError(f"cannot use the store at {path!r}: {error}")

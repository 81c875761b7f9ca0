"""Errors of the server or its connection, and their translation into lmstore's."""

from __future__ import annotations

from lmstore.engines.base import UnavailableError
from lmstore.errors import CorruptError, EngineError, LMStoreError, ReadOnlyError, StoreFullError

# SQLSTATE codes.
CONNECTION_LOST = "08006"
COMMIT_UNCONFIRMED = "08007"
READ_ONLY = "25006"
LOCK_TIMED_OUT = "55P03"
OUT_OF_LOCKS = "53200"
CANCELLED = "57014"  # By statement_timeout or pg_cancel_backend.
MAY_HAVE_COMMITTED = (CONNECTION_LOST, COMMIT_UNCONFIRMED)
_ROLLED_BACK = ("40001", "40P01", LOCK_TIMED_OUT, OUT_OF_LOCKS, CANCELLED)
_NOT_PERMITTED = "42501"
_DISK_FULL = "53100"
_DAMAGED = ("XX001", "XX002")


class NoPrimaryError(ReadOnlyError, UnavailableError):
    """The server is read-only and no other took its place in time. Buffered writes stay queued."""


class Failure(Exception):
    """Never leaves the engine. It is no `LMStoreError`, so no handler for those catches it."""

    def __init__(self, cause: object, code: str = CONNECTION_LOST) -> None:
        super().__init__(" ".join(str(cause).split()))
        self.code = code
        self.is_final = False

    @property
    def is_transient(self) -> bool:
        return not self.is_final and self.code in (*MAY_HAVE_COMMITTED, *_ROLLED_BACK)

    def as_error(self, location: str, *, is_write: bool) -> LMStoreError:
        if is_write and self.code in (READ_ONLY, _NOT_PERMITTED):
            return ReadOnlyError(f"cannot write to {location}: {self}")
        if self.code == _DISK_FULL:
            return StoreFullError(f"the disk of {location} is full: {self}")
        if self.code in _DAMAGED:
            return CorruptError(f"PostgreSQL's pages of {location} are damaged: {self}")
        return EngineError(f"cannot use the store at {location}: {self}")

"""A lock on a store's directory: shared by all who have it open, exclusive for a compaction.

LMDB's own lock cannot serve. Whoever waited on it would trust a lock file that describes the
data file from before the compaction.
"""

from __future__ import annotations

import os
import sys

from lmstore.errors import ConflictError


class Presence:
    """A forked child shares the lock, so it lasts until both have released it.

    Windows needs none, since it refuses to replace a file that is open.
    """

    def __init__(self, path: str, *, is_alone: bool = False) -> None:
        self._descriptors: list[int] = []
        if sys.platform == "win32":
            return
        import fcntl

        self._descriptors.append(descriptor := os.open(path, os.O_RDONLY))
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if is_alone else fcntl.LOCK_SH)
        except BaseException as error:
            self.release()
            if isinstance(error, BlockingIOError):
                raise ConflictError(
                    f"{path!r} is open, in this process or another: close it everywhere first"
                ) from None
            raise

    def release(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.pop())

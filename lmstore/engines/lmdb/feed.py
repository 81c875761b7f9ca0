"""A directory's commits, read from its journal. Writers do nothing for it.

Linux says when a file of the store is written. Anywhere else, the journal is polled.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from lmstore.codec.framing import Journal
from lmstore.engines.feed import MAX_REPORTED_ROWS, Topics, topics_of
from lmstore.engines.lmdb.overlay import OverlayReader, changed_rows
from lmstore.util.platform import watch_writes
from lmstore.util.settings import settings

_FIRST_PAUSE, _BACKOFF = 0.001, 4


def _position(rows: Any) -> tuple[object, int, Journal | None]:
    """Return a snapshot's LMDB commit, how far it reaches in the journal, and that journal."""
    if isinstance(rows, OverlayReader):
        return _position(rows.base)[0], rows.journal.end, rows.journal
    # A compacted file counts its commits anew, and has other handles for its tables.
    return (rows.databases, rows.txn.id()), 0, None


class DirectoryFeed:
    def __init__(self, directory: str, read: Callable[[Callable[[Any], Any]], Any]) -> None:
        self._read_snapshot = read
        self._lmdb_commit: object = None
        self._end = -1
        self.descriptor = watch_writes(directory)
        self.pause = settings.directory_poll_interval

    def read(self) -> Topics:
        if self.descriptor is not None:
            # A commit becomes visible a moment after its last write, so look again after each.
            self.pause = min(self.pause * _BACKOFF, settings.missed_commit_interval)
            with suppress(BlockingIOError):
                os.read(self.descriptor, 2**14)
                self.pause = _FIRST_PAUSE
        last_commit, since = self._lmdb_commit, self._end
        self._lmdb_commit, self._end, journal = self._read_snapshot(_position)
        if self._lmdb_commit != last_commit:
            return None  # LMDB does not record which rows a commit changed.
        if journal is None or self._end <= since:
            return set()
        return topics_of(changed_rows(journal, since, self._end, MAX_REPORTED_ROWS + 1))

    def close(self) -> None:
        descriptor, self.descriptor = self.descriptor, None
        if descriptor is not None:
            os.close(descriptor)

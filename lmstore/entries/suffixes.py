"""The suffixes of appended ids: a sequence number, then a serial number.

A durable append takes its sequence number at commit, so id order is commit order. A buffered one
returns its id before the commit, so it uses the last committed number, with a random serial.
"""

from __future__ import annotations

import os
import threading

from lmstore.codec.keys import count_up
from lmstore.db.database import Database
from lmstore.util.forking import ForkAware

SUFFIX_SIZE = 28
_LEAST_RANDOM_SERIAL = 1 << 54  # Above any serial of a durable append.


def make_keys(prefix: bytes, sequence: int, first_serial: int, count: int) -> list[bytes]:
    return count_up(b"%b%014x%014x" % (prefix, sequence, first_serial), count)


class BufferedSuffixes(ForkAware):
    """Gives rising suffixes to the buffered appends of one store in one process."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self.after_fork_in_child()
        self.watch_forks()

    def after_fork_in_child(self) -> None:
        self._lock = threading.RLock()
        self._sequence = self._commits_seen = -1
        self._serial = 0

    def take(self, count: int) -> tuple[int, int]:
        """Return a sequence number and the first of `count` serials."""
        db, commit_queue = self._db, self._db.commit_queue
        db.check_writable()
        sequence, commits = self._sequence, commit_queue.commits
        if not commit_queue.queue or commits != self._commits_seen:
            sequence = db.engine.read(lambda rows: rows.last_sequence())
        with self._lock:
            if sequence > self._sequence:
                self._sequence = sequence
                self._serial = _LEAST_RANDOM_SERIAL + (int.from_bytes(os.urandom(7), "big") >> 1)
            self._commits_seen = commits
            self._serial += count
            return self._sequence, self._serial - count

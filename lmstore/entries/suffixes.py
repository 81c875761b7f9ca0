"""The suffixes of appended ids: a number from the store's counter, then a serial.

A durable append takes its number at commit, which makes id order commit order. A buffered one
must know its id sooner, so it shares the last committed number, with a random serial.
"""

from __future__ import annotations

import os
import threading

from lmstore.backend import Backend
from lmstore.codec.keys import count_up
from lmstore.forking import ForkAware

SUFFIX_SIZE = 28
_LEAST_RANDOM_SERIAL = 1 << 54  # Above any serial of a durable append.


def make_keys(prefix: bytes, number: int, first_serial: int, count: int) -> list[bytes]:
    return count_up(b"%b%014x%014x" % (prefix, number, first_serial), count)


class BufferedSuffixes(ForkAware):
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.after_fork_in_child()
        self.watch_forks()

    def after_fork_in_child(self) -> None:
        self._lock = threading.RLock()
        self._number = self._commits_seen = -1
        self._serial = 0

    def take(self, count: int) -> tuple[int, int]:
        """Return a number and the first of `count` serials."""
        backend, writer = self._backend, self._backend.writer
        backend.check_writable()
        number, commits = self._number, writer.commits
        if not writer.queue or commits != self._commits_seen:
            number = backend.engine.read(lambda rows: rows.last_number())
        with self._lock:
            if number > self._number:
                self._number = number
                self._serial = _LEAST_RANDOM_SERIAL + (int.from_bytes(os.urandom(7), "big") >> 1)
            self._commits_seen = commits
            self._serial += count
            return self._number, self._serial - count

"""The suffixes of appended ids: a number from the store's counter, then a serial.

A durable append takes its number at commit, which makes id order commit order. A buffered one
must know its id sooner, so it shares the last committed number, with a random serial.
"""

from __future__ import annotations

import os
import threading

from lmstore.backend import Backend
from lmstore.forking import ForkAware

SUFFIX_SIZE = 28
_LEAST_RANDOM_SERIAL = 1 << 54  # Above any serial of a durable append.


def make_ids(prefix: str, number: int, first_serial: int, count: int) -> list[str]:
    stem = f"{prefix}{number:014x}"
    serials = range(first_serial + (1 << 56), first_serial + (1 << 56) + count)
    # The added bit pads `hex`, which is twice as fast as a format.
    return [stem + hex(serial)[3:] for serial in serials]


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
        number = self._number
        if not writer.queue or writer.commits != self._commits_seen:
            commits = writer.commits
            number = backend.engine.read(lambda rows: rows.last_number())
        else:
            commits = self._commits_seen
        with self._lock:
            if number > self._number:
                self._number = number
                self._serial = _LEAST_RANDOM_SERIAL + (int.from_bytes(os.urandom(7), "big") >> 1)
            self._commits_seen = commits
            self._serial += count
            return self._number, self._serial - count

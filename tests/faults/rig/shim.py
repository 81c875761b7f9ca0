"""Controls shim.c, inside an interpreter that was started under the `shimmed` fixture."""

import ctypes
import os
import struct
from typing import NamedTuple

COMMIT_POINTS = ["before pages", "amid pages", "before flush", "before header", "after header"]
CREATION_POINTS = [*COMMIT_POINTS, "before rename", "after rename", "before map"]

WRITE, FLUSHED_WRITE, FLUSH, RENAME, DIRECTORY_FLUSH, MARK = b"WSFRDM"
_HEAD = struct.Struct("qqq")


def arm(point, *, passes=0, signal=0, errno=0):
    """Strike once at `point`, after it was passed so often. "amid pages" is a short write."""
    ctypes.CDLL(None).shim_arm(point.encode(), passes, int(signal), errno)


def limit(size):
    """Refuse with ENOSPC to write a data file past `size`, until it is -1."""
    ctypes.CDLL(None).shim_limit(ctypes.c_long(size))


class Event(NamedTuple):
    kind: int
    offset: int
    content: bytes


class Journal:
    """The events on a data file, in order, with the program's own marks between them."""

    def __init__(self, path):
        self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        ctypes.CDLL(None).shim_record(self._descriptor)

    def mark(self, name, number):
        os.write(self._descriptor, _HEAD.pack(MARK, number, len(name)) + name.encode())


def read_journal(path):
    events = []
    with open(path, "rb") as journal:
        while head := journal.read(_HEAD.size):
            kind, offset, size = _HEAD.unpack(head)
            events.append(Event(kind, offset, journal.read(size)))
    return events

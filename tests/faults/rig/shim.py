"""Controls shim.c, inside an interpreter that was started under the `shimmed` fixture."""

import ctypes
import os
import struct
from typing import NamedTuple

COMMIT_POINTS = ["before pages", "amid pages", "before flush", "before header", "after header"]
CREATION_POINTS = [*COMMIT_POINTS, "before rename", "after rename", "before map"]
APPEND_POINTS = ["before record", "amid record", "before journal flush", "before end mark"]
APPLY_POINTS = ["before closing mark", *COMMIT_POINTS, "before reset"]

WRITE, FLUSHED_WRITE, FLUSH_BEGINS, FLUSH_ENDS = b"WSBF"
CREATE, RENAME, UNLINK, DIRECTORY_FLUSH, MARK = b"CRUDM"
FILES = [None, "data.mdb", "journal", "copy"]
_HEAD = struct.Struct("qqqq")


def arm(point, *, passes=0, signal=0, errno=0):
    """Strike once at `point`, after it was passed so often. An "amid" point is a short write."""
    ctypes.CDLL(None).shim_arm(point.encode(), passes, int(signal), errno)


def has_struck():
    return bool(ctypes.CDLL(None).shim_has_struck())


def limit(size):
    """Refuse with ENOSPC to write a data file past `size`, until it is -1."""
    ctypes.CDLL(None).shim_limit(ctypes.c_long(size))


def skip_journal_flushes():
    ctypes.CDLL(None).shim_skip_journal_flushes()


class Event(NamedTuple):
    kind: int
    file: str | None
    number: int  # A write's offset, a flush's thread, or a mark's number.
    content: bytes


class EventLog:
    """The events on a store's files, in order, with the program's own marks between them."""

    def __init__(self, path):
        self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        ctypes.CDLL(None).shim_record(self._descriptor)

    def mark(self, name, number):
        os.write(self._descriptor, _HEAD.pack(MARK, 0, number, len(name)) + name.encode())


def read_events(path):
    events = []
    with open(path, "rb") as log:
        while head := log.read(_HEAD.size):
            kind, file, number, size = _HEAD.unpack(head)
            events.append(Event(kind, FILES[file], number, log.read(size)))
    return events

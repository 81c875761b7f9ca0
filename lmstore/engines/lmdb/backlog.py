"""The commits that a replica still lacks, once they have left the journal.

While a store has a replica, each epoch has a random *backlog id* in LMDB. The commit that ends an
epoch first writes a file under that id, with the epoch's records, its own changes and the next id.
A file counts only if that next id was committed, so a failed commit leaves nothing to undo.

No file is flushed, and a writer that cannot keep one drops the whole backlog. Either way the
shipper finds a gap and sends a snapshot, so no write waits or fails for the replica's sake.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from struct import Struct
from typing import Any, NamedTuple

from lmstore.codec.framing import Journal, check_record, frame
from lmstore.engines.base import TABLES, RowChanges, local_now
from lmstore.engines.lmdb.directory import DATA_FILE, owner_only
from lmstore.engines.lmdb.rows import EPOCH_KEY, REPLICA_FOLDER, STAMP_TABLE, parse_epoch_record
from lmstore.errors import CorruptError
from lmstore.util.platform import copy_access
from lmstore.util.settings import settings

_SUFFIX = ".backlog"
_ID = Struct(">Q8s")  # The bytes written to the backlog so far, and random ones.
_RECORD_HEADER = Struct(">8xI20x")  # A journal record's. Only the body's size is used.
_CHANGE, _DELETED = Struct(">BHI"), 2**32 - 1
_TIME_SIZE, _DISK_BLOCK = 8, 4096
_CHECKS_PER_BOUND = 64

Change = tuple[int, bytes, bytes | None]  # A table's number, a key, and a record or None.


def encode_change(table: int, key: bytes, record: bytes | None) -> bytes:
    size = _DELETED if record is None else len(record)
    return b"".join((_CHANGE.pack(table, len(key), size), key, record or b""))


def changes_in(commit: bytes) -> Iterator[Change]:
    at, last, unpack = 0, len(commit) - _CHANGE.size, _CHANGE.unpack_from
    while at <= last:
        table, key_size, size = unpack(commit, at)
        at += _CHANGE.size + key_size
        key = commit[at - key_size : at]
        if size == _DELETED:
            yield table, key, None
        else:
            yield table, key, commit[at : (at := at + size)]
    if at != len(commit):
        raise CorruptError("a commit's last change is cut off")


def stamp(time: int) -> bytes:
    return encode_change(STAMP_TABLE, time.to_bytes(_TIME_SIZE, "big"), None)


def time_of(commit: bytes) -> int:
    return int.from_bytes(commit[-_TIME_SIZE:], "big")


def _bodies(records: bytes, at: int = 0) -> Iterator[bytes]:
    while (start := at + _RECORD_HEADER.size) <= len(records):
        at = start + _RECORD_HEADER.unpack_from(records, at)[0]
        yield records[start:at]
    if at != len(records):
        raise CorruptError("the last record of an epoch is cut off")


class ChangeLog(bytearray):
    """The changes of a commit that goes straight to LMDB. It stops growing past the bound."""

    def add(self, table: str, changes: RowChanges) -> None:
        if len(self) <= settings.backlog_size:
            number = TABLES.index(table)
            self.extend(b"".join([encode_change(number, *row) for row in changes.items()]))


def _name(path: str, backlog_id: bytes) -> str:
    return os.path.join(path, REPLICA_FOLDER, backlog_id.hex() + _SUFFIX)


def _files(path: str) -> list[str]:
    folder = os.path.join(path, REPLICA_FOLDER)
    with suppress(FileNotFoundError):
        return [os.path.join(folder, name) for name in os.listdir(folder) if name.endswith(_SUFFIX)]
    return []


def trim(path: str, before: bytes | None = None) -> None:
    """Delete the files of the epochs before one, or all of them."""
    for name in _files(path):
        if before is None or name < _name(path, before):
            with suppress(FileNotFoundError):
                os.unlink(name)


def first_id() -> bytes:
    return _ID.pack(0, os.urandom(8))


def extend(path: str, backlog_id: bytes, epoch: Journal, log: ChangeLog | None) -> bytes:
    """Keep an epoch and the commit that ends it. Return the next id, or none to end the backlog."""
    parts: list[bytes | bytearray] = [epoch.records(0, epoch.end)]
    if log is not None:
        last = stamp(local_now())
        parts += _RECORD_HEADER.pack(min(len(log) + len(last), _DELETED)), log, last
    size, before = sum(map(len, parts)) + _DISK_BLOCK, _ID.unpack(backlog_id)[0]
    following = _ID.pack(before + size, os.urandom(8))
    step = settings.backlog_size // _CHECKS_PER_BOUND + 1  # Measuring it lists the folder.
    with suppress(OSError):
        if before // step == (before + size) // step or _has_room(path, backlog_id, size):
            with open(_name(path, backlog_id), "wb", opener=owner_only) as file:
                copy_access(os.path.join(path, DATA_FILE), file.fileno())
                file.write(frame(backlog_id, b"".join([following, *parts])))
            return following
    with suppress(OSError):
        trim(path)
    return b""


def _has_room(path: str, backlog_id: bytes, added: int) -> bool:
    """The backlog stays within its bound, and never takes more of the disk than it leaves."""
    oldest = os.path.basename(min(_files(path), default=_name(path, backlog_id)))
    kept: int = _ID.unpack(backlog_id)[0] - int(oldest[:16], 16)  # A name is an id in hex.
    return kept + added <= min(settings.backlog_size, shutil.disk_usage(path).free)


class Position(NamedTuple):
    """A place between two commits. `check` is the epoch's last bytes before it: a time."""

    backlog_id: bytes
    offset: int
    check: bytes


class LogEnd:
    """The position after the last commit that a snapshot has. It stays valid after the read."""

    def __init__(self, rows: Any) -> None:
        self._journal: Journal | None = getattr(rows, "journal", None)
        record = (rows.base if self._journal else rows).get_own(EPOCH_KEY)
        if record is None:
            raise CorruptError("the record of the journal's epoch is missing")
        self._earlier_commits, _, _, backlog_id = parse_epoch_record(record)
        end = rows.journal_end if self._journal else 0
        check = self._journal.records(end - _TIME_SIZE, end) if self._journal else b""
        self.position = Position(backlog_id, end, check)
        self.sequence: int = rows.last_sequence()

    @cached_property
    def records(self) -> bytes:
        return self._journal.records(0, self.position.offset) if self._journal else b""

    def count_commits(self) -> int:
        return self._earlier_commits + sum(1 for _ in _bodies(self.records))


def read(path: str, since: Position, log_end: LogEnd) -> tuple[list[bytes], Position] | None:
    """Return a segment's worth of commits, and the position after them; or None at a gap."""
    commits: list[bytes] = []
    size, last_id = 0, log_end.position.backlog_id
    if not last_id or not since.backlog_id:
        return None
    while size < settings.segment_size:
        if since.backlog_id == last_id:
            records, following = log_end.records, log_end.position
        else:
            try:
                with open(_name(path, since.backlog_id), "rb") as file:
                    content = file.read()
            except FileNotFoundError:
                return None
            if check_record(since.backlog_id, content):
                return None
            records, next_id = content[1 + _ID.size : -4], content[1 : 1 + _ID.size]
            if next_id <= since.backlog_id:  # Ids only grow, so this chain could be a loop.
                return None
            if next_id != last_id and not os.path.exists(_name(path, next_id)):
                return None
            following = Position(next_id, 0, b"")
        if records[max(since.offset - _TIME_SIZE, 0) : since.offset] != since.check:
            return None
        try:
            commits += filter(None, _bodies(records, since.offset))
        except CorruptError:
            return None
        size, since = size + len(records) - since.offset, following
        if since == log_end.position:
            break
    return commits, since

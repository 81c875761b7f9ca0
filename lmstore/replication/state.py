"""What a store knows of its replica, in a folder of its directory, and the lock on that folder.

It is kept outside the data file, so a compaction leaves it alone and no backup carries it.
"""

from __future__ import annotations

import os
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from typing import Any, NamedTuple

from lmstore.codec.framing import frame, pack_fields, unframe, unpack_fields
from lmstore.codec.public_names import publish
from lmstore.engines.base import Engine
from lmstore.engines.lmdb.backlog import LogEnd, Position
from lmstore.engines.lmdb.directory import replace_file
from lmstore.engines.lmdb.rows import REPLICA_FOLDER
from lmstore.errors import CorruptError, EngineError, IncompatibleFormatError
from lmstore.util.forking import ForkAware
from lmstore.util.platform import (
    IS_WINDOWS,
    close_all,
    copy_access,
    lock_file,
    sync_directory,
    unlock_file,
)

_STATE_FILE, _STATE_KEY = "state", b"lmstore:replica"
UNIX_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
DAY = 86_400 * 10**6
NOWHERE = Position(b"", 0, b"")


class Header(NamedTuple):
    """What a segment says of itself. Times are in microseconds. The default precedes the first."""

    number: int = 0
    previous: bytes = b""  # The digest of the segment before.
    time: int = 0  # Every commit that was acknowledged by then is in it, or before it.
    sequence: int = 0  # The store's counter.
    base: int = 0  # The segment that starts the newest complete snapshot,
    base_time: int = 0  # and when that was completed.
    gap: int = 0  # The newest segment before which commits are missing. It starts a snapshot.
    keep: int = 7 * DAY


class Place(NamedTuple):
    """A segment that this store wrote or was restored from, and how to go on from it."""

    url: str
    digest: bytes = b""
    header: Header = Header()
    position: Position = NOWHERE
    commits: int = 0  # The count of commits, and the time, that a restore would reach.
    restorable_at: int = 0
    key_digest: bytes = b""  # Of the wrapped key, which must not outlast a rekey in this file.
    # A snapshot under way: its first segment, and the table and key of its next row.
    snapshot: tuple[int, int, bytes] | None = None
    has_history: bool = False  # Whether the newest snapshot is followed by anything to expire.
    oldest: int = 1  # The segments before this one have been deleted.


class State(NamedTuple):
    """`candidates` may be a replica's tip too: uploads with no answer, and places at other URLs."""

    place: Place
    candidates: tuple[Place, ...] = ()
    error: str | None = None


def _place(fields: Any) -> Place:
    place = Place(*fields)
    return place._replace(header=Header(*place.header), position=Position(*place.position))


def load(path: str) -> State | None:
    name = os.path.join(path, REPLICA_FOLDER, _STATE_FILE)
    try:
        with open(name, "rb") as file:
            place, candidates, error = unpack_fields(unframe(_STATE_KEY, file.read()))
        return State(_place(place), tuple(map(_place, candidates)), error)
    except FileNotFoundError:
        return None
    except (CorruptError, IncompatibleFormatError, TypeError, ValueError):
        raise CorruptError(f"{name!r} is damaged: delete it, and name a new replica") from None


def save(path: str, state: State, like: str) -> None:
    """Replace the file atomically and durably. It gets the owner and mode of the file `like`."""
    name = os.path.join(path, REPLICA_FOLDER, _STATE_FILE)
    replace_file(name, frame(_STATE_KEY, pack_fields(state)), like)


class ShippingLock(ForkAware):
    """A `flock` on the replica's folder, which it creates. A process holds it while it ships."""

    def __init__(self, path: str) -> None:
        if IS_WINDOWS:
            raise EngineError("replication is not supported on Windows")
        folder = os.path.join(path, REPLICA_FOLDER)
        is_new = not os.path.isdir(folder)
        os.makedirs(folder, 0o700, exist_ok=True)
        self._descriptors = [os.open(folder, os.O_RDONLY)]
        self.watch_forks()
        if is_new:
            try:
                copy_access(path, self._descriptors[0])
                sync_directory(path)
            except BaseException:
                self.close()
                raise

    def try_to_take(self) -> bool:
        try:
            lock_file(self._descriptors[0], may_wait=False)
        except BlockingIOError:
            return False
        return True

    def close(self) -> None:
        for descriptor in self._descriptors:  # A child may have been forked with a copy of it.
            unlock_file(descriptor)
        self.after_fork_in_child()

    def after_fork_in_child(self) -> None:
        close_all(self._descriptors)


class _Bulk:
    """The plan of a write that goes straight to LMDB, and may use a full store's reserve."""

    lock_keys = reads = ()
    is_delete = is_bulk = True


BULK = (_Bulk(),)


def as_datetime(microseconds: int) -> datetime:
    return UNIX_EPOCH + timedelta(microseconds=microseconds)


@dataclass(frozen=True, kw_only=True)
class ReplicaStatus:
    """A store's replica in `stats()`, whichever process ships to it.

    `lag` counts the commits that a restore would lack. It is at least 1 until a snapshot that is
    needed is complete. `shipped_at` is the time that a restore would reach, or None before the
    first snapshot. `last_error` clears once shipping works again.
    """

    url: str
    lag: int
    shipped_at: datetime | None
    last_error: str | None


def status(
    engine: Engine, path: str, url: str = "", error: str | None = None
) -> ReplicaStatus | None:
    """`url` and `error` are this process's own, which may not have reached the file."""
    try:
        state = load(path)
    except OSError as failure:
        state, error = None, str(failure)
    if state is None or url not in ("", state.place.url):
        if not url and not error:
            return None
        state = State(Place(url))
    place, log_end = state.place, engine.read(LogEnd)
    is_continuous = place.header.base >= max(place.header.gap, 1) and log_end.position.backlog_id
    lag = log_end.count_commits() - place.commits
    return ReplicaStatus(
        url=place.url,
        lag=lag if is_continuous and lag >= 0 else max(lag, 1),
        shipped_at=as_datetime(place.restorable_at) if place.restorable_at else None,
        last_error=state.error or error,
    )


publish("lmstore", ReplicaStatus)

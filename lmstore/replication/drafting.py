"""Makes a replica's next segment: the commits since the last, and the next page of any snapshot.

A page is read in the same transaction as the position that those commits reach, and later segments
carry every later change to its rows. So a snapshot of any size needs no long read and no copy on
disk, and is exact as of its last page.
"""

from __future__ import annotations

from functools import partial
from time import monotonic
from typing import Any, NamedTuple

from lmstore.codec.framing import check_record
from lmstore.engines.base import TABLES, Engine, RowReader, local_now
from lmstore.engines.lmdb import backlog
from lmstore.engines.lmdb.backlog import LogEnd
from lmstore.engines.lmdb.directory import read_wrapped_key
from lmstore.engines.lmdb.read_cache import PAST_ALL_KEYS
from lmstore.errors import ConflictError
from lmstore.replication import segment
from lmstore.replication.state import BULK, DAY, Header, Place
from lmstore.util.log import log_failure, logger
from lmstore.util.settings import settings

_ROWS_AT_ONCE = 32
_MAX_READ_SECONDS = 0.25  # A read keeps this process from enlarging LMDB's map.
MIN_SNAPSHOT_INTERVAL = 60 * 10**6

Cursor = tuple[int, int, bytes]  # See `Place.snapshot`.


class Draft(NamedTuple):
    """`content` is None if only the position has moved. `is_current` if no commit was left out."""

    place: Place
    content: bytes | None
    is_current: bool


class _Page(NamedTuple):
    log_end: LogEnd
    changes: list[bytes]
    following: Cursor | None
    damaged: int
    time: int  # No commit that it holds is later.


def _read_page(cursor: Cursor | None, rows: RowReader) -> _Page:
    time = local_now()
    changes: list[bytes] = []
    size, damaged, deadline = 0, 0, monotonic() + _MAX_READ_SECONDS
    while cursor and size < settings.segment_size and (not size or monotonic() < deadline):
        first, table, start = cursor
        found = rows.rows(TABLES[table], start, PAST_ALL_KEYS, _ROWS_AT_ONCE, False)
        for key, record in found:
            changes.append(backlog.encode_change(table, key, record))
            size += len(changes[-1])
            damaged += bool(check_record(key, record))
        if len(found) == _ROWS_AT_ONCE:
            cursor = first, table, found[-1][0] + b"\0"
        else:
            cursor = (first, table + 1, b"") if table + 1 < len(TABLES) else None
    return _Page(LogEnd(rows), changes, cursor, damaged, time)


def _keep_backlog(rows: Any) -> None:
    rows.keep_backlog()


def _is_snapshot_due(place: Place, keep: int) -> bool:
    """Segments can expire only up to a snapshot, so a store that changes gets one each day."""
    interval = max(min(keep, DAY), MIN_SNAPSHOT_INTERVAL)
    return place.has_history and local_now() - place.header.base_time >= interval


def is_segment_due(engine: Engine, path: str, place: Place, keep: int) -> bool:
    return bool(
        place.snapshot
        or not place.position.backlog_id
        or keep != place.header.keep
        or _is_snapshot_due(place, keep)
        or engine.read(LogEnd).position != place.position
        or segment.digest_of(read_wrapped_key(path) or b"") != place.key_digest
    )


def draft(engine: Engine, path: str, place: Place, keep: int) -> Draft:
    last, cipher, time = place.header, engine.cipher, local_now()
    number, gap = last.number + 1, last.gap
    cursor = place.snapshot or ((number, 0, b"") if _is_snapshot_due(place, keep) else None)
    page = engine.read(partial(_read_page, cursor))
    if page.log_end.sequence < last.sequence:
        raise ConflictError(f"the store is older than its replica {place.url}, so it ships nothing")
    if (found := backlog.read(path, place.position, page.log_end)) is None:
        if place.snapshot:  # If this keeps happening, the replica never catches up.
            logger().warning("%r starts its snapshot again, since its backlog was dropped", path)
        engine.write(_keep_backlog, BULK)
        cursor, gap, time = (number, 0, b""), number, local_now()
        page = engine.read(partial(_read_page, cursor))
        found = [], page.log_end.position
    commits, position = found
    if not (is_current := position == page.log_end.position):
        # The page is newer than these commits, so it waits for a later segment.
        cursor, time = None, backlog.time_of(commits[-1]) if commits else last.time
    wrapped = read_wrapped_key(path) or b""
    key_digest = segment.digest_of(wrapped)
    is_changed = bool(commits) or (gap != number and key_digest != place.key_digest)
    place = place._replace(position=position, key_digest=key_digest)
    if is_current and (last.base >= gap or (cursor and not page.following)):
        place = place._replace(commits=page.log_end.count_commits(), restorable_at=time)
    if not (is_changed or cursor or keep != last.keep):
        return Draft(place, None, is_current)
    assert engine.journaling
    engine.journaling.flush()  # A buffered commit is visible before it is durable.
    if cipher:
        commits = [segment.with_rows_opened(commit, cipher) for commit in commits]
    base, base_time = last.base, last.base_time
    if cursor:
        if page.damaged:
            log_failure("%r has damaged rows, which its replica now gets too: verify it", path)
        commits.append(b"".join([*page.changes, backlog.stamp(page.time)]))
        has_history = place.has_history and cursor[0] != number
        place = place._replace(snapshot=page.following, has_history=has_history)
        if not page.following:
            base, base_time = cursor[0], page.time
    header = Header(number, place.digest, time, page.log_end.sequence, base, base_time, gap, keep)
    content = segment.encode(header, commits, cipher, wrapped)
    place = place._replace(
        digest=segment.digest_of(content),
        header=header,
        has_history=place.has_history or is_changed,
    )
    return Draft(place, content, is_current)

"""`store.stats`. It reads a page of keys at a time, so its counts are not of one snapshot."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from heapq import nlargest
from typing import Any

from lmstore.checkpoints import lookup
from lmstore.checkpoints.schema import SessionRecord
from lmstore.codec.framing import pack_fields, unpack_fields
from lmstore.codec.keys import END, decode_id, split_object_id
from lmstore.db.database import Database
from lmstore.db.transaction import Snapshot
from lmstore.engines.base import Table
from lmstore.entries.live import LiveEntries
from lmstore.errors import CorruptError
from lmstore.maintenance.reports import Counts, Latency, SessionSize, Stats
from lmstore.maintenance.scans import EVERYTHING, scan_keys, spaces_in, under

# How long to wait for buffered writes. `stats` must answer even while a commit is stuck.
_MAX_WAIT_SECONDS = 0.25
_LARGEST = 10
_SESSIONS_PER_PAGE = 256
_KEYS_PER_PAGE = 16_384


def stats(
    db: Database,
    mirror_statuses: Callable[[Database], Iterable[Any]],
    space_name: Callable[[bytes], str],
    replica_status: Callable[[], Any],
) -> Stats:
    commit_queue = db.commit_queue
    db.check_open()
    queue_depth, queued_bytes = len(commit_queue.queue), commit_queue.queued_bytes
    commit_queue.wait_for_buffered(_MAX_WAIT_SECONDS)
    # A second Database has an empty commit queue, so its reads do not wait.
    db = Database(db.engine, db.codec, is_buffered=False, is_readonly=True)
    spaces: defaultdict[str, Counter[str]] = defaultdict(Counter)

    def sized_sessions() -> Iterator[SessionSize]:
        for names in db.key_pages(Table.CHECKPOINT_SESSIONS, *EVERYTHING, _SESSIONS_PER_PAGE):
            for session in db.read(partial(_sizes, names, space_name)):
                spaces[session.space].update(checkpoint_sessions=1, checkpoints=session.checkpoints)
                yield session

    largest = nlargest(_LARGEST, sized_sessions(), key=lambda session: session.size)
    for space in db.read(partial(spaces_in, tables=[Table.SESSIONS])):
        pages = db.key_pages(Table.SESSIONS, *under(space), _KEYS_PER_PAGE)
        spaces[space_name(space)]["sessions"] = sum(map(len, pages))
    for space in db.read(partial(spaces_in, tables=[Table.ENTRIES])):
        start, stop = under(space)
        while page := db.read(partial(_entry_keys, start, stop)):
            spaces[space_name(space)]["entries"] += len(page)
            start = page[-1] + b"\0"
    usage = db.engine.usage()
    return Stats(
        engine=usage.engine,
        counts=Counts(**sum(spaces.values(), Counter())),
        spaces={space: Counts(**spaces[space]) for space in sorted(spaces)},
        live_bytes=usage.live_bytes,
        file_bytes=usage.file_bytes,
        largest_sessions=tuple(largest),
        queue_depth=queue_depth,
        queued_bytes=queued_bytes,
        commits=commit_queue.commits,
        commit_latency=_latency(sorted(commit_queue.commit_seconds.copy())),
        readers=usage.readers,
        reader_lag=usage.reader_lag,
        mirrors=tuple(mirror_statuses(db)),
        replica=replica_status(),
    )


def _entry_keys(start: bytes, stop: bytes, snapshot: Snapshot) -> list[bytes]:
    return LiveEntries(snapshot).keys(start, stop, _KEYS_PER_PAGE, False)


def _latency(seconds: list[float]) -> Latency | None:
    if not seconds:
        return None
    count = len(seconds)
    return Latency(median=seconds[count // 2], p99=seconds[count * 99 // 100], max=seconds[-1])


def _sizes(
    names: list[bytes], space_name: Callable[[bytes], str], snapshot: Snapshot
) -> list[SessionSize]:
    snapshot.prefetch(Table.CHECKPOINT_SESSIONS, names)
    sizes = []
    for name in names:
        try:
            if not (session := lookup.find_session(snapshot, name)):
                continue
            total, size = session[1].total, _size(snapshot, *session)
        except CorruptError:
            total = size = 0  # Reporting damage is left to `verify`.
        space, id = space_name(name), decode_id(name)
        sizes.append(SessionSize(space=space, id=id, checkpoints=total, size=size))
    return sizes


def _size(snapshot: Snapshot, object_id: bytes, record: SessionRecord) -> int:
    """Add up chains and checkpoint records, taking each record to be the size of the newest."""
    chain_count, current = record.revisions
    chains = [state for _, state in current]
    if len(chains) < chain_count:
        keys = [
            key
            for key in scan_keys(snapshot, Table.PAYLOADS, under(object_id))
            if _is_chain_state(key)
        ]
        snapshot.prefetch(Table.PAYLOADS, keys)
        chains += [unpack_fields(snapshot.get(Table.PAYLOADS, key) or b"") for key in keys]
    return sum(state[0] for state in chains) + record.total * len(pack_fields(record.newest))


def _is_chain_state(key: bytes) -> bool:
    _, rest = split_object_id(key)
    return rest[1 + rest[0] :] == END

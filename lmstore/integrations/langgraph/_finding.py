"""Lists threads by their latest root checkpoint's time and metadata, and by greatest id."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any

from lmstore import InvalidArgumentError
from lmstore.extension import checkpoint_indexes as indexes
from lmstore.extension.checkpoint_session import METADATA, SessionSnapshot, StoredCheckpoint
from lmstore.extension.checkpoints import ExternalSessions
from lmstore.extension.key_space import KeySpace
from lmstore.extension.toolkit import encode_id, microseconds_of, publish, time_of
from lmstore.integrations.langgraph import _layout as layout
from lmstore.integrations.langgraph._latest import IdOrder, greatest_of_each
from lmstore.integrations.langgraph._layout import ROOT, Typed

# The two sorted lists that every thread is in.
_BY_TIME, _BY_ID = b"t", b"i"
_MAX_BOUND_SIZE = 64
_MAX_THREADS_A_ROUND = 4096

# A checkpoint's id, its thread's id, and its namespace's prefix.
Listed = tuple[str, str, str]


@dataclass(frozen=True, kw_only=True)
class ThreadInfo:
    """A thread, as of its latest checkpoint in the root graph. `updated_at` is in UTC."""

    thread_id: str
    checkpoint_id: str
    updated_at: datetime
    metadata: dict[str, Any]


publish("lmstore.integrations.langgraph", ThreadInfo)


def matches(metadata: Mapping[str, Any], wanted: Mapping[str, Any]) -> bool:
    """Compare by equality. A key that is not there may be a dotted path, and else equals None."""

    def find(key: str) -> Any:
        if key in metadata or not isinstance(key, str):
            return metadata.get(key)
        found: Any = metadata
        for part in key.split("."):
            found = found.get(part) if isinstance(found, Mapping) else None
        return found

    return all(find(key) == value for key, value in wanted.items())


def _bound_of(stored_id: str) -> bytes:
    """Return short bytes without a NUL that are no less than the checkpoint's own id."""
    whole = stored_id.partition(":")[2].encode()
    kept = whole[:_MAX_BOUND_SIZE].partition(b"\0")[0]
    return kept if kept == whole else kept + b"\xff"


def _order_of(root: StoredCheckpoint) -> bytes:
    return indexes.time_order(root.created) + root.sequence.to_bytes(8, "big")


def index_thread(indexed: indexes.Indexed) -> tuple[bytes, ...]:
    """Return a thread's index rows: by id, by time, and then by each indexed key of its metadata.

    The row by id has an upper bound on the thread's checkpoint ids, which a removal does not lower.
    The bound also covers the root graph's out-of-order mark, whose checkpoint may be stored later.
    So a checkpoint whose id exceeds the bound and its parent's is the latest, without a read.
    """
    session = indexes.IndexedSession(indexed)
    old_bound = session.old[0][1:].partition(b"\0")[0] if session.old else b""
    added, newest = session.added, session.newest
    bound = max(old_bound, *map(_bound_of, added or greatest_of_each(session.open())))
    if added and not any(stored_id.startswith(ROOT) for stored_id in added):
        return _BY_ID + bound + b"\0" + session.object_id, *session.old[1:]
    root: StoredCheckpoint | None
    is_ahead = old_bound < newest.id[len(ROOT) :].encode() and (newest.parent_id or "") < newest.id
    if is_ahead and added == [newest.id]:
        root, read_metadata = newest, session.metadata  # The usual step.
    else:
        id_order = IdOrder(thread := session.open())
        bound = max(bound, _bound_of(id_order.mark_of(ROOT)))
        if root := id_order.latest_checkpoint(ROOT):
            read_metadata = partial(thread.value, root, METADATA)
    rows = [_BY_ID + bound + b"\0" + session.object_id]
    if not root:
        return tuple(rows)
    rows.append(_BY_TIME + (order := _order_of(root)))
    if keys := [key for key in session.keys if key != indexes.OWN_LISTS]:
        tag, packed = layout.unpack_metadata(read_metadata())
        readable = packed if tag == "msgpack" else None
        rows += indexes.rows_for_metadata(indexed.snapshot, readable, keys, order, True)
    return tuple(rows)


def threads_in(key_space: KeySpace) -> ExternalSessions:
    return ExternalSessions(
        key_space.checkpoints,
        "thread",
        id_attachment=layout.THREAD_ID,
        hinted_attachment=layout.OUT_OF_ORDER,
        indexer=index_thread,
    )


def _describe(
    where: Mapping[str, Any], thread: SessionSnapshot
) -> tuple[bytes, tuple[str, StoredCheckpoint, Typed]] | None:
    if not (root := IdOrder(thread).latest_checkpoint(ROOT)):
        return None
    tag, packed = metadata = layout.unpack_metadata(thread.value(root, METADATA))
    if tag == "msgpack" and not indexes.may_match(packed, where, True):
        return None
    return _order_of(root), (thread.id, root, metadata)


def find_threads(
    threads: ExternalSessions,
    loads: Callable[[Typed], Any],
    prefix: str,
    where: Mapping[str, Any],
    before: ThreadInfo | None,
    expected: int,
    loads_as_stored: bool = True,
) -> Iterator[ThreadInfo]:
    """Return the threads that match, newest first. `loads` deserializes metadata.

    If `loads_as_stored` is false, `loads` may change any value, so neither an index nor the stored
    bytes can rule a thread out.
    """
    encode_id(prefix, "prefix", 0)
    below = b"\xff"
    if before is not None:
        if not isinstance(before, ThreadInfo) or not getattr(before.updated_at, "tzinfo", None):
            raise InvalidArgumentError(
                f"before must be a ThreadInfo from `threads`, not {before!r}"
            )
        last = threads.read(before.thread_id, lambda it: it.find(ROOT + before.checkpoint_id))
        below = indexes.time_order(microseconds_of(before.updated_at))
        # The sequence only orders the checkpoints of one commit, so paging outlives a deletion.
        below = _order_of(last) if last and _order_of(last).startswith(below) else below
    stored = where if loads_as_stored else {}
    describe = partial(_describe, stored)
    found = indexes.newest_first(threads, _BY_TIME, prefix, stored, describe, below, expected)
    infos = (
        ThreadInfo(
            thread_id=id,
            checkpoint_id=root.id[len(ROOT) :],
            updated_at=time_of(root.created),
            metadata=loads(metadata),
        )
        for id, root, metadata in found
        if id.startswith(prefix)
    )
    return (info for info in infos if matches(info.metadata, where))


def list_across_threads(
    threads: ExternalSessions, listing: Callable[[Iterable[str]], Iterator[Listed]], expected: int
) -> Iterator[Listed]:
    """Give what `listing` gives for all the threads, from as few as `expected` checkpoints need.

    Each round takes more threads, those with the greatest ids, and yields what no other can exceed.
    """
    count, ceiling = max(1, expected), b"\xff"
    while True:
        top = indexes.top_of(threads, _BY_ID, count + 1) if count < _MAX_THREADS_A_ROUND else []
        is_last = len(top) <= count
        floor = b"" if is_last else top[count][0].partition(b"\0")[0]
        ids = threads.ids() if is_last else threads.external_ids(id for _, id in top[:count])
        for listed in listing(ids):
            if (checkpoint_id := listed[0].encode()) <= floor:
                break
            if checkpoint_id <= ceiling:
                yield listed
        if is_last:
            return
        count, ceiling = 8 * count, min(floor, ceiling)

"""Reads threads. Values come back serialized, since no user code may run in a snapshot."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple, TypeVar

from lmstore.extension.checkpoint_session import DATA, METADATA, SessionSnapshot, StoredCheckpoint
from lmstore.extension.checkpoints import ExternalSessions
from lmstore.integrations.langgraph import _layout as layout
from lmstore.integrations.langgraph._gc_roots import Roots
from lmstore.integrations.langgraph._history import history_of
from lmstore.integrations.langgraph._latest import IdOrder, greatest_of_each
from lmstore.integrations.langgraph._layout import ChannelWrite, History, Typed, Value

T = TypeVar("T")

_MAX_IDS_PER_PAGE = 256


class CheckpointDescription(NamedTuple):
    key: layout.CheckpointKey
    parent_id: str | None
    stored: StoredCheckpoint
    metadata: Typed


class LoadedCheckpoint(NamedTuple):
    described: CheckpointDescription
    core: Typed
    channels: dict[str, Value]
    writes: list[ChannelWrite]


def fetch(
    threads: ExternalSessions,
    thread_id: str,
    prefix: str,
    checkpoint_id: str | None,
    reading: Callable[[SessionSnapshot, StoredCheckpoint], T],
) -> T | None:
    """Run `reading` on a namespace's named or latest checkpoint. Return None if there is none."""
    layout.check_id(checkpoint_id)

    def read(thread: SessionSnapshot) -> T | None:
        stored_id = prefix + checkpoint_id if checkpoint_id else IdOrder(thread).latest(prefix)
        checkpoint = thread.find(stored_id) if stored_id else None
        return reading(thread, checkpoint) if checkpoint else None

    return threads.read(thread_id, read)


def describe(thread: SessionSnapshot, checkpoint: StoredCheckpoint) -> CheckpointDescription:
    namespace = layout.outline_of(thread, checkpoint).namespace
    return CheckpointDescription(
        layout.CheckpointKey(thread.id, namespace, layout.split_id(checkpoint.id)[1]),
        layout.split_id(checkpoint.parent_id)[1] if checkpoint.parent_id else None,
        checkpoint,
        layout.unpack_metadata(thread.value(checkpoint, METADATA)),
    )


def load(thread: SessionSnapshot, checkpoint: StoredCheckpoint) -> LoadedCheckpoint:
    described, writes = describe(thread, checkpoint), layout.in_order(tasks_of(thread, checkpoint))
    return LoadedCheckpoint(described, *layout.channels_of(thread, checkpoint), writes)


def load_slice(
    thread: SessionSnapshot, checkpoint: StoredCheckpoint, channel: str, bounds: slice
) -> Value | History:
    """Return a slice of a list that is stored item by item, or else all of the channel."""
    if (items := layout.find_list(thread.value(checkpoint, DATA), channel)) is not None:
        wanted = items[bounds]
        return Value(len(wanted), len(wanted), thread.messages(checkpoint, wanted))
    if channel in layout.outline_of(thread, checkpoint).absent:
        return history_of(thread, checkpoint, [channel])[channel]
    return History(layout.channels_of(thread, checkpoint)[1].get(channel), [])


def tasks_of(thread: SessionSnapshot, checkpoint: StoredCheckpoint) -> list[layout.TaskWrites]:
    return layout.tasks_in(thread.attachments(checkpoint))


def last_written(thread: SessionSnapshot) -> int:
    """Return the time of the newest checkpoint, or of later pending writes."""
    if (newest := thread.newest) is None:
        early = map(layout.unpack_task, thread.early_attachments())
        return max((task.written for task in early), default=0)
    # A run resumes at the latest checkpoint of each namespace: the newest, or one of its GC roots.
    resumable = newest, *filter(None, map(thread.at, {*newest.depends_on, *Roots(thread)}))
    times = [task.written for checkpoint in resumable for task in tasks_of(thread, checkpoint)]
    return max([newest.created, *times])


def greatest_ids(threads: ExternalSessions, thread_id: str) -> list[str]:
    """Return the greatest stored id of each namespace."""
    return threads.read(thread_id, lambda thread: list(greatest_of_each(thread))) or []


def listing(
    threads: ExternalSessions,
    thread_ids: Iterable[str],
    namespace: str | None,
    checkpoint_id: str | None = None,
    before: str | None = None,
) -> Iterator[tuple[str, str, str]]:
    """Yield each checkpoint's id, thread id and namespace prefix, greatest id first.

    A `namespace` of None stands for all.
    """
    layout.check_id(checkpoint_id)
    layout.check_id(before)
    runs: list[Iterable[tuple[str, str, str]]] = []
    for each in thread_ids:
        if namespace is None:
            greatest = dict(map(layout.split_id, greatest_ids(threads, each)))
        else:
            greatest = {layout.id_prefix(namespace): ""}
        if not checkpoint_id:
            runs += [_descending(threads, each, *start, before) for start in greatest.items()]
        elif not before or checkpoint_id < before:
            runs += [[(checkpoint_id, each, prefix)] for prefix in greatest]
    return iter(heapq.merge(*runs, reverse=True))


def _descending(
    threads: ExternalSessions, thread_id: str, prefix: str, greatest: str, before: str | None
) -> Iterator[tuple[str, str, str]]:
    """`greatest`, if it is known, spares a read for a namespace that the merge never reaches."""
    if greatest and (not before or greatest < before):
        yield greatest, thread_id, prefix
        before = greatest
    page = partial(SessionSnapshot.greatest_ids, prefix=prefix)
    # Pages start small, since a merge holds one for every namespace.
    below, size = prefix + before if before else None, 2
    while stored_ids := threads.read(thread_id, partial(page, below=below, limit=size)):
        yield from ((stored_id[len(prefix) :], thread_id, prefix) for stored_id in stored_ids)
        if len(stored_ids) < size:
            return
        below, size = stored_ids[-1], min(4 * size, _MAX_IDS_PER_PAGE)

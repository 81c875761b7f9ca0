"""Gathers a delta channel's last snapshot, and its writes since, from a checkpoint's ancestors."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from operator import attrgetter, itemgetter
from typing import NamedTuple

from lmstore import CorruptError
from lmstore.extension.checkpoint_session import DATA, RawRows, SessionSnapshot, StoredCheckpoint
from lmstore.integrations.langgraph import _layout as layout
from lmstore.integrations.langgraph._layout import HISTORY, ChannelWrite, History, Value

_READ_AHEAD = 48
_ROW_SIZE = 400  # The memory that a cached row, and what was decoded of it, take beside its bytes.
_MAX_CACHED_BYTES = 16 * 2**20

_identity = attrgetter("position", "id", "parent_id")


class _Walk(NamedTuple):
    start: StoredCheckpoint
    histories: dict[str, History]
    ends: dict[str, StoredCheckpoint]  # The oldest ancestor that each history rests on.
    visited: list[StoredCheckpoint]  # The ancestors that were decoded, newest first.

    @property
    def oldest(self) -> StoredCheckpoint:
        return min(self.ends.values(), key=attrgetter("position"))


def history_of(
    thread: SessionSnapshot, checkpoint: StoredCheckpoint, channels: Sequence[str]
) -> dict[str, History]:
    return _walk(thread, checkpoint, channels, None).histories


class HistoryCache:
    """A thread's last walk. The next turn's walk ends where that one began.

    Any process may add a write to an old checkpoint, or remove one. So the rows that the last walk
    passed over are read again and compared, which takes a twentieth of the time of decoding them.
    """

    def __init__(self) -> None:
        self._last: tuple[_Walk, RawRows] | None = None
        self.memory = 0

    def history_of(
        self, thread: SessionSnapshot, checkpoint: StoredCheckpoint, channels: Sequence[str]
    ) -> dict[str, History]:
        last, rows = self._last or (None, ([], []))
        if last and thread.rows_between(last.oldest, last.start) != rows:
            last = None
        walk = _walk(thread, checkpoint, channels, last)
        if channels and walk.ends.keys() == set(channels) and _is_in_order(walk):
            if last and walk.oldest is last.oldest:
                records, attached = thread.rows_between(last.start, checkpoint)
                rows = rows[0] + records, rows[1] + attached
            else:
                rows = thread.rows_between(walk.oldest, checkpoint)
            size = _size_of(walk, rows)
            self._last, self.memory = (
                ((walk, rows), size) if size < _MAX_CACHED_BYTES else (None, 0)
            )
        return walk.histories


def _is_in_order(walk: _Walk) -> bool:
    """Return whether all the ancestors lie between the walk's two ends, by position and by id."""
    return all(
        parent.position < child.position and parent.id < child.id[: len(parent.id)]
        for child, parent in pairwise([walk.start, *walk.visited])
    )


def _size_of(walk: _Walk, rows: RawRows) -> int:
    size = _ROW_SIZE * sum(map(len, rows)) + sum(map(len, map(itemgetter(1), chain(*rows))))
    for seed, writes in walk.histories.values():
        size += len(seed.packed) if seed else 0
        size += sum([len(value.packed) for _, _, value in writes])
    return size


def _walk(
    thread: SessionSnapshot,
    checkpoint: StoredCheckpoint,
    channels: Sequence[str],
    last: _Walk | None,
) -> _Walk:
    """Go back to an ancestor that holds each channel's value, or that has a copy of the rest.

    A detached checkpoint has such a copy, and `last` is one for the checkpoint that it began at.
    """
    seeds: dict[str, Value | None] = {}
    writes: dict[str, list[ChannelWrite]] = {channel: [] for channel in channels}  # Newest first.
    remaining = set(writes)
    walk = _Walk(checkpoint, {}, {}, [])

    def take(copies: dict[str, History]) -> None:
        for channel in remaining & copies.keys():
            remaining.remove(channel)
            seeds[channel] = copies[channel].seed
            writes[channel] += reversed(copies[channel].writes)

    def take_detached(holder: StoredCheckpoint, attached: dict[bytes, bytes]) -> None:
        if HISTORY in attached:
            take(layout.unpack_history(attached[HISTORY]))
        elif remaining and layout.outline_of(thread, holder).is_detached:
            raise CorruptError("the history of a checkpoint's delta channels is missing")

    take_detached(checkpoint, thread.attachments(checkpoint, HISTORY))
    runs = ancestors(thread, checkpoint, last.start.position if last else 0)
    while remaining and (run := next(runs, None)):
        held: list[set[str]] = []
        unseeded = set(remaining)
        for ancestor in run:
            held.append(_held(thread, ancestor, unseeded))
            if not (unseeded := unseeded - held[-1]):
                break
        del run[len(held) :]
        for ancestor, own, attached in zip(run, held, thread.attachments_of(run), strict=True):
            walk.visited.append(ancestor)
            walk.ends.update(dict.fromkeys(remaining, ancestor))
            for write in reversed(layout.in_order(layout.tasks_in(attached))):
                if write[1] in remaining:
                    writes[write[1]].append(write)
            if seeded := own & remaining:
                values = layout.channels_of(thread, ancestor)[1]
                take({channel: History(values[channel], []) for channel in seeded})
            take_detached(ancestor, attached)
            if last and _identity(ancestor) == _identity(last.start):
                walk.ends.update({c: last.ends[c] for c in remaining & last.ends.keys()})
                take(last.histories)
    if remaining and walk.visited and walk.visited[-1].parent_id:
        walk.ends.clear()  # The missing ancestor may yet be stored.
    walk.histories.update({c: History(seeds.get(c), writes[c][::-1]) for c in writes})
    return walk


def ancestors(
    thread: SessionSnapshot, child: StoredCheckpoint, likely_end: int = 0
) -> Iterator[list[StoredCheckpoint]]:
    """Follow parents, in runs that were written close together and so are read together."""
    seen = {child.id}
    while child.parent_id and child.parent_id not in seen:
        if not (parent := thread.find(child.parent_id)):
            return
        run, gap = [], parent.position - likely_end
        count = gap if 0 <= gap < _READ_AHEAD else _READ_AHEAD
        for each in parent, *thread.before(parent.position, count):
            if each.id == child.parent_id and each.id not in seen:
                child = each
                seen.add(each.id)
                run.append(each)
        yield run


def _held(thread: SessionSnapshot, checkpoint: StoredCheckpoint, channels: set[str]) -> set[str]:
    """Return those of the channels whose values the checkpoint holds."""
    deltas = layout.outline_of(thread, checkpoint).deltas
    if channels <= deltas.keys():
        return {channel for channel in channels if deltas[channel]}
    return channels.intersection(layout.unpack_channel_names(thread.value(checkpoint, DATA)))

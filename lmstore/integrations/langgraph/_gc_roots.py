"""Keeps the latest checkpoint of each namespace from `Retention`, which knows no namespaces.

`Retention` spares a session's newest checkpoint and its dependencies. So the newest also depends
on the latest checkpoint of every namespace that may still be resumed. These are the GC roots, and
each new checkpoint takes them over. A subgraph call cannot be resumed once the root graph has a
later checkpoint.

A fan-out makes thousands of roots, too many to take over at each write. So past `_MAX_HELD` the
newest holds only some, and those hold the rest: see `Roots`.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Iterator

from lmstore import CorruptError
from lmstore.extension import checkpoint_session as session
from lmstore.extension.checkpoint_session import SessionSnapshot, SessionTransaction
from lmstore.integrations.langgraph._latest import IdOrder, latest_ids
from lmstore.integrations.langgraph._layout import ONE_CALL, ROOT, outline_of, split_id

_MAX_HELD = 64


def split_dependencies(
    thread: SessionSnapshot, checkpoint: session.StoredCheckpoint
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Return what a checkpoint depends on for its own values, and the GC roots that it holds."""
    depends_on = checkpoint.depends_on
    own = 1 if depends_on and outline_of(thread, checkpoint).depends_on_parent else 0
    return depends_on[:own], depends_on[own:]


def _level(position: int) -> int:
    """Return a root's level, as in a skip list. Each level has a sixteenth of the one below."""
    return (32 - (position * 0x9E3779B1 % 2**32).bit_length()) // 4


class Roots:
    """The positions of a thread's GC roots, as a search tree whose top is the newest checkpoint.

    A holder lists roots in ascending order. Each may in turn hold roots that lie between the one
    listed before it and itself. Only that order is relied on, since an import renumbers positions.
    Changes stay in this object until `save`.
    """

    __slots__ = ("_holders", "_thread", "_top")

    def __init__(self, thread: SessionSnapshot) -> None:
        self._thread = thread
        self._holders: dict[int, tuple[session.StoredCheckpoint, list[int]]] = {}
        self._top: list[int] = []
        if (newest := thread.newest) and newest.depends_on:
            self._top += split_dependencies(thread, newest)[1]
            self._holders[newest.position] = newest, []

    def _held_by(self, position: int) -> list[int]:
        if position not in self._holders:
            if not (holder := self._thread.at(position)):
                return []
            self._holders[position] = holder, [*split_dependencies(self._thread, holder)[1]]
        return self._holders[position][1]

    def _find(self, position: int) -> tuple[list[int], int] | None:
        held = self._top
        while (at := bisect_left(held, position)) < len(held):
            if held[at] == position:
                return held, at
            held = self._held_by(held[at])
        return None

    def _shorten(self, held: list[int]) -> None:
        """In a long list, have each root take over those of lower levels just before it."""
        if len(held) <= _MAX_HELD or self._thread.is_format_1:  # Its writers know only one list.
            return
        kept: list[int] = []
        for position in held:
            start, level = len(kept), _level(position)
            while start and _level(kept[start - 1]) < level:
                start -= 1
            if start < len(kept):
                self._held_by(position)[:0] = kept[start:]
            kept[start:] = [position]
        held[:] = kept

    def __bool__(self) -> bool:
        return bool(self._top)

    def __contains__(self, position: int) -> bool:
        return self._find(position) is not None

    def __iter__(self) -> Iterator[int]:
        waiting = self._top.copy()
        while waiting:
            yield (position := waiting.pop())
            waiting += self._held_by(position)

    def append(self, position: int) -> None:
        """Add a root that is newer than all the others."""
        self._top.append(position)
        self._shorten(self._top)

    def discard(self, position: int) -> None:
        if found := self._find(position):
            (held, at), orphans = found, self._held_by(position)
            held[at : at + 1] = orphans
            orphans.clear()
            self._shorten(held)

    def replace(self, positions: Iterable[int]) -> None:
        ordered = sorted(positions)
        for position in [*self, *ordered]:
            self._held_by(position).clear()
        self._top = ordered
        self._shorten(ordered)

    def save(self, thread: SessionTransaction) -> None:
        """Store the changes, with the top of the tree in the checkpoint that is now the newest."""
        assert thread.newest is not None
        if not self._top and not self._holders:
            return
        holders = self._holders | {thread.newest.position: (thread.newest, self._top)}
        changes = {}
        for holder, held in holders.values():
            own, stored = split_dependencies(thread, holder)
            if tuple(held) != stored:
                changes[holder] = (*own, *held)
        if changes:
            thread.set_dependencies(changes)


def clear(thread: SessionTransaction) -> None:
    roots = Roots(thread)
    roots.replace(())
    roots.save(thread)


def _is_finished_call(stored_id: str, root_id: str) -> bool:
    prefix, checkpoint_id = split_id(stored_id)
    return prefix.startswith(ONE_CALL) and checkpoint_id < root_id


def _position_of(thread: SessionSnapshot, stored_id: str) -> int:
    if not (found := thread.find(stored_id)):
        raise CorruptError("a checkpoint's record is missing")
    return found.position


def after_adding(
    thread: SessionTransaction, order: IdOrder, stored_id: str, parent_id: str | None
) -> Roots | None:
    """Return the roots for a checkpoint that is about to be added, or None if ids are out of order.

    This updates the current roots with a few reads, where `rebuild` lists every namespace. After
    adding the checkpoint, the caller saves the result, or calls `rebuild` if it is None.
    """
    roots = Roots(thread)
    if (newest := thread.newest) is None:
        return roots
    prefix, checkpoint_id = split_id(stored_id)
    if not roots and newest.id.startswith(prefix):
        is_ahead = newest.id < stored_id and not order.is_out_of_order(stored_id)
        if is_ahead or parent_id == newest.id:
            return roots  # The usual thread: one namespace, going forwards.

    for greatest in thread.greatest_ids(prefix, None, 1):
        if parent_id == newest.id and order.latest_given(greatest) != greatest:
            order.mark(thread, greatest)  # An older lmstore left it without a mark.
        if order.is_out_of_order(greatest) or order.is_out_of_order(stored_id):
            clear(thread)
            return None
        if greatest > stored_id and greatest == newest.id:
            roots.append(newest.position)  # It stays this namespace's latest.
        elif greatest < stored_id:
            roots.discard(_position_of(thread, greatest))  # The new checkpoint supersedes it.
    if (other := split_id(newest.id)[0]) != prefix and order.latest(other) == newest.id:
        roots.append(newest.position)  # The namespace just left may be resumed.
    if prefix == ROOT:  # The root graph has moved on, so earlier subgraph calls are over.
        found = filter(None, map(thread.at, roots))
        roots.replace(c.position for c in found if not _is_finished_call(c.id, checkpoint_id))
    return roots


def rebuild(thread: SessionTransaction) -> None:
    """Work the roots out from all the ids, after checkpoints were removed or came out of order."""
    if (newest := thread.newest) is None:
        return
    latest = {stored_id: _position_of(thread, stored_id) for stored_id in latest_ids(thread)}
    root_id = dict(map(split_id, latest)).get(ROOT, "")
    # If the clock has stepped back, a call that is under way has smaller ids than the root graph.
    root_position = latest.get(ROOT + root_id, 0)
    resumable = {
        position
        for stored_id, position in latest.items()
        if position > root_position or not _is_finished_call(stored_id, root_id)
    }
    roots = Roots(thread)
    roots.replace(resumable - {newest.position})
    roots.save(thread)

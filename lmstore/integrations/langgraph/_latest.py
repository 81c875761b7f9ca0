"""Chooses the latest checkpoint of a namespace, which is never an ancestor of another.

It is the one with the greatest id, as long as ids grow from parent to child. A clock that steps
back breaks that, and so do ids such as "2" and "10". Until an id passes every parent that has a
smaller child, the namespace is *out of order*: its latest is then the checkpoint written last
among those that have no child.
"""

from __future__ import annotations

from collections.abc import Iterator

from lmstore.extension.checkpoint_session import (
    SessionSnapshot,
    SessionTransaction,
    StoredCheckpoint,
)
from lmstore.extension.toolkit import pack_fields, unpack_fields
from lmstore.integrations.langgraph._layout import OUT_OF_ORDER, split_id

_IDS_PER_PAGE = 128
_CHECKPOINTS_PER_PAGE = 1024


def greatest_of_each(thread: SessionSnapshot) -> Iterator[str]:
    """Yield the greatest stored id of each namespace. Most are short, so a page holds many."""
    prefix = None
    while page := thread.greatest_ids("", prefix, _IDS_PER_PAGE):
        for stored_id in page:
            if prefix is None or not stored_id.startswith(prefix):
                yield stored_id
                prefix = split_id(stored_id)[0]


def latest_ids(thread: SessionSnapshot) -> list[str]:
    """Return the latest stored id of each namespace."""
    return list(map(IdOrder(thread).latest_given, greatest_of_each(thread)))


class IdOrder:
    """Knows which of a thread's namespaces are out of order."""

    def __init__(self, thread: SessionSnapshot) -> None:
        self._thread = thread
        # By a namespace's prefix, the greatest id that has had a child with a smaller one.
        self._marks: dict[str, str] = {}
        if thread.has_session_attachment(OUT_OF_ORDER):
            self._marks = unpack_fields(thread.session_attachment(OUT_OF_ORDER) or b"")

    def mark_of(self, prefix: str) -> str:
        return self._marks.get(prefix, "")

    def is_out_of_order(self, stored_id: str) -> bool:
        """Return whether a checkpoint with this id may have a descendant with a smaller one."""
        return bool(self._marks) and stored_id <= self.mark_of(split_id(stored_id)[0])

    def mark(self, thread: SessionTransaction, parent_id: str) -> None:
        """Record that a checkpoint has a child with a smaller id."""
        if not self.is_out_of_order(parent_id):
            self._marks[split_id(parent_id)[0]] = parent_id
            thread.edit_attachments("").replace(OUT_OF_ORDER, pack_fields(self._marks))

    def latest(self, prefix: str) -> str | None:
        greatest = self._thread.greatest_ids(prefix, None, 1)
        return self.latest_given(greatest[0]) if greatest else None

    def latest_checkpoint(self, prefix: str) -> StoredCheckpoint | None:
        latest = self.latest(prefix)
        return self._thread.find(latest) if latest else None

    def latest_given(self, greatest: str) -> str:
        """Return the latest stored id of the namespace whose greatest is given."""
        thread, prefix = self._thread, split_id(greatest)[0]
        is_marked = self.is_out_of_order(greatest)
        # An older lmstore leaves no mark, so a smaller id that was written last is checked too.
        if not is_marked and not (thread.newest and prefix <= thread.newest.id < greatest):
            return greatest
        parent_of: dict[str, str | None] = {}  # Newest first.
        position = None
        while page := thread.before(position, _CHECKPOINTS_PER_PAGE):
            parent_of.update((c.id, c.parent_id) for c in page if c.id.startswith(prefix))
            position = page[-1].position
        parents = {parent for child, parent in parent_of.items() if parent != child}
        if not is_marked and greatest not in parents:
            return greatest
        return next((stored_id for stored_id in parent_of if stored_id not in parents), greatest)

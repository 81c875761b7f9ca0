"""Follows a session of checkpoints with external ids, for an integration."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

from lmstore.checkpoints import following
from lmstore.checkpoints.lookup import Located
from lmstore.codec.native import Buffer
from lmstore.codec.packed_items import slice_values as slice_values
from lmstore.db.following import Following as Following
from lmstore.db.following import Found as Found
from lmstore.db.following import drain as drain
from lmstore.extension.checkpoint_session import SessionSnapshot, StoredCheckpoint
from lmstore.extension.checkpoints import ExternalSessions

T = TypeVar("T")


class Start(NamedTuple):
    """A follower starts after `position`. `held` is the checkpoint whose values it has, if any."""

    object_id: bytes
    position: int
    held: StoredCheckpoint | None = None


class NextCheckpoint(NamedTuple):
    """`old` is the checkpoint that the follower holds, unless it must start anew.

    `changed_messages` gives how many leading values of MESSAGES the two share, and the rest.
    """

    session: SessionSnapshot
    old: StoredCheckpoint | None
    new: StoredCheckpoint
    changed_messages: Callable[[], tuple[int, Buffer]]


def follow_session(
    sessions: ExternalSessions,
    id: str,
    id_prefix: str,
    start: Start | None,
    read: Callable[[NextCheckpoint], T],
) -> Iterator[Found[T]]:
    """Run `read`, which runs no user code, on each checkpoint whose id has the prefix.

    Without `start`, it waits for the session and begins with its first checkpoint.
    """

    def read_step(step: following.Step) -> T:
        session = SessionSnapshot(step.snapshot, id, step.object_id, step.session)
        old, new = step.old and StoredCheckpoint(*step.old), StoredCheckpoint(*step.new)
        return read(NextCheckpoint(session, old, new, step.changed_messages))

    place = following.Place()
    if start:
        held = Located(start.held.position, start.held._record) if start.held else None
        place = following.Place(start.object_id, start.position, held)
    name = sessions.name_of(id)
    return following.follow_session(sessions.db, name, id, place, read_step, id_prefix)

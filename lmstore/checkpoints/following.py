"""Follows one session, a checkpoint at a time, in the order of their commits."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple, TypeVar

from lmstore.checkpoints import ids, lookup, schema
from lmstore.checkpoints.lookup import Located
from lmstore.checkpoints.message_changes import MessageChanges, Suffix
from lmstore.checkpoints.model import Change
from lmstore.checkpoints.schema import METADATA, SessionRecord
from lmstore.codec.keys import decode_number
from lmstore.codec.native import Buffer
from lmstore.codec.values import array_header
from lmstore.db.api import Collection
from lmstore.db.database import Database
from lmstore.db.following import Following, Found, drain
from lmstore.db.notice import Seen
from lmstore.db.transaction import Snapshot
from lmstore.engines.base import Table
from lmstore.errors import CorruptError

T = TypeVar("T")

_MAX_PAGE = 256
_MAX_RUN = 2**48  # Generated ids that are closer than this came from one counter.


class Place(NamedTuple):
    """How far a follower has got. It has the messages of `held`."""

    object_id: bytes = b""  # Empty while the session does not exist.
    position: int = -1
    held: Located | None = None


class Step(NamedTuple):
    """A follower's next checkpoint. `old` is the one that it holds, unless it must start anew."""

    snapshot: Snapshot
    object_id: bytes
    session: SessionRecord
    old: Located | None
    new: Located
    changes: MessageChanges

    def changed_messages(self) -> Suffix:
        old, state = self.old and self.old.record, self.session.revisions
        return self.changes.between(self.snapshot, self.object_id, state, old, self.new.record)


def _after(
    snapshot: Snapshot, object_id: bytes, session: SessionRecord, position: int
) -> Iterator[Located]:
    """Yield the checkpoints after a position, oldest first. Most callers take only one."""
    size, stop = 1, schema.session_record_key(object_id)
    while session.newest and position < session.newest_position:
        if position + 1 == session.newest_position:
            yield Located(position + 1, session.newest)
            return
        start = schema.checkpoint_key(object_id, position + 1)
        if not (rows := snapshot.items(Table.CHECKPOINT_HEADERS, start, stop, size)):
            raise CorruptError("a checkpoint's record is missing")
        for key, body in rows:
            position = decode_number(key[len(object_id) :])
            yield Located(position, schema.decode_checkpoint(body))
        size = min(4 * size, _MAX_PAGE)


def follow_session(
    db: Database, name: bytes, id: str, place: Place, read: Callable[[Step], T], id_prefix: str = ""
) -> Iterator[Found[T]]:
    """Run `read` on each checkpoint whose id has the prefix, until the session is deleted."""
    changes = MessageChanges()

    def advance(place: Place, snapshot: Snapshot) -> tuple[Place, Found[T]] | None:
        found = lookup.find_session(snapshot, name)
        if place.object_id and not (found and found[0] == place.object_id):
            return None
        if not found:
            return place, ([], Seen(Table.CHECKPOINT_SESSIONS, name))
        (object_id, session), (_, position, held) = found, place
        for new in _after(snapshot, object_id, session, position):
            if new.position != position + 1:
                held = None  # Pruning has overtaken the follower.
            position = new.position
            if ids.show(new.record.id).startswith(id_prefix):
                stored = held and lookup.checkpoint_at(snapshot, object_id, held.position)
                old = held if held and stored and stored.refs == held.record.refs else None
                item = read(Step(snapshot, object_id, session, old, new, changes))
                return Place(object_id, position, new), ([item], None)
        table, key = Table.CHECKPOINT_HEADERS, schema.session_record_key(object_id)
        return Place(object_id, position, held), ([], Seen(table, key, snapshot.get(table, key)))

    while advanced := db.read(partial(advance, place), id):
        place, found = advanced
        yield found


def _start(name: bytes, after: ids.StoredId | None, snapshot: Snapshot) -> Place | None:
    """Return where a follower starts, or None if the session never had the checkpoint `after`."""
    if not (found := lookup.find_session(snapshot, name)):
        return Place() if after is None else None
    object_id, session = found
    if after is None:
        return Place(object_id, session.newest_position - 1)
    if held := lookup.locate(snapshot, object_id, after):
        return Place(object_id, held.position, held)
    if after[: ids.HINT_SIZE] != ids.session_hint(name):
        return None
    return Place(object_id, _position_before(_after(snapshot, object_id, session, -1), after))


def _position_before(checkpoints: Iterable[Located], removed: ids.StoredId) -> int:
    """Return the position of the last checkpoint that is known to be older than a removed one.

    Only ids from its own counter tell that. A gap between positions does not, since a backup or a
    new session of the same name numbers them afresh. So a follower may get a checkpoint again, but
    misses none.
    """
    older = -1
    for position, record in checkpoints:
        distance = ids.distance(record.id, removed)
        if record.parent_id == removed or -_MAX_RUN < distance < 0:
            break
        if 0 < distance < _MAX_RUN:
            older = position
    return older


def _read_change(step: Step) -> tuple[str, Buffer, int, bytes]:
    record, (start, packed) = step.new.record, step.changed_messages()
    read = lookup.value_reader(step.snapshot, step.object_id, step.session)
    messages = b"".join((array_header(record.message_count - start), packed))
    return ids.show(record.id), read(record.refs[METADATA]), start, messages


class CheckpointFollowing(Collection):
    def follow(
        self, session_id: str, *, after: str | None = None, timeout: float | None = None
    ) -> Following[Change]:
        """Yield a `Change` for each checkpoint after `after`, once and in order, from any process.

        Without `after` it starts with the newest, whole, and waits for a session that does not
        exist yet. It ends after `timeout` seconds with nothing new, or when the session is deleted
        or the store closed.

            for change in store.checkpoints.follow("run-7"):
                mine[change.start :] = change.messages
        """
        db, name = self.db, self.name_of(session_id)
        bound = None if after is None else ids.parse(self.space, after, "after")

        def decode(checkpoint_id: str, metadata: Buffer, start: int, messages: bytes) -> Change:
            return Change(
                checkpoint_id=checkpoint_id,
                metadata=db.unpack(metadata, session_id),
                start=start,
                messages=db.unpack(messages, session_id),
            )

        def reads() -> Iterator[Found[Change]]:
            if (place := db.read(partial(_start, name, bound), session_id)) is None:
                raise lookup.not_found("after", after, session_id)
            for changes, seen in follow_session(db, name, session_id, place, _read_change):
                yield [decode(*change) for change in drain(changes)], seen

        return Following(db, reads(), timeout)

"""Removes an integration's checkpoints and sessions, in short steps."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

from lmstore.checkpoints import lookup, schema
from lmstore.checkpoints.attachments import Attachments
from lmstore.checkpoints.pruning import Candidate
from lmstore.checkpoints.schema import SUMMARY
from lmstore.checkpoints.session import open_session
from lmstore.codec.keys import decode_id, id_range
from lmstore.codec.native import Buffer
from lmstore.db.database import Database
from lmstore.db.removal import write_in_steps
from lmstore.db.transaction import Snapshot, Transaction
from lmstore.db.write import Write
from lmstore.errors import CorruptError, StoreFullError
from lmstore.extension import checkpoint_session
from lmstore.extension.checkpoint_session import SessionSnapshot, StoredCheckpoint
from lmstore.extension.checkpoints import ExternalSessions
from lmstore.extension.names import PART_END

_CHECKPOINTS_PER_STEP = 256


class GcRoots(NamedTuple):
    """An integration's GC roots: checkpoints that `Retention` must keep for their own sake.

    Each is once in the `depends_on` of the newest checkpoint or of another root. `current` returns
    their positions. The functions here may remove a root all the same: they `clear` those
    dependencies first, and `rebuild` them in the same transaction.
    """

    current: Callable[[SessionSnapshot], Iterable[int]]
    clear: Callable[[checkpoint_session.SessionTransaction], None]
    rebuild: Callable[[checkpoint_session.SessionTransaction], None]


def keep_only(
    sessions: ExternalSessions,
    id: str,
    choose: Callable[[SessionSnapshot], Collection[str]],
    gc_roots: GcRoots,
) -> None:
    """Remove all but the chosen checkpoints, their dependencies, and those added meanwhile."""

    def survey(session: SessionSnapshot) -> tuple[bytes, int, set[str], set[int]]:
        last = session.newest.position if session.newest else -1
        return session.object_id, last, set(choose(session)), set(gc_roots.current(session))

    if not (surveyed := sessions.read(id, survey)):
        return
    object_id, last, kept, roots = surveyed

    def candidates() -> Iterator[Candidate]:
        for found in sessions.collection.candidates(sessions.name_of(id), 0):
            record = found.record
            if found.object_id == object_id and found.position <= last and record.id not in kept:
                count = record.dependent_count - (found.position in roots)
                yield found._replace(record=record._replace(dependent_count=count))

    _remove(sessions, id, sessions.collection.removable(candidates()), gc_roots)


def remove_where(
    sessions: ExternalSessions, is_selected: Callable[[Buffer], bool], gc_roots: GcRoots
) -> None:
    """Remove checkpoints of all sessions by their metadata, but no survivor's dependency.

    `is_selected` runs outside any snapshot. Damage is raised after the other sessions are done.
    """
    sessions.db.check_writable()
    damage: list[CorruptError] = []
    for id in sessions.ids():
        try:
            walk = sessions.collection.walk(sessions.session_id(id), None, _CHECKPOINTS_PER_STEP)
            name = sessions.name_of(id)
            found = (Candidate(name, *each[:3]) for each in walk if is_selected(each.metadata))
            _remove(sessions, id, found, gc_roots)
        except CorruptError as error:
            error.id = id
            damage.append(error)
    if damage:
        raise damage[0]


def _remove(
    sessions: ExternalSessions, id: str, newest_first: Iterable[Candidate], gc_roots: GcRoots
) -> None:
    needs_rebuild = False

    def remove(txn: Transaction, candidate: Candidate) -> bool:
        nonlocal needs_rebuild
        _, object_id, position, _ = candidate
        session = sessions.open(txn, id)
        if not session or not (newest := session.newest) or session.object_id != object_id:
            return False
        is_root = position in gc_roots.current(session)
        if is_root or position == newest.position:
            record = lookup.checkpoint_at(txn, object_id, position)
            if record is None or record.dependent_count > is_root:
                return False
            needs_rebuild = True
            gc_roots.clear(session)
        return sessions.collection.remove_one(txn, candidate, spares_newest=False)

    def finish_step(txn: Transaction) -> None:
        # Rebuilding may read much of the session, so it is done once a step.
        nonlocal needs_rebuild
        if needs_rebuild and (session := sessions.open(txn, id)):
            gc_roots.rebuild(session)
        needs_rebuild = False

    write_in_steps(
        sessions.db,
        newest_first,
        step=_CHECKPOINTS_PER_STEP,
        lock_key=Candidate.lock_key,
        reads=Candidate.reads,
        remove=remove,
        finish=finish_step,
    )


def remove_idle(
    sessions: ExternalSessions,
    last_written: Callable[[SessionSnapshot], int],
    days: float,
    prefix: str,
    dry_run: bool,
) -> int:
    """Delete the sessions last written over `days` ago, and return how many went, or would."""
    cutoff = sessions.db.cutoff(days)
    damage: list[CorruptError] = []

    def is_idle(snapshot: Snapshot, name: bytes) -> bool:
        if isinstance(snapshot, Transaction) and schema.lock_key(name) in snapshot.open_objects:
            return False  # An earlier write of this commit has changed the session.
        id = decode_id(name).removesuffix(PART_END)
        try:
            found = lookup.find_session(snapshot, name)
            return bool(found and last_written(SessionSnapshot(snapshot, id, *found)) <= cutoff)
        except CorruptError as error:
            error.id = id
            damage.append(error)
            return False

    collection = sessions.collection
    count = collection.delete_sessions(id_range(collection.space, prefix), is_idle, dry_run)
    if damage:
        raise damage[0]
    return count


class Detacher(NamedTuple):
    """What pruning calls to free a surviving checkpoint from the first of its dependencies.

    A checkpoint is detached if `accepts` its summary and it `is_due`. `plan` returns its new
    summary, and the value of the attachment that stands in for the dependency.
    """

    accepts: Callable[[Buffer], bool]
    is_due: Callable[[SessionSnapshot, StoredCheckpoint], bool]
    plan: Callable[[SessionSnapshot, StoredCheckpoint], tuple[bytes, bytes]]
    attachment: bytes

    def __call__(self, db: Database, candidate: Candidate, dry_run: bool) -> bool:
        """Return whether the checkpoint was detached, or would be."""
        name, object_id, position, record = candidate
        messages, data, summary, metadata = record.refs
        if isinstance(summary, bytes) and not self.accepts(summary):
            return False  # Most checkpoints end here, without a read.

        def is_unchanged(snapshot: Snapshot) -> bool:
            stored = lookup.checkpoint_at(snapshot, object_id, position)
            count = record.dependent_count
            return stored is not None and stored._replace(dependent_count=count) == record

        def read(snapshot: Snapshot) -> tuple[bytes, bytes] | None:
            found = lookup.find_session(snapshot, name)
            if not found or found[0] != object_id or not is_unchanged(snapshot):
                return None
            session = SessionSnapshot(snapshot, decode_id(name), *found)
            checkpoint = StoredCheckpoint(position, record)
            is_accepted = self.accepts(session.value(checkpoint, SUMMARY))
            if not (is_accepted and self.is_due(session, checkpoint)):
                return None
            return (b"", b"") if dry_run else self.plan(session, checkpoint)

        def apply(txn: Transaction) -> bool:
            writer = open_session(txn, db.cache, name)
            if writer is None or writer.object_id != object_id or not is_unchanged(txn):
                return False
            refs = messages, data, writer.store(SUMMARY, new_summary, record), metadata
            Attachments(writer, str(record.id), record).replace(self.attachment, value)
            writer.amend({position: record._replace(refs=refs, depends_on=record.depends_on[1:])})
            return True

        try:
            if not (planned := db.read(read)) or dry_run:
                return planned is not None
            new_summary, value = planned
            return db.write(Write(apply, (schema.lock_key(name),), size=len(value), is_delete=True))
        except (CorruptError, StoreFullError):
            return False  # The dependency stays, and pruning goes on with other checkpoints.

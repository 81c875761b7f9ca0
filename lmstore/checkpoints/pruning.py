"""Removes old checkpoints and whole sessions, in short steps so that other writers wait little."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import NamedTuple

from lmstore.checkpoints import lookup, schema
from lmstore.checkpoints.indexes import Indexer
from lmstore.checkpoints.schema import CheckpointRecord
from lmstore.checkpoints.session import delete_session, open_session
from lmstore.codec import keys
from lmstore.db.api import Collection
from lmstore.db.database import Database
from lmstore.db.removal import remove_in_steps, write_in_steps
from lmstore.db.transaction import Snapshot, Transaction
from lmstore.engines.base import Table
from lmstore.errors import CorruptError
from lmstore.util.settings import settings

_PAGE = 256
_CHECKPOINTS_PER_STEP = 512
_SESSIONS_PER_STEP = 32


class Candidate(NamedTuple):
    """A checkpoint to remove, unless a survivor depends on it."""

    name: bytes
    object_id: bytes
    position: int
    record: CheckpointRecord

    def lock_key(self) -> bytes:
        return schema.lock_key(self.name)

    def reads(self) -> list[tuple[str, bytes]]:
        """Return the rows that removing it reads, so that a server can send them together."""
        return [
            (Table.CHECKPOINT_SESSIONS, self.name),
            (Table.CHECKPOINT_HEADERS, schema.checkpoint_key(self.object_id, self.position)),
            (Table.CHECKPOINT_HEADERS, schema.checkpoint_key(self.object_id, self.position + 1)),
        ]


# An integration's way to free a checkpoint from the first one that it depends on, so that its
# ancestors can be pruned. The last argument is `dry_run`. It returns whether it did, or would.
Detach = Callable[[Database, Candidate, bool], bool]


class PruningHooks(NamedTuple):
    """What pruning needs of an integration. No transaction calls `load_indexer`: it imports."""

    detach: Detach | None = None
    load_indexer: Callable[[], Indexer | None] = lambda: None


NO_HOOKS = PruningHooks()


class CheckpointPruning(Collection):
    def __init__(
        self, db: Database, space: bytes = keys.Space.USER, hooks: PruningHooks = NO_HOOKS
    ) -> None:
        super().__init__(db, space)
        self._detach, self._load_indexer = hooks
        self._indexer: Indexer | None = None  # Loaded once there is something to remove.

    def prune(self, session_id: str, *, keep_last: int) -> int:
        """Remove all but a session's `keep_last` newest checkpoints, and return how many went.

        A pinned checkpoint stays, and does not count toward `keep_last`.
        """
        name = self.name_of(session_id)
        keys.check_count("keep_last", keep_last)
        return self.remove(self.candidates(name, keep_last), spares_newest=keep_last > 0)

    def cleanup_old(
        self, days: float, *, keep_latest: bool = False, prefix: str = "", dry_run: bool = False
    ) -> int:
        """Remove checkpoints written over `days` ago, and return how many went, or would.

        A session left with none is removed, unless `keep_latest` spares its newest. Pinned
        checkpoints stay, and so does the newest of a session that has one.
        """
        bounds, cutoff = keys.id_range(self.space, prefix), self.db.cutoff(days)
        pages = self.db.key_pages(Table.CHECKPOINT_SESSIONS, *bounds, _PAGE)
        return self.prune_each(chain.from_iterable(pages), 1 if keep_latest else 0, cutoff, dry_run)

    def prune_each(
        self, names: Iterable[bytes], keep_last: int, cutoff: int | None, dry_run: bool
    ) -> int:
        """Prune these sessions. The first `CorruptError` is raised after the others are done."""
        damage: list[CorruptError] = []

        def candidates() -> Iterator[Candidate]:
            for name in names:
                try:
                    yield from self.candidates(name, keep_last, cutoff)
                except CorruptError as error:
                    damage.append(error)

        if dry_run:
            count = sum(1 for _ in self.removable(candidates(), dry_run=True))
        else:
            count = self.remove(candidates(), spares_newest=keep_last > 0)
        if damage:
            raise damage[0]
        return count

    def delete_prefix(self, prefix: str) -> int:
        """Delete every session whose id starts with `prefix`, and return how many.

        The prefix is literal: "acme" takes "acme-corp" too.
        """
        return self.delete_sessions(keys.deletion_range(self.space, prefix))

    def delete_sessions(
        self,
        bounds: tuple[bytes, bytes],
        is_due: Callable[[Snapshot, bytes], bool] | None = None,
        dry_run: bool = False,
    ) -> int:
        return remove_in_steps(
            self.db,
            Table.CHECKPOINT_SESSIONS,
            bounds,
            step=_SESSIONS_PER_STEP,
            lock_key=schema.lock_key,
            remove=lambda txn, name: delete_session(txn, self.db.cache, name),
            is_due=is_due,
            dry_run=dry_run,
        )

    def candidates(
        self, name: bytes, keep_last: int, cutoff: int | None = None
    ) -> Iterator[Candidate]:
        """Yield, newest first, the checkpoints past `keep_last` that were written by `cutoff`.

        The newest checkpoint comes last, so that readers do not see an older one as the newest
        between steps. But if it has dependencies it comes first, since it keeps those in place.
        """
        session_id = keys.decode_id(name)
        if not (found := self.db.read(partial(_oldest_kept, name, keep_last, cutoff), session_id)):
            return
        object_id, position = found
        is_newest, deferred, has_pin = not keep_last, [], False
        older = partial(lookup.checkpoints_before, object_id=object_id, limit=_PAGE)
        while page := self.db.read(partial(older, position=position), session_id):
            for position, record in page:
                has_pin |= record.is_pinned
                if cutoff is None or record.created <= cutoff:
                    if is_newest and not record.depends_on:
                        deferred.append(Candidate(name, object_id, position, record))
                    else:
                        yield Candidate(name, object_id, position, record)
                is_newest = False
        yield from () if has_pin else deferred

    def remove(
        self,
        candidates: Iterable[Candidate],
        *,
        spares_newest: bool = False,
        step: int = _CHECKPOINTS_PER_STEP,
        seconds: Callable[[], float] = lambda: settings.removal_step,
    ) -> int:
        """Remove those that no surviving checkpoint depends on, and return how many that was."""
        return write_in_steps(
            self.db,
            self.removable(candidates),
            step=step,
            lock_key=Candidate.lock_key,
            reads=Candidate.reads,
            remove=partial(self.remove_one, spares_newest=spares_newest),
            seconds=seconds,
        )

    def removable(
        self, candidates: Iterable[Candidate], *, dry_run: bool = False
    ) -> Iterator[Candidate]:
        """Yield those that no survivor depends on, and try to detach those that have to stay.

        Dependencies are always older, so going newest first frees each before it is reached.
        """
        freed: Counter[tuple[bytes, int]] = Counter()
        for checkpoint in candidates:
            _, object_id, position, record = checkpoint
            # `<=`, because a record read after its dependent's removal has the lower count too.
            if record.dependent_count <= freed.pop((object_id, position), 0):
                freed.update((object_id, dependency) for dependency in record.depends_on)
                self._indexer = self._indexer or self._load_indexer()
                yield checkpoint
            elif record.depends_on and self._detach and self._detach(self.db, checkpoint, dry_run):
                freed[object_id, record.depends_on[0]] += 1

    def remove_one(self, txn: Transaction, candidate: Candidate, spares_newest: bool) -> bool:
        """Remove a checkpoint if it still has no dependent, and delete a session left empty."""
        name, object_id, position, _ = candidate
        try:
            session = open_session(txn, self.db.cache, name)
            if session is None or session.object_id != object_id:
                return False
            record = lookup.checkpoint_at(txn, object_id, position)
            if not record or record.dependent_count or (spares_newest and record == session.newest):
                return False
            if record == session.newest and _has_pin(txn, object_id, record):
                return False  # It was pinned after the candidates were chosen.
            session.indexer = session.indexer or self._indexer
            session.remove(position, record)
        except CorruptError as error:
            error.id = keys.decode_id(name)
            raise
        if not session.total:
            delete_session(txn, self.db.cache, name)
        return True


def _newest_first(snapshot: Snapshot, object_id: bytes, limit: int) -> Iterator[lookup.Located]:
    """Yield a session's checkpoints, newest first, reading `limit` at a time."""
    position = None
    while page := lookup.checkpoints_before(snapshot, object_id, position, limit):
        yield from page
        position = page[-1].position


def _has_pin(snapshot: Snapshot, object_id: bytes, newest: CheckpointRecord) -> bool:
    if not isinstance(newest.id, bytes):
        return False  # A checkpoint with an external id cannot be pinned.
    return any(each.record.is_pinned for each in _newest_first(snapshot, object_id, _PAGE))


def _oldest_kept(
    name: bytes, keep_last: int, cutoff: int | None, snapshot: Snapshot
) -> tuple[bytes, int] | None:
    """Return the object id and the position to prune below, or None if nothing is to go."""
    session = lookup.find_session(snapshot, name)
    if session is None or session[1].total <= keep_last:
        return None
    object_id, record = session
    if not keep_last:
        return object_id, record.next_position
    if keep_last == 1 and cutoff is not None:  # Pruning by age spares the newest, pinned or not.
        return object_id, record.newest_position
    kept = pinned = 0
    for position, checkpoint in _newest_first(snapshot, object_id, keep_last):
        pinned += checkpoint.is_pinned
        kept += not checkpoint.is_pinned
        if kept == keep_last:
            return object_id, position
    if kept + pinned < record.total:
        raise CorruptError("a checkpoint's record is missing")
    return None

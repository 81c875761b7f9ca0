"""A key space: the three collections, under a first key byte of their own."""

from __future__ import annotations

from typing import NamedTuple, Protocol

from lmstore.checkpoints.api import CheckpointCollection
from lmstore.checkpoints.pruning import NO_HOOKS, PruningHooks
from lmstore.db.database import Database
from lmstore.entries.collection import EntryCollection
from lmstore.sessions.collection import SessionCollection


class AnyStore(Protocol):
    """What this layer needs of `lmstore.Store`, which is defined above it."""

    def _key_space(self, kind: str) -> KeySpace: ...

    def close(self) -> None: ...


class KeySpace(NamedTuple):
    """Each integration stores in its own, so its ids never collide with anyone else's."""

    db: Database
    checkpoints: CheckpointCollection
    sessions: SessionCollection
    entries: EntryCollection

    @classmethod
    def of(cls, db: Database, space: bytes, hooks: PruningHooks = NO_HOOKS) -> KeySpace:
        checkpoints = CheckpointCollection(db, space, hooks)
        return cls(db, checkpoints, SessionCollection(db, space), EntryCollection(db, space))


def key_space(store: AnyStore, kind: str) -> KeySpace:
    """Return the key space that the registry, `store/kinds.py`, gives the kind of that name."""
    return store._key_space(kind)

"""Makes and drops indexes of sessions, while other writers go on."""

from __future__ import annotations

from collections.abc import Collection
from itertools import chain

from lmstore.checkpoints import indexes, schema
from lmstore.checkpoints.indexes import Indexer
from lmstore.checkpoints.session import open_session
from lmstore.codec.keys import END, Space, decode_id, encode_id
from lmstore.db.database import Database
from lmstore.db.removal import write_in_steps
from lmstore.db.transaction import Transaction
from lmstore.db.write import Write
from lmstore.engines.base import WHOLE_STORE, Table
from lmstore.errors import CorruptError, format_1_error

_PAGE = 256
_SESSIONS_PER_STEP = 48


def set_indexes(
    db: Database, space: bytes, indexer: Indexer, keys: Collection[str], are_wanted: bool
) -> None:
    """Make or drop indexes. If this is interrupted, searches stay right, and a repeat ends it."""

    def define(txn: Transaction) -> indexes.Definitions | None:
        """Return the indexes to build, or None if the sessions need no pass."""
        if txn.is_format_1:
            raise format_1_error("indexes")
        old = indexes.read_definitions(txn, space)
        if are_wanted:
            own = () if space == Space.USER else (indexes.OWN_LISTS,)
            new = {key: old.get(key) or txn.next_sequence(1) for key in (*own, *keys)}
            indexes.store_definitions(txn, space, old | new)
            return {key: state for key, state in new.items() if state is not True} or None
        indexes.store_definitions(txn, space, {k: old[k] for k in old if k not in keys})
        return {}

    def reindex(txn: Transaction, name: bytes) -> bool:
        try:
            if session := open_session(txn, db.cache, name):
                session.indexer, session.index_keys = indexer, indexes.keys_in_use(txn, space)
        except CorruptError as error:
            error.id = decode_id(name)
            raise
        return True

    def mark_built(txn: Transaction) -> None:
        # If the number differs, the index was dropped meanwhile, and another call is building it.
        now = indexes.read_definitions(txn, space)
        built = {key: True for key, number in (building or {}).items() if now.get(key) == number}
        indexes.store_definitions(txn, space, now | built)

    # Under the whole store's lock, so that every session is either listed below, or made later.
    if (building := db.write(Write(define, (WHOLE_STORE,), is_delete=not are_wanted))) is None:
        return
    write_in_steps(
        db,
        chain.from_iterable(db.key_pages(Table.CHECKPOINT_SESSIONS, space, space + END, _PAGE)),
        step=_SESSIONS_PER_STEP,
        lock_key=schema.lock_key,
        reads=lambda name: [(Table.CHECKPOINT_SESSIONS, name)],
        remove=reindex,
    )
    if building:
        db.write(Write(mark_built, (WHOLE_STORE,)))


def index_key(key: str) -> str:
    return encode_id(key, "key").decode()

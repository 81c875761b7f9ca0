"""Compaction, which works while other processes use the store.

First, ordinary short writes remove all that was deleted and still has a row. Then the engine
replaces the data file with a copy of its rows, which leaves the free pages behind.
"""

from __future__ import annotations

import os
import time
from contextlib import closing
from functools import partial
from typing import cast

from lmstore.checkpoints.indexes import Indexers
from lmstore.checkpoints.rechaining import leave_stale_chains
from lmstore.codec.framing import unpack_fields
from lmstore.codec.values import Codec
from lmstore.db import leases, sharing
from lmstore.db.database import Database
from lmstore.db.removal import remove_in_steps, write_in_steps
from lmstore.db.steps import PAUSE_SECONDS
from lmstore.db.transaction import Snapshot, Transaction
from lmstore.db.trash import has_trash, sweep_step
from lmstore.engines import MEMORY, is_url, open_engine
from lmstore.engines.base import WHOLE_STORE, Table
from lmstore.engines.encryption import Key
from lmstore.engines.lmdb.directory import DATA_FILE
from lmstore.engines.lmdb.engine import LmdbEngine
from lmstore.engines.lmdb.swap import compaction_draft, remove_abandoned_draft
from lmstore.entries.sweeper import sweep_expired
from lmstore.errors import CorruptError, InvalidArgumentError
from lmstore.maintenance import verification
from lmstore.maintenance.audit import unreachable_rows
from lmstore.maintenance.child_process import has_interpreter, in_child
from lmstore.maintenance.reports import CompactReport
from lmstore.maintenance.scans import EVERYTHING, under
from lmstore.maintenance.store_files import cipher_of, existing_store, translating_errors
from lmstore.maintenance.walker import packed_state
from lmstore.sessions import schema as states

_ROWS_PER_STEP = 256


def no_file_error(*, is_remote: bool) -> InvalidArgumentError:
    return InvalidArgumentError(
        "a PostgreSQL store is compacted by its server: run VACUUM (FULL) on the tables of "
        "its schema, or `lmstore copy` it to a new schema to leave pruned content behind too"
        if is_remote
        else "a :memory: store has no file, and frees what it deletes"
    )


def compact(location: str | os.PathLike[str], indexers: Indexers, key: Key) -> CompactReport:
    if location == MEMORY or is_url(location):
        raise no_file_error(is_remote=location != MEMORY)
    path = existing_store(location, "location")
    cipher = cipher_of(path, key)
    if has_interpreter():
        report = verification.verify(path, indexers, cipher)
    else:
        report = verification.verify_files(path, indexers, cipher, expects_writers=False)
    if report.problems:
        problem = report.problems[0]
        detail = f"{problem.detail}; nothing was changed, and salvage can help"
        raise CorruptError(detail, problem.id)
    work = partial(compact_files, path, indexers, cipher, bool(report.unreachable_rows))
    try:
        return in_child(work) if has_interpreter() else work()
    except BaseException:
        remove_abandoned_draft(path)  # An interrupt kills the child, and its copy may be large.
        raise


def compact_files(
    path: str, indexers: Indexers, key: Key, has_unreachable_rows: bool = False
) -> CompactReport:
    """Compact a store that has been verified. This process's other calls to it may have to wait."""
    data_file = os.path.join(path, DATA_FILE)
    with translating_errors(path), compaction_draft(path) as draft:
        before = os.path.getsize(data_file)
        with closing(
            open_engine(path, create=False, max_size=None, will_write=True, key=key)
        ) as engine:
            engine.upgrade()  # This raises if a store of format 1 is open elsewhere.
            db = Database(engine, Codec(), is_buffered=False, is_readonly=False)
            with closing(db.commit_queue):
                if has_unreachable_rows:
                    _remove_rows(db, db.read(partial(unreachable_rows, indexers)))
                _remove_dead_content(db)
            cast(LmdbEngine, engine).swap_in_copy(draft)
        return CompactReport(bytes_before=before, bytes_after=os.path.getsize(data_file))


def _remove_dead_content(db: Database) -> None:
    sweep_expired(db)
    remove_in_steps(
        db,
        Table.TRASH,
        under(leases.KEY_PREFIX),
        step=_ROWS_PER_STEP,
        lock_key=bytes,
        remove=lambda txn, key: _remove_row(txn, (Table.TRASH, key)),
        is_due=_is_dead_lease,
    )
    remove_in_steps(
        db,
        Table.SESSIONS,
        EVERYTHING,
        step=_ROWS_PER_STEP,
        lock_key=states.lock_key,
        remove=partial(_rewrite_state, db),
        is_due=_has_old_values,
    )
    stale = leave_stale_chains(db)
    _empty_trash(db)
    # A chain is left over only if its session was too damaged to be deleted with its rows.
    left = db.read(lambda rows: [it for it in stale if rows.keys(Table.PAYLOADS, *under(it), 1)])
    _remove_rows(db, [(Table.PAYLOADS, prefix) for prefix in left])
    _empty_trash(db)


def _empty_trash(db: Database) -> None:
    while db.read(has_trash):
        db.write(sweep_step())
        time.sleep(PAUSE_SECONDS)


def _is_dead_lease(snapshot: Snapshot, key: bytes) -> bool:
    """A holder that is only late in renewing keeps its lease."""
    record = unpack_fields(body) if (body := snapshot.get(Table.TRASH, key)) else None
    return record is not None and record["expires"] + record["ttl"] < snapshot.clock()


def _has_old_values(snapshot: Snapshot, name: bytes) -> bool:
    """Return whether a state has patches, or follows other revisions in its chain."""
    if (record := states.read_state_record(snapshot, name)) is None:
        return False
    saved, lengths = record.saved, [chain[0] for _, chain in record.revisions[1]]
    is_alone = isinstance(saved, bytes) or (saved[1] == 0 and lengths == [saved[2]])
    return bool(record.patch_count) or not is_alone


def _rewrite_state(db: Database, txn: Transaction, name: bytes) -> bool:
    record = states.read_state_record(txn, name)
    assert record is not None
    packed = packed_state(txn, record)
    states.delete_state(txn, db.cache, name)
    states.save_state(txn, db.cache, name, None, packed, record.revision, record.written)
    return True


def _remove_rows(db: Database, rows: list[tuple[str, bytes]]) -> None:
    write_in_steps(
        db,
        rows,
        step=_ROWS_PER_STEP,
        lock_key=lambda row: WHOLE_STORE,
        reads=lambda row: (),
        remove=_remove_row,
    )


def _remove_row(txn: Transaction, row: tuple[str, bytes]) -> bool:
    table, key = row
    if table not in sharing.LINKING_TABLES:
        txn.delete(table, key)
    elif not key.startswith(sharing.VALUES):
        txn.discard(table, key)  # This also drops what the row links to.
    elif not sharing.read_count(txn, key[: sharing.VALUE_TARGET_SIZE])[0]:
        txn.delete(table, key)  # No write has linked to this shared value since the audit.
    return True

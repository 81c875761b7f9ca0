"""Backup and salvage, which both rebuild a store from the items that it holds.

The new store is built in a draft directory, so it appears whole and flushed, or not at all.
"""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from lmstore.checkpoints.indexes import Indexers
from lmstore.codec.values import Codec
from lmstore.db.database import Database
from lmstore.db.transaction import Snapshot
from lmstore.engines import is_url, open_engine
from lmstore.engines.base import Engine, RowReader, local_now
from lmstore.engines.encryption import Key, decrypted
from lmstore.engines.lmdb.directory import (
    DATA_FILE,
    DRAFT_PREFIX,
    LOCK_FILE,
    is_empty_directory,
    make_directory,
)
from lmstore.engines.lmdb.pages.reader import PageReader
from lmstore.engines.lmdb.pages.snapshot_read import read_snapshot
from lmstore.engines.lmdb.pages.survey import JOURNAL, MAIN
from lmstore.errors import AlreadyExistsError, InvalidArgumentError
from lmstore.maintenance.child_process import Draft, in_child
from lmstore.maintenance.items import CounterItem, Item, Tally
from lmstore.maintenance.reports import BackupReport, Counts, Problem, SalvageReport
from lmstore.maintenance.restore import restore
from lmstore.maintenance.store_files import (
    as_directory,
    cipher_of,
    existing_store,
    page_problem,
    translating_errors,
)
from lmstore.maintenance.walker import walk
from lmstore.util.platform import sync_directory


def backup(engine: Engine, destination: str | os.PathLike[str], indexers: Indexers) -> BackupReport:
    with _new_store(as_directory(destination, "destination"), engine.directory) as draft:
        if engine.directory is None:
            saved = _copy(engine, draft, indexers)
        else:
            saved = in_child(
                copy_directory, engine.directory, Draft(draft), indexers, engine.cipher
            )
        return BackupReport(saved=saved, file_bytes=Path(draft, DATA_FILE).stat().st_size)


def _copy(engine: Engine, draft: str, indexers: Indexers) -> Counts:
    key = engine.cipher and engine.cipher.user_key  # The copy gets a data key of its own.
    return engine.read_long(
        lambda rows: build(draft, walk(Snapshot(rows), marks_copies=True), indexers, key)
    )


def copy_directory(path: str, draft: str, indexers: Indexers, key: Key) -> Counts:
    with closing(open_engine(path, create=False, max_size=None, key=key)) as engine:
        return _copy(engine, draft, indexers)


def salvage(
    source: str | os.PathLike[str],
    destination: str | os.PathLike[str],
    indexers: Indexers,
    key: Key,
) -> SalvageReport:
    target = as_directory(destination, "destination")
    if is_url(source):
        engine = open_engine(source, create=False, max_size=None, key=key)
        with closing(engine), _new_store(target, None) as draft:
            return engine.read_long(lambda rows: _salvage_rows(rows, draft, indexers, key, []))
    path = existing_store(source, "source")
    cipher_of(path, key)
    with _new_store(target, path) as draft:
        return in_child(_salvage_files, path, Draft(draft), indexers, key)


def _salvage_files(path: str, draft: str, indexers: Indexers, key: Key) -> SalvageReport:
    def reading(pages: PageReader) -> SalvageReport:
        losses = [each for each in pages.damage if each.is_permanent]
        has_lost_commits = any(each.table in (MAIN, JOURNAL) for each in losses)
        return _salvage_rows(
            decrypted(pages.with_journal, cipher_of(path, key)),
            draft,
            indexers,
            key,
            list(map(page_problem, losses)),
            has_lost_commits,
        )

    with translating_errors(path):
        return read_snapshot(path, reading, expects_writers=False, may_go_back=True)


def _salvage_rows(
    rows: RowReader,
    draft: str,
    indexers: Indexers,
    key: Key,
    lost: list[Problem],
    has_lost_commits: bool = False,
) -> SalvageReport:
    def items() -> Iterator[Item]:
        has_counter = False
        for item in walk(Snapshot(rows), on_damage=lost.append, marks_copies=True):
            has_counter |= isinstance(item, CounterItem)
            yield item
        if has_lost_commits or not has_counter:
            # The last sequence number is unknown. The time in microseconds is sure to exceed it.
            yield CounterItem(local_now())

    saved = build(draft, items(), indexers, key)
    return SalvageReport(saved=saved, lost=tuple(lost))


def build(draft: str, items: Iterable[Item], indexers: Indexers, key: Key) -> Counts:
    """Make a store of the items in a draft directory. Every commit is flushed."""
    # Salvage starts again if a writer overtakes it, and snapshots must not mix.
    for path in Path(draft).iterdir():
        path.unlink()
    tally = Tally()
    engine = open_engine(draft, create=True, max_size=None, key=key)
    with closing(Database(engine, Codec(), is_buffered=False, is_readonly=False)) as db:
        restore(db, tally.counting(items), indexers)
    os.unlink(os.path.join(draft, LOCK_FILE))
    return tally.counts()


@contextmanager
def _draft_in(parent: str) -> Iterator[str]:
    draft = tempfile.mkdtemp(prefix=DRAFT_PREFIX, dir=parent)  # Owner-only.
    try:
        yield draft
    finally:
        shutil.rmtree(draft, ignore_errors=True)


@contextmanager
def _new_store(path: str, source: str | None) -> Iterator[str]:
    """Yield a directory to build in, which becomes `path` unless the block raises."""
    if source and Path(path).is_relative_to(source):
        raise InvalidArgumentError(f"destination must be outside the source, {source!r}")
    taken = AlreadyExistsError(f"{path!r} exists, and is not an empty directory")
    with translating_errors(path):
        # A directory that is there already may be a mount point, which cannot be replaced.
        is_there = os.path.lexists(path)
        if is_there and not is_empty_directory(path):
            raise taken
        parent = path if is_there else os.path.dirname(path)
        make_directory(parent)
        with _draft_in(parent) as draft:
            yield draft
            sync_directory(draft)
            try:
                if is_there:
                    # The data file makes the directory a store, so it is linked last.
                    for name in sorted(os.listdir(draft), key=DATA_FILE.__eq__):
                        os.link(os.path.join(draft, name), os.path.join(path, name))
                else:
                    os.rename(draft, path)
            except OSError:
                if os.path.exists(os.path.join(path, DATA_FILE)):
                    raise taken from None
                raise
        sync_directory(parent)

"""`store.verify` and `lmstore.verify`, which audit a store even if it will not open."""

from __future__ import annotations

import os
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING

from lmstore.checkpoints.indexes import Indexers
from lmstore.db.transaction import Snapshot
from lmstore.engines import is_url, open_engine
from lmstore.engines.base import Engine
from lmstore.engines.encryption import Key, decrypted
from lmstore.engines.lmdb.pages.reader import PageReader
from lmstore.engines.lmdb.pages.snapshot_read import read_snapshot
from lmstore.errors import CorruptError
from lmstore.maintenance.audit import audit
from lmstore.maintenance.child_process import ChildKilled, in_child
from lmstore.maintenance.reports import Counts, Problem, VerifyReport
from lmstore.maintenance.store_files import (
    cipher_of,
    existing_store,
    page_problem,
    translating_errors,
)

if TYPE_CHECKING:
    from lmstore.codec.cipher import Cipher


def verify(location: str | os.PathLike[str], indexers: Indexers, key: Key) -> VerifyReport:
    try:
        if is_url(location):
            with closing(open_engine(location, create=False, max_size=None, key=key)) as engine:
                return verify_engine(engine, indexers)
        path = existing_store(location, "location")
        cipher = cipher_of(path, key)
        try:
            return in_child(verify_files, path, indexers, cipher, expects_writers=True)
        except ChildKilled:  # LMDB crashed on the meta pages, so no other process can be writing.
            return in_child(verify_files, path, indexers, cipher, expects_writers=False)
    except CorruptError as error:
        return VerifyReport(problems=(Problem(kind="store", detail=str(error)),), checked=Counts())


def verify_engine(engine: Engine, indexers: Indexers) -> VerifyReport:
    if engine.directory is not None:
        return verify(engine.directory, indexers, engine.cipher)
    return engine.read_long(lambda rows: audit(Snapshot(rows), indexers))


def verify_files(
    path: str, indexers: Indexers, cipher: Cipher | None, *, expects_writers: bool
) -> VerifyReport:
    with translating_errors(path):
        reading = partial(verify_pages, indexers=indexers, cipher=cipher)
        return read_snapshot(path, reading, expects_writers=expects_writers, may_go_back=False)


def verify_pages(
    pages: PageReader, indexers: Indexers, cipher: Cipher | None = None
) -> VerifyReport:
    return audit(
        Snapshot(decrypted(pages.with_journal, cipher)), indexers, map(page_problem, pages.damage)
    )

"""Reading the pages of a store that others may be writing to."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TypeVar

import lmdb

from lmstore.engines.lmdb.directory import (
    DATA_FILE,
    LMDB_OPTIONS,
    LOCK_FILE,
    check_lmdb_build,
    swap_lock,
)
from lmstore.engines.lmdb.directory_lock import DirectoryLock, NamespaceLock
from lmstore.engines.lmdb.failures import translate
from lmstore.engines.lmdb.pages.layout import PageFile
from lmstore.engines.lmdb.pages.reader import PageReader, copy_journal
from lmstore.errors import LMStoreError

T = TypeVar("T")


def read_snapshot(
    path: str, reading: Callable[[PageReader], T], *, expects_writers: bool, may_go_back: bool
) -> T:
    """Return `reading` of one commit. Only for a process that does not have the store open.

    Pinning the commit needs LMDB to accept the file, and writes to the lock file. So `reading`
    may first run unpinned, and is run again pinned if a writer committed meanwhile.
    """
    with ExitStack() as held:
        held.callback(DirectoryLock(path).release)
        data = held.enter_context(open(os.path.join(path, DATA_FILE), "rb", buffering=0))
        is_pinned = False
        if expects_writers and os.path.exists(os.path.join(path, LOCK_FILE)):
            with suppress(LMStoreError):
                held.enter_context(_pinned(path))
                is_pinned = True
        if not is_pinned:
            journal, file = copy_journal(path), PageFile(data)
            try:
                result = reading(PageReader(journal, file, path, may_go_back=may_go_back))
                if file.read_metas() == file.metas:
                    return result
            except Exception:
                if file.read_metas() == file.metas:
                    raise
            held.enter_context(_pinned(path))
        return reading(
            PageReader(copy_journal(path), PageFile(data), path, may_go_back=may_go_back)
        )


@contextmanager
def _pinned(path: str) -> Iterator[None]:
    """Keep writers from reusing the pages of this commit and later ones, without reading any."""
    check_lmdb_build()
    with ExitStack() as held:
        namespace_lock = NamespaceLock()
        held.callback(namespace_lock.release)
        namespace_lock.take(path)
        try:
            with swap_lock(path):
                env = held.enter_context(lmdb.open(path, readonly=True, **LMDB_OPTIONS))
            while True:
                try:
                    held.enter_context(env.begin())
                    break
                except lmdb.MapResizedError:
                    env.set_mapsize(0)
        except lmdb.Error as error:
            raise translate(error, path) from None
        yield

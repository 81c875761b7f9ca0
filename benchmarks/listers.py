"""lmstore and each peer as a log of entries: loading it in bulk, and listing ids by prefix."""

from __future__ import annotations

import itertools
import multiprocessing
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import Any

import msgpack

import lmstore
from lmstore.bench.peers import connect_sqlite, open_rocksdb

BATCH = 10_000
ROOT = "log:"
PREFIXES = [f"{ROOT}{number:02}:" for number in range(100)]
VALUES = [{"tool": "search", "step": step, "ok": True} for step in range(BATCH)]

Batch = list[tuple[str, bytes]]
ListIds = Callable[[str, int | None], list[str]]
Lister = Callable[[Path], AbstractContextManager[ListIds]]


def fill(store: lmstore.Store, count: int) -> None:
    """Spread `count` entries evenly over the prefixes, with one durable commit for each batch."""
    for prefix in PREFIXES:
        for _ in range(count // len(PREFIXES) // BATCH):
            store.entries.extend(VALUES, prefix=prefix)


def pack_batch(ids: list[str]) -> Batch:
    return list(zip(ids, map(msgpack.Packer().pack, VALUES), strict=True))


def end_of(prefix: str) -> str:
    return prefix[:-1] + chr(ord(prefix[-1]) + 1)


@contextmanager
def our_lister(folder: Path) -> Iterator[ListIds]:
    with lmstore.open(folder) as store:
        yield lambda prefix, limit: store.entries.list(prefix, limit=limit)


@contextmanager
def sqlite_loader(folder: Path) -> Iterator[Callable[[Batch], None]]:
    def load(batch: Batch) -> None:
        with db:
            db.executemany("INSERT INTO entries VALUES (?, ?)", batch)

    with closing(connect_sqlite(folder)) as db:
        db.execute("CREATE TABLE entries (id TEXT PRIMARY KEY, value BLOB) WITHOUT ROWID")
        yield load


@contextmanager
def sqlite_lister(folder: Path) -> Iterator[ListIds]:
    query = "SELECT id FROM entries WHERE id >= ? AND id < ? ORDER BY id LIMIT ?"

    def list_ids(prefix: str, limit: int | None) -> list[str]:
        return [row[0] for row in db.execute(query, (prefix, end_of(prefix), limit or -1))]

    with closing(connect_sqlite(folder)) as db:
        yield list_ids


def our_appends(folder: Path, prefixes: Iterator[str]) -> None:
    with lmstore.open(folder) as store:
        for prefix in prefixes:
            store.entries.append(VALUES[0], prefix=prefix)


def sqlite_appends(folder: Path, prefixes: Iterator[str]) -> None:
    with closing(connect_sqlite(folder)) as db:
        for prefix in prefixes:
            row = f"{prefix}z{time.time_ns()}", msgpack.packb(VALUES[0])
            with db:
                db.execute("INSERT INTO entries VALUES (?, ?)", row)


def _append_until(
    append: Callable[..., None], folder: Path, prefixes: list[str], *flags: Any
) -> None:
    has_begun, is_done = flags

    def in_turn() -> Iterator[str]:
        while not is_done.is_set():
            yield from prefixes
            has_begun.set()

    append(folder, in_turn())


@contextmanager
def appending(append: Callable[..., None], folder: Path, prefixes: list[str]) -> Iterator[None]:
    """Have another process append without rest, under each prefix in turn."""
    context = multiprocessing.get_context("spawn")
    has_begun, is_done = flags = context.Event(), context.Event()
    process = context.Process(target=_append_until, args=(append, folder, prefixes, *flags))
    process.start()
    try:
        assert has_begun.wait(60)
        yield
    finally:
        is_done.set()
        process.join()
    assert process.exitcode == 0


@contextmanager
def rocksdb_loader(folder: Path) -> Iterator[Callable[[Batch], None]]:
    import rocksdict

    durable = rocksdict.WriteOptions()
    durable.sync = True

    def load(batch: Batch) -> None:
        writes = rocksdict.WriteBatch(raw_mode=True)
        for entry_id, value in batch:
            writes.put(entry_id.encode(), value)
        db.write(writes, durable)

    with closing(open_rocksdb(folder)) as db:
        yield load


@contextmanager
def rocksdb_lister(folder: Path) -> Iterator[ListIds]:
    import rocksdict

    def list_ids(prefix: str, limit: int | None) -> list[str]:
        options = rocksdict.ReadOptions()
        options.set_iterate_upper_bound(end_of(prefix).encode())
        keys = db.keys(from_key=prefix.encode(), read_opt=options)
        return list(map(bytes.decode, itertools.islice(keys, limit)))

    with closing(open_rocksdb(folder)) as db:
        yield list_ids


@contextmanager
def diskcache_loader(folder: Path) -> Iterator[Callable[[Batch], None]]:
    """Writes the rows that `set` would, many times faster. This is never timed."""
    import diskcache

    def load(batch: Batch) -> None:
        with db:
            db.executemany("INSERT INTO Cache (key, raw, mode, value) VALUES (?, 1, 1, ?)", batch)

    diskcache.Cache(folder, eviction_policy="none").close()
    with closing(sqlite3.connect(folder / "cache.db")) as db:
        db.execute("PRAGMA synchronous=OFF")
        yield load


@contextmanager
def diskcache_lister(folder: Path) -> Iterator[ListIds]:
    """diskcache has no ranges, so it filters all keys. Its sorted `iterkeys` is far slower."""
    import diskcache

    def list_ids(prefix: str, limit: int | None) -> list[str]:
        return sorted(key for key in cache if key.startswith(prefix))[:limit]

    with diskcache.Cache(folder) as cache:
        yield list_ids

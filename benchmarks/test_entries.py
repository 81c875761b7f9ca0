"""A million small entries under 100 prefixes: listing, loading, and ten times as many."""

from __future__ import annotations

import tracemalloc
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path

import pytest

import lmstore
from benchmarks import listers
from benchmarks.harness import Bench, Row, copy_store
from benchmarks.listers import BATCH, PREFIXES, ROOT, VALUES, Batch, Lister, fill, pack_batch
from benchmarks.results import at_least, at_most
from lmstore.bench.rounds import Lap, Trial, scratch_folder

Loader = Callable[[Path], AbstractContextManager[Callable[[Batch], None]]]
Ids = dict[str, list[str]]

MILLION = 1_000_000
PAGE = 100


@pytest.fixture(scope="module")
def million(module_folder: Path) -> Path:
    with lmstore.open(module_folder / "million") as store:
        fill(store, MILLION)
    return module_folder / "million"


@pytest.fixture(scope="module")
def ids(million: Path) -> Ids:
    """The ids that lmstore gave out. The peers store the same ones."""
    with lmstore.open(million) as store:
        found = {prefix: [key for key, _ in store.entries.scan(prefix)] for prefix in PREFIXES}
    assert all(len(page) == BATCH for page in found.values())
    return found


@pytest.fixture(scope="module")
def by_entries(module_folder: Path, million: Path) -> Iterator[dict[int, Path]]:
    with scratch_folder(module_folder) as location:
        with lmstore.open(location) as store:
            fill(store, 10 * MILLION)
        yield {MILLION: million, 10 * MILLION: location}


@pytest.mark.parametrize("limit", [PAGE, None], ids=["page", "prefix"])
def test_listing(
    bench: Bench, million: Path, ids: Ids, module_folder: Path, limit: int | None
) -> None:
    def listing(lister: Lister, location: Path, prefixes: list[str], lap: Lap) -> None:
        with lister(location) as list_ids:
            if len(prefixes) > 1:  # Reach the steady state of an open store: its pages are cached.
                for prefix in prefixes:
                    list_ids(prefix, limit)
            for prefix in prefixes:
                with lap.timed():
                    found = list_ids(prefix, limit)
                assert found == ids[prefix][:limit]
                del found

    def peer(loader: Loader, lister: Lister, prefixes: list[str]) -> Trial:
        location = module_folder / loader.__name__

        def trial(lap: Lap) -> None:
            if not location.exists():
                with scratch_folder(module_folder) as draft:
                    with loader(draft) as load:
                        for prefix in PREFIXES:
                            load(pack_batch(ids[prefix]))
                    copy_store(draft, location)
            listing(lister, location, prefixes, lap)

        return trial

    sample = PREFIXES if limit else PREFIXES[5::10]
    row = "listing, a page of 100" if limit else "listing, a prefix of 10,000"
    target = at_least("SQLite, indexed range", 1.7, 2.5)
    bench.compare(
        Row(row, partial(listing, listers.our_lister, million, sample), target),
        peers={
            target.against: peer(listers.sqlite_loader, listers.sqlite_lister, sample),
            "RocksDB": peer(listers.rocksdb_loader, listers.rocksdb_lister, sample),
            "diskcache": peer(listers.diskcache_loader, listers.diskcache_lister, sample[:1]),
        },
        rounds=15 if bench.required_only else 5,
    )


def test_listing_while_another_process_appends(bench: Bench, ids: Ids, folder: Path) -> None:
    """The other process appends under the listed prefixes, with a flush for each entry."""
    sample = PREFIXES[::10]
    with lmstore.open(folder / "ours") as store:
        for prefix in sample:
            store.entries.extend(VALUES, prefix=prefix)
    with listers.sqlite_loader(folder) as load:
        for prefix in sample:
            load(pack_batch(ids[prefix]))

    def trial(lister: Lister, append: Callable[..., None], location: Path, lap: Lap) -> None:
        with lister(location) as list_ids, listers.appending(append, location, sample):
            for prefix in sample * 300:
                with lap.timed():
                    page = list_ids(prefix, PAGE)
                assert len(page) == PAGE and page[-1].startswith(prefix)

    target = at_least("SQLite, indexed range", 1.7, 3)
    ours = partial(trial, listers.our_lister, listers.our_appends, folder / "ours")
    bench.compare(
        Row("listing, a page, while another process appends", ours, target),
        peers={
            target.against: partial(trial, listers.sqlite_lister, listers.sqlite_appends, folder)
        },
    )


def test_extend(bench: Bench, ids: Ids) -> None:
    """Batches of 10,000. Our time includes packing and making ids; the peers are given both."""

    def ours(lap: Lap) -> None:
        with lmstore.open(lap.folder) as store:
            with lap.timed(MILLION):
                fill(store, MILLION)
            assert store.entries.count() == MILLION
            assert [value for _, value in store.entries.load_all(PREFIXES[-1])] == VALUES

    def peer(loader: Loader, lister: Lister, lap: Lap) -> None:
        packed = [value for _, value in pack_batch(ids[PREFIXES[0]])]
        with loader(lap.folder) as load:
            for prefix in PREFIXES:
                batch = list(zip(ids[prefix], packed, strict=True))
                with lap.timed(BATCH):
                    load(batch)
        with lister(lap.folder) as list_ids:
            assert list_ids(PREFIXES[-1], None) == ids[PREFIXES[-1]]

    target = at_least("SQLite executemany", 1)
    bench.compare(
        Row("extend, 1,000,000 entries", ours, target),
        peers={
            target.against: partial(peer, listers.sqlite_loader, listers.sqlite_lister),
            "RocksDB": partial(peer, listers.rocksdb_loader, listers.rocksdb_lister),
        },
    )


@pytest.mark.scale
def test_page_by_entries(bench: Bench, by_entries: dict[int, Path]) -> None:
    def trial(count: int, lap: Lap) -> None:
        with lmstore.open(by_entries[count]) as store:
            for prefix in PREFIXES * 5:
                with lap.timed():
                    page = store.entries.list(prefix, limit=PAGE)
                assert len(page) == PAGE and page[0].startswith(prefix)

    bench.compare_growth("listing, a page", trial, (MILLION, 10 * MILLION), "entries")


def test_page_of_folders(bench: Bench, million: Path, folder: Path) -> None:
    """Both stores have the same 100 folders, of 100 entries or of 10,000."""
    locations = {BATCH: folder / "small", MILLION: million}
    with lmstore.open(locations[BATCH]) as store:
        for prefix in PREFIXES:
            store.entries.extend(VALUES[: BATCH // len(PREFIXES)], prefix=prefix)

    def trial(count: int, lap: Lap) -> None:
        with lmstore.open(locations[count]) as store:
            store.entries.list(ROOT, delimiter=":")  # The steady state: the pages are mapped.
            for _ in range(50):
                with lap.timed():
                    page = store.entries.list(ROOT, delimiter=":", limit=PAGE)
                assert page == PREFIXES

    bench.compare_growth("a page of folders, with delimiter", trial, (BATCH, MILLION), "entries")


@pytest.mark.scale
def test_append_by_entries(bench: Bench, by_entries: dict[int, Path]) -> None:
    def trial(count: int, lap: Lap) -> None:
        with lmstore.open(by_entries[count]) as store:
            with lap.timed(len(PREFIXES)):
                added = [store.entries.append(prefix, prefix=prefix) for prefix in PREFIXES]
            assert [store.entries.load(entry_id) for entry_id in added] == PREFIXES
            with store.batch() as batch:  # Other rows share these stores.
                for entry_id in added:
                    batch.entries.delete(entry_id)

    bench.compare_growth("entries.append", trial, (MILLION, 10 * MILLION), "entries", rounds=9)


@contextmanager
def traced(peaks: list[int]) -> Iterator[None]:
    tracemalloc.start()
    try:
        yield
        peaks.append(tracemalloc.get_traced_memory()[1])
    finally:
        tracemalloc.stop()


WALKS: dict[str, Callable[[lmstore.Store, str], int]] = {
    "scan": lambda store, prefix: sum(1 for _ in store.entries.scan(prefix)),
    "count": lambda store, prefix: store.entries.count(prefix),
    "delete_prefix": lambda store, prefix: store.entries.delete_prefix(prefix),
}


@pytest.mark.scale
@pytest.mark.parametrize("call", WALKS)
def test_memory_by_entries(bench: Bench, million: Path, module_folder: Path, call: str) -> None:
    """The peak of Python's allocations, which is exact, over a tenth of the entries and all."""
    peaks: list[int] = []
    for prefix, count in [(f"{ROOT}0", MILLION // 10), (ROOT, MILLION)]:
        with (
            scratch_folder(module_folder) as folder,
            lmstore.open(copy_store(million, folder)) as store,
            traced(peaks),
        ):
            assert WALKS[call](store, prefix) == count
    target = at_most("with 100,000 entries", 1.5)
    bench.record(
        f"memory of {call}, 1,000,000 entries", peaks[1], {target.against: peaks[0]}, target
    )

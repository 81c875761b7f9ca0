import itertools
import tracemalloc

import pytest

import lmstore
from tests.support.disk import disk_bytes
from tests.support.processes import run_in_threads
from tests.support.samples import AWKWARD_IDS, AWKWARD_PREFIXES, KIB, MIB, in_byte_order


def put_all(store, ids):
    with store.batch() as batch:
        for id in ids:
            batch.entries.put(id, {"id": id})


@pytest.fixture(params=["list", "load_all", "scan"])
def listed(request, store):
    """Return each listing call as a function that gives ids."""

    def listed(prefix="", *, limit=None, **options):
        if request.param == "list":
            return store.entries.list(prefix, limit=limit, **options)
        if request.param == "load_all":
            pairs = store.entries.load_all(prefix, limit=limit, **options)
        else:
            pairs = list(itertools.islice(store.entries.scan(prefix, **options), limit))
        assert all(value == {"id": id} for id, value in pairs)
        return [id for id, _ in pairs]

    return listed


def test_prefixes_are_literal_in_both_directions(store, listed):
    put_all(store, AWKWARD_IDS)

    for prefix in ["", *AWKWARD_PREFIXES]:
        expected = in_byte_order(AWKWARD_IDS, prefix)
        assert listed(prefix) == expected
        assert listed(prefix, reverse=True) == expected[::-1]
        assert store.entries.count(prefix) == len(expected)


@pytest.mark.parametrize(
    ("after", "forward", "backward"),
    [
        ("b2", ["b3"], ["b1", "b"]),
        ("b25", ["b3"], ["b2", "b1", "b"]),
        ("b", ["b1", "b2", "b3"], []),
        ("b3", [], ["b2", "b1", "b"]),
        ("a", ["b", "b1", "b2", "b3"], []),
        ("d", [], ["b3", "b2", "b1", "b"]),
    ],
)
def test_after_is_exclusive_in_the_direction_of_travel(store, listed, after, forward, backward):
    put_all(store, ["a", "a1", "b", "b1", "b2", "b3", "c", "c1"])

    assert listed("b", after=after) == forward
    assert listed("b", after=after, reverse=True) == backward


@pytest.mark.parametrize("reverse", [False, True])
def test_pages_cover_a_long_prefix_once(store, listed, reverse):
    ids = [f"log:{number:05}" for number in range(2500)]
    put_all(store, ["log", *ids, "log;"])

    paged = []
    while page := listed("log:", after=paged[-1] if paged else None, limit=1100, reverse=reverse):
        assert len(page) in (1100, 300)
        paged += page
    assert paged == sorted(ids, reverse=reverse)
    assert listed("log:", limit=0, reverse=reverse) == []
    assert store.entries.count("log:") == 2500


def test_an_empty_store_lists_nothing(store, listed):
    assert listed() == listed(reverse=True) == []
    assert store.entries.count() == 0


def test_load_all_refuses_a_negative_limit(store):
    with pytest.raises(lmstore.InvalidArgumentError, match="limit"):
        store.entries.load_all(limit=-1)


def test_load_all_reads_one_snapshot(store):
    store.entries.extend([0] * 3000, prefix="middle:")

    def write():
        for version in range(30):
            with store.batch() as batch:
                batch.entries.put("first", version)
                batch.entries.put("the last", version)

    def read():
        for _ in range(15):
            values = dict(store.entries.load_all())
            assert values.get("first") == values.get("the last")

    run_in_threads(2, lambda number: [write, read][number]())


@pytest.mark.parametrize("reverse", [False, True])
def test_a_scan_beside_writes_skips_and_repeats_nothing_that_stayed(store, reverse):
    stable = [f"{number:05}" for number in range(3000)]
    put_all(store, [*stable, *(f"{id}-doomed" for id in stable[::100])])

    seen = []
    for position, (id, _) in enumerate(store.entries.scan(reverse=reverse)):
        seen.append(id)
        if position % 100 == 0 and position < len(stable):
            store.entries.delete(f"{stable[position]}-doomed")
            store.entries.put(f"{stable[-position]}-new", 0)

    assert [id for id in seen if "-" not in id] == sorted(stable, reverse=reverse)
    assert len(set(seen)) == len(seen)


def test_a_paused_scan_does_not_grow_the_file(no_journal, open_store, directory):
    store = open_store(directory)
    store.entries.extend(range(3000), prefix="log:")
    scan = store.entries.scan("log:")
    next(scan)
    before = disk_bytes(directory)

    for version in range(300):
        store.entries.put("counter", version)

    assert disk_bytes(directory) - before < 200 * KIB
    assert [number for _, number in scan] == list(range(1, 3000))


@pytest.mark.parametrize(
    "walk",
    [
        lambda entries: sum(1 for _ in entries.scan("log:")),
        lambda entries: entries.count("log:"),
        lambda entries: entries.delete_prefix("log:"),
    ],
    ids=["scan", "count", "delete_prefix"],
)
def test_walking_a_prefix_does_not_hold_it_in_memory(open_store, directory, walk):
    store = open_store(directory)
    prefix = "log:".ljust(350, "x")
    store.entries.extend(range(30_000), prefix=prefix)

    tracemalloc.start()
    try:
        assert walk(store.entries) == 30_000
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 5 * MIB  # The ids alone take 11 MiB.

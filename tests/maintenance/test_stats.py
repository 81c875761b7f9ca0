import asyncio
import dataclasses
import json

from lmstore.maintenance.reports import Counts
from tests.support.contents import fill, message
from tests.support.disk import write_lock_held
from tests.support.processes import run_python


def counts(*numbers):
    fields = "checkpoint_sessions", "checkpoints", "sessions", "entries"
    return Counts(**dict(zip(fields, numbers, strict=True)))


def test_an_empty_store_has_nothing(store):
    stats = store.stats()
    assert (stats.counts, stats.spaces, stats.largest_sessions) == (Counts(), {}, ())
    assert (stats.commits, stats.commit_latency, stats.mirrors) == (0, None, ())


def test_every_space_is_counted(store):
    fill(store)
    stats = asyncio.run(store.aio.stats())
    assert stats.spaces["user"] == counts(4, 31 + 20 + 5 + 1, 2, 152)
    assert stats.spaces["langgraph"] == counts(1, 3, 0, 0)
    assert stats.spaces["adk"] == stats.spaces["bundles"] == counts(1, 1, 1, 1)
    assert stats.counts == counts(9, 64, 6, 156)
    assert json.dumps(dataclasses.asdict(stats))


def test_the_largest_sessions_go_by_their_whole_history(store):
    with store.batch() as batch:
        for step in range(40):
            batch.checkpoints.put("rewritten", [message(step, 10_000)])
            batch.checkpoints.append(f"small-{step}", [message(step)])
        batch.checkpoints.put("large", [message(1, 100_000)])
    largest = store.stats().largest_sessions
    assert [(each.id, each.checkpoints) for each in largest[:2]] == [
        ("rewritten", 40),
        ("large", 1),
    ]
    assert 400_000 < largest[0].size < 420_000 and len(largest) == 10


def test_deleting_frees_live_bytes_and_not_the_file(open_store, directory):
    store = open_store(directory)
    store.entries.put("large", message(1, 2_000_000))
    full = store.stats()
    store.entries.delete("large")
    emptied = store.stats()
    assert 1_000_000 < full.live_bytes <= full.file_bytes <= emptied.file_bytes
    assert emptied.live_bytes < 100_000
    assert emptied.file_bytes == (directory / "data.mdb").stat().st_size


def test_commits_are_counted_and_timed(store):
    for step in range(5):
        store.entries.append(step)
    stats = store.stats()
    assert stats.commits == 5
    assert 0 < stats.commit_latency.median <= stats.commit_latency.p99 <= stats.commit_latency.max


def test_a_stuck_queue_is_shown_without_waiting_for_it(open_store, format_1_directory):
    store = open_store(format_1_directory, durability="buffered")
    with write_lock_held(format_1_directory):
        for step in range(3):
            store.entries.put(str(step), message(step, 1000))
        stats = store.stats()
    assert stats.queue_depth == 3 and stats.queued_bytes > 3000 and stats.counts.entries == 0


def test_opening_a_store_imports_none_of_the_upkeep_that_it_may_never_need():
    printed = run_python(
        """
        import sys, lmstore
        lmstore.open(":memory:").checkpoints.append("run", ["hello"])
        heavy = "lmstore.bundles", "lmstore.redaction", "lmstore.maintenance."
        print(*(name for name in sys.modules if name.startswith(heavy)))
        assert all(getattr(lmstore, name) and name in dir(lmstore) for name in lmstore.__all__)
        """
    )
    assert printed == ""

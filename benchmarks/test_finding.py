"""Finding conversations: a user's newest threads, a rare prefix, and a write with an index."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

import pytest
from langgraph.checkpoint.base import empty_checkpoint

import lmstore
from benchmarks.harness import Bench, Row
from benchmarks.results import at_least, at_most
from benchmarks.test_graph import sqlite_saver
from lmstore.bench.peers import SQLITE_SAVER
from lmstore.bench.rounds import Lap
from lmstore.bench.workloads import Conversation
from lmstore.integrations.langgraph import LMStoreSaver
from lmstore.util.wording import counted

THREADS, USERS, REPEATS = 2000, 100, 10
WANTED = {"user_id": "user-7"}
EXPECTED = [f"thread-{number}" for number in range(7, THREADS, USERS)][::-1]


def fill(saver: Any, count: int, steps: int) -> None:
    """The wanted user's threads are among the first, so a walk from the newest finds them last."""
    for number in range(count):
        user = f"user-{number % USERS + USERS * (number // THREADS)}"
        config = {"configurable": {"thread_id": f"thread-{number}", "checkpoint_ns": ""}}
        for step in range(steps):
            checkpoint = empty_checkpoint()
            checkpoint["channel_values"] = {"messages": [*map(str, range(step + 1))]}
            config = saver.put(config, checkpoint, {"user_id": user, "step": step}, {})


def make_threads(location: Path, count: int, steps: int = 1) -> None:
    with lmstore.open(location, durability="buffered") as store:
        (saver := LMStoreSaver(store)).create_index("user_id")
        fill(saver, count, steps)


def sidebar(location: Path, lap: Lap) -> None:
    with LMStoreSaver(location) as saver:
        for _ in range(REPEATS):
            with lap.timed():
                page = saver.threads(where=WANTED)
            assert [info.thread_id for info in page] == EXPECTED


def test_sidebar_among_many(bench: Bench, folder: Path) -> None:
    for count in THREADS, 200_000:
        make_threads(folder / str(count), count)
    target = at_most("2,000 threads", 2)
    row = Row(
        "one user's 20 newest of 200,000 threads", partial(sidebar, folder / "200000"), target
    )
    bench.compare(row, peers={target.against: partial(sidebar, folder / "2000")}, rounds=9)


@pytest.mark.parametrize("steps", [5, 1])
def test_sidebar_beside_sqlite(bench: Bench, folder: Path, steps: int) -> None:
    """One turn of an agent makes five checkpoints. A single one is the peer's best case."""
    make_threads(folder / "ours", THREADS, steps)
    with sqlite_saver(folder) as saver:
        fill(saver, THREADS, steps)

    def theirs(lap: Lap) -> None:
        with sqlite_saver(folder) as saver:
            for _ in range(REPEATS):
                with lap.timed():
                    found = saver.list(None, filter=WANTED)
                    page = dict.fromkeys(each.config["configurable"]["thread_id"] for each in found)
                assert list(page) == EXPECTED

    name = f"one user's 20 newest of 2,000 threads, of {counted(steps, 'checkpoint')} each"
    target = at_least(SQLITE_SAVER, 10, 50) if steps > 1 else None
    row = Row(name, partial(sidebar, folder / "ours"), target)
    bench.compare(row, peers={SQLITE_SAVER: theirs}, rounds=9)


def test_list_across_threads(bench: Bench, folder: Path) -> None:
    def trial(count: int, lap: Lap) -> None:
        if lap.number == 0:
            make_threads(folder / str(count), count)
        with LMStoreSaver(folder / str(count)) as saver:
            for _ in range(REPEATS):
                with lap.timed():
                    page = list(saver.list(None, limit=5))
                assert page[4].config["configurable"]["thread_id"] == f"thread-{count - 5}"

    bench.compare_growth("`list(None, limit=5)`", trial, (THREADS, 20_000), "threads")


def test_recent_with_a_rare_prefix(bench: Bench, folder: Path) -> None:
    def trial(count: int, lap: Lap) -> None:
        with lmstore.open(folder / str(count), durability="buffered") as store:
            for number in range(count if lap.number == 0 else 0):
                store.checkpoints.append(f"{'rare' if number < 5 else 'run'}-{number}", ["hi"])
            for _ in range(REPEATS):
                with lap.timed():
                    page = store.checkpoints.recent(prefix="rare")
                assert len(page) == 5

    bench.compare_growth("`recent` with a rare prefix", trial, (THREADS, 20_000), "sessions")


def test_append_with_an_index(bench: Bench, messages: Conversation) -> None:
    def trial(is_indexed: bool, lap: Lap) -> None:
        store = lmstore.open(lap.folder)
        if is_indexed:
            store.checkpoints.create_index("user_id")
        with lap.timed(len(messages)), store:
            for message in messages:
                store.checkpoints.append("long", [message], metadata=WANTED)

    row = Row("long, durable append with an index", partial(trial, True))
    bench.compare(row, peers={"no index": partial(trial, False)})

"""A whole LangGraph run under each saver, then its disk and the time to resume it."""

from __future__ import annotations

import gc
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from benchmarks import graphs
from benchmarks.harness import Bench, Row, in_new_process
from benchmarks.results import at_least
from lmstore.bench.peers import SQLITE_SAVER, connect_sqlite
from lmstore.bench.rounds import Lap, Trial, disk_bytes
from lmstore.bench.workloads import Conversation
from lmstore.integrations.langgraph import LMStoreSaver

Opener = Callable[[Path], AbstractContextManager[Any]]


@contextmanager
def sqlite_saver(folder: Path) -> Iterator[Any]:
    from langgraph.checkpoint.sqlite import SqliteSaver

    with closing(connect_sqlite(folder)) as connection:
        yield SqliteSaver(connection)


def time_resume(open_saver: Opener, folder: Path, state: type, messages: Conversation) -> float:
    replies = graphs.script(messages)
    with open_saver(folder) as saver:
        graph = graphs.looping_graph(replies, saver, state)
        gc.collect()
        start = time.perf_counter()
        loaded = graphs.resume(graph)
        seconds = time.perf_counter() - start
    assert loaded == replies
    return seconds


@pytest.mark.parametrize("state", [graphs.Chat, graphs.DeltaChat], ids=["add_messages", "delta"])
def test_graph(bench: Bench, messages: Conversation, state: type) -> None:
    replies = graphs.script(messages)
    is_plain = state is graphs.Chat
    row = "graph" if is_plain else "graph with a delta channel"
    resumes: dict[str, list[float]] = defaultdict(list)

    def trial(open_saver: Opener, resumes_as: str | None = None) -> Trial:
        def take_turn(lap: Lap) -> None:
            with open_saver(lap.folder) as saver:
                graph = graphs.looping_graph(replies, saver, state, lap)
                with lap.timed(operations=len(replies)):
                    assert len(graphs.run(graph)) == len(replies)
                closing_from = time.perf_counter()
            lap.add(time.perf_counter() - closing_from, 0)
            if resumes_as:
                arguments = open_saver, lap.folder, state, messages
                resumes[resumes_as].append(in_new_process(time_resume, *arguments))

        return take_turn

    laps = bench.compare(
        Row(
            f"{row}, a step",
            trial(LMStoreSaver, row),
            at_least(SQLITE_SAVER, 4, 6) if is_plain else at_least(SQLITE_SAVER, 1.05, 1.4),
        ),
        peers={
            SQLITE_SAVER: trial(sqlite_saver, SQLITE_SAVER),
            "InMemorySaver (not durable)": trial(lambda _: InMemorySaver()),
            "no saver": trial(lambda _: nullcontext()),
        },
    )
    if SQLITE_SAVER in laps:
        ours, theirs = (
            [lap.disk_bytes for lap in laps[n]] for n in (f"{row}, a step", SQLITE_SAVER)
        )
        target = at_least(SQLITE_SAVER, required=50) if is_plain else None
        bench.record(f"{row}, disk", ours, {SQLITE_SAVER: theirs}, target)
        target = at_least(SQLITE_SAVER, 0.95, 1.2) if is_plain else None
        theirs = {SQLITE_SAVER: resumes[SQLITE_SAVER]}
        bench.record(
            f"{row}, resume in a new process", resumes[row], theirs, target, unit="seconds"
        )


def test_size_after_import(bench: Bench, messages: Conversation, folder: Path) -> None:
    replies, database, location = graphs.script(messages), folder / "db.sqlite", folder / "store"
    with sqlite_saver(folder) as saver:
        graphs.run(graphs.looping_graph(replies, saver))
    command = [sys.executable, "-m", "lmstore", "import", location, database]
    subprocess.run(command, capture_output=True, check=True)
    with LMStoreSaver(location) as saver:
        assert graphs.resume(graphs.looping_graph(replies, saver)) == replies
    sizes = {SQLITE_SAVER: database.stat().st_size}
    bench.record("graph, disk after import", disk_bytes(location), sizes)

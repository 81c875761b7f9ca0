"""A whole LangGraph run under each saver, then its disk and the time to resume it."""

from __future__ import annotations

import sqlite3
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from benchmarks import graphs
from benchmarks.harness import Bench, Row
from benchmarks.report import at_least
from benchmarks.rounds import Lap, Trial
from lmstore.integrations.langgraph import LMStoreSaver
from lmstore.workloads import Conversation

Opener = Callable[[Path], AbstractContextManager[Any]]
SQLITE = "SqliteSaver"


@contextmanager
def sqlite_saver(folder: Path) -> Iterator[Any]:
    from langgraph.checkpoint.sqlite import SqliteSaver

    with closing(sqlite3.connect(folder / "graph.db", check_same_thread=False)) as connection:
        yield SqliteSaver(connection)


@pytest.mark.parametrize("state", [graphs.Chat, graphs.DeltaChat], ids=["add_messages", "delta"])
def test_graph(bench: Bench, messages: Conversation, state: type) -> None:
    replies = graphs.script(messages)
    is_plain = state is graphs.Chat
    row = "graph" if is_plain else "graph with a delta channel"
    resumes: dict[str, list[float]] = defaultdict(list)

    def trial(open_saver: Opener, resumes_as: str | None = None) -> Trial:
        def take_turn(lap: Lap) -> None:
            with open_saver(lap.folder) as saver:
                graph = graphs.looping_graph(replies, saver, state)
                with lap.timed(operations=len(replies)):
                    assert len(graphs.run(graph)) == len(replies)
            if resumes_as:
                with open_saver(lap.folder) as saver:
                    graph = graphs.looping_graph(replies, saver, state)
                    start = time.perf_counter()
                    loaded = graphs.resume(graph)
                    resumes[resumes_as].append(time.perf_counter() - start)
                assert loaded == replies

        return take_turn

    laps = bench.compare(
        Row(
            f"{row}, a step",
            trial(LMStoreSaver, row),
            at_least(SQLITE, required=3, aim=5) if is_plain else None,
        ),
        peers={
            SQLITE: trial(sqlite_saver, SQLITE),
            "InMemorySaver (not durable)": trial(lambda _: InMemorySaver()),
            "no saver": trial(lambda _: nullcontext()),
        },
    )
    if SQLITE in laps:
        ours, theirs = ([lap.disk_bytes for lap in laps[n]] for n in (f"{row}, a step", SQLITE))
        target = at_least(SQLITE, required=50) if is_plain else None
        bench.record(f"{row}, disk", ours, {SQLITE: theirs}, target)
        bench.record(f"{row}, resume", resumes[row], {SQLITE: resumes[SQLITE]}, unit="seconds")

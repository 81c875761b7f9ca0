"""A turn of LangChain's `create_agent` and of `deepagents`, sync and async, under each saver."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from benchmarks.agents import CONFIG, TURNS, LastOnlySaver, make_agent, question
from benchmarks.harness import Bench, Row
from benchmarks.results import at_least
from benchmarks.test_graph import sqlite_saver
from lmstore.bench.peers import FLUSH_EVERY_COMMIT, SQLITE_SAVER
from lmstore.bench.rounds import Lap
from lmstore.bench.workloads import Conversation
from lmstore.integrations.langgraph import LMStoreSaver

LIMIT = "a saver that stores nothing"


@asynccontextmanager
async def async_sqlite_saver(folder: Path) -> AsyncIterator[Any]:
    import aiosqlite
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    async with aiosqlite.connect(folder / "db.sqlite") as db:
        await db.executescript(FLUSH_EVERY_COMMIT)
        yield AsyncSqliteSaver(db)


def run_sync(messages: Conversation, is_deep: bool, open_saver: Any, lap: Lap) -> None:
    with open_saver(lap.folder) as saver:
        agent = make_agent(messages, saver, is_deep)
        with lap.timed(TURNS):
            for turn in lap.each(range(TURNS)):
                state = agent.invoke(question(turn), CONFIG)
        assert len(state["messages"]) == 4 * TURNS
        assert agent.get_state(CONFIG).values["messages"] == state["messages"]
        closing_from = time.perf_counter()
    lap.add(time.perf_counter() - closing_from, 0)


def run_async(messages: Conversation, is_deep: bool, open_saver: Any, lap: Lap) -> None:
    async def run() -> None:
        async with open_saver(lap.folder) as saver:
            agent = make_agent(messages, saver, is_deep)
            with lap.timed(TURNS):
                for turn in lap.each(range(TURNS)):
                    state = await agent.ainvoke(question(turn), CONFIG)
            assert len(state["messages"]) == 4 * TURNS
            assert (await agent.aget_state(CONFIG)).values["messages"] == state["messages"]
            closing_from = time.perf_counter()
        lap.add(time.perf_counter() - closing_from, 0)

    asyncio.run(run())


@pytest.mark.parametrize("run", [run_sync, run_async], ids=["sync", "async"])
@pytest.mark.parametrize("is_deep", [False, True], ids=["agent", "deep"])
def test_turn(
    bench: Bench, messages: Conversation, is_deep: bool, run: Callable[..., None]
) -> None:
    is_sync, trial = run is run_sync, partial(run, messages, is_deep)
    peer = SQLITE_SAVER if is_sync else f"Async{SQLITE_SAVER}"
    peers = {peer: partial(trial, sqlite_saver if is_sync else async_sqlite_saver)}
    if not is_deep:  # A delta channel needs a saver that keeps the history.
        peers[LIMIT] = partial(trial, lambda _: nullcontext(LastOnlySaver()))
    row = f"{'deep agent' if is_deep else 'agent'}, {'a' if is_sync else 'an async'} turn"
    target = at_least(peer, 1.05, 1.4) if is_deep else at_least(peer, 1.6, 2.3)
    bench.compare(Row(row, partial(trial, LMStoreSaver), target), peers=peers)

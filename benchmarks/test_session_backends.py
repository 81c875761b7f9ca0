"""The OpenAI Agents and ADK backends beside each framework's own SQLite one, with its defaults.

Both sides flush every write. A write is one awaited item or event, and each writer has a session
of its own. Opening the store and creating the sessions are not timed.
"""

from __future__ import annotations

import asyncio
import json
import sqlite3
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from benchmarks.harness import Bench, Row
from benchmarks.results import at_least
from benchmarks.swarm import AGENTS
from lmstore.bench.rounds import Lap
from lmstore.bench.workloads import Conversation

_WRITES_ALONE = 300
_WRITES_EACH = 5
_READS = 10
_FULL = 2  # SQLite's `synchronous` setting.


class Session(NamedTuple):
    add: Callable[[list[Any]], Awaitable[object]]
    read: Callable[[], Awaitable[list[Any]]]


Opener = Callable[[Path, int], AbstractAsyncContextManager[list[Session]]]


class Framework(NamedTuple):
    name: str
    peer: str
    ours: Opener
    theirs: Opener
    items_of: Callable[[Conversation], list[Any]]


@asynccontextmanager
async def agents_sessions(
    kind: Callable[[str, Path], Any], folder: Path, count: int
) -> AsyncIterator[list[Session]]:
    sessions = [kind(f"agent-{number}", folder / "sessions") for number in range(count)]
    yield [Session(session.add_items, session.get_items) for session in sessions]
    for session in sessions:
        session.close()


@asynccontextmanager
async def adk_sessions(
    kind: Callable[[str], Any], folder: Path, count: int
) -> AsyncIterator[list[Session]]:
    service, who = kind(str(folder / "sessions")), {"app_name": "app", "user_id": "user"}

    async def read(session_id: str) -> list[Any]:
        return list((await service.get_session(**who, session_id=session_id)).events)

    made = [await service.create_session(**who) for _ in range(count)]
    yield [Session(partial(service.append_events, each), partial(read, each.id)) for each in made]
    await service.close()


def openai_agents() -> Framework:
    ours = pytest.importorskip("lmstore.integrations.openai_agents").LMStoreSession
    from agents import SQLiteSession

    openers = partial(agents_sessions, ours), partial(agents_sessions, SQLiteSession)
    return Framework("Agents", "SQLiteSession", *openers, list)


def adk() -> Framework:
    ours = pytest.importorskip("lmstore.integrations.adk").LMStoreSessionService
    from google.adk.events import Event, EventActions
    from google.adk.sessions.sqlite_session_service import SqliteSessionService
    from google.genai.types import Content, Part

    def events_of(messages: Conversation) -> list[Any]:
        """Each event holds a message as text, and changes one key of the session's state."""
        return [
            Event(
                author="agent",
                content=Content(role="model", parts=[Part(text=json.dumps(message))]),
                actions=EventActions(state_delta={"step": step}),
            )
            for step, message in enumerate(messages)
        ]

    openers = partial(adk_sessions, ours), partial(adk_sessions, SqliteSessionService)
    return Framework("ADK", "SqliteSessionService", *openers, events_of)


@pytest.fixture(params=[openai_agents, adk])
def framework(request: pytest.FixtureRequest, folder: Path) -> Framework:
    with closing(sqlite3.connect(folder / "probe")) as probe:
        for mode in "DELETE", "WAL":
            probe.execute(f"PRAGMA journal_mode={mode}")
            probe.execute("SELECT * FROM sqlite_master")
            flushing = probe.execute("PRAGMA synchronous").fetchone()[0]
            assert flushing >= _FULL, "this build of SQLite does not flush every commit by default"
    made: Framework = request.param()
    return made


def compare(
    bench: Bench,
    framework: Framework,
    row: str,
    work: Callable[[list[Session], Lap], Awaitable[None]],
    writers: int = 1,
) -> None:
    async def run(opener: Opener, lap: Lap) -> None:
        async with opener(lap.folder, writers) as sessions:
            await work(sessions, lap)
            closing_from = time.perf_counter()
        if lap.latencies:  # Closing finishes the writes' work.
            lap.add(time.perf_counter() - closing_from, 0)

    def trial(opener: Opener, lap: Lap) -> None:
        asyncio.run(run(opener, lap))

    target = at_least(framework.peer, 1) if writers > 1 else None
    if (framework.name, row) == ("Agents", "one writer"):
        target = at_least(framework.peer, 1.2, 2)
    bench.compare(
        Row(f"{framework.name}, {row}", partial(trial, framework.ours), target),
        peers={framework.peer: partial(trial, framework.theirs)},
    )


def writing(
    framework: Framework, messages: Conversation, each: int
) -> Callable[[list[Session], Lap], Awaitable[None]]:
    async def add_each(session: Session, items: Iterable[Any]) -> None:
        for item in items:
            await session.add([item])

    async def work(sessions: list[Session], lap: Lap) -> None:
        supply = cycle(messages)
        shares = [framework.items_of(list(islice(supply, each))) for _ in sessions]
        with lap.timed(each * len(sessions)):
            await asyncio.gather(*map(add_each, sessions, map(lap.each, shares)))
        assert [await session.read() for session in sessions] == shares

    return work


def test_one_writer(bench: Bench, framework: Framework, messages: Conversation) -> None:
    compare(bench, framework, "one writer", writing(framework, messages, _WRITES_ALONE))


def test_many_writers(bench: Bench, framework: Framework, messages: Conversation) -> None:
    work = writing(framework, messages, _WRITES_EACH)
    compare(bench, framework, f"{AGENTS} writers", work, AGENTS)


def test_reading_a_history(bench: Bench, framework: Framework, messages: Conversation) -> None:
    async def work(sessions: list[Session], lap: Lap) -> None:
        (session,), items = sessions, framework.items_of(messages)
        await session.add(items)
        with lap.timed(_READS):
            for _ in range(_READS):
                found = await session.read()
        assert found == items

    compare(bench, framework, f"reading {len(messages):,} items", work)

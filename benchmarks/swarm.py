"""Many agents writing at once. Child processes import this module, so it holds no test."""

from __future__ import annotations

import asyncio
import itertools
import time
from collections.abc import Callable
from multiprocessing.synchronize import Barrier
from pathlib import Path

from lmstore.measuring.savers import AsyncPut, Saver
from lmstore.workloads import Conversation, long_steps

Sessions = dict[str, Conversation]

AGENTS = 64
STEPS = 40

_start_line: Barrier


def swarm_sessions(messages: Conversation) -> Sessions:
    supply = itertools.cycle(messages)
    return {f"agent-{n}": list(itertools.islice(supply, STEPS)) for n in range(AGENTS)}


def divide(sessions: Sessions, workers: int) -> list[Sessions]:
    return [dict(list(sessions.items())[worker::workers]) for worker in range(workers)]


def run_tasks(
    kind: type[Saver], folder: Path, sessions: Sessions, ready: Callable[[], object] = lambda: None
) -> tuple[float, float]:
    """Run a task for each session. Returns when they began and ended, by the system's clock."""

    async def agent(put: AsyncPut, session_id: str) -> None:
        for step in long_steps(sessions[session_id], session_id):
            await put(step)

    async def swarm() -> tuple[float, float]:
        async with kind.open_async(folder) as put:
            ready()
            start = time.monotonic()
            await asyncio.gather(*(agent(put, session_id) for session_id in sessions))
            return start, time.monotonic()

    return asyncio.run(swarm())


def join_pool(start_line: Barrier) -> None:
    global _start_line
    _start_line = start_line


def run_tasks_in_pool(kind: type[Saver], folder: Path, sessions: Sessions) -> tuple[float, float]:
    """Like `run_tasks`, starting when every process of the pool has the store open."""
    return run_tasks(kind, folder, sessions, ready=_start_line.wait)

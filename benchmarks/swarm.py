"""Many agents writing at once. Child processes import this module, so it holds no test."""

from __future__ import annotations

import asyncio
import itertools
import multiprocessing
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from multiprocessing.synchronize import Barrier
from pathlib import Path

from benchmarks.savers import AsyncPut, open_async
from lmstore.bench.rounds import Lap
from lmstore.bench.savers import Saver, check_newest
from lmstore.bench.workloads import Conversation, Step, long_steps

Sessions = dict[str, Conversation]
Swarm = Callable[[type[Saver], Path, Sessions, Lap], None]

AGENTS, STEPS = 64, 40
THREADS, PROCESSES = 16, 4
_HEARTBEAT = 0.001

_barrier: Barrier


def run(
    swarm: Swarm,
    messages: Conversation,
    kind: type[Saver],
    location: Path,
    lap: Lap,
    agents: int = AGENTS,
    steps: int = STEPS,
) -> None:
    """Have `swarm` write every agent's session, and check them."""
    supply = itertools.cycle(messages)
    sessions = {f"agent-{n}": list(itertools.islice(supply, steps)) for n in range(agents)}
    swarm(kind, location, sessions, lap)
    check_newest(kind, location, {name: Step(name, sessions[name]) for name in sessions})


def _divide(sessions: Sessions, workers: int) -> list[Sessions]:
    return [dict(list(sessions.items())[worker::workers]) for worker in range(workers)]


def _puts(sessions: Sessions) -> int:
    return sum(map(len, sessions.values()))


@contextmanager
def watching_the_loop(lap: Lap) -> Iterator[None]:
    """Note the longest that a timer, set anew every millisecond, is kept waiting."""
    loop = asyncio.get_running_loop()

    def beat(due: float) -> None:
        nonlocal timer
        now = loop.time()
        lap.stall = max(lap.stall or 0.0, now - due)
        timer = loop.call_at(now + _HEARTBEAT, beat, now + _HEARTBEAT)

    timer = loop.call_at(loop.time(), beat, loop.time())
    try:
        yield
        lap.stall = max(lap.stall or 0.0, loop.time() - timer.when())
    finally:
        timer.cancel()


def with_tasks(
    kind: type[Saver],
    location: Path,
    sessions: Sessions,
    lap: Lap,
    ready: Callable[[], object] = lambda: None,
) -> None:
    async def agent(put: AsyncPut, session_id: str) -> None:
        for step in lap.each(long_steps(sessions[session_id], session_id)):
            await put(step)

    async def swarm() -> None:
        with ExitStack() as timing:  # It ends after the store has closed.
            async with open_async(kind, location) as put:
                ready()
                timing.enter_context(lap.timed(_puts(sessions)))
                with watching_the_loop(lap):
                    await asyncio.gather(*(agent(put, session_id) for session_id in sessions))

    asyncio.run(swarm())


def with_threads(kind: type[Saver], location: Path, sessions: Sessions, lap: Lap) -> None:
    def agents(share: Sessions) -> None:
        for session_id, conversation in share.items():
            for step in lap.each(long_steps(conversation, session_id)):
                saver.put(step)

    saver = kind(location)
    with ThreadPoolExecutor(THREADS) as pool, lap.timed(_puts(sessions)), closing(saver):
        list(pool.map(agents, _divide(sessions, THREADS)))


@contextmanager
def processes() -> Iterator[Swarm]:
    """Each process runs its share of the tasks, starting when all have the store open."""

    def with_processes(kind: type[Saver], location: Path, sessions: Sessions, lap: Lap) -> None:
        kind(location).close()
        run_share = partial(_run_share, kind, location)
        starts, parts = zip(*pool.map(run_share, _divide(sessions, PROCESSES)), strict=True)
        end = max(start + part.seconds for start, part in zip(starts, parts, strict=True))
        lap.add(end - min(starts), _puts(sessions))
        lap.latencies = [seconds for part in parts for seconds in part.latencies]
        lap.stall = max(part.stall for part in parts)

    context = multiprocessing.get_context("spawn")
    barrier = context.Barrier(PROCESSES, timeout=60)
    with ProcessPoolExecutor(PROCESSES, context, _join_pool, (barrier,)) as pool:
        yield with_processes


def _join_pool(barrier: Barrier) -> None:
    global _barrier
    _barrier = barrier


def _run_share(kind: type[Saver], location: Path, sessions: Sessions) -> tuple[float, Lap]:
    """Return when it began, by the clock that processes share, and its own lap."""
    start, lap = 0.0, Lap(0, location)

    def ready() -> None:
        nonlocal start
        _barrier.wait()
        start = time.monotonic()

    with_tasks(kind, location, sessions, lap, ready)
    return start, lap

"""64 sessions of 40 durable puts each, written at once by tasks, threads or processes."""

from __future__ import annotations

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing
from functools import partial

from benchmarks.harness import Bench, Row
from benchmarks.report import at_least
from benchmarks.rounds import Lap
from benchmarks.swarm import (
    AGENTS,
    STEPS,
    Sessions,
    divide,
    join_pool,
    run_tasks,
    run_tasks_in_pool,
    swarm_sessions,
)
from lmstore.measuring.peers import PEERS, SQLITE_SAVER, RocksDb
from lmstore.measuring.savers import OurPut, Saver, check_newest
from lmstore.workloads import Conversation, Step, long_steps

Swarm = Callable[[type[Saver], Sessions, Lap], None]

PUTS = AGENTS * STEPS
ASYNC_SAVER = "AsyncSqliteSaver"
ASYNC_PEERS = {ASYNC_SAVER if name == SQLITE_SAVER else name: PEERS[name] for name in PEERS}


def compare_swarms(
    bench: Bench,
    row: str,
    messages: Conversation,
    ours: Swarm,
    peers: dict[str, tuple[type[Saver], Swarm]],
) -> None:
    sessions = swarm_sessions(messages)

    def trial(kind: type[Saver], write: Swarm, lap: Lap) -> None:
        write(kind, sessions, lap)
        check_newest(kind, lap.folder, {name: Step(name, sessions[name]) for name in sessions})

    bench.compare(
        Row(row, partial(trial, OurPut, ours), at_least(ASYNC_SAVER, 5, 10)),
        peers={name: partial(trial, *peer) for name, peer in peers.items()},
        rounds=9 if bench.required_only else 5,
    )


def with_tasks(kind: type[Saver], sessions: Sessions, lap: Lap) -> None:
    start, end = run_tasks(kind, lap.folder, sessions)
    lap.add(end - start, PUTS)


def test_swarm_of_tasks(bench: Bench, messages: Conversation) -> None:
    peers = {name: (kind, with_tasks) for name, kind in ASYNC_PEERS.items()}
    compare_swarms(bench, "swarm, 64 tasks", messages, with_tasks, peers)


def test_swarm_of_threads(bench: Bench, messages: Conversation) -> None:
    """AsyncSqliteSaver runs the same sessions as tasks. Every other peer runs them on threads."""

    def agents(saver: Saver, sessions: Sessions) -> None:
        for session_id, conversation in sessions.items():
            for step in long_steps(conversation, session_id):
                saver.put(step)

    def write(kind: type[Saver], sessions: Sessions, lap: Lap) -> None:
        with closing(kind(lap.folder)) as saver, ThreadPoolExecutor(16) as pool, lap.timed(PUTS):
            list(pool.map(partial(agents, saver), divide(sessions, 16)))

    peers: dict[str, tuple[type[Saver], Swarm]] = {ASYNC_SAVER: (PEERS[SQLITE_SAVER], with_tasks)}
    peers |= {name: (kind, write) for name, kind in PEERS.items()}
    compare_swarms(bench, "swarm, 16 threads", messages, write, peers)


def test_swarm_of_processes(bench: Bench, messages: Conversation) -> None:
    """Each process runs 16 of the tasks. RocksDB allows one process only."""
    context = multiprocessing.get_context("spawn")
    start_line = context.Barrier(4, timeout=60)

    def write(kind: type[Saver], sessions: Sessions, lap: Lap) -> None:
        kind(lap.folder).close()
        spans = pool.map(partial(run_tasks_in_pool, kind, lap.folder), divide(sessions, 4))
        starts, ends = zip(*spans, strict=True)
        lap.add(max(ends) - min(starts), PUTS)

    with ProcessPoolExecutor(4, context, join_pool, (start_line,)) as pool:
        peers = {name: (kind, write) for name, kind in ASYNC_PEERS.items() if kind is not RocksDb}
        compare_swarms(bench, "swarm, 4 processes", messages, write, peers)

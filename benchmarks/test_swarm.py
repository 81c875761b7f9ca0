"""64 sessions of 40 durable puts each, written at once by tasks, threads or processes."""

from __future__ import annotations

from benchmarks import swarm
from benchmarks.harness import Bench, Row
from benchmarks.results import at_least
from benchmarks.swarm import Swarm, with_tasks, with_threads
from lmstore.bench.peers import PEERS, SQLITE_SAVER, RocksDb
from lmstore.bench.rounds import Trial
from lmstore.bench.savers import OurPut, Saver
from lmstore.bench.workloads import Conversation

ASYNC_SAVER = "AsyncSqliteSaver"
ASYNC_PEERS = {ASYNC_SAVER if name == SQLITE_SAVER else name: PEERS[name] for name in PEERS}


def compare(
    bench: Bench,
    row: str,
    messages: Conversation,
    ours: Swarm,
    peers: dict[str, tuple[type[Saver], Swarm]],
) -> None:
    target = at_least(ASYNC_SAVER, *((7, 12) if ours is with_threads else (10, 15)))

    def trial(kind: type[Saver], write: Swarm) -> Trial:
        return lambda lap: swarm.run(write, messages, kind, lap.folder, lap)

    bench.compare(
        Row(row, trial(OurPut, ours), target),
        peers={name: trial(*peer) for name, peer in peers.items()},
        rounds=9 if bench.required_only else 5,
    )


def test_swarm_of_tasks(bench: Bench, messages: Conversation) -> None:
    peers = {name: (kind, with_tasks) for name, kind in ASYNC_PEERS.items()}
    compare(bench, "swarm, 64 tasks", messages, with_tasks, peers)


def test_swarm_of_threads(bench: Bench, messages: Conversation) -> None:
    """AsyncSqliteSaver runs the same sessions as tasks. Every other peer runs them on threads."""
    peers: dict[str, tuple[type[Saver], Swarm]] = {ASYNC_SAVER: (PEERS[SQLITE_SAVER], with_tasks)}
    peers |= {name: (kind, with_threads) for name, kind in PEERS.items()}
    compare(bench, "swarm, 16 threads", messages, with_threads, peers)


def test_swarm_of_processes(bench: Bench, messages: Conversation) -> None:
    """RocksDB allows one process only."""
    with swarm.processes() as write:
        peers = {name: (kind, write) for name, kind in ASYNC_PEERS.items() if kind is not RocksDb}
        compare(bench, "swarm, 4 processes", messages, write, peers)

"""The long, agent and swarm workloads again, with a simulated 2 ms added to every flush."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import pytest

from benchmarks import swarm
from benchmarks.harness import Bench, Row
from benchmarks.test_agent import run_sync
from benchmarks.test_checkpoints import replay
from benchmarks.test_graph import sqlite_saver
from lmstore.bench.peers import LIMIT, PEERS, SQLITE_MESSAGES, SQLITE_SAVER, OneFlush
from lmstore.bench.rounds import Lap, Trial, flush_seconds
from lmstore.bench.savers import OurAppend, OurPut, Saver
from lmstore.bench.workloads import Conversation, long_steps
from lmstore.integrations.langgraph import LMStoreSaver

Slowed = Callable[..., Trial]


def run_trial(trial: Trial, lap: Lap) -> Lap:
    trial(lap)
    return lap


@pytest.fixture(scope="module")
def slowed(module_folder: Path, pytestconfig: pytest.Config) -> Iterator[Slowed]:
    """Return a function that makes a trial run in a process whose flushes are slow."""
    if sys.platform != "linux" or pytestconfig.option.required_only:
        pytest.skip("these rows need LD_PRELOAD, and have no target")
    library, source = module_folder / "slow_disk.so", Path(__file__).with_name("slow_disk.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-O2", "-o", library, source], check=True)
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("LD_PRELOAD", str(library))
            assert pool.submit(flush_seconds, module_folder).result() > 0.002

        def run(trial: Trial, lap: Lap) -> None:
            vars(lap).update(vars(pool.submit(run_trial, trial, lap).result()))

        yield lambda *call: partial(run, partial(*call))


def run_long(messages: Conversation, kind: type[Saver], lap: Lap) -> None:
    replay(kind, partial(long_steps, messages))(lap)


def run_swarm(messages: Conversation, kind: type[Saver], lap: Lap) -> None:
    swarm.run(swarm.with_tasks, messages, kind, lap.folder, lap)


def test_long(bench: Bench, messages: Conversation, slowed: Slowed) -> None:
    peers = {LIMIT: OneFlush, **{name: PEERS[name] for name in (SQLITE_MESSAGES, SQLITE_SAVER)}}
    bench.compare(
        Row("slow disk, long, durable put", slowed(run_long, messages, OurPut)),
        Row("slow disk, long, durable append", slowed(run_long, messages, OurAppend)),
        peers={name: slowed(run_long, messages, kind) for name, kind in peers.items()},
        rounds=3,
    )


def test_agent(bench: Bench, messages: Conversation, slowed: Slowed) -> None:
    bench.compare(
        Row("slow disk, agent, a turn", slowed(run_sync, messages, False, LMStoreSaver)),
        peers={SQLITE_SAVER: slowed(run_sync, messages, False, sqlite_saver)},
        rounds=3,
    )


def test_swarm(bench: Bench, messages: Conversation, slowed: Slowed) -> None:
    bench.compare(
        Row("slow disk, swarm, 64 tasks", slowed(run_swarm, messages, OurPut)),
        peers={"AsyncSqliteSaver": slowed(run_swarm, messages, PEERS[SQLITE_SAVER])},
        rounds=3,
    )

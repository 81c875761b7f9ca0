"""The write rows beside a thread that runs Python without rest.

A thread that releases the GIL then waits 5 ms to have it back, so a whole workload would take
minutes. These rows time a few steps of each, beside the two kinds of SQLite.
"""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial

import pytest

from benchmarks import swarm
from benchmarks.harness import Bench, Row
from benchmarks.results import at_least
from benchmarks.savers import OurBufferedAppend, edited_steps
from lmstore.bench.peers import PEERS, SQLITE_MESSAGES, SQLITE_SAVER
from lmstore.bench.rounds import Lap, Trial
from lmstore.bench.savers import OurAppend, OurBufferedPut, OurPut, Saver, check_newest
from lmstore.bench.workloads import Conversation, Step, long_steps, short_steps

# A peer's steps all cost the same. lmstore takes more, so that its rare slow ones count too:
# sealing a block, and starting a session.
OUR_STEPS, PEER_STEPS = 60, 12
OUR_SWARM_STEPS, PEER_SWARM_STEPS = 4, 1


@pytest.fixture
def has_no_target(bench: Bench) -> None:
    if bench.required_only:
        pytest.skip("no target names a peer of these rows")


class BusyLap(Lap):
    """The busy thread runs only during the timed blocks, and is running when they begin."""

    @contextmanager
    def timed(self, operations: float = 1) -> Iterator[None]:
        is_done = False

        def spin() -> None:
            while not is_done:
                pass

        thread = threading.Thread(target=spin)
        thread.start()
        try:
            with super().timed(operations):
                yield
        finally:
            is_done = True
            thread.join()


def beside_a_busy_thread(trial: Trial) -> Trial:
    def busy_trial(lap: Lap) -> None:
        trial(busy := BusyLap(lap.number, lap.folder))
        vars(lap).update(vars(busy))

    return busy_trial


def middle_steps(kind: type[Saver], steps: Callable[[], Iterator[Step]]) -> Trial:
    """Some steps from the middle of the workload."""
    is_ours = issubclass(kind, OurPut)
    total = sum(1 for _ in steps())
    untimed = total // 2
    timed = min(OUR_STEPS if is_ours else PEER_STEPS, total - untimed)

    def trial(lap: Lap) -> None:
        remaining, newest = steps(), {}
        with closing(kind(lap.folder)) as saver:
            for number, step in enumerate(itertools.islice(remaining, untimed), 1):
                if is_ours or kind.appends_only or number == untimed:
                    saver.put(step)
            saver.flush()
            with lap.timed(timed):
                for step in lap.each(itertools.islice(remaining, timed)):
                    saver.put(step)
                    newest[step.session_id] = step
                saver.flush()
        check_newest(kind, lap.folder, newest)

    return beside_a_busy_thread(trial)


def test_long(bench: Bench, messages: Conversation) -> None:
    bench.required_only = False  # The row with a target is made from the others' laps.
    steps = partial(long_steps, messages)
    ours = {
        "durable put": OurPut,
        "durable append": OurAppend,
        "buffered put": OurBufferedPut,
        "buffered append": OurBufferedAppend,
    }
    laps = bench.compare(
        *(Row(f"busy, long, {name}", middle_steps(kind, steps)) for name, kind in ours.items()),
        peers={name: middle_steps(PEERS[name], steps) for name in (SQLITE_SAVER, SQLITE_MESSAGES)},
    )
    worst = {name: [max(lap.latencies) for lap in laps[name]] for name in laps}
    bench.record(
        "busy, worst durable write",
        list(map(max, worst["busy, long, durable put"], worst["busy, long, durable append"])),
        {SQLITE_SAVER: worst[SQLITE_SAVER]},
        at_least(SQLITE_SAVER, 1, 2),
        unit="seconds",
    )


@pytest.mark.usefixtures("has_no_target")
def test_short(bench: Bench, conversations: list[Conversation]) -> None:
    steps = partial(short_steps, conversations)
    bench.compare(
        Row("busy, short, durable put", middle_steps(OurPut, steps)),
        peers={name: middle_steps(PEERS[name], steps) for name in (SQLITE_SAVER, SQLITE_MESSAGES)},
    )


@pytest.mark.usefixtures("has_no_target")
def test_edited(bench: Bench, messages: Conversation) -> None:
    steps = partial(edited_steps, messages)
    bench.compare(
        Row("busy, edited, durable put", middle_steps(OurPut, steps)),
        peers={SQLITE_SAVER: middle_steps(PEERS[SQLITE_SAVER], steps)},
    )


@pytest.mark.usefixtures("has_no_target")
@pytest.mark.parametrize(
    ("row", "write", "agents", "peer"),
    [
        ("64 tasks", swarm.with_tasks, swarm.AGENTS, "AsyncSqliteSaver"),
        ("16 threads", swarm.with_threads, swarm.THREADS, SQLITE_SAVER),
    ],
    ids=["tasks", "threads"],
)
def test_swarm(
    bench: Bench, messages: Conversation, row: str, write: swarm.Swarm, agents: int, peer: str
) -> None:
    def trial(kind: type[Saver], steps: int) -> Trial:
        return beside_a_busy_thread(
            lambda lap: swarm.run(write, messages, kind, lap.folder, lap, agents, steps)
        )

    bench.compare(
        Row(f"busy, swarm, {row}", trial(OurPut, OUR_SWARM_STEPS)),
        peers={peer: trial(PEERS[SQLITE_SAVER], PEER_SWARM_STEPS)},
    )

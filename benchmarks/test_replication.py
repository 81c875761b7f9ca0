"""What a replica costs a writer, and how many bytes it is sent.

The replica is a folder on the measured disk. Closing ships what is left, and is timed.
"""

from __future__ import annotations

from contextlib import closing
from pathlib import Path

import msgpack
import pytest

import lmstore
from benchmarks import swarm
from benchmarks.harness import Bench, Row
from benchmarks.results import at_most
from lmstore.bench.rounds import Lap, Trial
from lmstore.bench.savers import OurPut, check_newest
from lmstore.bench.workloads import Conversation, long_steps

WITHOUT = "without a replica"


class Unreplicated(OurPut):
    def __init__(self, folder: Path) -> None:
        self.store = lmstore.open(folder / "store")


class Replicated(OurPut):
    def __init__(self, folder: Path) -> None:
        self.store = lmstore.open(folder / "store", replica=(folder / "replica").as_uri())


def test_long_put(bench: Bench, messages: Conversation) -> None:
    def trial(kind: type[OurPut]) -> Trial:
        def run(lap: Lap) -> None:
            saver = kind(lap.folder)
            with lap.timed(len(messages)), closing(saver):
                for step in lap.each(long_steps(messages, "run")):
                    saver.put(step)
            check_newest(kind, lap.folder, {"run": step})

        return run

    row = Row("long, durable put, with a replica", trial(Replicated), at_most(WITHOUT, 1.2, 1.05))
    bench.compare(row, peers={WITHOUT: trial(Unreplicated)}, rounds=9)


@pytest.mark.parametrize("write", [swarm.with_tasks, swarm.with_threads])
def test_swarm(bench: Bench, messages: Conversation, write: swarm.Swarm) -> None:
    def trial(kind: type[OurPut]) -> Trial:
        return lambda lap: swarm.run(write, messages, kind, lap.folder, lap)

    name = f"swarm {write.__name__.replace('_', ' ')} and a replica"
    row = Row(name, trial(Replicated), at_most(WITHOUT, 1.2, 1.05))
    bench.compare(row, peers={WITHOUT: trial(Unreplicated)}, rounds=9)


@pytest.mark.parametrize("key", [None, bytes(32)], ids=["plain", "encrypted"])
def test_bytes_shipped(
    bench: Bench, messages: Conversation, folder: Path, key: bytes | None
) -> None:
    """At full speed. A writer so slow that each step is a segment of its own ships more."""
    url = (folder / "replica").as_uri()
    with lmstore.open(folder / "store", replica=url, key=key) as store:
        for step in long_steps(messages, "run"):
            store.checkpoints.put(step.session_id, step.messages, data=step.data)
    lmstore.restore(url, folder / "restored", key=key)
    with lmstore.open(folder / "restored", key=key) as store:
        assert store.checkpoints.messages("run") == messages
    shipped = sum(path.stat().st_size for path in (folder / "replica").iterdir())
    target = at_most("the messages packed", 2, 0.7)
    row = f"long, bytes shipped{', encrypted' * bool(key)}"
    bench.record(row, shipped, {target.against: len(msgpack.packb(messages))}, target)

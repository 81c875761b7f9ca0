"""An encrypted store beside a plain one."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import lmstore
from benchmarks.harness import Bench, Row
from benchmarks.results import at_most
from benchmarks.test_agent import run_sync
from lmstore.bench.rounds import Lap
from lmstore.bench.workloads import Conversation, long_steps
from lmstore.integrations.langgraph import LMStoreSaver

KEY = os.urandom(32)
TARGET = at_most("no key", 1.25, 1.1)


def write_long(messages: Conversation, key: bytes | None, lap: Lap) -> None:
    store = lmstore.open(lap.folder, key=key)
    with lap.timed(len(messages)), store:
        for step in long_steps(messages):
            store.checkpoints.put("long", step.messages)


def test_put_and_disk(bench: Bench, messages: Conversation) -> None:
    row = Row("encrypted: long, durable put", partial(write_long, messages, KEY), TARGET)
    laps = bench.compare(row, peers={"no key": partial(write_long, messages, None)}, rounds=11)
    ours, plain = ([lap.disk_bytes for lap in laps[name]] for name in (row.name, "no key"))
    bench.record("encrypted: long, disk", ours, {"no key": plain}, TARGET)


def test_first_get(bench: Bench, messages: Conversation, folder: Path) -> None:
    def trial(key: bytes | None, lap: Lap) -> None:
        location = folder / ("encrypted" if key else "plain")
        with lmstore.open(location, key=key) as store:
            for step in long_steps(messages) if lap.number == 0 else ():
                store.checkpoints.put("long", step.messages)
        for _ in range(4):
            with lmstore.open(location, key=key) as store, lap.timed():
                found = store.checkpoints.get("long")
            assert found is not None and found.messages == messages
            del found

    row = Row("encrypted: long, first get", partial(trial, KEY), TARGET)
    bench.compare(row, peers={"no key": partial(trial, None)}, rounds=15)


@contextmanager
def saver_with(key: bytes | None, folder: Path) -> Iterator[LMStoreSaver]:
    with lmstore.open(folder, key=key) as store:
        yield LMStoreSaver(store)


def test_agent(bench: Bench, messages: Conversation) -> None:
    trial = partial(run_sync, messages, False)
    row = Row("encrypted: agent, a turn", partial(trial, partial(saver_with, KEY)), TARGET)
    bench.compare(row, peers={"no key": partial(trial, partial(saver_with, None))})

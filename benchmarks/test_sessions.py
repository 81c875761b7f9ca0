"""Saving, loading and committing the current state of a session."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgpack
import pytest

import lmstore
from benchmarks.harness import Bench, Row
from benchmarks.results import at_least, at_most
from lmstore.bench.peers import replace_json
from lmstore.bench.rounds import Lap, disk_bytes
from lmstore.bench.workloads import Conversation

State = dict[str, Any]

JSON_FILE = "JSON file, fsync and rename"


def state_of(kilobytes: int, messages: Conversation) -> State:
    """One key of message text for each kilobyte."""
    text = itertools.cycle(json.dumps(messages))
    state = {f"note-{n}": "".join(itertools.islice(text, 988)) for n in range(kilobytes)}
    assert len(msgpack.packb(state)) == pytest.approx(kilobytes * 1000, rel=0.01)
    return state


def slow_changes(state: State, count: int) -> Iterator[State]:
    """Each step advances a counter and rewrites one key, in place."""
    keys = list(state)
    for step in range(count):
        key = keys[step * 37 % len(keys)]
        state[key] = state[key][::-1]
        state["step"] = step
        yield state


def test_commit_one_key(bench: Bench, messages: Conversation) -> None:
    states = {kilobytes: state_of(kilobytes, messages) for kilobytes in (1, 1000)}

    def trial(kilobytes: int, lap: Lap) -> None:
        with lmstore.open(lap.folder) as store:
            store.sessions.save("run", states[kilobytes])
            state = store.sessions.state("run")
            with lap.timed(200):
                for step in range(200):
                    state["step"] = step
                    store.sessions.commit("run", state)
            assert store.sessions.load("run") == {**states[kilobytes], "step": step}

    bench.compare_growth("commit one key", trial, (1, 1000), "KB of state", rounds=11)


@pytest.mark.parametrize("kilobytes", [1, 1000])
def test_save(bench: Bench, messages: Conversation, kilobytes: int) -> None:
    first = state_of(kilobytes, messages)

    def ours(lap: Lap) -> None:
        with lmstore.open(lap.folder) as store:
            with lap.timed(50):
                for state in lap.each(slow_changes(dict(first), 50)):
                    store.sessions.save("run", state)
            assert store.sessions.load("run") == state

    def json_file(lap: Lap) -> None:
        with lap.timed(50):
            for state in lap.each(slow_changes(dict(first), 50)):
                replace_json(lap.folder / "run.json", state)
        assert json.loads((lap.folder / "run.json").read_bytes()) == state

    bench.compare(Row(f"sessions.save, {kilobytes:,} KB", ours), peers={JSON_FILE: json_file})


@pytest.mark.parametrize("kilobytes", [1, 1000])
def test_load(bench: Bench, messages: Conversation, folder: Path, kilobytes: int) -> None:
    """The first load after opening, of a state that was saved 50 times."""
    with lmstore.open(folder / "store") as store:
        for state in slow_changes(state_of(kilobytes, messages), 50):
            store.sessions.save("run", state)
    replace_json(folder / "run.json", state)

    def ours(lap: Lap) -> None:
        for _ in range(10):
            with lmstore.open(folder / "store") as store, lap.timed():
                loaded = store.sessions.load("run")
            assert loaded == state
            del loaded

    def json_file(lap: Lap) -> None:
        for _ in range(10):
            with lap.timed():
                loaded = json.loads((folder / "run.json").read_bytes())
            assert loaded == state
            del loaded

    row = Row(
        f"sessions.load, {kilobytes:,} KB",
        ours,
        at_least(JSON_FILE, 1, 1.5) if kilobytes == 1 else None,
    )
    bench.compare(row, peers={JSON_FILE: json_file}, rounds=11)


@pytest.mark.scale
def test_disk_after_many_saves(bench: Bench, messages: Conversation, folder: Path) -> None:
    with lmstore.open(folder) as store:
        for state in slow_changes(state_of(1000, messages), 10_000):
            store.sessions.save("run", state)
        assert store.sessions.load("run") == state
    bench.record(
        "10,000 saves of 1 MB, disk", disk_bytes(folder), {"8 MB": 8e6}, at_most("8 MB", 1)
    )

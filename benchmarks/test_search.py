"""Finding a phrase in 2,000 conversations, beside loading each one and testing its text."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.base import empty_checkpoint

import lmstore
from benchmarks.harness import Bench, Row
from benchmarks.results import at_least
from lmstore.bench.rounds import Lap
from lmstore.bench.workloads import Conversation
from lmstore.integrations.langgraph import LMStoreSaver

SESSIONS = 2000
PHRASE = "the parcel never arrived"
IDS = [f"run-{number:04}" for number in range(SESSIONS)]
EXPECTED = IDS[7::100]
LOADING = "loading each"


def sessions(conversations: list[Conversation]) -> Iterator[tuple[str, Conversation]]:
    """Each text starts with its session's id, so that no two sessions share a large value."""
    for id, conversation in zip(IDS, cycle(conversations)):
        messages = [{**each, "content": f"{id} {each.get('content')}"} for each in conversation]
        if id in EXPECTED:
            messages[len(messages) // 2]["content"] += f" So {PHRASE}."
        yield id, messages


@pytest.fixture(scope="module")
def location(module_folder: Path, conversations: list[Conversation]) -> Path:
    with lmstore.open(module_folder / "sessions", durability="buffered") as store:
        for id, messages in sessions(conversations):
            for message in messages:
                store.checkpoints.append(id, [message])
    return module_folder / "sessions"


def searching(location: Path, ignore_case: bool, lap: Lap) -> None:
    with lmstore.open(location, readonly=True) as store, lap.timed():
        found = [match.id for match in store.search(PHRASE, ignore_case=ignore_case)]
    assert found == EXPECTED


def loading(location: Path, fold: Callable[[str], str], lap: Lap) -> None:
    with lmstore.open(location, readonly=True) as store, lap.timed():
        ids, get = store.checkpoints.list_sessions(), store.checkpoints.get
        found = [id for id in ids if PHRASE in fold(str(get(id).messages))]
    assert found == EXPECTED


def test_sessions(bench: Bench, location: Path) -> None:
    target = at_least(LOADING, 4, 10)
    row = Row("`search` of 2,000 sessions", partial(searching, location, False), target)
    bench.compare(row, peers={LOADING: partial(loading, location, str)})


def test_ignoring_case(bench: Bench, location: Path) -> None:
    row = Row("`search` of 2,000 sessions, with `ignore_case`", partial(searching, location, True))
    bench.compare(row, peers={LOADING: partial(loading, location, str.casefold)})


def test_threads(bench: Bench, folder: Path, conversations: list[Conversation]) -> None:
    def config(id: str) -> Any:
        return {"configurable": {"thread_id": id, "checkpoint_ns": ""}}

    with lmstore.open(folder, durability="buffered") as store:
        saver = LMStoreSaver(store)
        for id, messages in sessions(conversations):
            checkpoint = empty_checkpoint()
            checkpoint["channel_values"] = {"messages": [AIMessage(m["content"]) for m in messages]}
            saver.put(config(id), checkpoint, {}, {})

    def loading_threads(lap: Lap) -> None:
        with LMStoreSaver(folder) as saver, lap.timed():
            found = [
                id
                for id in IDS
                for message in saver.get(config(id))["channel_values"]["messages"]
                if PHRASE in message.content
            ]
        assert found == EXPECTED

    row = Row("`search` of 2,000 LangGraph threads", partial(searching, folder, False))
    bench.compare(row, peers={LOADING: loading_threads}, rounds=3)

"""Costs that are set by what is touched: slices, forks, shared values and short sessions."""

from __future__ import annotations

import base64
import json
import random
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import msgpack
import pytest
from langchain_core.messages import HumanMessage

import lmstore
from benchmarks import graphs
from benchmarks.harness import Bench, Row
from benchmarks.results import at_most
from lmstore.bench.rounds import Lap, disk_bytes
from lmstore.bench.workloads import Conversation, generate_messages
from lmstore.integrations.langgraph import LMStoreSaver

MIB = 2**20


def append_each(location: Path, messages: Conversation, session_id: str = "run") -> list[str]:
    with lmstore.open(location, durability="buffered") as store:
        return [store.checkpoints.append(session_id, [message]) for message in messages]


def record_disk(bench: Bench, row: str, size: int, required: int, aim: int | None = None) -> None:
    target = at_most("1 MiB", required, aim)
    bench.record(row, size, {target.against: MIB}, target)


@pytest.mark.parametrize("history", ["appended", "edited"])
def test_last_messages(bench: Bench, folder: Path, history: str) -> None:
    """Both sizes end with the same messages. The edited one then slides, and rewrites some."""
    messages, last = list(islice(generate_messages(), 50_200)), {}
    for count in 500, 50_000:
        location, own = folder / str(count), messages[50_000 - count : 50_000]
        append_each(location, own)
        with lmstore.open(location, durability="buffered") as store:
            for step, message in enumerate(messages[50_000:] if history == "edited" else []):
                own = [*own[1:], message]
                if step % 10 == 0:
                    own[-random.Random(step).randrange(1, count)] = {"content": f"Revised {step}"}
                store.checkpoints.put("run", own)
        last[count] = own[-20:]

    def trial(count: int, lap: Lap) -> None:
        for _ in range(5):
            with lmstore.open(folder / str(count)) as store, lap.timed():
                found = store.checkpoints.messages("run", start=-20)
            assert found == last[count]

    target = at_most("500 messages", 2, 1.2)
    row = Row(f"the last 20 of 50,000 {history} messages", partial(trial, 50_000), target)
    bench.compare(row, peers={target.against: partial(trial, 500)}, rounds=15)


def test_disk_of_forks(bench: Bench, messages: Conversation, folder: Path) -> None:
    ids, rng = append_each(folder, messages), random.Random(0)
    with lmstore.open(folder) as store:
        for number in range(200):
            store.checkpoints.fork("run", ids[-1], f"fork-{number}")
            store.checkpoints.append(f"fork-{number}", [added := rng.choice(messages)])
        assert store.checkpoints.messages("fork-199") == [*messages, added]
    record_disk(bench, "long and 200 forks, one append each, disk", disk_bytes(folder), 1)


def test_one_fork(bench: Bench, messages: Conversation, folder: Path) -> None:
    rng = random.Random(0)
    screenshots = [
        {"content": base64.b64encode(rng.randbytes(225_000)).decode()} for _ in range(500)
    ]
    newest = {"long": append_each(folder, messages, "long")[-1]}
    newest["screenshots"] = append_each(folder, screenshots, "screenshots")[-1]

    def trial(session_id: str, expected: Conversation, lap: Lap) -> None:
        with lmstore.open(folder) as store:
            for number in range(10):
                fork = f"{session_id}-{lap.number}-{number}"
                with lap.timed():
                    store.checkpoints.fork(session_id, newest[session_id], fork)
            assert store.checkpoints.messages(fork, start=-2) == expected[-2:]

    target = at_most("a fork of long", 2)
    row = Row("a fork of 500 screenshots", partial(trial, "screenshots", screenshots), target)
    bench.compare(row, peers={target.against: partial(trial, "long", messages)}, rounds=9)


def test_disk_of_copied_threads(bench: Bench, messages: Conversation, folder: Path) -> None:
    replies = graphs.script(messages)
    with LMStoreSaver(folder) as saver:
        graphs.run(graphs.looping_graph(replies, saver))
    one = disk_bytes(folder)
    with LMStoreSaver(folder) as saver:
        for number in range(100):
            saver.copy_thread("graph", f"copy-{number}")
        assert graphs.resume(graphs.looping_graph(replies, saver), "copy-99") == replies
    target = at_most("one thread", 25, 2)
    bench.record("100 copies of graph, disk", disk_bytes(folder), {target.against: one}, target)


def through_the_core(location: Path, document: str) -> Any:
    with lmstore.open(location) as store:
        for number in range(2000):
            store.checkpoints.put(
                f"run-{number}", [{"id": f"message-{number}", "content": document}]
            )
        return store.checkpoints.get("run-1999").messages[0]["content"]


def through_the_saver(location: Path, document: str) -> Any:
    with LMStoreSaver(location) as saver:
        builder: Any = graphs.StateGraph(graphs.Chat)
        graph = builder.add_node("read", lambda _: {}).add_edge(graphs.START, "read").compile(saver)
        for number in range(2000):
            message = HumanMessage(document, id=f"message-{number}")
            graph.invoke({"messages": [message]}, {"configurable": {"thread_id": f"run-{number}"}})
        return graphs.resume(graph, "run-1999")[0].content


@pytest.mark.parametrize("write", [through_the_core, through_the_saver])
def test_shared(
    bench: Bench, messages: Conversation, folder: Path, write: Callable[[Path, str], Any]
) -> None:
    document = ("The handbook\n" + json.dumps(messages))[:220_000]
    assert write(folder, document) == document
    record_disk(
        bench, f"shared, {write.__name__.replace('_', ' ')}, disk", disk_bytes(folder), 8, 2
    )


def test_many(bench: Bench, messages: Conversation, folder: Path) -> None:
    with lmstore.open(folder) as store:
        for number, message in enumerate(messages):
            store.checkpoints.append(f"run-{number // 8}", [message])
    target = at_most("the messages packed", 0.7, 0.45)
    packed = len(msgpack.packb(messages))
    bench.record("many, disk", disk_bytes(folder), {target.against: packed}, target)

"""Shapes of work that are wide or large: a fan-out, a large `data`, and one very long line."""

from __future__ import annotations

import json
import operator
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Annotated, Any, TypedDict

import pytest
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Send

import lmstore
from benchmarks.harness import Bench, Row
from benchmarks.heap import heap_growth, needs_proc
from benchmarks.results import at_most
from benchmarks.test_transfer import run
from lmstore.bench.rounds import Lap
from lmstore.bench.workloads import Conversation
from lmstore.integrations.langgraph import LMStoreSaver

Call = tuple[str, dict[str, Any], tuple[Any, ...]]

NARROW, WIDE = 300, 3000
THREAD = {"configurable": {"thread_id": "wide"}}
KEYS, CHECKPOINTS = 10_000, 300
CONVERSATION_BYTES = 100 * 2**20


class Total(TypedDict):
    total: Annotated[int, operator.add]


class RecordingSaver(BaseCheckpointSaver[int]):
    """Stores nothing, and lists each call: its method, `configurable` and further arguments."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Call] = []

    def get_tuple(self, config: Any) -> None:
        self.calls.append(("get_tuple", config["configurable"], ()))

    def put(self, config: Any, checkpoint: Any, *rest: Any) -> Any:
        self.calls.append(("put", config["configurable"], (checkpoint, *rest)))
        return {"configurable": {**config["configurable"], "checkpoint_id": checkpoint["id"]}}

    def put_writes(self, config: Any, writes: Any, task_id: str, task_path: str = "") -> None:
        self.calls.append(("put_writes", config["configurable"], ([*writes], task_id, task_path)))


def calls_of_a_fan_out() -> list[Call]:
    """Send to `NARROW` calls of a one-node subgraph in one step."""
    inner = StateGraph(Total).add_node("work", lambda _: {"total": 1}).add_edge(START, "work")
    builder = StateGraph(Total).add_node("inner", inner.compile())
    builder.add_conditional_edges(START, lambda _: [Send("inner", {"total": 0})] * NARROW)
    graph = builder.compile(checkpointer=(saver := RecordingSaver()))
    assert graph.invoke({"total": 0}, THREAD, durability="sync") == {"total": NARROW}
    return saver.calls


def widened(calls: list[Call], width: int) -> Iterator[Call]:
    """Repeat the step that fans out, under new namespaces and task ids, before its checkpoint."""
    start = next(at for at, call in enumerate(calls) if call[1].get("checkpoint_ns"))
    stop = max(at for at, call in enumerate(calls) if call[0] == "put")
    yield from calls[:start]
    for copy, (method, place, rest) in product(range(width // NARROW), calls[start:stop]):
        if namespace := place["checkpoint_ns"]:
            place = place | {"checkpoint_ns": f"{copy}{namespace}"}
        if method == "put_writes":
            rest = rest[0], f"{copy}{rest[1]}", rest[2]
        yield method, place, rest
    yield from calls[stop:]


def test_fan_out(bench: Bench) -> None:
    """LangGraph's own time for a call grows with the width, so only the saver's share is timed."""
    recorded = calls_of_a_fan_out()

    def replay(saver: Any, width: int, lap: Lap) -> None:
        calls = list(widened(recorded, width))
        with lap.timed(operations=width):
            for method, place, rest in calls:
                getattr(saver, method)({"configurable": place}, *rest)
            assert saver.get(THREAD)["channel_values"]["total"] == NARROW

    def ours(width: int, lap: Lap) -> None:
        # Six flushes a call, the same at any width, would hide part of the growth.
        with lmstore.open(lap.folder, durability="buffered") as store:
            replay(LMStoreSaver(store), width, lap)

    target = at_most(f"with {NARROW} calls", 1.5)
    row = Row(f"buffered fan-out, a subgraph call of {WIDE:,}", partial(ours, WIDE), target)
    peers = {
        target.against: partial(ours, NARROW),
        f"InMemorySaver, {WIDE:,} calls": lambda lap: replay(InMemorySaver(), WIDE, lap),
        f"InMemorySaver, {NARROW} calls": lambda lap: replay(InMemorySaver(), NARROW, lap),
    }
    bench.compare(row, peers=peers, rounds=1)


def test_export_of_a_large_data(bench: Bench) -> None:
    def write(lap: Lap) -> None:
        data = {f"key-{number}": number for number in range(KEYS)}
        with lap.timed(CHECKPOINTS), lmstore.open(lap.folder / "store") as store:
            for step in range(CHECKPOINTS):
                data[f"key-{step * 7919 % KEYS}"] = -step - 1
                store.checkpoints.put("run", [], data=data)

    def export(lap: Lap) -> None:
        write(Lap(lap.number, lap.folder))
        with lap.timed(CHECKPOINTS):
            run("export", lap.folder / "store", lap.folder / "export")
        assert (lap.folder / "export").read_text().count('"$edit"') == CHECKPOINTS - 1

    row = Row(f"export, a `data` of {KEYS:,} keys", export, at_most("writing it", 5))
    bench.compare(row, peers={"writing it": write}, rounds=3)


@needs_proc
@pytest.mark.scale
def test_heap_importing_an_edited_conversation(
    bench: Bench, messages: Conversation, folder: Path
) -> None:
    """The export has the whole conversation on one line, and the edit on the next."""
    first, second, export = (folder / name for name in ["a", "b", "export"])
    large = messages * (CONVERSATION_BYTES // len(json.dumps(messages)) + 1)
    with lmstore.open(first) as store:
        store.checkpoints.put("large", large)
        large[len(large) // 2] = {"role": "user", "content": "edited"}
        store.checkpoints.put("large", large)
    run("export", first, export)
    heap = heap_growth(run, "import", second, export)
    with lmstore.open(second) as store:
        checkpoint = store.checkpoints.get("large")
        assert checkpoint is not None and checkpoint.messages == large
    limit = {"its size": export.stat().st_size}
    bench.record(
        "heap, import of an edited 100 MiB conversation", heap, limit, at_most("its size", 3)
    )

"""What a write costs for values that are not plain dicts, and for a list that grows in a state."""

from __future__ import annotations

import itertools
import json
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from functools import partial
from pathlib import Path
from typing import Any

import pytest
from pydantic import BaseModel

import lmstore
from benchmarks.harness import Bench, Row
from benchmarks.results import at_most
from lmstore.bench.rounds import Lap
from lmstore.bench.workloads import Conversation

PLAIN = "plain dicts"
HISTORY, PUTS, COMMITS = 1000, 200, 100
START = datetime(2025, 1, 1, tzinfo=timezone.utc)
IO_COUNTERS = Path("/proc/self/io")


class Model(BaseModel):
    role: str
    content: Any
    sent: float


@dataclass
class Record:
    role: str
    content: Any
    sent: float


@dataclass(frozen=True, slots=True)
class Slotted:
    role: str
    content: Any
    sent: float


def dated(sent: float, **fields: Any) -> dict[str, Any]:
    return {**fields, "sent": START + timedelta(seconds=sent)}


def test_put(bench: Bench, messages: Conversation) -> None:
    """Every form of a message has the same three fields."""

    def trial(make: Callable[..., Any], lap: Lap) -> None:
        source = json.loads(
            json.dumps([*itertools.islice(itertools.cycle(messages), HISTORY + PUTS)])
        )
        made = [
            make(role=each["role"], content=each.get("content"), sent=float(at))
            for at, each in enumerate(source)
        ]
        history, types = made[:HISTORY], [Model, Record, Slotted]
        with lmstore.open(lap.folder, durability="buffered", types=types) as store:
            store.checkpoints.put("run", history)
            store.flush()
            with lap.timed(PUTS):
                for message in made[HISTORY:]:
                    history.append(message)
                    store.checkpoints.put("run", history)
                store.flush()
            assert store.checkpoints.get("run").messages == made

    forms = {
        "Pydantic models": Model,
        "dataclasses": Record,
        "frozen dataclasses with slots": Slotted,
        "dicts that hold a datetime": dated,
    }
    rows = [
        Row(f"buffered put at 1,000 {name}", partial(trial, make), at_most(PLAIN, 4, 2))
        for name, make in forms.items()
    ]
    bench.compare(*rows, peers={PLAIN: partial(trial, dict)})


def bytes_written() -> int:
    """Return how many bytes this process has passed to the system's write calls."""
    return int(IO_COUNTERS.read_text().partition("wchar:")[2].split()[0])


@pytest.mark.skipif(not IO_COUNTERS.exists(), reason="only Linux counts a process's writes")
def test_commit_an_append(bench: Bench, messages: Conversation, folder: Path) -> None:
    """Both lists gain the same items. Closing, which applies the journal, is counted."""

    def cost(length: int) -> float:
        items = list(itertools.islice(itertools.cycle(messages), length))
        with lmstore.open(folder / str(length)) as store:
            store.sessions.save("run", {"items": items})
        with lmstore.open(folder / str(length)) as store:
            state = store.sessions.state("run")
            for step in range(10):  # These create the journal, whose zeros must not be counted.
                store.entries.put("step", step)
            before = bytes_written()
            for message in itertools.islice(itertools.cycle(reversed(messages)), COMMITS):
                state["items"].append(message)
                store.sessions.commit("run", state)
            assert store.sessions.load("run") == state.snapshot()
        return (bytes_written() - before) / COMMITS

    short = "with 200 items"
    row = "commit of one append to a list, bytes written, 2,000 items"
    bench.record(row, cost(2000), {short: cost(200)}, at_most(short, 1.5))

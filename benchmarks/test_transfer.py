"""The heap that `lmstore import` and `export` take, and what importing a database saves."""

from __future__ import annotations

import itertools
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import lmstore
from benchmarks.harness import Bench
from benchmarks.heap import heap_growth, needs_proc
from benchmarks.report import at_most
from lmstore.cli.group import group
from lmstore.workloads import Conversation

HEAP_LIMIT = 256 * 2**20
SOURCE_BYTES = 10**9


def run(*arguments: object) -> None:
    group.main([*map(str, arguments)], standalone_mode=False)


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.iterdir())


@needs_proc
@pytest.mark.scale
@pytest.mark.timeout(1200)
def test_heap_moving_a_gigabyte(bench: Bench, messages: Conversation, folder: Path) -> None:
    """The export has the conversations, and also runs of small checkpoints, and entries."""
    chats, first, second, export = (folder / name for name in ["chats", "a", "b", "export.jsonl"])
    text = "".join(json.dumps(message) + "\n" for message in messages)
    count = SOURCE_BYTES // len(text) + 1
    chats.mkdir()
    for number in range(count):
        (chats / f"{number}.jsonl").write_text(text)
    heaps = {"import, conversations": heap_growth(run, "import", first, chats)}
    shutil.rmtree(chats)

    with lmstore.open(first, durability="buffered") as store:
        assert len(store.checkpoints.list_sessions()) == count
        for number, message in itertools.product(range(count // 10), messages):
            store.checkpoints.append(f"run-{number}", [message])
            store.entries.append(message, prefix=f"log-{number}:")
    heaps["export"] = heap_growth(run, "export", first, export)
    assert export.stat().st_size > SOURCE_BYTES
    heaps["import, an export"] = heap_growth(run, "import", second, export)
    with lmstore.open(second) as store:
        assert store.entries.count() == count // 10 * len(messages)
        for session_id in str(count - 1), f"run-{count // 10 - 1}":
            checkpoint = store.checkpoints.get(session_id)
            assert checkpoint is not None and checkpoint.messages == messages
    for row, heap in heaps.items():
        bench.record(f"heap, 1 GB {row}", heap, {"256 MiB": HEAP_LIMIT}, at_most("256 MiB", 1))


def test_size_of_an_imported_graph(bench: Bench, messages: Conversation, folder: Path) -> None:
    sqlite = pytest.importorskip("langgraph.checkpoint.sqlite")
    from benchmarks import graphs
    from lmstore.integrations.langgraph import LMStoreSaver

    replies, database, location = graphs.script(messages), folder / "graph.db", folder / "store"
    with closing(sqlite3.connect(database, check_same_thread=False)) as connection:
        graphs.run(graphs.looping_graph(replies, sqlite.SqliteSaver(connection)))
    run("import", location, database)
    with LMStoreSaver(location) as saver:
        assert graphs.resume(graphs.looping_graph(replies, saver)) == replies
    bench.record(
        "graph, disk after import", size_of(location), {"SqliteSaver": database.stat().st_size}
    )

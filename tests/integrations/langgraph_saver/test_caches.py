"""The saver's caches stay within their bound, and are never trusted over the stored bytes."""

import gc
import tracemalloc
from datetime import datetime, timedelta, timezone
from decimal import Decimal

import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from pydantic import PrivateAttr

from lmstore.db import cache
from lmstore.integrations.langgraph import LMStoreSaver
from tests.support import internals
from tests.support.command import run_command
from tests.support.graphs import encrypting, noise, put, texts, thread


class WithPrivate(AIMessage):
    _raw: bytes = PrivateAttr(default_factory=lambda: bytes(20_000))


def holding(value):
    return AIMessage("", response_metadata={"value": value})


CONTENTS = {
    "ints": lambda n: holding(list(range(1000 + n, 1500 + n))),
    "large ints": lambda n: holding([2**62 + each for each in range(500)]),
    "floats": lambda n: holding([each / 3 for each in range(500)]),
    "short texts": lambda n: holding([*map(str, range(300))]),
    "empty dicts": lambda n: holding([{} for _ in range(1000)]),
    "wide text": lambda n: AIMessage("😀" + noise(n, 4000)),
    "never serialized": lambda n: WithPrivate(""),
}


@pytest.mark.parametrize("length", [3, 6])
@pytest.mark.parametrize("make", CONTENTS.values(), ids=CONTENTS)
def test_memory_stays_within_the_bound(open_store, directory, make, length, monkeypatch):
    monkeypatch.setattr(cache, "_MAX_BYTES", bound := 2**19)
    saver = LMStoreSaver(open_store(directory))
    tracemalloc.start()
    try:
        for number in range(16):
            put(saver, "1", {"messages": [*map(make, range(length))]}, thread_id=f"{number}")
        gc.collect(1)
        held = tracemalloc.get_traced_memory()[0]
        internals.saver_database(saver).cache.clear()
        assert bound / 4 < held - tracemalloc.get_traced_memory()[0] <= bound
    finally:
        tracemalloc.stop()


def chat(*contents):
    return {"messages": [AIMessage(noise(n, 300) + text) for n, text in enumerate(contents * 5)]}


def put_again(other, values, _):
    put(other, "2", values, parent="1")


def create_again(other, values, _, thread_id="thread"):
    other.delete_thread("thread")
    put(other, "1", values, thread_id=thread_id)
    put(other, "2", values, parent="1", thread_id=thread_id)


def copy_over(other, values, _):
    create_again(other, values, _, "source")
    other.copy_thread("source", "thread")
    other.delete_thread("source")


def prune_and_put_again(other, values, _):
    put(other, "3", values, parent="2")
    other.prune(["thread"])
    put(other, "2", values, parent="1")


def import_over(other, values, paths):
    location, folder = paths
    with LMStoreSaver(folder / "source", serde=other.serde) as source:
        create_again(source, values, paths)
    run_command("export", folder / "source", folder / "all.jsonl")
    run_command("import", location, folder / "all.jsonl", "--overwrite")


@pytest.mark.parametrize("serde", [None, encrypting()], ids=["plain", "encrypted"])
def test_a_put_reads_back_after_the_stored_bytes_were_replaced(
    open_store, shared_location, tmp_path, serde
):
    saver, other = (LMStoreSaver(open_store(shared_location), serde=serde) for _ in range(2))
    assert (
        internals.saver_database(saver).cache is not internals.saver_database(other).cache
    )  # As in another process.
    replacing = [put_again, create_again, copy_over, prune_and_put_again]
    cases = [
        (r, by, key) for r in replacing for by in (saver, other) for key in ("", "new", "longer")
    ]
    for replace, by, key in [*cases, (import_over, other, "new")]:
        values = chat("old")
        create_again(saver, values, None)
        replace(by, chat(key), (shared_location, tmp_path))
        assert texts(saver.get(thread(checkpoint_id="2"))["channel_values"]) == texts(chat(key))
        saver.put_writes(thread(checkpoint_id="2"), [("messages", values["messages"])], "task")
        values["messages"].append(AIMessage("added"))
        put(saver, "4", values, parent="2")
        assert other.get(thread())["channel_values"] == values
        [(*_, written)] = other.get_tuple(thread(checkpoint_id="2")).pending_writes
        assert written == values["messages"][:-1]


def test_a_message_with_immutable_values_is_serialized_only_when_they_change(store):
    class Counting(JsonPlusSerializer):
        def dumps_typed(self, value):
            serialized.append(value)
            return super().dumps_typed(value)

    serialized, noon = [], datetime(2025, 1, 1, 12, tzinfo=timezone.utc)
    saver = LMStoreSaver(store, serde=Counting())
    messages = [holding(value) for value in (noon, Decimal("1.0")) * 2]
    put(saver, "1", {"messages": messages})
    serialized.clear()
    messages[2:] = holding(noon.astimezone(timezone(timedelta(hours=1)))), holding(Decimal("1.00"))
    put(saver, "2", {"messages": messages})

    assert [each for each in serialized if isinstance(each, AIMessage)] == messages[2:]
    loaded = saver.get_tuple(thread()).checkpoint["channel_values"]["messages"]
    assert repr(loaded) == repr(messages)

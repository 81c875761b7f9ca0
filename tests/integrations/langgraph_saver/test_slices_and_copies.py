import asyncio
import random

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Overwrite

import lmstore
from lmstore.integrations.langgraph import LMStoreSaver
from tests.checkpoints.test_sharing import DOCUMENT, stored_bytes
from tests.support import internals
from tests.support.contents import SECRET, holds_a_secret
from tests.support.graphs import CHATS, chat_graph, encrypting, put, thread
from tests.support.samples import KIB, noise
from tests.support.soundness import verify_here


def talk(graph, turns, thread_id="thread", text=None):
    rng = random.Random(0)
    for turn in range(turns):
        message = HumanMessage(text or noise(rng, 300), id=f"{thread_id} {turn}")
        state = graph.invoke({"messages": [message]}, thread(thread_id))
    return state["messages"]


@pytest.mark.parametrize("chat", CHATS)
@pytest.mark.parametrize("make_serde", [lambda: None, encrypting], ids=["plain", "encrypted"])
def test_a_slice_is_that_of_the_graphs_state(store, chat, make_serde):
    saver = LMStoreSaver(store, serde=make_serde())
    graph = chat_graph(saver, CHATS[chat])
    talk(graph, 5)

    for state in list(graph.get_state_history(thread()))[::2]:
        expected = state.values.get("messages", [])
        assert saver.messages(state.config) == expected
        assert saver.messages(state.config, start=-3, stop=-1) == expected[-3:-1]
    assert (
        asyncio.run(saver.amessages(thread(), start=-1))
        == graph.get_state(thread()).values["messages"][-1:]
    )


def test_a_slice_of_one_of_several_long_channels_reads_its_own_blocks(saver, store, monkeypatch):
    rng = random.Random(0)
    lists = {name: [AIMessage(noise(rng, KIB), id=str(n)) for n in range(700)] for name in "abc"}
    put(saver, "1", {"notes": noise(rng, 2 * KIB), **lists, "plain": [1, 2, 3]})
    internals.follow_up_now(store)
    sizes = internals.count_payload_bytes_read(monkeypatch)

    assert saver.messages(thread(), channel="b", start=-5) == lists["b"][-5:]
    assert sum(sizes) < 400 * KIB
    assert saver.messages(thread(), channel="plain", stop=2) == [1, 2]
    assert saver.messages(thread(), channel="never written") == []
    assert saver.messages(thread("other")) is None
    with pytest.raises(lmstore.InvalidArgumentError, match="'notes' holds a str"):
        saver.messages(thread(), channel="notes")


def test_a_delta_channel_is_folded_as_add_messages_would(saver):
    def said(text, id):
        return HumanMessage(text, id=id)

    steps = [
        ([said("a", "1"), said("b", "2")], "ab"),
        (said("c", "1"), "cb"),
        ([RemoveMessage("2"), {"role": "user", "content": "d"}], "cd"),
        (Overwrite([said("e", "3")]), "e"),
        ([RemoveMessage("never there"), said("f", "4")], "ef"),
        ([RemoveMessage(REMOVE_ALL_MESSAGES), said("g", "5")], "g"),
    ]
    counters = {"counters_since_delta_snapshot": {"messages": [1, 1]}}
    config = put(saver, "0", **counters)
    for number, (write, expected) in enumerate(steps, 1):
        saver.put_writes(config, [("messages", write)], "task")
        config = put(saver, str(number), parent=str(number - 1), **counters)

        assert "".join(message.content for message in saver.messages(config)) == expected

    saver.put_writes(config, [("messages", [{"score": 1}])], "task")
    with pytest.raises(lmstore.InvalidArgumentError, match="other than messages"):
        saver.messages(put(saver, "7", parent="6", **counters))


@pytest.mark.parametrize("chat", CHATS)
def test_copies_share_their_sources_bytes_and_outlive_it(store, chat):
    graph = chat_graph(saver := LMStoreSaver(store), CHATS[chat])
    talk(graph, 1, text=DOCUMENT[: 20 * KIB])
    messages, history = talk(graph, 8, text=None), list(saver.list(thread()))
    one = stored_bytes(store)
    for source, target in ("thread", "first"), ("first", "second"), ("thread", "third"):
        before = stored_bytes(store)
        saver.copy_thread(source, target)
    assert stored_bytes(store) - before < one / 2
    for thread_id in "thread", "first":
        saver.delete_thread(thread_id)
    internals.wait_for_sweep(store)

    copied = list(saver.list(thread("second")))
    assert [(it.checkpoint, it.pending_writes) for it in copied] == [
        (it.checkpoint, it.pending_writes) for it in history
    ]
    assert talk(graph, 1, "third")[: len(messages)] == messages
    for thread_id in "second", "third":
        saver.delete_thread(thread_id)
    internals.wait_for_sweep(store)
    assert stored_bytes(store) == 0


@pytest.mark.parametrize("chat", CHATS)
def test_copies_still_share_in_a_backup(open_store, tmp_path, chat):
    memory = open_store(":memory:")
    graph = chat_graph(saver := LMStoreSaver(memory), CHATS[chat])
    rng = random.Random(0)
    for size in [2 * KIB] * 20 + [20 * KIB] + [2 * KIB] * 3:
        messages = talk(graph, 1, text=noise(rng, size))
    one = stored_bytes(memory)
    for number in range(10):
        saver.copy_thread("thread", f"copy {number}")
    talk(graph, 1, "copy 9")
    memory.backup(tmp_path / "backup")

    restored = LMStoreSaver(backup := open_store(tmp_path / "backup"))
    assert stored_bytes(backup) < 1.2 * stored_bytes(memory) + one < 7 * one
    assert list(restored.list(None)) == list(saver.list(None)) and verify_here(backup).ok
    assert talk(chat_graph(restored, CHATS[chat]), 1, "copy 3")[: len(messages)] == messages
    for thread_id in "thread", *(f"copy {number}" for number in range(10)):
        restored.delete_thread(thread_id)
    internals.wait_for_sweep(backup)
    assert stored_bytes(backup) == 0


def test_threads_that_start_with_one_document_store_it_once(saver, store):
    graph = chat_graph(saver, CHATS[next(iter(CHATS))], lambda state: {})
    talk(graph, 1, "first", DOCUMENT)
    before = stored_bytes(store)
    for number in range(10):
        talk(graph, 1, str(number), DOCUMENT)

    assert stored_bytes(store) - before < len(DOCUMENT) / 4
    assert saver.messages(thread("9"))[0].content == DOCUMENT


def test_copies_share_again_after_a_compaction_has_erased_their_source(open_store, directory):
    store = open_store(directory)
    saver = LMStoreSaver(store)
    graph = chat_graph(saver)
    for turn in range(6):
        graph.invoke(
            {"messages": [HumanMessage(noise(random.Random(turn), 3300))]}, thread("source")
        )
    for number in range(10):
        saver.copy_thread("source", f"copy {number}")
    graph.invoke({"messages": [HumanMessage(SECRET)]}, thread("source"))
    saver.delete_thread("source")
    expected, before = list(saver.list(thread("copy 3"))), store.stats().live_bytes

    report = store.compact()

    assert list(saver.list(thread("copy 3"))) == expected
    assert report.bytes_after < before + 5 * 6 * 2500 and not holds_a_secret(directory)

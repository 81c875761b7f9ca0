"""However a graph grows its state, what is stored grows with the run and not with its square."""

import operator
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, RemoveMessage
from langgraph.graph import START, StateGraph, add_messages

from lmstore.integrations.langgraph import LMStoreSaver
from tests.support import internals
from tests.support.graphs import (
    CHATS,
    Chat,
    TranscriptChat,
    chat_graph,
    encrypting,
    looping_graph,
    noise,
    thread,
)
from tests.support.versions import needs_transcripts

STEPS = 60
SIZE = 8000
# Storing every state whole would take STEPS / 2 times as much.
ADDED = STEPS * SIZE


@pytest.fixture
def store(open_store):
    return open_store(":memory:")


def stored_bytes(store):
    tables = internals.all_rows(store).values()
    return sum(len(key) + len(body) for rows in tables for key, body in rows)


def message(number):
    return AIMessage(noise(number, SIZE), id=f"{number}")


def reply(state):
    return {"messages": [message(len(state["messages"]))]}


def run(saver, state, step, channel="messages", mode="sync", **initial):
    graph = looping_graph(saver, state, step, lambda now: len(now[channel]) == STEPS)
    result = graph.invoke({channel: [], **initial}, thread(), durability=mode)
    assert graph.get_state(thread()).values == result
    return result


@pytest.mark.parametrize("state", CHATS.values(), ids=CHATS)
@pytest.mark.parametrize("make_serde", [lambda: None, encrypting], ids=["stock", "encrypted"])
def test_each_message_is_stored_as_a_write_and_once_more(store, state, make_serde):
    run(LMStoreSaver(store, serde=make_serde()), state, reply)
    assert ADDED / 2 < stored_bytes(store) < 2.5 * ADDED


def test_several_channels_of_any_name_and_kind_grow_at_once(saver, store):
    class Research(TypedDict):
        dialogue: Annotated[list, add_messages]
        findings: Annotated[list, operator.add]
        files: Annotated[dict, operator.or_]
        report: Annotated[str, operator.add]
        brief: str

    def step(state):
        number = len(state["dialogue"])
        return {
            "dialogue": [message(number)],
            "findings": [{"text": noise(f"finding {number}", SIZE)}],
            "files": {f"file {number}": noise(f"file {number}", SIZE)},
            "report": noise(f"report {number}", SIZE),
        }

    run(saver, Research, step, "dialogue", brief=noise("brief", 20 * SIZE))
    assert stored_bytes(store) < 4 * 2 * ADDED


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_node_may_return_the_whole_list_at_every_step(saver, store, mode):
    class Replaced(TypedDict):
        messages: list

    run(saver, Replaced, lambda s: {"messages": s["messages"] + reply(s)["messages"]}, mode=mode)
    assert stored_bytes(store) < 2.5 * ADDED


@pytest.mark.parametrize("make_serde", [lambda: None, encrypting], ids=["stock", "encrypted"])
def test_a_subgraph_that_is_called_at_every_step_shares_its_parents_messages(store, make_serde):
    saver = LMStoreSaver(store, serde=make_serde())
    run(saver, Chat, chat_graph(None, model=reply))
    assert (
        len(
            {
                found.config["configurable"]["checkpoint_ns"]
                for found in saver.list(thread(), limit=9)
            }
        )
        > 2
    )
    assert stored_bytes(store) < 5.5 * ADDED


def test_a_subgraphs_own_channel_grows_by_deltas(saver, store):
    class Outer(TypedDict):
        count: int

    inner = looping_graph(None, Chat, reply, lambda now: len(now["messages"]) == STEPS)
    builder = StateGraph(Outer).add_edge(START, "inner")
    builder.add_node("inner", lambda _: {"count": len(inner.invoke({"messages": []})["messages"])})
    assert builder.compile(checkpointer=saver).invoke({"count": 0}, thread()) == {"count": STEPS}
    assert ADDED / 2 < stored_bytes(store) < 2.5 * ADDED


@pytest.mark.parametrize("state", [Chat, pytest.param(TranscriptChat, marks=needs_transcripts)])
def test_a_sliding_window_costs_what_enters_it(saver, store, state):
    def step(now):
        number = int(now["messages"][-1].id) + 1
        return {
            "messages": [message(number), *([RemoveMessage(f"{number - 20}")] * (number >= 20))]
        }

    graph = looping_graph(saver, state, step, lambda now: now["messages"][-1].id == f"{STEPS}")
    graph.invoke({"messages": [message(0)]}, thread())
    assert graph.get_state(thread()).values == {"messages": [*map(message, range(41, 61))]}
    assert stored_bytes(store) < 2.5 * ADDED


def test_a_new_saver_for_every_turn_still_stores_deltas(store):
    for _ in range(STEPS):
        internals.database(store).cache.clear()
        chat_graph(LMStoreSaver(store), model=reply).invoke({"messages": []}, thread())
    assert stored_bytes(store) < 2.5 * ADDED

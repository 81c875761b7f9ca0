import asyncio

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.types import Overwrite

import lmstore
from lmstore.integrations.langgraph import LMStoreSaver
from tests.support.following import ENDED, Background, applied
from tests.support.graphs import CHATS, approval_graph, chat_graph, encrypting, noise, put, thread


def ask(graph, turn):
    return graph.invoke({"messages": [HumanMessage(noise(turn, 300), id=str(turn))]}, thread())


def seen(changes):
    return [(change.start, [message.content for message in change.messages]) for change in changes]


@pytest.mark.parametrize("chat", CHATS)
@pytest.mark.parametrize("make_serde", [lambda: None, encrypting], ids=["plain", "encrypted"])
def test_a_follower_gets_each_checkpoint_and_each_message_once(store, chat, make_serde):
    saver = LMStoreSaver(store, serde=make_serde())
    graph, follower = chat_graph(saver, CHATS[chat]), Background(saver.follow(thread()))
    for turn in range(4):
        ask(graph, turn)

    states, mine = list(graph.get_state_history(thread()))[::-1], []
    for state in states:
        change = follower.take()
        assert change.checkpoint_id == state.config["configurable"]["checkpoint_id"]
        assert (change.start, change.metadata["step"]) == (len(mine), state.metadata["step"])
        assert applied(mine, change) == state.values.get("messages", [])
    resumed = list(saver.follow(states[4].config, timeout=0))
    assert (len(resumed), resumed[0].start) == (len(states) - 5, len(states[4].values["messages"]))
    assert [(change.start, change.messages) for change in saver.follow(thread(), timeout=0)] == [
        (0, mine)
    ]
    saver.delete_thread("thread")
    assert follower.take() == ENDED


def test_it_passes_over_a_subgraphs_checkpoints(saver):
    async def follow():
        changes = saver.afollow(first, timeout=0)
        return [change.checkpoint_id async for change in changes]

    ask(graph := approval_graph(saver), 0)
    first, *rest = [state.config for state in graph.get_state_history(thread())][::-1]
    assert len(list(saver.list(thread()))) > 1 + len(rest)
    assert asyncio.run(follow()) == [config["configurable"]["checkpoint_id"] for config in rest]


def test_a_delta_channel_is_folded_as_add_messages_would(saver):
    counters = {"counters_since_delta_snapshot": {"messages": [1, 1]}}
    config = put(saver, "0", **counters)
    changes = saver.follow(config, timeout=0)
    steps = [
        ([HumanMessage("a", id="1"), HumanMessage("b", id="2")], (0, ["a", "b"])),
        ({"role": "user", "content": "c", "id": "3"}, (2, ["c"])),
        (HumanMessage("B", id="2"), (1, ["B", "c"])),
        ([RemoveMessage("3")], (2, [])),
        (Overwrite([HumanMessage("d", id="4")]), (0, ["d"])),
        ("e", (1, ["e"])),
    ]
    for number, (write, expected) in enumerate(steps, 1):
        saver.put_writes(config, [("messages", write), ("other", "x")], "task")
        config = put(saver, str(number), parent=str(number - 1), **counters)
        change = next(changes)
        assert seen([change]) == [expected]
        for message in change.messages:
            message.content = "the caller owns it"
    put(saver, "7", parent="2", **counters)
    assert seen(changes) == [(0, ["a", "B", "c"])]


def test_only_the_new_items_of_one_of_several_lists_are_deserialized(saver, monkeypatch):
    a, b, c = ([AIMessage(noise(n, 200), id=name + str(n)) for n in range(20)] for name in "abc")
    first = put(saver, "1", {"a": a, "b": b[:10], "c": c})
    put(saver, "2", {"a": a, "b": b[:11], "c": c[1:]}, parent="1")
    put(saver, "3", {"a": a, "b": b[:9], "c": c}, parent="2")
    loaded, loads_typed = [], saver.serde.loads_typed
    monkeypatch.setattr(saver.serde, "loads_typed", lambda it: loaded.append(it) or loads_typed(it))

    changes = saver.follow(first, channel="b", timeout=0)
    assert [(it.start, it.messages) for it in (next(changes), next(changes))] == [
        (10, b[10:11]),
        (9, []),
    ]
    assert len(loaded) == 3  # One message, and each checkpoint's metadata.
    put(saver, "4", {"a": a[1:], "b": b[:10]}, parent="3")
    assert [(it.start, it.messages) for it in changes] == [(9, b[9:10])]


def test_one_that_pruning_has_overtaken_starts_anew(saver):
    configs = [put(saver, str(step), {"messages": list(range(step))}) for step in range(1, 5)]
    saver.prune(["thread"])
    changes = saver.follow(configs[1], timeout=0)
    assert [(it.checkpoint_id, it.start, it.messages) for it in changes] == [("4", 0, [0, 1, 2, 3])]


def test_a_bad_argument_is_named():
    with LMStoreSaver(":memory:") as saver:
        put(saver, "1", {"notes": "text"})
        for config, options, error, words in [
            ({}, {}, lmstore.InvalidArgumentError, "names no thread"),
            (thread(), {"timeout": -1}, lmstore.InvalidArgumentError, "timeout must be"),
            (thread(), {"channel": 3}, lmstore.InvalidIdError, "channel must be a str"),
            (thread(), {"channel": "notes"}, lmstore.InvalidArgumentError, "'notes' holds a str"),
            (thread(checkpoint_id="2"), {}, lmstore.NotFoundError, "no checkpoint '2'"),
        ]:
            with pytest.raises(error, match=words):
                saver.follow(config, **options)

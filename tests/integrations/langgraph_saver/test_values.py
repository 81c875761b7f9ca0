"""Values are the serializer's business, and it is not asked twice for the same message."""

import datetime
import pickle
import random
import sqlite3
import uuid
from contextlib import closing
from dataclasses import dataclass
from decimal import Decimal
from itertools import chain, permutations
from typing import TypedDict

import msgpack
import numpy
import pytest
from cryptography.exceptions import InvalidTag
from langchain_core.messages import AIMessage, ChatMessage, HumanMessage, ToolMessage
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph
from pydantic import BaseModel, model_serializer

from lmstore.integrations.langgraph import LMStoreSaver
from tests.support import internals
from tests.support.graphs import CHATS, approval_graph, encrypting, noise, put, thread
from tests.support.sameness import assert_same
from tests.support.versions import needs_allow_lists, since


@dataclass
class Order:
    number: int


class Plan(BaseModel):
    steps: list[str]


class Pickling:
    def dumps_typed(self, value):
        return "pickled", pickle.dumps(value)

    def loads_typed(self, typed):
        assert typed[0] == "pickled"
        return pickle.loads(typed[1])


SERIALIZERS = {"stock": JsonPlusSerializer, "encrypted": encrypting, "custom": Pickling}
each_serializer = pytest.mark.parametrize("make_serde", SERIALIZERS.values(), ids=SERIALIZERS)


def conversation(length):
    return [AIMessage(noise(number, 100), id=f"{number}") for number in range(length)]


def values_of(saver, config):
    return saver.get(config)["channel_values"]


@pytest.fixture
def dumped(monkeypatch):
    """The ids of the messages that were serialized."""
    ids, dump = [], AIMessage.model_dump
    monkeypatch.setattr(AIMessage, "model_dump", lambda self: ids.append(self.id) or dump(self))
    return ids


@each_serializer
def test_values_come_back_as_they_do_from_sqlite(store, make_serde):
    when = datetime.datetime(2026, 1, 2, tzinfo=datetime.timezone.utc)
    odd = [None, (1, 2), {3}, uuid.UUID(int=7), Decimal("1.10"), when, Order(7), b"\0", "\ud800"]
    values = {f"odd {index}": value for index, value in enumerate(odd)} | {
        "all": odd,
        "mixed": [Plan(steps=["a"]), *odd, ToolMessage("", tool_call_id="c", artifact=odd)],
        "nested": {"chat": conversation(5), "deeper": {"chat": conversation(1), "none": []}},
        "numbered": {1: conversation(2)},
        "vector": [0.5] * 1000,
        "array": numpy.arange(6).reshape(2, 3),
        "large": noise(0, 400_000),
        "": {},
    }
    ours = LMStoreSaver(store, serde=make_serde())
    with closing(sqlite3.connect(":memory:")) as connection:
        found = []
        for saver in ours, SqliteSaver(connection, serde=make_serde()):
            config = put(saver, "1", values)
            saver.put_writes(config, list(values.items()), "task")
            found.append((values_of(saver, config), saver.get_tuple(config).pending_writes))
    assert_same(*found)


def test_a_value_that_the_serializer_refuses_stores_nothing(saver):
    with pytest.raises(TypeError, match="not msgpack serializable: object"):
        put(saver, "1", {"messages": [*conversation(5), object()]})
    assert saver.get_tuple(thread()) is None


EDITS = {
    "content": lambda chat: setattr(chat[2], "content", "edited"),
    "nested": lambda chat: chat[3].tool_calls[0]["args"].update(path="edited"),
    "1 to True": lambda chat: chat[3].tool_calls[0]["args"].update(lines=True),
    "1 to 1.0": lambda chat: chat[3].tool_calls[0]["args"].update(lines=1.0),
    "extra field": lambda chat: setattr(chat[0], "rating", 5),
    "inside another class": lambda chat: setattr(chat[4].artifact, "number", 8),
    "class": lambda chat: chat.__setitem__(5, ChatMessage("hi", role="user")),
    "order": lambda chat: chat.reverse(),
    "removal": lambda chat: chat.pop(1),
}


@each_serializer
def test_every_edit_in_place_is_saved(store, make_serde):
    serde = make_serde()
    saver = LMStoreSaver(store, serde=serde)
    call = {"name": "read", "args": {"path": "a", "lines": 1}, "id": "c"}
    chat = [*conversation(3), AIMessage("", tool_calls=[call])]
    chat += [ToolMessage("", tool_call_id="c", artifact=Order(7)), HumanMessage("hi")]
    saved, parent = [], None
    for number, edit in enumerate([list, *EDITS.values()]):
        edit(chat)
        config = put(saver, f"{number:02}", {"messages": chat}, parent=parent)
        saved.append((config, serde.loads_typed(serde.dumps_typed(chat))))
        parent = f"{number:02}"
    for config, expected in saved:
        assert_same(values_of(saver, config)["messages"], expected)


def test_a_list_is_packed_as_if_anew_after_any_changes():
    rng, values, items, earlier = random.Random(0), internals.new_value_cache(), [], []

    def serialize(item):
        return msgpack.packb(repr(item))

    for _ in range(2000):
        at, end = sorted(rng.choices(range(len(items) + 1), k=2))
        new = [[rng.choice([1, 1.0, True, "a", {1}])] for _ in range(rng.randrange(6))]
        match rng.randrange(4):
            case 0:
                items[at:end] = new
            case 1:
                items = items[end:] + items[:at]
            case 2 if at < len(items):
                items[at].append(0)
            case _:
                items += new
        earlier.append((values.pack(items[:], "here", serialize), b"".join(map(serialize, items))))
    assert all(packed == expected for packed, expected in earlier)


@pytest.mark.parametrize("make_serde", [JsonPlusSerializer, encrypting])
def test_only_new_and_edited_messages_are_serialized(store, make_serde, dumped):
    saver, chat = LMStoreSaver(store, serde=make_serde()), conversation(100)
    put(saver, "1", {"history": chat[:99]})
    dumped.clear()
    chat[40].content = "edited"
    put(saver, "2", {"history": chat}, parent="1")
    assert dumped == ["40", "99"]

    dumped.clear()
    chat += conversation(101)[100:]
    saver.put_writes(thread(checkpoint_id="2"), [("history", chat[100:])], "task")
    put(saver, "2b", {"history": chat}, parent="2")
    assert dumped == ["100"]

    values_of(saver, thread())  # The first load checks each message that it will keep.
    dumped.clear()
    reloaded = values_of(saver, thread())["history"]
    put(saver, "3", {"history": reloaded[10:]}, parent="2")
    assert dumped == []
    assert values_of(saver, thread())["history"] == chat[10:]


def test_a_saver_for_each_request_serializes_no_more(store, dumped):
    chat = conversation(10)
    for length in 9, 10:
        with LMStoreSaver(store) as saver:
            put(saver, f"{length:02}", {"history": chat[:length]})
    assert dumped == [message.id for message in chat]


@pytest.mark.parametrize("make_serde", [JsonPlusSerializer, encrypting])
def test_a_message_edited_while_it_is_serialized_is_not_remembered(store, make_serde, monkeypatch):
    saver, chat = LMStoreSaver(store, serde=make_serde()), conversation(5)
    original, dump = chat[4].content, AIMessage.model_dump
    with monkeypatch.context() as patch:
        patch.setattr(AIMessage, "model_dump", lambda m: setattr(m, "content", "racing") or dump(m))
        put(saver, "1", {"messages": chat})
    chat[4].content = original
    assert values_of(saver, put(saver, "2", {"messages": chat}))["messages"] == chat


@pytest.mark.parametrize("make_serde", [JsonPlusSerializer, encrypting])
def test_what_is_remembered_stays_within_its_bound(open_store, make_serde, monkeypatch):
    internals.limit_saver_caches(monkeypatch, 500_000)
    saver = LMStoreSaver(open_store(":memory:"), serde=make_serde())
    weights = []
    for number in range(200):
        chat = [AIMessage(noise(f"{number}-{index}", 2000)) for index in range(4)]
        where = {"thread_id": f"{number}" if number < 100 else "one"}
        put(saver, f"{number:03}", {f"channel {number}": chat}, **where)
        weights.append(internals.saver_database(saver).cache.size)
    assert 400_000 < max(weights[100:]) <= max(weights) < 1_000_000


@pytest.mark.parametrize("state", CHATS.values(), ids=CHATS)
def test_encryption_leaves_no_value_key_or_metadata_readable(directory, state):
    with LMStoreSaver(directory, serde=encrypting()) as saver:
        approval_graph(saver, state).invoke(
            {"messages": [HumanMessage("SECRET words", id="1")]}, thread(user="SECRET name")
        )
        put(saver, "z", {"files": {"SECRET key": ["a"]}}, thread_id="VISIBLE")
    stored = b"".join(path.read_bytes() for path in directory.iterdir())
    assert b"SECRET" not in stored and b"VISIBLE" in stored
    with LMStoreSaver(directory, serde=encrypting()) as saver:
        assert len(list(saver.list(thread(), filter={"user": "SECRET name"}))) == 5
        saver.serde = encrypting(b"another key 1234")
        with pytest.raises(InvalidTag):
            saver.get_tuple(thread())


def test_a_new_serializer_gets_nothing_that_the_old_one_made(saver):
    values = {"messages": conversation(5)}
    put(saver, "1", values)
    saver.serde = Pickling()
    assert values_of(saver, put(saver, "2", values, parent="1")) == values


@needs_allow_lists
def test_the_allow_list_of_a_clone_is_its_own(store):
    strict = LMStoreSaver(store, serde=JsonPlusSerializer(allowed_msgpack_modules=None))
    allowing = strict.with_allowlist([(Plan.__module__, "Plan")])
    config = put(allowing, "1", {"plans": [Plan(steps=["a"])] * 5})
    assert values_of(allowing, config) == {"plans": [Plan(steps=["a"])] * 5}
    assert values_of(strict, config) == {"plans": [{"steps": ["a"]}] * 5}


@since("langgraph", "1.1")
def test_a_strict_graph_allows_the_classes_of_its_own_state(store, monkeypatch):
    monkeypatch.setattr("langgraph._internal._serde.STRICT_MSGPACK_ENABLED", True)
    saver = LMStoreSaver(store, serde=JsonPlusSerializer(allowed_msgpack_modules=None))

    class State(TypedDict):
        plan: Plan
        other: object

    builder = StateGraph(State).add_node("idle", lambda _: None).add_edge(START, "idle")
    graph = builder.compile(checkpointer=saver)
    graph.invoke({"plan": Plan(steps=[]), "other": Order(7)}, thread())
    assert graph.get_state(thread()).values == {"plan": Plan(steps=[]), "other": {"number": 7}}


def test_a_new_cipher_gets_nothing_that_the_old_one_made(store):
    saver, values = LMStoreSaver(store, serde=encrypting()), {"messages": conversation(5)}
    put(saver, "1", values)
    saver.serde.cipher = encrypting(b"another key 1234").cipher
    assert values_of(saver, put(saver, "2", values, parent="1")) == values


def test_savers_that_take_turns_on_a_thread_each_read_their_own(store):
    serdes = [make() for make in SERIALIZERS.values()] + [encrypting(b"another key 1234")]
    serdes.append(EncryptedSerializer(serdes[-1].cipher, Pickling()))
    for number, serde in enumerate(chain.from_iterable(permutations(serdes, 2))):
        saver, values = LMStoreSaver(store, serde=serde), {"messages": conversation(5 + number)}
        assert values_of(saver, put(saver, f"{number:02}", values)) == values


@needs_allow_lists
@pytest.mark.parametrize("is_encrypted", [False, True])
def test_a_clone_with_a_longer_allow_list_serializes_no_more(store, is_encrypted, dumped):
    serde = JsonPlusSerializer(allowed_msgpack_modules=None)
    serde = EncryptedSerializer(encrypting().cipher, serde) if is_encrypted else serde
    saver, chat = LMStoreSaver(store, serde=serde), conversation(10)
    put(saver, "1", {"messages": chat})
    put(saver.with_allowlist([(Plan.__module__, "Plan")]), "2", {"messages": chat}, ns="child")
    assert dumped == [message.id for message in chat]


class Patch(BaseModel):
    name: str | None = None
    note: str | None = None

    @model_serializer
    def given(self):
        return {field: getattr(self, field) for field in self.model_fields_set}


@each_serializer
def test_a_field_that_is_set_to_its_default_is_saved_as_set(store, make_serde):
    saver, patches = LMStoreSaver(store, serde=make_serde()), [Patch(note=None) for _ in range(4)]
    put(saver, "1", {"patches": patches})
    patches[1].name = None
    patches[3] = Patch(name=None)
    found = values_of(saver, put(saver, "2", {"patches": patches}))["patches"]
    assert [each.given() for each in found] == [each.given() for each in patches]

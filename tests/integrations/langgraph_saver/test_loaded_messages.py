"""A message is deserialized once, and every load still gives what the serializer would."""

import dataclasses
from datetime import date

import ormsgpack
import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from lmstore.integrations.langgraph import LMStoreSaver
from tests.support.graphs import put, thread
from tests.support.versions import needs_allow_lists


@dataclasses.dataclass
class Ticket:
    number: int


class Note(HumanMessage):
    pass


def chat():
    call = {"name": "look_up", "args": {"where": ["here", {"deep": 1.5}]}, "id": "call"}
    return [
        HumanMessage([{"type": "text", "text": "Hi"}], id="0"),
        AIMessage("", tool_calls=[call], id="1", an_extra=[1]),
        ToolMessage("found", tool_call_id="call", artifact={"on": date(2025, 1, 1)}, id="2"),
        Note("of a class of the user's", id="3"),
        Ticket(7),
    ]


def load(saver):
    return saver.get_tuple(thread()).checkpoint["channel_values"]["messages"]


def described(messages):
    return [(type(each), repr(each), getattr(each, "model_fields_set", 0)) for each in messages]


@pytest.fixture
def loaded(monkeypatch):
    """The ids of the messages that the serializer has deserialized."""
    ids, loads = [], JsonPlusSerializer.loads_typed

    def noting(serde, typed):
        value = loads(serde, typed)
        if isinstance(value, HumanMessage | AIMessage | ToolMessage):
            ids.append(value.id)
        return value

    monkeypatch.setattr(JsonPlusSerializer, "loads_typed", noting)
    return ids


@needs_allow_lists
def test_later_loads_copy_the_plain_messages_and_the_caller_owns_them(saver, loaded):
    put(saver, "1", {"messages": chat()})
    expected = described(load(saver))
    for _ in range(3):
        loaded.clear()
        messages = load(saver)

        assert loaded == ["2", "3"]
        assert described(messages) == expected
        messages[0].content[0]["text"] = "edited"
        messages[1].tool_calls[0]["args"]["where"][1].clear()
        messages[1].an_extra.append(2)
        messages[1].model_fields_set.clear()


@needs_allow_lists
def test_each_serializer_gets_its_own_results(store):
    serdes = [
        JsonPlusSerializer(allowed_msgpack_modules=[Ticket, Note]),
        JsonPlusSerializer(allowed_msgpack_modules=None),
        JsonPlusSerializer(__unpack_ext_hook__=lambda code, data: code),
    ]
    put(LMStoreSaver(store), "1", {"messages": chat()})

    for serde in serdes * 2:
        expected = [serde.loads_typed(serde.dumps_typed(each)) for each in chat()]
        for _ in range(2):
            assert described(load(LMStoreSaver(store, serde=serde))) == described(expected)


@needs_allow_lists
def test_a_message_with_a_blocked_object_inside_is_judged_at_each_load(store, loaded):
    class Forged(JsonPlusSerializer):
        def dumps_typed(self, value):
            if not isinstance(value, HumanMessage):
                return super().dumps_typed(value)
            ticket = ormsgpack.Ext(2, ormsgpack.packb([__name__, "Ticket", {"number": 7}]))
            fields = value.model_dump() | {"additional_kwargs": {"ticket": ticket}}
            path = [HumanMessage.__module__, "HumanMessage", fields, "model_validate_json"]
            return "msgpack", ormsgpack.packb(ormsgpack.Ext(5, ormsgpack.packb(path)))

    put(LMStoreSaver(store, serde=Forged()), "1", {"messages": chat()[:1]})
    strict = LMStoreSaver(store, serde=JsonPlusSerializer(allowed_msgpack_modules=None))

    for _ in range(3):
        assert load(strict)[0].additional_kwargs == {"ticket": {"number": 7}}
    assert loaded == ["0"] * 3


def test_a_message_that_another_writer_replaced_is_loaded_anew(open_store, shared_location):
    ours, theirs = (LMStoreSaver(open_store(shared_location)) for _ in range(2))
    put(ours, "1", {"messages": [HumanMessage("ours", id="0")]})
    load(ours)
    put(theirs, "1", {"messages": [HumanMessage("them", id="0")]})

    assert load(ours)[0].content == "them"

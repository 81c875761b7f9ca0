"""Searches of what LangGraph, the OpenAI Agents SDK and ADK wrote, beside what they read back."""

import asyncio
import json
import random
from itertools import islice
from typing import Annotated, TypedDict

import pytest
from google.adk.events import Event, EventActions
from google.genai import types
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.graph import add_messages

import lmstore
from lmstore.engines.base import Table
from lmstore.extension.view import paged
from lmstore.integrations.adk import LMStoreSessionService
from lmstore.integrations.langgraph import LMStoreSaver, LMStoreStore
from lmstore.integrations.openai_agents import LMStoreSession
from tests.support import damage, graphs, internals
from tests.support.command import run_command
from tests.support.searching import (
    FIELD_NAMES,
    assert_search_equals_model,
    phrases_from,
    random_message,
    random_text,
)

LONG = "x" * 500  # A name of this length is hashed in a key.


def add_each(messages, writes):
    for write in writes:
        messages = add_messages(messages, write)
    return messages


class DeltaChat(TypedDict):
    messages: Annotated[list, DeltaChannel(add_each, snapshot_frequency=7)]


def write_threads(store, rng, written):
    def answer(state):
        call = {"name": "f", "args": {"note_field": random_text(rng)}, "id": "call"}
        written.append(call["args"])
        reply = AIMessage(random_text(rng), tool_calls=[call], id=f"ai-{len(written)}")
        return {"messages": [reply]}

    saver = LMStoreSaver(store)
    for id, state in {LONG: graphs.Chat, "delta": DeltaChat, "log": graphs.TranscriptChat}.items():
        graph, config = graphs.chat_graph(saver, state, answer), graphs.thread(id)
        for turn in range(5):
            written.append(text := random_text(rng))
            new = [HumanMessage(text, id=f"turn-{turn % 4}")]  # The last one edits the first.
            if turn == 3 and id != "log":
                new.append(RemoveMessage("turn-1"))
            graph.invoke({"messages": new}, config)
        found = graph.get_state(config)
        messages = [message.model_dump() for message in found.values["messages"]]
        yield ("langgraph", id), (messages, found.metadata)


def write_items(store, rng, written):
    for labels, key in (("a", "b/c"), "k/1"), (("a",), LONG), ((LONG, "b"), "k"), (("z",), ""):
        for _ in range(2):
            written.append(value := random_message(rng))
            LMStoreStore(store).put(labels, key, value)
        yield ("langgraph-store", f"{'.'.join(labels).replace('/', '%2F')}/{key}"), ([], value)


async def write_logs(store, rng, written):
    model, service = {}, LMStoreSessionService(store)
    for id in "chat", LONG:
        session = LMStoreSession(id, store)
        written.append(items := [random_message(rng) for _ in range(6)])
        await session.add_items(items)
        await session.pop_item()
        model["openai-agents", id] = items[:-1], None

        session = await service.create_session(app_name="app", user_id="a/b", session_id=id)
        for scope in "", "user:", "app:", "", "app:":
            written.append(
                texts := [random_text(rng), random_message(rng, id == LONG), random_text(rng)]
            )
            call = types.Part.from_function_call(name="f", args=texts[1])
            content = types.Content(role="model", parts=[types.Part(text=texts[0]), call])
            actions = EventActions(state_delta={f"{scope}note_field": texts[2]})
            await service.append_event(session, Event(author="a", content=content, actions=actions))
    for id in "chat", LONG:
        session = await service.get_session(app_name="app", user_id="a/b", session_id=id)
        events = [event.model_dump(mode="json", exclude_none=True) for event in session.events]
        model["adk", f"app/a%2Fb/{id}"] = events, session.state
    return model


def test_it_finds_what_the_frameworks_read_back(store, engine):
    rng, written = random.Random(engine), []
    model = dict([*write_threads(store, rng, written), *write_items(store, rng, written)])
    model |= asyncio.run(write_logs(store, rng, written))
    count = 12 if engine == "postgres" else 70
    phrases = phrases_from(rng, written, count) + phrases_from(rng, [*model.values()], count // 2)
    phrases += [(name, False) for name in ("langchain_core", "AIMessage", "branch:to", "loop")]

    assert count < assert_search_equals_model(store, model, phrases + FIELD_NAMES) < len(phrases)
    under_a = {place: model[place] for place in model if place[1].startswith("a")}
    assert assert_search_equals_model(store, under_a, [(" ", False)], prefix="a")


def test_only_what_may_match_is_decoded(store, monkeypatch):
    async def write(id, text):
        await graphs.chat_graph(LMStoreSaver(store)).ainvoke(graphs.said(text), graphs.thread(id))
        await LMStoreStore(store).aput(("n",), id, {"text": text})
        await LMStoreSession(id, store).add_items([{"content": text}])
        service = LMStoreSessionService(store)
        await service.create_session(app_name="a", user_id="u", session_id=id, state={"k": text})

    asyncio.run(write("with", "a needle"))
    asyncio.run(write("without", "hay"))
    decoded = internals.record_ids_read_by_search(monkeypatch)

    assert {match.id for match in store.search("needle")} == {"with", "n/with", "a/u/with"}
    assert decoded == ["with", "n/with", "with", "a/u/with"]


def test_a_delta_channels_plain_writes_are_searched_as_the_messages_they_become(open_store):
    store = open_store(":memory:")
    saver, counters = LMStoreSaver(store), {"counters_since_delta_snapshot": {"messages": (1, 1)}}
    saver.put_writes(graphs.put(saver, "1"), [("messages", [("user", "Hi")])], "task")
    graphs.put(saver, "2", parent="1", **counters)

    assert [match.index for match in store.search("human")] == [0]


def test_an_interrupt_is_found_but_not_its_channels_name(open_store):
    store = open_store(":memory:")
    graphs.approval_graph(LMStoreSaver(store)).invoke(graphs.said("Hi"), graphs.thread())

    assert [(match.index, match.excerpt) for match in store.search("May I")] == [(None, "May I?")]
    assert [*store.search("__interrupt__"), *store.search("approve:")] == []


class JsonSerializer:
    """What early LangGraph releases stored."""

    def dumps_typed(self, value):
        return "json", json.dumps(value).encode()

    def loads_typed(self, typed):
        return json.loads(typed[1])


def test_json_is_searched_and_what_only_the_application_can_read_is_not(open_store):
    store = open_store(":memory:")
    for id, serde in ("json", JsonSerializer()), ("sealed", graphs.encrypting()):
        values = {"messages": ["Hi", 'a "café" in bytes', "<image/png, 20 bytes>"]}
        graphs.put(LMStoreSaver(store, serde=serde), "1", values, thread_id=id)

    for text, indexes in {'"café"': [1], '"': [1], "a": [1, 2], "bytes>": [2], "<": [2]}.items():
        found = [(match.id, match.index) for match in store.search(text)]
        assert found == [("json", index) for index in indexes]


@pytest.mark.damages_store
def test_damage_to_an_item_or_to_a_hashed_name_is_raised(store):
    for key in "a", "b", "c" + LONG:
        LMStoreStore(store).put(("n",), key, {"text": "x"})
    first, _, last = damage.keys_of(store, Table.ENTRIES)

    for key, expected in (last, ["n/a", "n/b"]), (first, ["n/b"]):
        damage.flip_row(store, Table.ENTRIES, key)
        found = []
        with pytest.raises(lmstore.CorruptError):
            found += (match.id for match in store.search("x"))
        assert found == expected


@pytest.mark.damages_store
@pytest.mark.parametrize("byte", [b"\xe2", b"\xf2"], ids=["before U+FFFD", "after U+FFFD"])
def test_a_key_that_is_no_longer_utf_8_is_reported(open_store, directory, byte):
    def harm(txn):
        for table, key in keys:
            txn.change(table, {key.replace(b"bb", b"b" + byte): txn.get_framed(table, key)})
            txn.delete(table, key)

    store = open_store(directory)
    for id in "a\ufffd", "bb":
        store.checkpoints.put(id, ["needle"])
        store.sessions.save(id, {"key": "needle"})
        store.entries.put(id, "needle")
        graphs.put(LMStoreSaver(store), "1", {"key": "needle"}, thread_id=id)
        LMStoreStore(store).put(("n",), id, {"key": "needle"})
        asyncio.run(LMStoreSession(id, store).add_items([{"content": "needle"}]))
    kinds = [match.kind for match in store.search("needle")][::2]
    tables = Table.CHECKPOINT_SESSIONS, Table.SESSIONS, Table.ENTRIES
    keys = [(each, key) for each in tables for key in damage.keys_of(store, each) if b"bb" in key]
    damage.change(store, harm)

    assert len(kinds) == 6
    for kind in kinds:
        found = []
        with pytest.raises(lmstore.CorruptError, match="b\ufffd' is damaged"):
            found += (match.id.removeprefix("n/") for match in store.search("needle", kind=kind))
        assert found == ["a\ufffd"]
    if byte == b"\xf2":  # The page after the last id has that id again.
        with pytest.raises(lmstore.CorruptError, match="not UTF-8"):
            list(islice(paged(store.entries.list, "", None), 9))


def test_grep_needs_no_framework(directory, tmp_path):
    rng = random.Random(1)
    with lmstore.open(directory) as store:
        model = dict([*write_threads(store, rng, []), *write_items(store, rng, [])])
        model |= asyncio.run(write_logs(store, rng, []))
    for name in ["agents", "google", "langchain_core", "langgraph", "pydantic"]:
        (tmp_path / f"{name}.py").write_text("raise SystemExit(99)")

    lines = run_command("grep", directory, "e", "--json", cwd=tmp_path).json_lines

    assert {(line["kind"], line["id"]) for line in lines} == model.keys()

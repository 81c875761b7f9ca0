import json
import operator
import pickle
import random
import sqlite3
from contextlib import closing
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph import channels
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, StateGraph, add_messages
from langgraph.types import Command, Send, interrupt

import lmstore
from lmstore.codec.framing import pack_fields
from lmstore.extension.import_run import Policy, SourceError
from lmstore.integrations.langgraph import LMStoreSaver, migrate
from tests.support import internals
from tests.support.graphs import put
from tests.support.samples import noise
from tests.support.versions import HAS_DELTAS, since

THREAD = {"configurable": {"thread_id": "order/7", "user_id": "ada"}}


def extend(notes, writes):
    return [*notes, *(note for write in writes for note in write)]


NOTES = channels.DeltaChannel(extend, snapshot_frequency=2) if HAS_DELTAS else operator.add


class Order(TypedDict):
    messages: Annotated[list, add_messages]
    notes: Annotated[list, NOTES]
    paid: Annotated[list, operator.add]
    raw: bytes | None


def build(saver, charges):
    """A subgraph waits for approval, beside a node that has finished and must not run again."""

    def charge(state):
        charges.append(1)
        return {"paid": [len(state["messages"])], "notes": ["charged"], "raw": b"\0"}

    class Chat(TypedDict):
        messages: Annotated[list, add_messages]

    inner = StateGraph(Chat)
    inner.add_sequence(
        [
            ("draft", lambda state: {"messages": [AIMessage("draft " * 200)]}),
            ("ask", lambda state: {"messages": [AIMessage(interrupt("approve?"))]}),
        ]
    ).add_edge(START, "draft")
    outer = StateGraph(Order)
    outer.add_node("greet", lambda state: {"notes": ["greeted"], "raw": None})
    outer.add_node("review", inner.compile()).add_node("charge", charge)
    outer.add_edge(START, "greet").add_edge("greet", "review").add_edge("greet", "charge")
    return outer.compile(checkpointer=saver)


def start(saver, config=THREAD):
    build(saver, []).invoke({"messages": [HumanMessage("tea")]}, config, durability="sync")


def approve(saver, charges=None):
    graph = build(saver, [] if charges is None else charges)
    return graph.invoke(Command(resume="yes"), THREAD, durability="sync")


def listed(saver):
    return list(saver.list(None))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "graph.db"


@pytest.fixture
def source(path):
    """A saver that is still open, whose thread is interrupted in its second turn."""
    with closing(sqlite3.connect(path, check_same_thread=False)) as connection:
        saver = SqliteSaver(connection)
        start(saver), approve(saver), start(saver)
        start(saver, {"configurable": {"thread_id": "x" * 500}})
        yield saver


def test_an_interrupted_graph_resumes_with_its_whole_history(source, path, store, bring_in):
    assert bring_in(store, path) == {"LangGraph thread": {"written": 2}}
    saver, charges = LMStoreSaver(store), []
    assert listed(saver) == listed(source)
    assert len({found.config["configurable"]["checkpoint_ns"] for found in listed(saver)}) == 4

    ours, theirs = approve(saver, charges), approve(source)
    assert charges == []
    assert ours["notes"] == theirs["notes"] == ["greeted", "charged"] * 2
    assert [m.content for m in ours["messages"]] == [m.content for m in theirs["messages"]]
    assert (ours["paid"], ours["messages"][-1].content) == ([1, 4], "yes")


@since("langgraph", "1.3")
@pytest.mark.parametrize("mode", ["sync", "exit"])
@pytest.mark.parametrize("way", ["import", "migrate"])
def test_a_delta_channel_that_comes_without_counters_is_safe(path, memory, bring_in, way, mode):
    class State(TypedDict):
        notes: Annotated[list, channels.DeltaChannel(extend)]

    builder = StateGraph(State).add_node("note", lambda _: {"notes": ["b"]})
    builder.add_node("idle", lambda _: None).add_edge(START, "note").add_edge("note", "idle")
    saver = LMStoreSaver(memory)
    with SqliteSaver.from_conn_string(str(path)) as source:
        for _ in range(2):
            builder.compile(checkpointer=source).invoke({"notes": ["a"]}, THREAD, durability=mode)
        with source.cursor() as cursor:
            cursor.execute(
                "UPDATE checkpoints SET metadata = "
                "CAST(replace(metadata, 'counters_since_delta_snapshot', 'renamed') AS BLOB)"
            )
        bring_in(memory, path) if way == "import" else migrate(source, saver)
    saver.prune(["order/7"])
    assert builder.compile(checkpointer=saver).get_state(THREAD).values == {"notes": [*"abab"]}


def test_pruning_keeps_what_an_imported_delta_channel_needs(source, path, memory, bring_in):
    bring_in(memory, path)
    (saver := LMStoreSaver(memory)).prune(["order/7"])
    assert len(listed(saver)) < len(listed(source))
    assert approve(saver)["notes"] == ["greeted", "charged"] * 2


def test_a_thread_survives_an_export(source, path, memory, store, bring_in, exported):
    bring_in(memory, path)
    bring_in(store, exported(memory, "order/"))
    assert listed(LMStoreSaver(store)) == list(
        source.list({"configurable": {"thread_id": "order/7"}})
    )
    assert approve(LMStoreSaver(store))["paid"] == [1, 4]


@pytest.mark.parametrize("cached_bytes", [0, 2**24])
def test_writes_that_repeat_the_conversation_are_exported_as_what_changed(
    memory, store, bring_in, exported, monkeypatch, cached_bytes
):
    class Run(TypedDict):
        messages: list
        page: str

    rng, turns = random.Random(0), 30
    graph = StateGraph(Run).add_sequence(
        [
            ("say", lambda state: {"messages": [*state["messages"], {"text": noise(rng, 4000)}]}),
            ("browse", lambda state: {"page": noise(rng, 2000)}),
        ]
    )
    graph.add_edge(START, "say").add_conditional_edges(
        "browse", lambda state: "say" if len(state["messages"]) < turns else END
    )
    config = {**THREAD, "recursion_limit": 100}
    graph.compile(checkpointer=LMStoreSaver(memory)).invoke({"messages": []}, config)
    path = exported(memory)
    assert path.stat().st_size < 5 * turns * 6000 < turns**2 * 4000 / 2
    internals.limit_import_cache(monkeypatch, cached_bytes)
    written = bring_in(store, path)["record"]["written"]
    assert listed(LMStoreSaver(store)) == listed(LMStoreSaver(memory))
    assert bring_in(store, path) == {"record": {"unchanged": written}}


def test_importing_again_catches_up_with_the_source(source, path, memory, bring_in):
    bring_in(memory, path)
    assert bring_in(memory, path) == {"LangGraph thread": {"unchanged": 2}}
    approve(source)
    assert bring_in(memory, path) == {"LangGraph thread": {"written": 1, "unchanged": 1}}
    assert listed(LMStoreSaver(memory)) == listed(source)


def test_a_thread_that_went_on_in_both_places_is_a_conflict(source, path, memory, bring_in):
    bring_in(memory, path)
    approve(saver := LMStoreSaver(memory))
    ours = listed(saver)
    assert bring_in(memory, path) == {"LangGraph thread": {"unchanged": 2}}
    approve(source)
    with pytest.raises(lmstore.AlreadyExistsError, match="order/7"):
        bring_in(memory, path)
    assert listed(saver) == ours
    bring_in(memory, path, Policy.OVERWRITE)
    assert listed(saver) == listed(source)


def test_a_thread_that_went_on_later_in_the_store_is_a_conflict_too(source, path, memory, bring_in):
    bring_in(memory, path)
    approve(source), approve(LMStoreSaver(memory))
    with pytest.raises(lmstore.AlreadyExistsError, match="order/7"):
        bring_in(memory, path)


def test_a_pruned_thread_is_not_filled_in_again(source, path, memory, bring_in, notes):
    bring_in(memory, path)
    LMStoreSaver(memory).prune(["order/7"])
    assert bring_in(memory, path) == {"LangGraph thread": {"unchanged": 2}}
    assert len(notes) == 1 and "'order/7'" in notes[0] and "count as pruned" in notes[0]


def change(source, statement, *parameters):
    with source.conn:
        source.conn.execute(statement, parameters)


def test_no_stored_name_is_imported_and_nothing_unpickled(source, path, memory, bring_in, tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "unpickled").touch, ()

    call = pack_fields(["os", "mkdir", str(tmp_path / "called")])
    extension = b"\xc8" + len(call).to_bytes(2, "big") + b"\0" + call
    fields = {"v": 4, "id": "1", "ts": "2025-01-01T00:00:00+00:00", "channel_values": {"a": None}}
    change(source, "UPDATE checkpoints SET checkpoint = ?", pack_fields(fields)[:-1] + extension)
    change(source, "UPDATE writes SET type = 'pickle', value = ?", pickle.dumps(Trap()))
    assert bring_in(memory, path) == {"LangGraph thread": {"written": 2}}
    assert not (tmp_path / "called").exists() and not (tmp_path / "unpickled").exists()


@since("langgraph-checkpoint-sqlite", "3.2")
def test_an_older_database_has_json_and_no_task_path(source, path, memory, bring_in):
    message = HumanMessage("tea").to_json()
    fields = {"v": 1, "id": "1", "ts": "2024-08-01T00:00:00Z", "channel_values": {"a": [message]}}
    change(
        source, "UPDATE checkpoints SET type = 'json', checkpoint = ?", json.dumps(fields).encode()
    )
    change(source, "ALTER TABLE writes DROP COLUMN task_path")
    bring_in(memory, path)
    found = LMStoreSaver(memory).get_tuple(THREAD)
    assert found.checkpoint == fields | {"channel_values": {"a": [HumanMessage("tea")]}}
    assert len(found.pending_writes) == 4


@pytest.mark.parametrize(
    ("assignment", "complaint"),
    [
        ("type = 'pickle'", "it is stored as 'pickle'"),
        ("type = 'msgpack+aes'", "it is stored as 'msgpack.aes'"),
        ("checkpoint = substr(checkpoint, 1, 99)", "it is not a checkpoint"),
        ("checkpoint = NULL", "it is not a checkpoint"),
        ("metadata = '{'", "not JSON"),
    ],
)
def test_an_unreadable_row_is_named_and_nothing_imported(
    source, path, memory, bring_in, assignment, complaint
):
    change(
        source,
        f"UPDATE checkpoints SET {assignment} WHERE rowid = (SELECT max(rowid) FROM checkpoints)",
    )
    with pytest.raises(SourceError, match=f"graph.db, thread 'x+', checkpoint '.+': {complaint}"):
        bring_in(memory, path)
    assert listed(LMStoreSaver(memory)) == []
    for outcome in "written", "unchanged":
        assert bring_in(memory, path, skip_invalid=True) == {
            "LangGraph thread": {outcome: 2},
            "LangGraph checkpoint": {"skipped": 1},
        }
    change(source, "DELETE FROM checkpoints WHERE rowid = (SELECT max(rowid) FROM checkpoints)")
    assert listed(LMStoreSaver(memory)) == listed(source)


@pytest.mark.parametrize(
    ("fields", "metadata"),
    [
        ({"v": 1, "ts": "2025-01-01T00:00:00+00:00"}, "{}"),
        ({}, "{}"),
        ({"ts": "yesterday", "channel_values": {"a": 1}, "own": {1: 2}}, "{}"),
        ({"ts": None, "channel_versions": {}}, '{"n": 1180591620717411303424, "s": "\\ud83d"}'),
    ],
)
def test_whatever_sqlite_saver_reads_back_is_imported(path, store, bring_in, fields, metadata):
    with SqliteSaver.from_conn_string(str(path)) as source:
        config = {"configurable": {"thread_id": "t", "checkpoint_ns": ""}}
        config = source.put(config, {"id": "1", **fields}, {}, {})
        source.put_writes(config, [("a", None)], "task")
        change(source, "UPDATE checkpoints SET metadata = ?", metadata)
        change(source, "UPDATE writes SET value = NULL")
        expected = source.get_tuple(config)
    expected.checkpoint.setdefault("channel_values", {})
    bring_in(store, path)
    assert LMStoreSaver(store).get_tuple(config) == expected
    assert bring_in(store, path) == {"LangGraph thread": {"unchanged": 1}}


def test_a_list_longer_than_the_saver_would_cut_arrives_unchanged(path, memory, bring_in):
    rows = [{"n": number} for number in range(5001)]
    with SqliteSaver.from_conn_string(str(path)) as source:
        source.put_writes(config := put(source, "1", {"rows": rows}), [("rows", rows)], "task")
    bring_in(memory, path)
    found = LMStoreSaver(memory).get_tuple(config)
    assert found.checkpoint["channel_values"]["rows"] == found.pending_writes[0][2] == rows


def test_writes_and_tables_that_do_not_arrive_are_named(source, path, memory, bring_in, notes):
    bring_in(memory, path)
    assert notes == []
    change(source, "UPDATE writes SET checkpoint_id = 'gone' WHERE rowid = 1")
    change(source, "UPDATE writes SET type = NULL WHERE rowid = 2")
    change(source, "CREATE TABLE orders AS SELECT 1 AS id")
    assert bring_in(memory, path, skip_invalid=True)["LangGraph write"] == {"skipped": 1}
    named = "it has no type", "'gone', pending writes", "table 'orders'"
    assert all(what in note for what, note in zip(named, notes, strict=True))


@since("langgraph-checkpoint", "4.4")
@pytest.mark.parametrize("has_writes", [True, False])
def test_the_table_of_langgraph_0_1_is_imported(path, store, bring_in, notes, has_writes):
    send = {"lc": 2, "type": "constructor", "id": ["langgraph", "types", "Send"]}
    checkpoint = {
        "v": 1,
        "ts": "2024-07-01T00:00:00+00:00",
        "channel_values": {"messages": [HumanMessage("tea", id="m").to_json()]},
        "channel_versions": {"messages": 2},
        "versions_seen": {},
        "pending_sends": [send | {"kwargs": {"node": "greet", "arg": 1}}],
    }
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(
            "CREATE TABLE checkpoints (thread_id, thread_ts, parent_ts, checkpoint, metadata)"
        )
        for id, parent in ("1a", None), ("1b", "1a"):
            row = id, parent, json.dumps(checkpoint | {"id": id}).encode(), b'{"step": 1}'
            connection.execute("INSERT INTO checkpoints VALUES ('order/7', ?, ?, ?, ?)", row)
        if has_writes:
            connection.execute(
                "CREATE TABLE writes (thread_id, thread_ts, task_id, idx, channel, value)"
            )
            connection.execute("INSERT INTO writes VALUES ('order/7', '1b', 't', 0, 'paid', '[1]')")
    assert (bring_in(store, path), notes) == ({"LangGraph thread": {"written": 1}}, [])
    found = (saver := LMStoreSaver(store)).get_tuple(THREAD)
    assert found.checkpoint["pending_sends"] == [Send("greet", 1)]
    assert found.parent_config["configurable"]["checkpoint_id"] == "1a"
    assert found.pending_writes == [("t", "paid", [1])] * has_writes
    start(saver)
    assert [message.content for message in approve(saver)["messages"][:2]] == ["tea", "tea"]


class Reversing:
    def encrypt(self, plaintext):
        return "reversed", plaintext[::-1]

    def decrypt(self, name, ciphertext):
        return ciphertext[::-1]


def test_the_program_in_the_docs_moves_threads_with_any_serializer(
    tmp_path, monkeypatch, pytestconfig
):
    page = (pytestconfig.rootpath / "docs" / "moving.md").read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    serde = EncryptedSerializer(Reversing())
    with SqliteSaver.from_conn_string("graph.db") as source:
        source.serde = serde
        start(source), approve(source), start(source)
        expected = [found[:4] for found in listed(source)]
    exec(page.split("```python\n")[1].split("```")[0], {"serde": serde})
    with LMStoreSaver("agent.lmstore", serde=serde) as saver:
        assert [found[:4] for found in listed(saver)] == expected
        charges = []
        assert approve(saver, charges)["notes"] == ["greeted", "charged"] * 2
        assert charges == []

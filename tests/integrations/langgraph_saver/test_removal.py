"""Pruning, by any call or by `Retention`, never takes what a surviving checkpoint needs."""

import asyncio
import random
import uuid

import pytest
from langgraph.checkpoint.serde import types
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt

import lmstore
from lmstore.engines.base import TABLES, Table
from lmstore.integrations.langgraph import LMStoreSaver, _gc_roots
from tests.support import internals
from tests.support.adapters import keys_in
from tests.support.damage import flip_row, keys_of, object_id_of
from tests.support.graphs import (
    CHATS,
    DeltaChat,
    Log,
    answer,
    approval_graph,
    chat_graph,
    ids_in,
    noise,
    put,
    said,
    texts,
    thread,
)
from tests.support.internals import Space
from tests.support.processes import run_in_threads, run_python, wait_until
from tests.support.versions import needs_deltas

SPACE = Space.LANGGRAPH_CHECKPOINTS
each_chat = pytest.mark.parametrize("state", CHATS.values(), ids=CHATS)


def retain(saver, keep_last=1):
    """Take one pass, as `Retention` does."""
    internals.retain_thread(saver, "thread", keep_last)


def prune(saver):
    saver.prune(["thread"])


def states(graph, config=None):
    history = graph.get_state_history(config or thread())
    return {step.config["configurable"]["checkpoint_id"]: texts(step.values) for step in history}


def converse(saver, state, turns=9, mode=None):
    graph = chat_graph(saver, state)
    for turn in range(turns):
        graph.invoke(said(f"turn {turn}"), thread(run_id=f"run {turn}"), durability=mode)
    return graph


@each_chat
@pytest.mark.parametrize("remove", [prune, retain])
@pytest.mark.parametrize("mode", ["sync", "exit"])
def test_every_survivor_loads_as_before_and_the_thread_goes_on(saver, state, remove, mode):
    graph = converse(saver, state, 8, mode)
    before = states(graph)
    remove(saver)
    after = states(graph)
    assert after.items() < before.items() and max(after) == max(before)
    assert len(after) in (range(2, 9) if state is DeltaChat else [1])
    assert texts(graph.invoke(said("more"), thread())) == [
        *before[max(before)],
        "more",
        "answer 17",
    ]


@needs_deltas
def test_a_delta_channel_is_protected_after_every_kind_of_update(saver):
    graph = converse(saver, DeltaChat, 2)
    for values, node in [
        (None, "__copy__"),
        (None, "__end__"),
        (said("a"), "__input__"),
        (None, None),
    ]:
        graph.update_state(thread(), values, as_node=node)
        before = texts(graph.get_state(thread()).values)
        prune(saver)
        assert texts(graph.get_state(thread()).values) == before
        assert before[:4] == ["turn 0", "answer 1", "turn 1", "answer 3"]


@needs_deltas
def test_a_delta_channel_is_protected_where_the_metadata_does_not_name_it(saver):
    config = put(saver, "1", {"messages": types._DeltaSnapshot(["seed"])})
    later = {**saver.get(config), "id": "2", "channel_values": {}}
    saver.put(config, later, {}, {})
    prune(saver)
    assert ids_in(saver) == ["2", "1"]


@needs_deltas
def test_a_slow_run_whose_delta_history_was_pruned_fails_and_loses_nothing(
    open_store, location, durability
):
    saver = LMStoreSaver(open_store(location, durability=durability))
    quick = converse(saver, DeltaChat, 1)

    def slow(state):
        run_in_threads(1, lambda _: converse(saver, DeltaChat, 3))
        prune(saver)
        return answer(state)

    with pytest.raises(lmstore.ConflictError, match="'messages' would load incomplete"):
        chat_graph(saver, DeltaChat, slow).invoke(said("slow"), thread(), durability="sync")
    assert len(texts(quick.get_state(thread()).values)) == 9


@each_chat
def test_deleting_runs_keeps_what_later_runs_need(saver, state):
    graph = converse(saver, state)
    before = states(graph)
    saver.delete_for_runs(["run 0", "run 6", "run 8"])
    after = states(graph)
    assert after.items() < before.items()
    runs = {found.metadata["run_id"] for found in saver.list(thread())}
    assert {"run 0", "run 6", "run 8"} & runs == (
        {"run 0", "run 6"} if state is DeltaChat else set()
    )
    assert texts(graph.invoke(said("more"), thread()))[-3:] == ["answer 15", "more", "answer 17"]


@pytest.mark.parametrize("mode", ["sync", "async", "exit"])
def test_retention_keeps_all_that_interrupted_subgraphs_need_and_drops_finished_calls(saver, mode):
    prepared = []

    def prepare(state):
        prepared.append(state["log"][0])

    def ask(state):
        return {"log": [interrupt(state["log"][0])]}

    inner = StateGraph(Log).add_sequence([prepare, ask]).add_edge(START, "prepare").compile()
    builder = StateGraph(Log).add_node("inner", inner)
    builder.add_conditional_edges(START, lambda _: [Send("inner", {"log": [n]}) for n in "abc"])
    graph = builder.compile(checkpointer=saver)
    asked = graph.invoke({"log": []}, thread(), durability=mode)["__interrupt__"]
    retain(saver)
    assert len(ids_in(saver)) == 4
    answers = Command(resume={each.id: each.value.upper() for each in asked})
    assert graph.invoke(answers, thread(), durability=mode) == {"log": list("aAbBcC")}
    assert sorted(prepared) == ["a", "b", "c"]
    retain(saver)
    assert len(ids_in(saver)) == 1


def test_retention_keeps_each_namespaces_latest_through_any_puts_and_removals(saver):
    rng, stored = random.Random(0), {}
    for step in range(250):
        namespace, checkpoint_id = rng.choice(["", "a", "b:1"]), f"{step + rng.randint(-4, 4):+04}"
        put(saver, checkpoint_id, ns=namespace, run_id=f"{step}")
        stored[namespace, checkpoint_id] = f"{step}"
        if rng.random() < 0.2:
            doomed = f"{step - rng.randrange(3)}"
            saver.delete_for_runs([doomed])
            stored = {place: run for place, run in stored.items() if run != doomed}
        if rng.random() < 0.2:
            rng.choice([retain, retain, prune])(saver)
            latest = set(dict(sorted(stored)).items())
            found = [each.config["configurable"] for each in saver.list(None)]
            left = {(each["checkpoint_ns"], each["checkpoint_id"]) for each in found}
            assert latest <= left and len(left) <= len(latest) + 1
            stored = {place: stored[place] for place in left}


_TRIM = """
import sys, time, lmstore
from lmstore.extension.key_space import key_space

with lmstore.open(sys.argv[1], retention=lmstore.Retention(keep_last=1)) as store:
    rules = key_space(store, "langgraph").checkpoints
    while any(len(rules.list(name)) > 12 for name in rules.list_sessions()):
        time.sleep(0.01)
assert not any(name.startswith("lang") for name in sys.modules)
"""


def test_retention_in_a_process_without_langgraph_leaves_threads_that_resume(shared_location):
    with LMStoreSaver(shared_location) as saver:
        for name, state in CHATS.items():
            for turn in range(6):
                chat_graph(saver, state).invoke(said(f"{turn}"), thread(name))
            approval_graph(saver, state).invoke(said("go"), thread(name))
            assert len(ids_in(saver, thread(name))) > 20
        run_python(_TRIM, shared_location)
        for name, state in CHATS.items():
            resumed = texts(
                approval_graph(saver, state).invoke(Command(resume="yes"), thread(name))
            )
            assert resumed[:2] + resumed[12:] == [
                "0",
                "answer 1",
                "go",
                "answer 13",
                "yes",
                "answer 15",
            ]


def test_pruning_goes_in_steps_and_deleting_leaves_no_row(saver, store):
    for number in range(230):
        config = put(saver, f"{number:03}", {"text": noise(number)}, ns=f"{number % 2}")
        saver.put_writes(config, [("text", "next")], "task")
    prune(saver)
    assert ids_in(saver) == ["229", "228"]
    assert len(keys_in(store, Table.CHECKPOINT_ATTACHMENTS, SPACE)) == 2
    saver.prune(["thread"], strategy="delete")
    wait_until(lambda: not any(keys_in(store, table, SPACE) for table in TABLES))


@each_chat
def test_a_copy_is_whole_and_independent(saver, state):
    graph, long_id = approval_graph(saver, state), "copy" * 200
    converse(saver, state, 4)
    graph.invoke(said(noise(0, 5000)), thread())
    saver.copy_thread("thread", long_id)
    saver.copy_thread(long_id, "second")
    assert states(graph, thread("second")) == states(graph, thread(long_id)) == states(graph)
    saver.delete_thread("thread")
    assert {each.config["configurable"]["thread_id"] for each in saver.list(None)} == {
        long_id,
        "second",
    }
    for copy in long_id, "second":
        saver.prune([copy])
        resumed = texts(graph.invoke(Command(resume=copy), thread(copy)))
        assert resumed[7:] == ["answer 7", noise(0, 5000), "answer 9", copy, "answer 11"]


def test_copying_onto_a_thread_is_refused(saver):
    put(saver, "1")
    put(saver, "2", thread_id="other")
    with pytest.raises(lmstore.AlreadyExistsError, match="'other' already exists"):
        saver.copy_thread("thread", "other")
    assert ids_in(saver, thread("other")) == ["2"]


def test_cleanup_takes_whole_threads_that_are_idle(saver, shift_clock):
    shift_clock(days=-10)
    for thread_id in "idle", "old:idle", "busy", "answered":
        put(saver, "1", thread_id=thread_id)
    saver.put_writes(thread("only writes", checkpoint_id="1"), [("a", 1)], "task")
    shift_clock(days=0)
    put(saver, "2", thread_id="busy", ns="child")
    saver.put_writes(thread("answered", checkpoint_id="1"), [("__resume__", 1)], "task")
    saver.put_writes(thread("starting", checkpoint_id="1"), [("a", 1)], "task")
    saver.copy_thread("idle", "copy")

    assert (saver.cleanup_old(11), saver.cleanup_old(5, dry_run=True)) == (0, 3)
    assert saver.cleanup_old(5, prefix="old:") == 1
    assert asyncio.run(saver.acleanup_old(5)) == 2
    assert internals.saver_thread_ids(saver) == ["answered", "busy", "copy", "starting"]
    assert ids_in(saver, thread("busy")) == ["2", "1"]


def test_cleanup_spares_an_old_thread_that_is_being_resumed_in_a_subgraph(saver, shift_clock):
    def ask(_):
        interrupt("May I?")
        wait_until(lambda: "__resume__" in (w[1] for w in saver.get_tuple(thread()).pending_writes))
        return {"log": [saver.cleanup_old(5)]}

    inner = StateGraph(Log).add_node("ask", ask).add_edge(START, "ask").compile()
    builder = StateGraph(Log).add_node("inner", inner).add_edge(START, "inner")
    graph = builder.compile(checkpointer=saver)
    shift_clock(days=-10)
    graph.invoke({"log": []}, thread(), durability="sync")
    shift_clock(days=0)
    assert graph.invoke(Command(resume="yes"), thread()) == {"log": [0]}


def test_deleting_a_run_of_many_subgraph_calls_lists_the_namespaces_once_a_step(saver, monkeypatch):
    put(saver, "!", ns="own memory")
    for number in range(30):
        run_id = "kept" if number < 2 else "doomed"
        put(saver, f"{number:02}a", run_id=run_id)
        put(saver, f"{number:02}b", ns=f"call:{uuid.UUID(int=number)}", run_id=run_id)
    listings, latest_ids = [], _gc_roots.latest_ids
    monkeypatch.setattr(
        _gc_roots, "latest_ids", lambda *args: listings.append(1) or latest_ids(*args)
    )
    monkeypatch.setattr(internals.settings, "removal_step", 60)
    saver.delete_for_runs(["doomed"])
    assert len(listings) == 1
    retain(saver)
    assert ids_in(saver) == ["01b", "01a", "!"]


@pytest.mark.damages_store
def test_a_damaged_thread_is_named_and_spares_the_others(saver, store):
    for thread_id in "damaged", "sound":
        put(saver, "1", thread_id=thread_id, run_id="run")
    put(saver, "1", thread_id="third")
    for key in keys_of(store, Table.CHECKPOINT_HEADERS, object_id_of(store, "damaged\0", SPACE)):
        flip_row(store, Table.CHECKPOINT_HEADERS, key)
    calls = [
        saver.get_tuple,
        lambda _: saver.delete_for_runs(["run"]),
        lambda _: saver.cleanup_old(0),
    ]
    for call, left in zip(calls, [["sound", "third"], ["third"], []], strict=True):
        with pytest.raises(lmstore.CorruptError) as raised:
            call(thread("damaged"))
        assert raised.value.id == "damaged"
        assert internals.saver_thread_ids(saver) == ["damaged", *left]
    saver.delete_thread("damaged")
    assert ids_in(saver) == []


@pytest.mark.parametrize("remove", [prune, lambda saver: saver.delete_for_runs(["old"])])
def test_a_removal_can_give_way_after_any_checkpoint(saver, store, remove, monkeypatch):
    for number in range(9):
        put(saver, f"{number}", run_id="old" if number < 8 else "new")
    monkeypatch.setattr(internals.settings, "removal_step", 0)
    commits = internals.database(store).commit_queue.commits
    remove(saver)
    assert (ids_in(saver), internals.database(store).commit_queue.commits) == (["8"], commits + 8)


@pytest.mark.damages_store
def test_a_forks_history_does_not_read_the_branch_that_it_left(saver, store):
    for number in range(200):
        config = put(saver, f"{number:03}", parent=f"{number - 1:03}" if number else None)
        if number in (0, 100):
            saver.put_writes(config, [("a", number)], "task")
    saver.put_writes(put(saver, "fork 1", parent="000"), [("a", "forked")], "task")
    config = put(saver, "fork 2", parent="fork 1")
    keys = keys_of(store, Table.CHECKPOINT_ATTACHMENTS, object_id_of(store, "thread\0", SPACE))
    flip_row(store, Table.CHECKPOINT_ATTACHMENTS, keys[1])
    history = saver.get_delta_channel_history(config=config, channels=["a"])
    assert history == {"a": {"writes": [("task", "a", 0), ("task", "a", "forked")]}}

"""A private or beta name that LangGraph drops takes only its own feature with it."""

import importlib
from typing import Annotated
from unittest.mock import Mock

import pytest
from langgraph.channels import EphemeralValue, UntrackedValue
from langgraph.checkpoint.base import CheckpointMetadata
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

import lmstore
from lmstore.integrations.langgraph import LMStoreSaver, _gc_roots, _optional
from tests.support import internals
from tests.support.graphs import (
    CHATS,
    Chat,
    DeltaChat,
    answer,
    chat_graph,
    extend,
    ids_in,
    said,
    texts,
    thread,
)
from tests.support.versions import HAS_DELTAS, needs_deltas, needs_transcripts, since

TYPES = "langgraph.checkpoint.serde.types"
SNAPSHOT = f"{TYPES}._DeltaSnapshot"
COUNTERS = "counters_since_delta_snapshot"
# Each name, and the kind of channel that needs it.
NAMES = {
    SNAPSHOT: "delta",
    "langgraph.channels.DeltaChannel": "delta",
    "langgraph.checkpoint.base.TranscriptConflictError": "transcript",
    **{f"{TYPES}._Transcript{name}": "transcript" for name in ["", "Entry", "Ref", "Write"]},
}


@pytest.fixture
def store(open_store):
    return open_store(":memory:")


@pytest.fixture
def take_away():
    """LangGraph's own modules have imported the name already, so for lmstore it is a rename."""

    def take(name):
        if name == COUNTERS:
            patch.delitem(CheckpointMetadata.__annotations__, name)
        else:
            patch.delattr(name)
        importlib.reload(_optional)

    with pytest.MonkeyPatch.context() as patch:
        yield take
    importlib.reload(_optional)


def converse(saver, kind, turns):
    graph = chat_graph(saver, CHATS[kind])
    for turn in turns:
        graph.invoke(said(f"turn {turn}"), thread(kind))
    return texts(graph.get_state(thread(kind)).values)


def conversation(turns):
    return [text for turn in range(turns) for text in (f"turn {turn}", f"answer {2 * turn + 1}")]


@needs_transcripts
@pytest.mark.parametrize("name", NAMES)
def test_only_the_threads_that_need_a_name_are_refused(saver, take_away, name):
    for kind in CHATS:
        converse(saver, kind, range(3))
    take_away(name)
    saver.prune(list(CHATS))

    for kind in CHATS:
        assert texts({"messages": saver.messages(thread(kind))}) == conversation(3)
        if kind == NAMES[name]:
            with pytest.raises(lmstore.IncompatibleFormatError, match=f"has a {kind} channel"):
                converse(saver, kind, [3])
        else:
            assert converse(saver, kind, [3]) == conversation(4)


@needs_transcripts
@pytest.mark.parametrize("name", [name for name in NAMES if NAMES[name] == "transcript"])
def test_a_new_transcript_is_refused_too(saver, take_away, name):
    take_away(name)
    with pytest.raises(TypeError, match="does not store transcripts"):
        converse(saver, "transcript", [0])


class WithoutCounters(LMStoreSaver):
    def put(self, config, checkpoint, metadata, new_versions):
        kept = {k: v for k, v in metadata.items() if k != COUNTERS}
        return super().put(config, checkpoint, kept, new_versions)


@needs_deltas
@pytest.mark.parametrize("mode", ["sync", "async", "exit"])
@pytest.mark.parametrize("frequency", [1, 2, 1000])
@pytest.mark.parametrize("missing", ["counters", "snapshots", "both"])
def test_pruning_keeps_a_delta_channel_whole(store, take_away, missing, frequency, mode):
    from langgraph.channels import DeltaChannel

    class State(Chat):
        messages: Annotated[list, DeltaChannel(extend, snapshot_frequency=frequency)]

    if missing != "counters":
        take_away(SNAPSHOT)
    if missing != "snapshots":
        take_away(COUNTERS)
    saver = (LMStoreSaver if missing == "snapshots" else WithoutCounters)(store)
    builder = StateGraph(State).add_node("model", answer).add_node("idle", lambda _: None)
    graph = builder.add_edge(START, "model").add_edge("model", "idle").compile(checkpointer=saver)
    for turn in range(3):
        graph.invoke(said(f"turn {turn}"), thread(run_id=f"run {turn}"), durability=mode)
        saver.delete_for_runs([f"run {turn - 1}"])
        internals.retain_thread(saver, "thread", 1)
        saver.prune(["thread"])
        assert texts(graph.get_state(thread()).values) == conversation(turn + 1)


@since("langgraph", "1.3")  # 1.2.0 itself loses the first update.
def test_a_thread_of_updates_alone_is_safe_without_counters(store):
    graph = chat_graph(saver := WithoutCounters(store), DeltaChat)
    for text in "abc":
        graph.update_state(thread(), said(text), as_node="model")
        saver.prune(["thread"])
    assert texts(graph.get_state(thread()).values) == ["a", "b", "c"]


@pytest.mark.parametrize("mode", ["sync", "async", "exit"])
def test_other_channels_that_hold_no_value_are_not_taken_for_delta_channels(saver, take_away, mode):
    if HAS_DELTAS:
        take_away(COUNTERS)

    class State(Chat):
        hint: Annotated[str, EphemeralValue]
        calls: Annotated[int, UntrackedValue]

    builder = StateGraph(State).add_node("plan", lambda _: {"hint": "be brief", "calls": 1})
    builder.add_node("model", lambda now: {**answer(now), "calls": 2})
    graph = builder.add_edge(START, "plan").add_edge("plan", "model").compile(checkpointer=saver)
    for turn in range(2):
        graph.invoke(said(f"turn {turn}"), thread(), durability=mode)
    saver.prune(["thread"])
    assert len(ids_in(saver)) == 1


@needs_deltas
def test_a_value_that_was_pending_at_an_interrupt_is_not_taken_for_a_delta(saver):
    class State(Chat):
        hint: Annotated[str, EphemeralValue]

    builder = StateGraph(State).add_node("plan", lambda _: {"hint": "be brief"})
    builder.add_node("ask", lambda _: said(interrupt("more?"))).add_node("model", answer)
    builder.add_edge(START, "plan").add_edge(START, "ask").add_edge("ask", "model")
    graph = builder.compile(checkpointer=saver)
    for given in said("turn"), Command(resume="yes"):
        graph.invoke(given, thread(), durability="exit")
    saver.prune(["thread"])
    assert len(ids_in(saver)) == 1


@needs_deltas
def test_an_untracked_value_keeps_a_step_on_the_fast_path(open_store, tmp_path, monkeypatch):
    class State(Chat):
        calls: Annotated[int, UntrackedValue]

    def slow_puts(name, update):
        builder = StateGraph(State).add_node("model", lambda _: update).add_edge(START, "model")
        graph = builder.compile(checkpointer=saver)
        slow_step.reset_mock()
        for turn in range(4):
            graph.invoke(said(f"turn {turn}"), thread(name), durability="sync")
        return slow_step.call_count

    saver = LMStoreSaver(open_store(tmp_path / "store"))
    monkeypatch.setattr(_gc_roots, "after_adding", slow_step := Mock(wraps=_gc_roots.after_adding))
    assert slow_puts("untracked", {"calls": 1}) == slow_puts("plain", {}) < 12


def test_a_run_is_stopped_without_its_runtime(store):
    def hidden(config):
        given = {k: v for k, v in config["configurable"].items() if k != "__pregel_runtime"}
        return {**config, "configurable": given}

    class WithoutRuntime(LMStoreSaver):
        def get_tuple(self, config):
            return super().get_tuple(hidden(config))

        def put(self, config, *rest):
            return super().put(hidden(config), *rest)

        def put_writes(self, config, *rest):
            return super().put_writes(hidden(config), *rest)

    saver = WithoutRuntime(store)
    graph = chat_graph(saver, model=lambda _: saver.delete_thread("thread", stop_runs=True))
    converse(saver, "add_messages", [0])
    saver.copy_thread("add_messages", "thread")
    with pytest.raises(lmstore.ConflictError, match="stop_runs"):
        graph.invoke(said("more"), thread(), durability="sync")
    assert ids_in(saver, thread()) == []
    assert texts(chat_graph(saver).invoke(said("new"), thread())) == ["new", "answer 1"]

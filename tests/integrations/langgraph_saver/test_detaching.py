"""A thread with several delta channels is pruned, though their snapshots never coincide."""

import itertools
from typing import Annotated, TypedDict

import pytest
from deepagents import create_deep_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel

import lmstore
from lmstore.db.write import Write
from lmstore.engines.base import Table
from lmstore.integrations.langgraph import LMStoreSaver
from lmstore.integrations.langgraph import _layout as _records
from tests.golden.reader import adapters
from tests.golden.reader.store import Store, records_in
from tests.integrations.langgraph_saver.test_removal import prune, retain
from tests.support import internals
from tests.support.command import run_command
from tests.support.damage import keys_of
from tests.support.graphs import answer, chat_graph, encrypting, extend, ids_in, said, thread
from tests.support.processes import run_python
from tests.support.replacing import export_of, import_into


class Noted(TypedDict):
    messages: Annotated[list, DeltaChannel(extend, snapshot_frequency=7)]
    notes: Annotated[list, DeltaChannel(extend, snapshot_frequency=1000)]


def note(state):
    return {**answer(state), "notes": [len(state["messages"])]}


def converse(saver, turns=range(40), state=Noted, config=None, **options):
    graph = chat_graph(saver, state, note)
    for turn in turns:
        graph.invoke(said(f"turn {turn}"), config or thread(run_id=f"run {turn}"), **options)
    return graph


def states(graph, thread_id="thread"):
    history = graph.get_state_history(thread(thread_id))
    return {
        each.config["configurable"]["checkpoint_id"]: (each.values, each.next) for each in history
    }


def assert_goes_on(saver, turns, thread_id="thread"):
    values = converse(saver, ["more"], config=thread(thread_id)).get_state(thread(thread_id)).values
    assert values["notes"] == list(range(1, 2 * turns + 2, 2))
    asked = [message.content for message in values["messages"][::2]]
    assert asked == [f"turn {turn}" for turn in [*range(turns), "more"]]


@pytest.mark.parametrize(
    ("remove", "mode", "serde", "left"),
    [
        (prune, "sync", None, 2),
        (prune, "exit", encrypting(), 2),
        (lambda saver: retain(saver, 5), "async", None, 6),
    ],
)
def test_every_survivor_loads_as_before_through_repeated_pruning(store, remove, mode, serde, left):
    saver = LMStoreSaver(store, serde=serde)
    for turns in range(30), range(30, 40):
        graph = converse(saver, turns, durability=mode)
        before, shown = states(graph), internals.thread_view(saver).read("thread")
        remove(saver)
        after = states(graph)
        assert after == dict(itertools.islice(before.items(), left))
        assert internals.thread_view(saver).read("thread") == shown
    saver.copy_thread("thread", "copy")
    assert states(graph, "copy") == after
    assert saver.cleanup_old(1) == 0
    assert_goes_on(saver, 40)
    assert_goes_on(saver, 40, "copy")


def test_branches_each_keep_their_own_history(saver):
    graph = converse(saver, range(6))
    fork = graph.get_state(thread()).config
    converse(saver, range(6, 12))
    converse(saver, ["fork"], config=fork)
    before = states(graph)
    retain(saver, 6)
    after = states(graph)
    assert len(after) <= 10 < len(before) and all(before[id] == after[id] for id in after)


def test_a_detached_checkpoint_outlives_its_run_and_can_be_put_again_and_forked(saver):
    graph = converse(saver, range(10))
    prune(saver)
    converse(saver, [10])
    before = states(graph)
    saver.delete_for_runs(["run 9"])
    *_, oldest = saver.list(thread())
    saver.put(oldest.parent_config, oldest.checkpoint, oldest.metadata, {})
    assert states(graph) == before
    saver.delete_for_runs(["run 10"])
    graph.invoke(None, oldest.config)
    assert_goes_on(saver, 10)


def test_a_channel_that_was_a_transcript_keeps_its_messages(saver):
    class Before(Noted):
        messages: Annotated[list, TranscriptChannel]

    class After(Noted):
        messages: Annotated[list, DeltaChannel(extend, snapshot_frequency=1000)]

    converse(saver, range(2), Before)
    graph = converse(saver, range(2, 8), After)
    before = graph.get_state(thread()).values
    prune(saver)
    assert len(ids_in(saver)) == 2 and len(before["messages"]) == 16
    assert graph.get_state(thread()).values == before


def delete_attachments(store, keys):
    internals.database(store).write(
        Write(lambda txn: txn.delete(Table.CHECKPOINT_ATTACHMENTS, *keys), ())
    )


def test_nothing_is_lost_while_an_import_has_yet_to_bring_the_writes(directory, tmp_path):
    with lmstore.open(directory) as store:
        saver = LMStoreSaver(store)
        converse(saver, range(10))
        run_command("export", directory, tmp_path / "all.jsonl")
        delete_attachments(store, keys_of(store, Table.CHECKPOINT_ATTACHMENTS)[5:])
        prune(saver)
        run_command("import", directory, tmp_path / "all.jsonl")
        assert_goes_on(saver, 10)


def test_the_docs_tell_how_to_read_a_detached_checkpoint(directory):
    with LMStoreSaver(directory) as saver:
        converse(saver, range(5))
        prune(saver)
        *_, oldest = saver.list(thread())
        channels = ["messages", "notes"]
        expected = saver.get_delta_channel_history(config=oldest.config, channels=channels)
    space = Store(records_in(directory)).spaces[1]
    history = adapters.history(
        space, "thread", ":" + oldest.checkpoint["id"], saver.serde.loads_typed
    )
    assert len(adapters.thread(space, "thread", saver.serde.loads_typed)) == 2
    assert history["notes"] == (None, expected["notes"]["writes"])
    seed, writes = history["messages"]
    assert (*seed, writes) == (*expected["messages"]["seed"], expected["messages"]["writes"])


def test_a_history_that_is_lost_is_an_error(saver, store):
    graph = converse(saver, range(5))
    prune(saver)
    keys = keys_of(store, Table.CHECKPOINT_ATTACHMENTS)
    delete_attachments(store, [key for key in keys if _records.HISTORY in key])
    with pytest.raises(lmstore.CorruptError, match="history of a checkpoint's delta channels"):
        graph.get_state(thread())


def test_a_reader_of_version_1_alone_refuses_a_detached_checkpoint(saver, monkeypatch):
    graph = converse(saver, range(5))
    prune(saver)
    monkeypatch.setattr(_records, "_DETACHED", None)
    internals.forget_outlines()
    with pytest.raises(lmstore.IncompatibleFormatError, match="newer version"):
        graph.get_state(thread())


def test_the_command_prunes_what_it_counted_and_every_copy_is_whole(directory, tmp_path):
    replica, fresh, backup = (tmp_path / name for name in ("replica", "fresh", "backup"))
    with lmstore.open(directory) as store:
        converse(saver := LMStoreSaver(store), range(10))
        before = export_of(store)
        converse(saver, [10])
    for flag in "--dry-run", "--yes":
        assert "27 " in run_command("prune", directory, "--keep-last", 5, flag).lines[0]
    with lmstore.open(directory) as store:
        after = export_of(store)
        store.backup(backup)
    for target, exported in (replica, before), (replica, after), (fresh, after):
        with lmstore.open(target) as store:
            import_into(store, exported)
    lmstore.compact(directory)
    for location in directory, replica, fresh, backup:
        assert lmstore.verify(location).ok
        with LMStoreSaver(location) as saver:
            assert_goes_on(saver, 11)
            prune(saver)
            assert len(ids_in(saver)) <= 9


class ScriptedModel(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


_RETAIN = """
import sys, time, lmstore
from lmstore.extension.key_space import key_space

with lmstore.open(sys.argv[1], retention=lmstore.Retention(keep_last=5)) as store:
    while len(key_space(store, "langgraph").checkpoints.list("thread\\0")) > 7:
        time.sleep(0.01)
assert not any(name.startswith("lang") for name in sys.modules)
"""


def test_a_deep_agent_is_trimmed_by_a_process_without_langgraph(shared_location):
    def writing(path):
        arguments = {"file_path": path, "content": "milk"}
        return AIMessage("", tool_calls=[{"name": "write_file", "args": arguments, "id": path}])

    replies = [writing("/first"), *(f"reply {n}" for n in range(40)), writing("/last"), "done"]
    with LMStoreSaver(shared_location) as saver:
        agent = create_deep_agent(ScriptedModel(messages=iter(replies)), checkpointer=saver)
        for turn in range(40):
            agent.invoke(said(f"turn {turn}"), thread())
        before = agent.get_state(thread()).values
        assert len(ids_in(saver)) > 150 and len(before["messages"]) == 82
        run_python(_RETAIN, shared_location)
        assert len(ids_in(saver)) == 7 and agent.get_state(thread()).values == before
        after = agent.invoke(said("more"), thread())
        assert after["messages"][:82] == before["messages"]
        assert sorted(after["files"]) == ["/first", "/last"]

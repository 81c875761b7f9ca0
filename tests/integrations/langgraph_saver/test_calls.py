"""Names, bad arguments, sharing a store, and when a write is committed."""

import asyncio
import uuid

import pytest
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.types import Command

import lmstore
from lmstore.db.database import Database
from lmstore.integrations.langgraph import LMStoreSaver
from lmstore.integrations.langgraph import _layout as _records
from tests.support.adapters import AWKWARD_NAMES, commits_held_up, in_a_loop
from tests.support.graphs import CHATS, approval_graph, ids_in, noise, put, said, texts, thread
from tests.support.processes import run_python


def test_any_thread_id_and_namespace_is_kept_apart_and_comes_back(saver):
    places = {(name, ns) for name in ["", *AWKWARD_NAMES] for ns in ["", ":", "a|b:" * 300]}
    for name, ns in places:
        put(saver, "i:d", {"place": repr((name, ns))}, thread_id=name, ns=ns)
    listed = {
        (
            each.config["configurable"]["thread_id"],
            each.config["configurable"]["checkpoint_ns"],
        ): each
        for each in saver.list(None)
    }
    assert listed.keys() == places
    assert all(
        each.checkpoint["channel_values"] == {"place": repr(at)} for at, each in listed.items()
    )


def test_a_thread_id_that_is_no_text_stands_for_its_text(saver):
    thread_id = uuid.uuid4()
    assert put(saver, "1", thread_id=thread_id)["configurable"]["thread_id"] == thread_id
    assert ids_in(saver, thread(str(thread_id))) == ids_in(saver, thread(thread_id)) == ["1"]
    saver.prune([thread_id], strategy="delete")
    assert ids_in(saver) == []


def test_prune_knows_the_name_that_langgraphs_server_gives_to_delete(saver):
    put(saver, "1"), put(saver, "2", thread_id="other")
    saver.prune(["thread"], strategy="delete_all")
    assert ids_in(saver) == ["2"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda saver: saver.get_tuple({"configurable": {}}), "names no thread"),
        (lambda saver: saver.get_tuple(thread(checkpoint_id=7)), "checkpoint_id must be a str"),
        (lambda saver: saver.get_tuple(thread(checkpoint_ns=7)), "checkpoint_ns must be a str"),
        (lambda saver: put(saver, "x" * 301), "checkpoint_id must be 1 to 300"),
        (lambda saver: put(saver, "2", {7: 1}), "channel's name must be a str"),
        (lambda saver: saver.put_writes(thread(), [("a", 1)], "task"), "checkpoint_id must be"),
        (lambda saver: saver.put_writes(put(saver, "1"), [("a", 1)], 7), "task_id must be a str"),
        (lambda saver: list(saver.list(None, limit="1")), "limit must be an int"),
        (lambda saver: saver.prune(["thread"], strategy="all"), "'keep_latest' or 'delete'"),
        (lambda saver: saver.prune("thread", strategy="delete"), "thread_ids must be a list"),
        (lambda saver: saver.delete_for_runs("run"), "run_ids must be a list"),
        (lambda saver: saver.cleanup_old(-1), "days must be"),
    ],
)
def test_a_bad_argument_is_named_and_nothing_is_lost(call, message):
    with LMStoreSaver(":memory:") as saver:
        put(saver, "1")
        with pytest.raises(lmstore.LMStoreError, match=message):
            call(saver)
        assert ids_in(saver) == ["1"]


def test_versions_go_on_from_those_of_other_savers(saver):
    first = saver.get_next_version(None, None)
    assert first < saver.get_next_version(first, None) != saver.get_next_version(first, None)
    theirs = f"{9:032}.0.5"
    assert saver.get_next_version(theirs, None).startswith(f"{10:032}.")
    assert saver.get_next_version(9, None) == 10


def test_writes_that_repeat_a_checkpoints_values_outlive_its_replacement(saver):
    text = noise(0, 5000)
    saver.put_writes(thread(checkpoint_id="1"), [("text", text + "early")], "a")
    saver.put_writes(put(saver, "1", {"text": text}), [("text", text + "late")], "b")
    config = put(saver, "1", {"text": "short"})
    expected = [("a", "text", text + "early"), ("b", "text", text + "late")]
    assert saver.get_tuple(config).pending_writes == expected


def test_a_cycle_of_parents_ends_the_walk(saver):
    for checkpoint_id, parent in ("1", "2"), ("2", "1"):
        saver.put_writes(put(saver, checkpoint_id, parent=parent), [("a", checkpoint_id)], "task")
    history = saver.get_delta_channel_history(config=thread(), channels=["a"])
    assert history == {"a": {"writes": [("task", "a", "1")]}}


def test_a_paused_listing_goes_on_past_writes_and_removals(saver):
    for number in range(10):
        put(saver, f"{number}", run_id=f"{number}")
    listing = saver.list(thread())
    assert next(listing).checkpoint["id"] == "9"
    saver.delete_for_runs(["8", "3"])
    put(saver, "99")
    assert [each.checkpoint["id"] for each in listing] == list("7654210")


def test_a_thread_from_a_newer_version_is_refused(saver, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(_records, "VERSION", 2)
        put(saver, "1")
    with pytest.raises(lmstore.IncompatibleFormatError, match="newer version"):
        saver.get_tuple(thread())


def test_threads_are_apart_from_the_users_ids_and_are_in_stats_and_backups(saver, store, tmp_path):
    store.checkpoints.put("delta\0", ["mine"])
    for name, state in CHATS.items():
        approval_graph(saver, state).invoke(said(noise(0, 5000)), thread(name))
    assert store.checkpoints.list_sessions() == ["delta\0"]
    assert store.stats().spaces["langgraph"].checkpoints == len(ids_in(saver)) == 5 * len(CHATS)
    store.backup(tmp_path / "backup")
    with LMStoreSaver(tmp_path / "backup") as restored:
        assert list(restored.list(None)) == list(saver.list(None))
        for name, state in CHATS.items():
            resumed = approval_graph(restored, state).invoke(Command(resume="yes"), thread(name))
            assert texts(resumed) == [noise(0, 5000), "answer 1", "yes", "answer 3"]


def test_closing_leaves_a_given_store_open_and_a_read_only_one_reads(open_store, shared_location):
    store = open_store(shared_location)
    with LMStoreSaver(store) as saver:
        put(saver, "1")
    with pytest.raises(lmstore.ClosedError):
        saver.get_tuple(thread())
    assert ids_in(LMStoreSaver(store)) == ["1"]
    reader = LMStoreSaver(open_store(shared_location, readonly=True))
    assert ids_in(reader) == ["1"]
    for call in lambda: put(reader, "2"), lambda: reader.prune(["thread"]):
        with pytest.raises(lmstore.ReadOnlyError):
            call()


def test_without_langgraph_the_extra_is_named():
    program = """
        import sys
        sys.modules["langgraph"] = None
        try:
            from lmstore.integrations.langgraph import LMStoreSaver
        except ImportError as error:
            print(error)
    """
    assert "pip install 'lmstore[langgraph]'" in run_python(program)


@in_a_loop
async def test_the_loop_runs_on_while_a_commit_is_held_up(open_store, directory):
    store = open_store(directory)
    async with LMStoreSaver(store) as saver:
        saver.setup()
        await saver.setup()
        config = put(saver, "1")
        async with commits_held_up(store):
            writing = asyncio.create_task(saver.aput_writes(config, [("a", 1)], "task"))
            assert (await saver.aget_tuple(config)).pending_writes == []
            assert not writing.done()
        await writing
        assert (await saver.aget_tuple(config)).pending_writes == [("task", "a", 1)]


def test_from_conn_string_serves_code_written_for_the_sqlite_and_postgres_savers(shared_location):
    with LMStoreSaver.from_conn_string(shared_location, pipeline=True) as saver:
        saver.setup()
        config = put(saver, "1", {"notes": ["kept"]})
    with pytest.raises(lmstore.ClosedError):
        saver.get(config)

    async def read(serde):
        async with LMStoreSaver.from_conn_string(shared_location, serde=serde) as saver:
            await saver.setup()
            assert saver.serde is serde
            return saver, await saver.aget(config)

    saver, found = asyncio.run(read(JsonPlusSerializer()))
    assert found["channel_values"] == {"notes": ["kept"]}
    with pytest.raises(lmstore.ClosedError):
        saver.get(config)


def test_a_checkpoint_need_not_have_channel_values(saver):
    config = saver.put(thread(), {"id": "1"}, {}, {})
    assert saver.get(config) == {"id": "1", "channel_values": {}}


def test_no_code_of_the_callers_runs_inside_a_transaction(saver, monkeypatch):
    inside, calls = [], []

    def watched(run):
        def watching(*arguments):
            inside.append(True)
            try:
                return run(*arguments)
            finally:
                inside.pop()

        return watching

    def noting(method):
        return lambda *arguments: calls.append(bool(inside)) or method(*arguments)

    class Name(str):
        __hash__, __eq__, __lt__ = map(noting, [str.__hash__, str.__eq__, str.__lt__])

    class Serializer(JsonPlusSerializer):
        dumps_typed = noting(JsonPlusSerializer.dumps_typed)
        loads_typed = noting(JsonPlusSerializer.loads_typed)

    for method in "read", "write":
        monkeypatch.setattr(Database, method, watched(getattr(Database, method)))
    saver.serde = Serializer()
    counters = {"counters_since_delta_snapshot": {Name("a"): [1, 1], Name("b"): [1, 1]}}
    for id, parent in ("1", None), ("2", Name("1")):
        config = put(saver, id, {Name("a"): 1}, parent=parent, ns=Name("n"), run_id=id, **counters)
        saver.put_writes(config, [(Name("b"), 2)], Name("task"))
    history = saver.get_delta_channel_history(config=config, channels=[Name("b")])
    assert history == {"b": {"writes": [("task", "b", 2)]}}
    assert ids_in(saver, filter={"run_id": Name("2")}) == ["2"]
    saver.delete_for_runs(["2"])
    assert calls and not any(calls)

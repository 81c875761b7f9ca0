"""Today's lmstore on the frozen stores with format 2's additions, on each engine."""

import asyncio

import pytest

import lmstore
from lmstore.integrations.agent_framework import LMStoreCheckpointStorage, LMStoreHistoryProvider
from lmstore.integrations.claude_agent_sdk import LMStoreSessionStore
from lmstore.integrations.langgraph import LMStoreSaver
from lmstore.integrations.pydantic_ai import LMStoreConversationStore
from lmstore.integrations.strands import LMStoreStorage
from tests.golden import addition_checks, additions, frozen
from tests.golden.frameworks import noting_graph, steps_of
from tests.golden.frozen import ENCRYPTED, FORMAT_2, PLAIN
from tests.golden.reader import replica
from tests.golden.reader.store import Store, records_in
from tests.support import internals
from tests.support.graphs import put, said, thread
from tests.support.sameness import assert_same
from tests.support.soundness import assert_sound

each_store = pytest.mark.parametrize(
    ("sample", "key"), [(PLAIN, None), (ENCRYPTED, additions.KEY)], ids=["plain", "encrypted"]
)


def assert_collections(store, is_replica):
    checkpoints, sessions = store.checkpoints, additions.sessions(is_replica=is_replica)
    for session_id, steps in sessions.items():
        history = list(checkpoints.history(session_id))[::-1]
        assert [(each.messages, each.metadata) for each in history] == [
            (step.messages, step.metadata) for step in steps
        ]
        for each, step in zip(history, steps, strict=True):
            assert checkpoints.messages(session_id, each.id, start=-120) == step.messages[-120:]
    session_id, position = additions.PINNED
    pins = [info.pinned for info in checkpoints.list(session_id)][::-1]
    assert pins == [at == position for at in range(len(sessions[session_id]))]
    for key, value in ("user", "ada"), ("user", 7.0), ("user", ("a", "tuple")), ("topic", "tea"):
        assert {info.session_id for info in checkpoints.recent(where={key: value})} == {
            id for id, steps in sessions.items() if steps[-1].metadata.get(key) == value
        }

    states = {id: store.sessions.load(id) for id in store.sessions.ids()}
    assert states == additions.states(is_replica=is_replica)
    entries = {id: value for id, value in store.entries.scan() if ":" not in id}
    assert entries == additions.live_entries(is_replica=is_replica)


def assert_threads(saver):
    for thread_id, steps in additions.THREADS.items():
        assert_same(sorted(steps_of(saver, thread_id)), sorted(steps))
    assert [each.thread_id for each in saver.threads(where={"user": "source"})] == [
        "copy",
        "source",
    ]
    assert [each.checkpoint_id for each in saver.threads(where={"user": "unordered"})] == ["10"]
    state = noting_graph(saver).get_state(thread(additions.DETACHED_THREAD)).values
    assert state["notes"] == list(range(1, 2 * additions.DETACHED_TURNS, 2))


async def assert_prefixed(store):
    claude = LMStoreSessionStore(store)
    for key in additions.CLAUDE_KEYS:
        assert await claude.load(key) == additions.CLAUDE_ENTRIES
    assert [each["session_id"] for each in await claude.list_sessions("shop")] == [additions.NAME]
    assert await claude.list_subkeys(additions.CLAUDE_KEYS[0]) == ["subagents/1"]

    conversations = LMStoreConversationStore(store)
    record = await conversations.read_record("trip")
    assert (record.title, record.head_id) == ("A trip", "right")
    for head in "left", "right":
        history = await conversations.read_history(head)
        assert [each.message.parts[0].content for each in history] == ["first", head]

    strands = LMStoreStorage(store)
    assert {key: await strands.read(key) for key in await strands.list()} == additions.STRANDS

    messages = await LMStoreHistoryProvider(store).get_messages("trip")
    assert [each.text for each in messages] == additions.HISTORY
    found = await LMStoreCheckpointStorage(store).list_checkpoints(workflow_name="flow")
    assert {each.checkpoint_id: each.state for each in found} == dict.fromkeys(
        additions.WORKFLOW_IDS, additions.WORKFLOW_STATE
    )


def assert_contents(store, *, is_replica=False):
    assert_collections(store, is_replica)
    assert_threads(LMStoreSaver(store))
    asyncio.run(assert_prefixed(store))
    assert_sound(store)


def assert_leases_and_stops_hold(store):
    with pytest.raises(lmstore.ConflictError), store.lease("held"):
        pass
    with store.lease("expired"):
        pass
    with pytest.raises(lmstore.ConflictError, match="stop_runs"):
        parent, stopped = additions.STOPPED_ID, additions.STOPPED_THREAD
        put(LMStoreSaver(store), "next", parent=parent, thread_id=stopped)


def assert_goes_on(store):
    """Remove what others share, and what a pin or another checkpoint must keep."""
    checkpoints, saver = store.checkpoints, LMStoreSaver(store)
    for session_id in "long", "orphan", "quotes":
        checkpoints.delete_session(session_id)
    checkpoints.create_index(additions.UNFINISHED_INDEX)
    for session_id in "long/fork", "orphan/fork", "quotes too", "short":
        checkpoints.append(session_id, ["new"])
        checkpoints.prune(session_id, keep_last=1)
        last = additions.SESSIONS[session_id][-1]
        assert checkpoints.get(session_id).messages == [*last.messages, "new"]
    assert [info.pinned for info in checkpoints.list("short")] == [False, True]

    saver.delete_thread("source")
    assert steps_of(saver, "copy") == additions.THREADS["copy"]
    internals.retain_thread(saver, "fan-out", keep_last=1)
    assert len(steps_of(saver, "fan-out")) == len(additions.THREADS["fan-out"])
    state = noting_graph(saver).invoke(said("new"), thread(additions.DETACHED_THREAD))
    assert len(state["notes"]) == additions.DETACHED_TURNS + 1
    internals.wait_for_sweep(store)
    assert_sound(store)


@each_store
def test_a_killed_writers_store_is_read_whole_and_goes_on(
    sample, key, shared_location, on_server, tmp_path, monkeypatch
):
    internals.forbid_index_errors(monkeypatch)
    directory = tmp_path / "store" if on_server else shared_location
    frozen.unpack(f"{sample}/store", directory)
    keys = addition_checks.keys_of(directory)
    if on_server:
        wrapped_key = key and frozen.content_of("store/wrapped.key", sample)
        frozen.put_on_server(*on_server, FORMAT_2, records_in(directory), wrapped_key)

    with lmstore.open(shared_location, key=key, readonly=True) as store:
        assert_contents(store)
    with lmstore.open(shared_location, key=key) as store:
        assert_leases_and_stops_hold(store)
        assert_goes_on(store)

    after = Store(frozen.records_on(*on_server) if on_server else records_in(directory), keys)
    assert after.spaces[0].checkpoints["long/fork"][-1].messages[-2:] == ["forked", "new"]


def test_the_export_is_imported_whole(shared_location, run_main, tmp_path):
    (tmp_path / "export.jsonl").write_bytes(frozen.content_of("export.jsonl", PLAIN))
    run_main("import", shared_location, tmp_path / "export.jsonl")

    with lmstore.open(shared_location) as store:
        assert_contents(store)


@each_store
def test_the_replica_is_restored_and_its_store_ships_on(sample, key, tmp_path):
    frozen.unpack(sample, tmp_path)
    url, shipped = (tmp_path / "bucket").as_uri(), replica.place_of(tmp_path / "store").header

    lmstore.restore(url, tmp_path / "restored", key=key)
    with lmstore.open(tmp_path / "restored", key=key) as store:
        assert_contents(store, is_replica=True)
        assert_leases_and_stops_hold(store)

    lmstore.open(tmp_path / "store", key=key, replica=url).close()
    tip = replica.Header(*replica.place_of(tmp_path / "store").header)
    assert tip.number > shipped[0] and tip.gap == replica.Header(*shipped).gap  # It had no gap.
    lmstore.restore(url, tmp_path / "later", key=key)
    with lmstore.open(tmp_path / "later", key=key) as store:
        assert_collections(store, is_replica=False)

import asyncio
import enum
import json
import random
import runpy
import threading
from collections import OrderedDict
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest
from agents import Agent, Runner, SQLiteSession, function_tool, set_tracing_disabled
from agents.extensions.memory.encrypt_session import EncryptedSession
from agents.memory import OpenAIResponsesCompactionSession, Session
from cryptography.fernet import InvalidToken

import lmstore
from lmstore.db.transaction import Snapshot
from lmstore.db.write import Write
from lmstore.engines.base import Table
from lmstore.extension import logs
from lmstore.integrations import openai_agents
from lmstore.integrations.openai_agents import LMStoreSession
from tests.support import internals
from tests.support.adapters import (
    AWKWARD_NAMES,
    assert_space_is_empty,
    commits_held_up,
    export_and_overwrite,
    in_a_loop,
    keys_in,
    run_example,
)
from tests.support.command import run_command
from tests.support.internals import Space
from tests.support.processes import PATIENCE_SECONDS, python_process
from tests.support.scripted_agents import ScriptedModel, assistant_message, function_call
from tests.support.versions import has, since

set_tracing_disabled(True)

SPACE = Space.OPENAI_AGENTS


class Role(str, enum.Enum):
    USER = "user"


def said(text):
    return {"role": "user", "content": str(text)}


ITEMS = [
    said("hello"),
    said("long " * 5000),
    {"role": Role.USER, "content": ("a", "tuple"), 1: "a number as a key"},
    OrderedDict(z=1, a=[2**80, 0.1, float("inf"), True, None]),
    said("\ud800 \0 😀"),
    {},
    *[None] * has("openai-agents", "0.28"),  # An older `SQLiteSession` does not skip it.
]


@in_a_loop
async def test_random_operations_give_what_sqlite_gives(open_store, location, durability):
    store, rng = open_store(location, durability=durability), random.Random(durability)
    pairs = [
        (
            LMStoreSession(name, store, session_settings=settings),
            SQLiteSession(name, session_settings=settings),
        )
        for name, settings in [
            ("a", {"limit": 0}),
            ("ab", {"limit": 3}),
            ("", None),
            ("b", {"limit": -1}),
        ]
    ]
    for _ in range(200):
        method, *arguments = rng.choice(
            [("add_items", rng.choices(ITEMS, k=rng.randrange(5)))] * 6
            + [("get_items", rng.choice([None, None, None, -5, -1, 0, 1, 2, 7, 1000]))] * 6
            + [("pop_item",)] * 5
            + [("clear_session",)]
        )
        ours, theirs = [await getattr(each, method)(*arguments) for each in rng.choice(pairs)]
        assert repr(ours) == repr(theirs), (method, arguments)
    for ours, theirs in pairs:
        await ours.clear_session()
        theirs.close()
    assert_space_is_empty(store, SPACE)


@in_a_loop
async def test_any_text_names_a_session_of_its_own(store):
    store.entries.put("a", "the user's own")
    for name in AWKWARD_NAMES:
        await LMStoreSession(name, store).add_items([said(name)])
    await LMStoreSession("a", store).clear_session()
    found = [await LMStoreSession(name, store).get_items() for name in AWKWARD_NAMES]
    assert found == [[], *([said(name)] for name in AWKWARD_NAMES[1:])]
    assert (store.entries.load_all(), store.sessions.ids()) == ([("a", "the user's own")], [])


@in_a_loop
async def test_a_number_stands_for_its_digits_and_other_ids_are_refused(store):
    await LMStoreSession(7, store).add_items([said("hello")])
    assert await LMStoreSession("7", store).get_items() == [said("hello")]
    with pytest.raises(lmstore.InvalidIdError, match="session_id must be a str, not NoneType"):
        await LMStoreSession(None, store).get_items()


def test_swapped_arguments_are_refused_and_make_no_store(tmp_path):
    with pytest.raises(lmstore.InvalidIdError, match="session_id must be a str"):
        LMStoreSession(tmp_path / "agent.lmstore", str(tmp_path / "user-7"))
    assert list(tmp_path.iterdir()) == []


@in_a_loop
async def test_an_id_that_is_an_enum_stands_for_its_value(store):
    await LMStoreSession(Role.USER, store).add_items([said("hello")])
    assert await LMStoreSession("user", store).get_items() == [said("hello")]


@in_a_loop
async def test_an_item_that_contains_itself_or_nests_without_end_is_too_large():
    cyclic, deep = [], []
    cyclic.append(cyclic)
    for _ in range(100_000):
        deep = [deep]
    for content in cyclic, deep:
        with pytest.raises(lmstore.TooLargeError):
            await LMStoreSession("s", ":memory:").add_items([{"content": content}])


@pytest.mark.parametrize("backend", [LMStoreSession, SQLiteSession])
@in_a_loop
async def test_without_a_location_it_is_in_memory_until_it_is_closed(backend):
    with closing(backend("s")) as session, closing(backend("s")) as other:
        await session.add_items([said(1)])
        assert (await session.get_items(), await other.get_items()) == ([said(1)], [])
    for call in session.get_items, session.pop_item, session.clear_session:
        with pytest.raises(RuntimeError, match="is closed"):
            await call()


@in_a_loop
async def test_one_item_that_is_not_json_stores_none_of_them(store):
    session = LMStoreSession("s", store)
    with pytest.raises(lmstore.UnsupportedValueError, match="bytes is not JSON serializable"):
        await session.add_items([said(1), {"content": b"raw"}])
    assert await session.get_items() == []


@in_a_loop
async def test_no_call_reads_more_rows_of_a_long_history_than_of_a_short_one(store, monkeypatch):
    rows_read, counts = [], []

    def counted(read):
        def counting(*args, **kwargs):
            rows_read.extend(rows := read(*args, **kwargs))
            return rows

        return counting

    monkeypatch.setattr(Snapshot, "items", counted(Snapshot.items))
    monkeypatch.setattr(Snapshot, "keys", counted(Snapshot.keys))
    for length in 10, 2000:
        session = LMStoreSession(f"s{length}", store)
        await session.add_items([said(number) for number in range(length)])
        rows_read.clear()
        await session.add_items([said("new")])
        assert await session.pop_item() == said("new")
        assert await session.get_items(2) == [said(length - 2), said(length - 1)]
        counts.append(len(rows_read))
    assert 0 < counts[0] == counts[1]


@in_a_loop
async def test_a_session_for_each_request_shares_commits(shared_location):
    sessions = [LMStoreSession("s", shared_location) for _ in range(64)]
    store = internals.store_of(sessions[0])
    async with commits_held_up(store):
        commits = internals.commit_queue(store).commits
        adding = asyncio.gather(*(s.add_items([said(n)] * 2) for n, s in enumerate(sessions)))
        await asyncio.sleep(0.05)
    await adding
    assert internals.commit_queue(store).commits - commits <= 2
    popped = await asyncio.gather(*(s.pop_item() for s in sessions * 2))
    assert popped == [said(number) for number in range(63, -1, -1) for _ in range(2)]
    for session in sessions:
        session.close()
    with pytest.raises(lmstore.ClosedError):
        await sessions[0].add_items([])
    assert internals.commit_queue(store).is_closed


WORKER = """
    import json, sys
    import lmstore
    from lmstore.extension.store_handle import StoreHandle
    from lmstore.extension.extras import deferring_adapters

    with deferring_adapters():
        from lmstore.integrations.openai_agents._layout import AgentSessions

    handle = StoreHandle(sys.argv[1], "openai-agents", lmstore.open)
    sessions, popped = AgentSessions(handle.collections), []
    print("ready", flush=True)
    input()
    for number in range(40):
        sessions.db.write(sessions.append("s", [f"{sys.argv[2]} {number} {x}" for x in "ab"]))
        popped.append(sessions.db.write(sessions.pop("s")))
    assert "agents" not in sys.modules
    print(json.dumps(popped))
"""


@in_a_loop
async def test_processes_that_add_and_pop_at_once_lose_and_repeat_nothing(shared_location):
    with ExitStack() as stack:
        session = stack.enter_context(closing(LMStoreSession("s", shared_location)))
        workers = [stack.enter_context(python_process(WORKER, shared_location, n)) for n in "012"]
        assert [worker.stdout.readline() for worker in workers] == ["ready\n"] * 3
        for worker in workers:
            print(file=worker.stdin, flush=True)
        popped = [item for worker in workers for item in json.loads(worker.stdout.read())]
        every = [f"{who} {number} {x}" for who in "012" for number in range(40) for x in "ab"]
        assert sorted(popped + await session.get_items()) == sorted(every)


@in_a_loop
async def test_a_cancelled_write_is_waited_for_and_never_blocks_the_loop(store):
    session = LMStoreSession("s", store)
    async with commits_held_up(store):
        adding = asyncio.create_task(session.add_items([said(1)]))
        await asyncio.sleep(0.01)
        adding.cancel()
        await asyncio.sleep(0.01)
        assert not adding.done()
    with pytest.raises(asyncio.CancelledError):
        await adding
    assert await session.get_items() == [said(1)]


@in_a_loop
async def test_cleanup_takes_whole_sessions_by_their_last_write(open_store, directory, shift_clock):
    store = open_store(directory)
    idle, active = LMStoreSession("idle", store), LMStoreSession("active", store)
    for session in idle, active:
        await session.add_items(ITEMS[:2] * 300)
    shift_clock(days=10)
    await active.add_items([said("recent")])
    assert await active.cleanup_old(11) == 0
    assert await active.cleanup_old(5, dry_run=True) == 1
    assert await active.cleanup_all_idle_sessions(5) == 1
    assert (await idle.get_items(), len(await active.get_items())) == ([], 601)
    assert await idle.cleanup_old(0) == 1
    assert_space_is_empty(store, SPACE)


@in_a_loop
async def test_a_damaged_item_is_reported_and_its_session_can_be_cleared(store):
    session = LMStoreSession("s", store)
    await session.add_items([said(1), said(2)])
    key = keys_in(store, Table.ENTRIES, SPACE)[0]
    internals.database(store).engine.write(
        lambda rows: rows.apply(Table.ENTRIES, {key: b"damaged bytes"}), []
    )
    with pytest.raises(lmstore.CorruptError):
        await session.get_items()
    assert await session.get_items(1) == [said(2)]
    await session.clear_session()
    assert_space_is_empty(store, SPACE)


@in_a_loop
async def test_the_gaps_that_salvage_leaves_are_passed_over(store):
    session = LMStoreSession("s", store)
    await session.add_items([said(number) for number in range(5)])
    lost = keys_in(store, Table.ENTRIES, SPACE)[2::2]
    internals.database(store).write(Write(lambda txn: txn.delete(Table.ENTRIES, *lost), lost))
    assert await session.get_items(2) == [said(1), said(3)]
    assert await session.pop_item() == said(3)
    await session.add_items([said(5)])
    assert await session.get_items() == [said(0), said(1), said(5)]


@in_a_loop
async def test_a_later_layout_is_refused(store, monkeypatch):
    session = LMStoreSession("s", store)
    monkeypatch.setattr(logs, "VERSION", 2)
    await session.add_items([said(1)])
    with pytest.raises(lmstore.IncompatibleFormatError, match="layout version 2"):
        await session.get_items()


@function_tool
def double(number: int) -> int:
    return 2 * number


async def converse(session, turns=3):
    """Return what the model was sent at each call, over turns that each use a tool."""
    model = ScriptedModel(
        step
        for turn in range(turns)
        for step in (
            [function_call("double", {"number": turn}, call_id=f"call-{turn}")],
            [assistant_message(f"It is {2 * turn}", item_id=f"reply-{turn}")],
        )
    )
    agent = Agent(name="doubler", model=model, tools=[double])
    for turn in range(turns):
        result = await Runner.run(agent, f"Double {turn}", session=session)
        assert result.final_output == f"It is {2 * turn}"
    return model.inputs


def compacting(session, should_compact):
    async def compact(**request):
        summary = f"a summary of {request['input']}"
        return SimpleNamespace(output=[{"type": "compaction", "encrypted_content": summary}])

    return OpenAIResponsesCompactionSession(
        "s",
        session,
        client=SimpleNamespace(responses=SimpleNamespace(compact=compact)),
        compaction_mode="input",
        should_trigger_compaction=lambda context: should_compact,
    )


WRAPPERS = {
    "plain": lambda session: session,
    "encrypted": lambda session: EncryptedSession("s", session, "a key for a test"),
    "never compacted": lambda session: compacting(session, False),
    "compacted": lambda session: compacting(session, True),
}


@pytest.mark.parametrize("limit", [None, -1, 0, 2])
@pytest.mark.parametrize("wrapper", WRAPPERS)
@in_a_loop
async def test_a_runner_cannot_tell_it_from_sqlite(open_store, directory, wrapper, limit):
    ours = LMStoreSession("s", open_store(directory), session_settings={"limit": limit})
    assert isinstance(ours, Session)
    with closing(SQLiteSession("s", session_settings={"limit": limit})) as theirs:
        ours, theirs = map(WRAPPERS[wrapper], (ours, theirs))
        assert await converse(ours) == await converse(theirs)
        history = await ours.get_items(100)
        assert history == await theirs.get_items(100)
    assert len(history) < 12 if wrapper == "compacted" else len(history) == 12


@pytest.mark.parametrize("limit", [None, -2, -1, 0, 2, 9])
@in_a_loop
async def test_a_forced_compaction_summarises_what_it_does_on_sqlite(store, limit):
    items, settings, found = [said(number) for number in range(5)], {"limit": limit}, []
    with closing(SQLiteSession("s", session_settings=settings)) as theirs:
        for session in LMStoreSession("s", store, session_settings=settings), theirs:
            await session.add_items(items)
            await compacting(session, False).run_compaction({"force": True})
            found.append(await session.get_items(100))
    assert found[0] == found[1]
    assert (str(items) in found[0][0]["encrypted_content"]) == (limit not in (0, 2))


@since("openai-agents", "0.25")
@in_a_loop
async def test_compaction_replaces_the_end_and_prunes_the_start_at_once(store):
    session = LMStoreSession("s", store)
    await session.add_items([said(number) for number in range(600)])
    snapshot = await session._get_compaction_snapshot(
        3, prune_prefix=lambda item: int(item["content"]) < 596
    )
    assert (snapshot.items, snapshot.complete) == ([said(597), said(598), said(599)], False)
    assert await snapshot.replace_suffix(1, [said("summary")])
    assert await session.get_items() == [said(596), said(597), said("summary")]
    assert len(keys_in(store, Table.ENTRIES, SPACE)) == 3


@since("openai-agents", "0.25")
@in_a_loop
async def test_compaction_gives_way_to_a_write_that_came_between(store):
    session = LMStoreSession("s", store)
    await session.add_items([said(1)])
    snapshot = await session._get_compaction_snapshot(5, prune_prefix=lambda item: True)
    await session.add_items([said(2)])
    assert snapshot.complete
    assert not await snapshot.replace_suffix(0, [said("summary")])
    assert await session.get_items() == [said(1), said(2)]


@since("openai-agents", "0.25")
@pytest.mark.parametrize("how", ["import", "clear", "clear and import"])
@in_a_loop
async def test_compaction_gives_way_to_a_replaced_history(shared_location, tmp_path, how):
    with closing(LMStoreSession("s", shared_location)) as session:
        await session.add_items([said("expired"), said("sk-123")])
        snapshot = await session._get_compaction_snapshot(1, prune_prefix=lambda item: True)
        if how == "import":
            export_and_overwrite(shared_location, tmp_path, "sk-123", "sk-***")
        elif how == "clear and import":
            run_command("export", shared_location, path := tmp_path / "export.jsonl")
            path.write_text(path.read_text("utf-8").replace("sk-123", "sk-***"), "utf-8")
            await session.clear_session()
            run_command("import", shared_location, path)
        else:
            await session.clear_session()
            await session.add_items([said("expired"), said("sk-***")])
        assert not await snapshot.replace_suffix(0, [said("a summary of sk-123")])
        await session.add_items([said("next")])
        assert await session.get_items() == [said("expired"), said("sk-***"), said("next")]


@pytest.mark.parametrize("error", [asyncio.CancelledError, GeneratorExit, MemoryError, KeyError])
@in_a_loop
async def test_a_pop_raises_what_its_validation_raises_and_keeps_the_item(store, error):
    def validate(item):
        raise error

    session = LMStoreSession("s", store)
    await session.add_items([said(1)])
    with pytest.raises(error):
        await session._pop_item_with_validation(validate)
    await session.add_items([said(2)])
    assert await session.get_items() == [said(1), said(2)]


@in_a_loop
async def test_validation_blocks_no_writer_and_sees_the_item_that_is_popped(store):
    session, seen = LMStoreSession("s", store), []

    def validate(item):
        seen.append(item)
        if item == said(1):
            adding = threading.Thread(target=asyncio.run, args=[session.add_items([said(2)])])
            adding.start()
            adding.join(PATIENCE_SECONDS)

    await session.add_items([said(1)])
    assert await session._pop_item_with_validation(validate) == said(2)
    assert (seen, await session.get_items()) == ([said(1), said(2)], [said(1)])


@in_a_loop
async def test_validated_pops_at_once_each_get_an_item_of_their_own(store):
    session = EncryptedSession("s", LMStoreSession("s", store), "a key for a test")
    await session.add_items([said(number) for number in range(10)])
    popped = await asyncio.gather(*(session.pop_item() for _ in range(12)))
    assert sorted(item["content"] for item in popped if item) == list("0123456789")


@since("openai-agents", "0.25")
@in_a_loop
async def test_a_pop_with_the_wrong_key_removes_nothing_and_fails_alone(store):
    right, wrong = (EncryptedSession("s", LMStoreSession("s", store), key) for key in "ab")
    await right.add_items([said(1), said(2)])
    async with commits_held_up(store):
        calls = wrong.pop_item(), right.add_items([said(3)])
        together = asyncio.gather(*calls, return_exceptions=True)
        await asyncio.sleep(0.05)
    assert list(map(type, await together)) == [InvalidToken, type(None)]
    assert await right.pop_item() == said(3)
    assert await right.get_items() == [said(1), said(2)]


@in_a_loop
async def test_it_works_with_an_sdk_whose_private_hooks_have_changed(monkeypatch):
    async def pop_item(self):
        return await self._some_other_hook()

    monkeypatch.setattr(SQLiteSession, "pop_item", pop_item)
    monkeypatch.delattr("agents.memory.session._CompactionSnapshot", raising=False)
    monkeypatch.delattr("agents.memory.session.SessionABC._take_history_window", raising=False)
    session = runpy.run_path(openai_agents._adapter.__file__)["LMStoreSession"]("s", ":memory:")
    await session.add_items([said(1), said(2)])
    assert await session._get_compaction_snapshot(5) is None
    assert (await session.pop_item(), await session.get_items()) == (said(2), [said(1)])


@since("openai-agents", "0.25")
def test_the_example_keeps_two_turns(capsys):
    assert run_example("openai_agents_session.py", capsys) == [
        "What is the weather in Bergen? Rain is coming.",
        "Do I need an umbrella? Yes, take one.",
        "Stored: ['user', 'function_call', 'function_call_output', 'assistant', 'user', "
        "'assistant']",
    ]

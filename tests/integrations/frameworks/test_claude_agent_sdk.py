import asyncio
import itertools
import random
import uuid

import claude_agent_sdk as sdk
import pytest
from claude_agent_sdk.testing import run_session_store_conformance

import lmstore
from lmstore.integrations.claude_agent_sdk import LMStoreSessionStore
from tests.support.adapters import in_a_loop
from tests.support.frameworks import (
    NAMES,
    PREFIXES,
    TEXTS,
    assert_costs_its_texts,
    count_calls,
    run_in_processes,
    trim,
)

KEY = {"project_key": "project", "session_id": "session"}


def entry(name, text="Hello", **fields):
    return {"type": "user", "uuid": name, "message": {"role": "user", "content": text}, **fields}


@in_a_loop
async def test_the_sdks_conformance_kit_passes_whole(store):
    numbers = itertools.count()
    await run_session_store_conformance(
        lambda: LMStoreSessionStore(store, prefix=str(next(numbers)))
    )
    assert next(numbers) == 1 + 14  # One store to probe, and one for each contract.


@in_a_loop
async def test_two_adapters_agree_with_the_sdks_store(store, engine):
    rng, theirs = random.Random(engine), sdk.InMemorySessionStore()
    adapters = LMStoreSessionStore(store), LMStoreSessionStore(store)

    async def state(sessions, key):
        summaries = await sessions.list_session_summaries(key["project_key"])
        return (
            await sessions.load(key),
            sorted(await sessions.list_subkeys(key)),
            {each["session_id"]: each["data"] for each in summaries},
            {each["session_id"] for each in await sessions.list_sessions(key["project_key"])},
        )

    for step in range(80):
        ours, key = rng.choice(adapters), {name: rng.choice("ab") for name in KEY}
        key |= rng.choice([{}, {}, {"subpath": "subagents/1"}])
        if rng.random() < 0.15:
            await ours.delete(key)
            await theirs.delete(key)
        else:
            title = {"type": "custom-title", "customTitle": str(step)}
            entries = [rng.choice([title, entry(str(rng.randrange(6)), str(step))]) for _ in "abc"]
            await ours.append(key, entries)
            for each in entries:  # The SDK's own store does not drop repeats.
                stored = {old.get("uuid") for old in theirs.get_entries(key)}
                if "uuid" not in each or each["uuid"] not in stored:
                    await theirs.append(key, [each])
        if rng.random() < 0.1:
            trim(store)
        assert await state(LMStoreSessionStore(store), key) == await state(theirs, key)


@in_a_loop
async def test_a_retry_is_stored_if_the_transcript_was_deleted_elsewhere(store):
    sessions = LMStoreSessionStore(store)
    await sessions.append(KEY, [entry("a")])
    store.checkpoints.delete_prefix("claude:")
    await sessions.append(KEY, [entry("a")])
    assert await sessions.load(KEY) == [entry("a")]


@in_a_loop
async def test_repeated_batches_read_the_transcript_once(store, monkeypatch):
    entries = [entry(str(n)) for n in range(5)]
    await LMStoreSessionStore(store).append(KEY, entries)
    sessions, reads = LMStoreSessionStore(store), count_calls(monkeypatch, store, "get")
    for each in entries:
        await sessions.append(KEY, [each])
    assert len(reads) == 1


@in_a_loop
async def test_a_cancelled_append_leaves_no_repeat_and_no_gap(store):
    sessions, entries = LMStoreSessionStore(store), [entry(str(n)) for n in range(6)]
    for pauses, each in enumerate(entries):
        task = asyncio.create_task(sessions.append(KEY, [each]))
        for _ in range(pauses):
            await asyncio.sleep(0)
        task.cancel()
        await sessions.append(KEY, [each])
    assert await sessions.load(KEY) == entries


@in_a_loop
async def test_appends_keep_their_call_order(store):
    sessions, entries = LMStoreSessionStore(store), [entry(str(n)) for n in range(20)]
    await asyncio.gather(*(sessions.append(KEY, [each]) for each in entries))
    assert await sessions.load(KEY) == entries


@in_a_loop
async def test_a_refused_batch_can_be_retried(store):
    sessions = LMStoreSessionStore(store)
    await sessions.append(KEY, [entry("a")])
    with pytest.raises(lmstore.UnsupportedValueError):
        await sessions.append(KEY, [entry("b"), entry("c", object())])
    await sessions.append(KEY, [entry("b")])
    assert await sessions.load(KEY) == [entry("a"), entry("b")]


def test_processes_store_each_entry_once_and_fold_them_all(open_store, shared_location):
    sessions = LMStoreSessionStore(open_store(shared_location))

    async def work(number):
        for step in range(15):
            title = {"type": "custom-title", "customTitle": f"{number}-{step}"}
            await sessions.append(KEY, [entry(str(step)), title])
            if step == 7:
                await sessions.append(KEY, [{"type": "x", ["aiTitle", "summary"][number]: "set"}])

    run_in_processes(2, work)
    entries = asyncio.run(sessions.load(KEY))
    assert [each["uuid"] for each in entries if "uuid" in each] == list(map(str, range(15)))
    assert len(entries) == 15 + 2 * 16
    (summary,) = asyncio.run(sessions.list_session_summaries("project"))
    assert summary["data"] == sdk.fold_session_summary(None, KEY, entries)["data"]


@in_a_loop
async def test_any_names_and_prefixes_stay_apart(store):
    sessions = LMStoreSessionStore(store, prefix="x" * 99)
    keys = [{**KEY, part: name} for part in KEY for name in NAMES]
    keys += [{**KEY, "subpath": name} for name in NAMES if name]
    keys += [dict.fromkeys([*KEY, "subpath"], "y" * 999)]
    for number, key in enumerate(keys):
        await sessions.append(key, [entry(str(number))])
    assert [await sessions.load(key) for key in keys] == [[entry(str(n))] for n in range(len(keys))]
    assert {each["session_id"] for each in await sessions.list_sessions("project")} == set(NAMES)
    assert await sessions.list_subkeys(KEY) == sorted(filter(None, NAMES))

    key = {"project_key": "a", "session_id": "a"}
    others = {prefix: LMStoreSessionStore(store, prefix=prefix) for prefix in [*PREFIXES, "a:a/a/"]}
    for prefix, other in others.items():
        await other.append(key, [entry(prefix)])
    for prefix, other in others.items():
        assert await other.load(key) == [entry(prefix)]
        assert await other.list_subkeys(key) == []
        await other.delete(key)


@in_a_loop
async def test_the_sdks_session_functions_work(store):
    sessions, id, folder = LMStoreSessionStore(store), str(uuid.UUID(int=1)), "/projects/a"
    key = {"project_key": sdk.project_key_for_directory(folder), "session_id": id}
    await sessions.append(key, [entry("a", sessionId=id, parentUuid=None)])
    await sessions.append({**key, "subpath": "subagents/agent-7"}, [entry("b")])
    await sdk.rename_session_via_store(sessions, id, "Greeting", folder)
    fork = await sdk.fork_session_via_store(sessions, id, folder, title="Again")

    assert await sdk.list_subagents_from_store(sessions, id, folder) == ["7"]
    listed = await sdk.list_sessions_from_store(sessions, folder)
    assert {it.session_id: it.summary for it in listed} == {
        id: "Greeting",
        fork.session_id: "Again",
    }
    await sdk.delete_session_via_store(sessions, id, folder)
    assert store.checkpoints.list_sessions() == [f"claude:{key['project_key']}/{fork.session_id}"]


@in_a_loop
async def test_a_transcript_costs_what_is_added(open_store, directory):
    sessions = LMStoreSessionStore(store := open_store(directory))
    for number, text in enumerate(TEXTS):
        await sessions.append(KEY, [entry(str(number), text)])
    assert_costs_its_texts(store, directory)


@in_a_loop
async def test_a_bad_prefix_makes_no_store_and_a_closed_adapter_refuses(directory):
    for prefix in ["", "x" * 100, None]:
        with pytest.raises(lmstore.InvalidIdError, match="prefix must be"):
            LMStoreSessionStore(directory, prefix=prefix)
    assert not directory.exists()
    sessions = LMStoreSessionStore(directory)
    with pytest.raises(lmstore.InvalidIdError, match="must be a str, not int"):
        await sessions.load({**KEY, "session_id": 7})
    sessions.close()
    with pytest.raises(lmstore.ClosedError):
        await sessions.load(KEY)

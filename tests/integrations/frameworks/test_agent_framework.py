import asyncio
import enum
import random
import runpy
from dataclasses import dataclass

import pytest
from agent_framework import (
    Content,
    InMemoryCheckpointStorage,
    InMemoryHistoryProvider,
    Message,
    WorkflowCheckpoint,
    WorkflowCheckpointException,
)

from lmstore.integrations import agent_framework as adapters
from lmstore.integrations.agent_framework import LMStoreCheckpointStorage, LMStoreHistoryProvider
from tests.support.adapters import in_a_loop
from tests.support.frameworks import (
    NAMES,
    PREFIXES,
    TEXTS,
    assert_costs_its_texts,
    count_calls,
    outcome,
    run_in_processes,
    trim,
)


class Mood(str, enum.Enum):
    CALM = "calm"


@dataclass
class Order:
    items: list


def checkpoint(id, previous=None, name="flow", second=0, **state):
    time = f"2026-01-01T00:00:{second:02}+00:00"
    return WorkflowCheckpoint(name, "graph", id, previous, time, state=state)


def dicts(messages):
    return [message.to_dict() for message in messages]


@in_a_loop
async def test_history_agrees_with_the_frameworks_provider(store, engine):
    rng, ours, theirs = (
        random.Random(engine),
        LMStoreHistoryProvider(store),
        InMemoryHistoryProvider(),
    )
    states = {id: {} for id in [None, "", "default", *"abcde"]}
    for _ in range(80):
        id = rng.choice(list(states))
        old = await theirs.get_messages(id, state=states[id])
        messages = old[rng.randrange(len(old) + 1) :] + [
            Message(rng.choice(["user", "assistant"]), ["Hi"], message_id=rng.choice([None, "1"]))
            for _ in range(rng.randrange(3))
        ]
        for provider in ours, theirs:
            await provider.save_messages(id, messages, state=states[id])
        if rng.random() < 0.1:
            trim(store)
        expected = await theirs.get_messages(id, state=states[id])
        assert dicts(await ours.get_messages(id)) == dicts(expected)


@in_a_loop
async def test_a_message_keeps_its_contents_and_each_source_has_its_own(store):
    history = LMStoreHistoryProvider(store)
    audit = LMStoreHistoryProvider(store, source_id="audit", load_messages=False)
    contents = [Content.from_data(b"\xff\0", "image/png"), Content.from_function_call("1", "f")]
    message = Message("assistant", contents, additional_properties={"mood": Mood.CALM})
    await history.save_messages("a", [message])

    assert dicts(await history.get_messages("a")) == dicts([message])
    assert (await audit.get_messages("a"), audit.load_messages) == ([], False)


@in_a_loop
async def test_checkpoints_agree_with_the_frameworks_storage(store, engine):
    rng, previous = random.Random(engine), None
    both = LMStoreCheckpointStorage(store), InMemoryCheckpointStorage()

    async def state(storage, name, id):
        listed = await storage.list_checkpoints(workflow_name=name)
        return (
            sorted(listed, key=lambda each: each.checkpoint_id),
            sorted(await storage.list_checkpoint_ids(workflow_name=name)),
            await storage.get_latest(workflow_name=name),
            await outcome(storage.load(id), WorkflowCheckpointException),
        )

    for step in range(70):
        id, name = str(rng.randrange(12)), rng.choice(["flow"] * 4 + ["other"])
        if rng.random() < 0.25:
            assert await both[0].delete(id) == await both[1].delete(id)
        else:
            previous = rng.choice([previous] * 4 + [None, str(rng.randrange(12))])
            saved = checkpoint(id, previous, name, step // 8, step=step, pickled=(step, {1: b"a"}))
            assert [await storage.save(saved) for storage in both] == [id, id]
            previous = id
        assert await state(both[0], name, id) == await state(both[1], name, id)
    for id in range(12):
        await both[0].delete(str(id))
    assert (store.checkpoints.list_sessions(), store.entries.list()) == ([], [])


@in_a_loop
async def test_the_latest_is_found_in_one_run_even_if_the_clock_went_back(store, monkeypatch):
    storage = LMStoreCheckpointStorage(store)
    steps = ("x", None, 1), ("a", None, 2), ("b", "a", 9), ("c", "b", 3), ("y", "x", 4)
    for id, previous, second in steps:
        await storage.save(checkpoint(id, previous, second=second))
    listings = count_calls(monkeypatch, store, "list")

    assert (await storage.get_latest(workflow_name="flow")).checkpoint_id == "b"
    assert len(listings) == 1


@pytest.mark.parametrize(
    ("module", "name", "stopped"),
    [
        ("_sessions", "filter_new_messages", "LMStoreHistoryProvider"),
        ("_workflows._checkpoint_encoding", "encode_checkpoint_value", "LMStoreCheckpointStorage"),
        ("_workflows._checkpoint_encoding", "decode_checkpoint_value", "LMStoreCheckpointStorage"),
    ],
)
def test_a_missing_private_name_stops_only_its_class(monkeypatch, directory, module, name, stopped):
    monkeypatch.delattr(f"agent_framework.{module}.{name}")
    classes = runpy.run_path(adapters.__file__)

    with pytest.raises(ImportError, match=f"{name}.*version does not suit"):
        classes[stopped](directory)
    assert not directory.exists()
    (other,) = set(adapters.__all__) - {stopped}
    classes[other](":memory:").close()


@in_a_loop
async def test_retention_leaves_the_end_of_every_run_and_branch(store):
    storage = LMStoreCheckpointStorage(store)
    for id, previous in ("a", None), ("x", None), ("b", "a"), ("y", "x"), ("c", "b"), ("d", "b"):
        await storage.save(checkpoint(id, previous))
    trim(store)

    assert sorted(await storage.list_checkpoint_ids(workflow_name="flow")) == ["c", "d", "y"]
    with pytest.raises(WorkflowCheckpointException, match="No checkpoint found with ID b"):
        await storage.load("b")
    assert not await storage.delete("b")
    await storage.save(checkpoint("a", "y"))
    assert await storage.load("a") == checkpoint("a", "y")


@in_a_loop
async def test_the_frameworks_allow_list_guards_saving_and_loading(store):
    trusting = LMStoreCheckpointStorage(store, allowed_checkpoint_types=[f"{__name__}:Order"])
    strict, saved = (
        LMStoreCheckpointStorage(store),
        checkpoint("a", order=Order([]), mood=Mood.CALM),
    )
    unpicklable = checkpoint("a", f=lambda: 0)
    for refused, cause in (saved, "blocked"), (saved, "blocked"), (unpicklable, "Cannot encode"):
        with pytest.raises(WorkflowCheckpointException, match=cause):
            await strict.save(refused)
    assert store.checkpoints.list_sessions() == []

    await trusting.save(saved)
    assert await trusting.load("a") == saved
    with pytest.raises(WorkflowCheckpointException, match="blocked"):
        await strict.get_latest(workflow_name="flow")


def test_processes_store_a_replayed_message_and_a_checkpoint_id_once(open_store, shared_location):
    store = open_store(shared_location)
    history, storage = LMStoreHistoryProvider(store), LMStoreCheckpointStorage(store)
    ids = [str(number) for number in range(12)]

    async def work(number):
        for step, id in enumerate(ids):
            await history.save_messages(id, [Message("user", ["Hi"], message_id=id)])
            await storage.save(checkpoint(id, str(step - 1), second=step))
            await history.save_messages("all", [Message("user", [f"{number}.{id}"])])

    run_in_processes(2, work)
    assert [len(asyncio.run(history.get_messages(id))) for id in [*ids, "all"]] == [1] * 12 + [24]
    assert asyncio.run(storage.list_checkpoint_ids(workflow_name="flow")) == ids


@in_a_loop
async def test_any_ids_and_prefixes_stay_apart(store):
    cases = [("x" * 99, name) for name in NAMES] + [(prefix, "a") for prefix in PREFIXES[:-1]]
    for number, (prefix, name) in enumerate(cases):
        history = LMStoreHistoryProvider(store, prefix=prefix, source_id=name)
        await history.save_messages(name, [Message("user", [str(number)])])
        storage = LMStoreCheckpointStorage(store, prefix=prefix)
        await storage.save(checkpoint(name, name=name, number=number))
    for number, (prefix, name) in enumerate(cases):
        history = LMStoreHistoryProvider(store, prefix=prefix, source_id=name)
        assert [each.text for each in await history.get_messages(name)] == [str(number)]
        storage = LMStoreCheckpointStorage(store, prefix=prefix)
        expected = checkpoint(name, name=name, number=number)
        assert await storage.list_checkpoints(workflow_name=name) == [expected]
        assert await storage.load(name) == expected


@pytest.mark.parametrize("form", ["history", "messages in a state", "one pickle"])
@in_a_loop
async def test_a_conversation_costs_what_is_added(open_store, directory, form):
    store, messages = open_store(directory), []
    history, storage = LMStoreHistoryProvider(store), LMStoreCheckpointStorage(store)
    for step, text in enumerate(TEXTS):
        if form == "history":
            await history.save_messages("a", [Message("user", [text])])
        else:
            messages.append(text if form == "one pickle" else Message("user", [text]))
            state = ("x" * step, messages) if form == "one pickle" else messages
            await storage.save(checkpoint(str(step), str(step - 1), state=state))
    assert_costs_its_texts(store, directory)

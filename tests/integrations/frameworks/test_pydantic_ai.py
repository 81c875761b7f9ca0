import asyncio
import random
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timezone

import pytest
from pydantic_ai import (
    BinaryContent,
    DeferredToolRequests,
    ModelRequest,
    ModelResponse,
    TextPart,
    ToolCallPart,
    UserPromptPart,
)
from pydantic_ai.conversation import Conversation
from pydantic_ai.conversation_store import (
    ConversationConflict,
    ConversationRecord,
    InMemoryConversationStore,
)
from pydantic_ai.exceptions import UserError
from pydantic_ai.usage import RunUsage

from lmstore.integrations.pydantic_ai import LMStoreConversationStore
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

NOON = datetime(2026, 1, 1, 12, tzinfo=timezone.utc)


def message(text):
    return ModelResponse([TextPart(text)], timestamp=NOON)


async def add(conversations, id, *texts, scope=None, limit=None):
    conversation = await conversations.load(id, limit=limit) or Conversation(conversation_id=id)
    conversation.messages.extend(map(message, texts))
    return await conversations.save(conversation, scope=scope)


async def texts_of(conversations, id, **options):
    conversation = await conversations.load(id, **options)
    return conversation and [each.parts[0].content for each in conversation.messages]


async def random_call(conversations, seed):
    rng = random.Random(seed)
    id, other, scope = rng.choice("abc"), rng.choice("abc"), rng.choice([None, None, "s", "t"])
    record, at = await conversations.read_record(id), rng.randrange(4)
    revision = record.revision if record and rng.random() < 0.9 else "stale"
    point = {"at": at}
    if record and record.branches and rng.random() < 0.5:
        line = await conversations.read_history(rng.choice(record.branches))
        point = {"from_entry": rng.choice(line).id}
    match rng.choice(["add"] * 4 + ["rewrite", "branch", "branch", "fork", "update", "delete"]):
        case "add":
            texts = [f"{seed}.{n}" for n in range(at)]
            await add(conversations, id, *texts, scope=scope, limit=rng.choice([None, 0, 2]))
        case "rewrite":
            old = await conversations.load(id)
            messages = [*(old.messages[:at] if old else []), message(str(seed))]
            new = Conversation(conversation_id=id, messages=messages, revision=revision)
            await conversations.save(new)
        case "branch":
            await conversations.branch(id, **point, expected_revision=revision)
        case "fork":
            await conversations.delete(other)
            await conversations.fork(id, **point, new_conversation_id=other)
        case "update":
            details = rng.choice([{"title": str(seed)}, {"metadata": {"n": seed}}])
            await conversations.update(id, **details, **rng.choice([{}, {"expected_title": None}]))
        case "delete":
            await conversations.delete(id, scope=scope)


async def contents(conversations, **options):
    """Ids and times differ between two stores, so each line stands for its last entry's id."""

    async def line(entry_id):
        return [entry.message for entry in await conversations.read_history(entry_id)]

    return [
        (
            *(it.conversation_id, it.scope, it.title, it.metadata, it.forked_from),
            [await line(tip) for tip in [it.head_id, *it.branches]],
            await texts_of(conversations, it.conversation_id, limit=2),
        )
        for it in await conversations.list_conversations(**options)
    ]


@in_a_loop
async def test_two_adapters_agree_with_the_frameworks_store(store, engine):
    rng, theirs = random.Random(engine), InMemoryConversationStore()
    adapters = LMStoreConversationStore(store), LMStoreConversationStore(store)
    for _ in range(120):
        seed = rng.getrandbits(32)
        results = [
            await outcome(random_call(each, seed), ConversationConflict, UserError)
            for each in (rng.choice(adapters), theirs)
        ]
        assert results[0] == results[1]
        if rng.random() < 0.2:
            trim(store)
        options = rng.choice([{}, {}, {"scope": "s"}, {"limit": 1}])
        assert await contents(rng.choice(adapters), **options) == await contents(theirs, **options)


@in_a_loop
async def test_a_short_list_and_a_recent_entry_read_only_the_last_written(store, monkeypatch):
    conversations = LMStoreConversationStore(store)
    entries = [(await add(conversations, str(n), "Hi"))[0] for n in range(40)]
    for number in range(6):  # These are now the last written, but not the last saved.
        await conversations.update(str(number), title="Old")
    pages = count_calls(monkeypatch, store, "recent")

    listed = await conversations.list_conversations(limit=1)
    assert [record.conversation_id for record in listed] == ["39"]
    assert await conversations.list_conversations(limit=0) == []
    assert await LMStoreConversationStore(store).read_entry(entries[38].id) == entries[38]
    assert max(map(len, pages)) < 40
    assert await LMStoreConversationStore(store).read_entry(entries[6].id) == entries[6]


@in_a_loop
async def test_a_record_and_its_messages_come_back_equal(store):
    image = BinaryContent(bytes(range(256)), media_type="image/png")
    call = ToolCallPart("pay", {"sum": 1.5}, "call-1")
    saved = Conversation(
        conversation_id="a",
        messages=[ModelRequest([UserPromptPart(["Pay this", image])]), ModelResponse([call])],
        usage=RunUsage(requests=1, input_tokens=7),
        deferred_tool_requests=DeferredToolRequests(approvals=[call]),
    )
    entries = await LMStoreConversationStore(store).save(saved)

    loaded = await LMStoreConversationStore(store).load("a")
    assert loaded.messages[0].parts[0].content[1].data == image.data
    assert loaded.messages[1] == saved.messages[1]
    assert (loaded.usage, loaded.revision) == (saved.usage, saved.revision)
    assert loaded.deferred_tool_requests == saved.deferred_tool_requests
    assert await LMStoreConversationStore(store).read_entry(entries[1].id) == entries[1]


@in_a_loop
async def test_a_fork_outlives_its_source_and_keeps_only_its_part(store):
    conversations = LMStoreConversationStore(store)
    shared, private = await add(conversations, "source", "shared", "private")
    await conversations.fork("source", at=1, new_conversation_id="fork")
    await conversations.delete("source")

    assert await LMStoreConversationStore(store).read_entry(shared.id) == shared
    with pytest.raises(KeyError):
        await conversations.read_entry(private.id)
    assert "private" not in str(list(store.checkpoints.history("pydantic-ai:fork")))
    late = ConversationRecord(conversation_id="late", head_id=private.id)
    with pytest.raises(ConversationConflict):
        await conversations.write_record(late, expected_revision=None)
    assert store.checkpoints.list_sessions() == ["pydantic-ai:fork"]


@pytest.mark.parametrize("call", ["write_record", "write_details", "delete_record"])
@in_a_loop
async def test_a_save_between_the_check_and_the_write_is_a_conflict(store, call):
    class Overtaken(LMStoreConversationStore):
        async def _at_revision(self, *arguments):
            found = await super()._at_revision(*arguments)
            await add(other, "a", "second")
            return found

    other = LMStoreConversationStore(store)
    await add(other, "a", "first")
    record = await other.read_record("a")
    arguments = {
        "write_record": [replace(record, revision="new")],
        "write_details": ["a", {"title": "new"}],
        "delete_record": ["a"],
    }
    with pytest.raises(ConversationConflict):
        await getattr(Overtaken(store), call)(*arguments[call], expected_revision=record.revision)
    assert await texts_of(other, "a") == ["first", "second"]


def test_processes_lose_no_turn_and_no_title(open_store, shared_location):
    conversations = LMStoreConversationStore(open_store(shared_location))
    asyncio.run(add(conversations, "a"))

    async def work(number):
        for step in range(10):
            if number == 2:
                await conversations.update("a", title=str(step))
            while number < 2:
                with suppress(ConversationConflict):
                    await add(conversations, "a", f"{number}.{step}")
                    break

    run_in_processes(3, work)
    texts = asyncio.run(texts_of(conversations, "a"))
    assert sorted(texts, key=lambda text: text[0]) == [f"{n}.{s}" for n in "01" for s in range(10)]
    assert asyncio.run(conversations.read_record("a")).title == "9"


@in_a_loop
async def test_any_ids_and_prefixes_stay_apart(store):
    names = [name for name in NAMES if name != "\ud800"]  # Pydantic's JSON has no such text.
    adapters = {prefix: LMStoreConversationStore(store, prefix=prefix) for prefix in PREFIXES}
    entries = {prefix: await add(each, "own", prefix) for prefix, each in adapters.items()}
    for name in names:
        await add(adapters["a"], name, name)

    assert [await texts_of(adapters["a"], name) for name in names] == [[name] for name in names]
    listed = await adapters["a"].list_conversations()
    assert [record.conversation_id for record in listed] == [*reversed(names), "own"]
    for prefix in PREFIXES[1:]:
        assert await texts_of(adapters[prefix], "own") == [prefix]
        with pytest.raises(KeyError):
            await adapters["a"].read_entry(entries[prefix][0].id)


@in_a_loop
async def test_saves_branches_and_forks_cost_what_is_added(open_store, directory):
    conversations = LMStoreConversationStore(store := open_store(directory))
    for number, text in enumerate(TEXTS):
        await add(conversations, "a", text, limit=1)
        if number % 10 == 9:
            fork = await conversations.fork("a", at=number)
            await add(conversations, fork.conversation_id, "Aside", limit=1)
            await add(conversations, "a", "Second thoughts", limit=1)
            revision = (await conversations.read_record("a")).revision
            await conversations.branch("a", at=number + 1, expected_revision=revision)
    assert await texts_of(conversations, "a") == TEXTS
    assert_costs_its_texts(store, directory)

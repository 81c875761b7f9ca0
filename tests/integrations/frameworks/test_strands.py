import asyncio
import json
import random

import pytest
from strands.storage import InMemoryStorage
from strands.types.exceptions import StorageError

from lmstore.integrations.strands import LMStoreStorage
from tests.support.adapters import in_a_loop
from tests.support.frameworks import (
    NAMES,
    PREFIXES,
    TEXTS,
    assert_costs_its_texts,
    run_in_processes,
    trim,
)
from tests.support.replacing import import_edited

LATEST = "s/snapshots/snapshot_latest.json"
IMMUTABLE = "s/snapshots/immutable_history/snapshot_{}.json"


def snapshot(messages, step=0, **options):
    data = {"messages": messages, "state": {"step": step}}
    fields = {"scope": "agent", "created_at": str(step), "data": data, "app_data": {}}
    return json.dumps(fields, **{"ensure_ascii": False, **options}).encode()


def message(text):
    return {"role": "user", "content": [{"text": text}]}


@in_a_loop
async def test_two_adapters_agree_with_the_frameworks_storage(store, engine):
    rng, theirs, messages = random.Random(engine), InMemoryStorage(), []
    adapters = LMStoreStorage(store), LMStoreStorage(store)
    keys = [LATEST] * 4 + [IMMUTABLE.format(1), IMMUTABLE.format(2), "notes", "notes/a"]
    for step in range(120):
        ours, key = rng.choice(adapters), rng.choice(keys)
        cut = rng.choice([slice(None)] * 6 + [slice(1, None), slice(-1), slice(0)])
        messages = messages[cut] + [message(f'é "{step}"\n')] * rng.randrange(3)
        data = rng.choice([snapshot(messages, step)] * 6 + [b"", b"tea notes", rng.randbytes(9)])
        is_deleted = rng.random() < 0.1
        for storage in ours, theirs:
            await (storage.delete(key) if is_deleted else storage.write(key, data))
        if rng.random() < 0.1:
            trim(store)
        reader, query = rng.choice([*adapters, LMStoreStorage(store)]), key[: rng.randrange(20)]
        assert await reader.read(key) == await theirs.read(key)
        assert await reader.list(query) == await theirs.list(query)
    for storage in ours, theirs:
        await storage.write("notes", b"green tea")
    assert await ours.search("green") == await theirs.search("green") != []


@in_a_loop
async def test_bytes_that_only_resemble_a_snapshot_come_back_exactly(store):
    storage, base = LMStoreStorage(store), snapshot([1])
    deep = b"[" * 300 + b"]" * 300
    lists = [b"[12]", b"[1.0]", b"[1, ]", b"[1,2]", b"[1 ]", b"[1e0]", b"[1, NaN]", b"[null]"]
    lists += [b'[1, "\\ud800"]', b'[1, "\xff"]', b"[1, %s]" % deep, b"[1, " + b"[" * 99_999]
    lists += [b'[1], "messages": 7', b'[1], "messages": [2]', b'[1]}, "data": {"x": 1']
    lists += [b'[1], "x": {"messages": []}', b'[1], "messages": "ab"', b'[1], "messages": {}']
    variants = [base.replace(b"[1]", each) for each in lists]
    variants += [b"\xef\xbb\xbf" + base, base + b"\r\n", base[:-1], snapshot([1], indent=2)]
    variants += [snapshot([1, "é"], ensure_ascii=True), base.replace(b"agent", b"{")]
    for data in variants:
        for first in base, b"":
            await storage.write(LATEST, first)
            await storage.write(LATEST, data)
            assert await LMStoreStorage(store).read(LATEST) == data


@in_a_loop
async def test_a_write_is_exact_after_an_import_has_edited_the_last_one(store):
    storage, messages = LMStoreStorage(store), [message("secret"), message("more")]
    await storage.write(LATEST, snapshot(messages[:1]))
    import_edited(store, "secret", "hidden")
    await storage.write(LATEST, snapshot(messages))
    assert await storage.read(LATEST) == snapshot(messages)


@pytest.mark.parametrize("key", [LATEST, IMMUTABLE.format(1), "notes"])
@pytest.mark.parametrize("writer", ["the same", "another", "a new one"])
@in_a_loop
async def test_a_write_leaves_no_message_that_it_dropped_or_redacted(store, key, writer):
    first, second = LMStoreStorage(store), LMStoreStorage(store)
    indent = 1 if key == "notes" else None  # That keeps it from being parsed.
    await second.write(LATEST, snapshot(["Hi"]))
    await first.write(LATEST, snapshot(["Hi", "secret"]))
    if key == "notes":
        await first.write(key, snapshot(["Hi", "secret"], indent=indent))
    storage = {"the same": first, "another": second, "a new one": LMStoreStorage(store)}[writer]
    await storage.write(key, redacted := snapshot(["Hi", "redacted"], indent=indent))

    assert await first.read(key) == redacted
    assert "secret" not in str(list(store.checkpoints.history(f"strands:{key}")))


@in_a_loop
async def test_a_redaction_also_removes_a_step_that_came_while_it_was_made(store, monkeypatch):
    storage, other = LMStoreStorage(store), LMStoreStorage(store)
    await other.write(LATEST, snapshot(["Hi"]))
    list_checkpoints = store.aio.checkpoints.list

    async def overtaken(id):
        monkeypatch.setattr(store.aio.checkpoints, "list", list_checkpoints)
        listed = await list_checkpoints(id)
        await other.write(LATEST, snapshot(["Hi", "secret"]))
        return listed

    monkeypatch.setattr(store.aio.checkpoints, "list", overtaken)
    await storage.write(LATEST, snapshot(["redacted"]))
    history = store.checkpoints.history(f"strands:{LATEST}")
    assert [each.messages for each in history] == [["redacted"]]


@in_a_loop
async def test_steps_stay_while_messages_are_only_added_and_a_pinned_one_for_good(store):
    storage, id = LMStoreStorage(store), f"strands:{LATEST}"
    for messages in [1], [1, 2], [1, 2, 3]:
        await storage.write(LATEST, snapshot(messages))
    _, second, _ = store.checkpoints.list(id)
    store.checkpoints.pin(id, second.id)
    await storage.write(LATEST, snapshot([3, 4]))
    assert [each.messages for each in store.checkpoints.history(id)] == [[3, 4], [1, 2]]


def test_processes_never_mix_their_snapshots(open_store, shared_location):
    store = open_store(shared_location)

    async def work(number):
        storage = LMStoreStorage(store)
        for length in range(1, 21):
            await storage.write(LATEST, snapshot([number] * length, length))
            assert await LMStoreStorage(store).read(LATEST) in written

    written = {snapshot([number] * length, length) for number in (0, 1) for length in range(21)}
    run_in_processes(2, work)
    assert store.checkpoints.messages(f"strands:{LATEST}") in ([0] * 20, [1] * 20)


@in_a_loop
async def test_any_keys_and_prefixes_stay_apart(store):
    adapters = {prefix: LMStoreStorage(store, prefix=prefix) for prefix in PREFIXES}
    for prefix, storage in adapters.items():
        await storage.write("own", prefix.encode())
    for storage in adapters["a"], adapters["x" * 99]:
        for number, name in enumerate(NAMES):
            await storage.write(name, b"%d" % number)
        assert [int(await storage.read(name)) for name in NAMES] == list(range(len(NAMES)))
        for query in [*NAMES, "x" * 280, "é" * 140]:
            expected = sorted(key for key in [*NAMES, "own"] if key.startswith(query))
            assert await storage.list(query) == expected
    assert [(await storage.read("own")).decode() for storage in adapters.values()] == PREFIXES


@pytest.mark.parametrize("form", ["growing", "window", "immutable", "opaque"])
@in_a_loop
async def test_a_history_costs_what_is_added(open_store, directory, form):
    storage = LMStoreStorage(store := open_store(directory))
    for step in range(1, len(TEXTS) + 1):
        messages = list(map(message, TEXTS[:step]))[-40 if form == "window" else 0 :]
        data = snapshot(messages, step, indent=1 if form == "opaque" else None)
        if form == "immutable" and step % 4 == 0:
            await storage.write(IMMUTABLE.format(step), data)
        await storage.write(LATEST, data)
    assert await storage.read(LATEST) == data
    assert_costs_its_texts(store, directory)


@in_a_loop
async def test_a_failure_is_the_frameworks_error(open_store, directory):
    open_store(directory)
    storage = LMStoreStorage(open_store(directory, readonly=True))
    for call in storage.write("a", snapshot([])), storage.write("a", b""), storage.delete("a"):
        with pytest.raises(StorageError, match="readonly"):
            await call
    assert await asyncio.gather(storage.read("a"), storage.list()) == [None, []]

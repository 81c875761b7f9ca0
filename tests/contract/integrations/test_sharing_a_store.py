"""The two session backends and LangGraph's store, side by side with a user's own data."""

import pytest
from google.adk.events import Event, EventActions

import lmstore
from lmstore.integrations.adk import LMStoreSessionService
from lmstore.integrations.langgraph import LMStoreSaver, LMStoreStore
from lmstore.integrations.openai_agents import LMStoreSession
from tests.support.adapters import in_a_loop
from tests.support.graphs import chat_graph, thread

LARGE = "large " * 5000
WHICH = {"app_name": "s", "user_id": "s", "session_id": "s"}
INDEX = {"dims": 2, "embed": lambda texts: [[1, len(text)] for text in texts]}


async def fill(store):
    store.entries.put("s", "the user's own")
    await LMStoreSession("s", store).add_items([{"content": LARGE}, {"content": "to be damaged"}])
    await LMStoreSession("s", store).add_items([{"content": "last"}])
    LMStoreStore(store, index=INDEX).put(("s",), "s", {"text": LARGE}, ttl=5)
    service = LMStoreSessionService(store)
    session = await service.create_session(**WHICH, state={"app:a": 1, "user:b": LARGE})
    await service.append_event(
        session, Event(author="a", actions=EventActions(state_delta={"c": 3}))
    )
    return session


async def contents(store):
    return [
        await LMStoreSession("s", store).get_items(),
        [item.dict() for item in LMStoreStore(store, index=INDEX).search((), query="q")],
        await LMStoreSessionService(store).get_session(**WHICH),
        store.entries.load_all(),
    ]


@in_a_loop
async def test_stats_verify_and_backup_cover_every_adapter(store, open_store, tmp_path):
    session = await fill(store)
    spaces = store.stats().spaces.items()
    assert {name: (n.sessions, n.entries) for name, n in spaces if n.entries} == {
        "user": (0, 1),
        "openai-agents": (1, 3),
        "langgraph-store": (0, 3),
        "adk": (4, 1),
    }
    assert store.verify().ok
    store.backup(tmp_path / "backup")
    restored = open_store(tmp_path / "backup")
    assert await contents(restored) == await contents(store)
    await LMStoreSessionService(restored).append_event(session, Event(author="not stale"))
    assert len((await contents(restored))[2].events) == 2


@in_a_loop
async def test_a_salvaged_session_goes_on_without_its_damaged_item(open_store, directory, tmp_path):
    with lmstore.open(directory) as store:
        await fill(store)
        items, *others = await contents(store)
    data = directory / "data.mdb"
    data.write_bytes(data.read_bytes().replace(b"to be damaged", b"has been hurt"))
    with lmstore.open(directory) as store:
        assert [problem.space for problem in store.verify().problems] == ["openai-agents"]
    lmstore.salvage(directory, tmp_path / "salvaged")
    assert await contents(open_store(tmp_path / "salvaged")) == [items[::2], *others]


@pytest.mark.parametrize("key", [bytes(range(32)), None], ids=["encrypted", "plain"])
@pytest.mark.parametrize("adapter", ["saver", "store", "agents", "adk"])
@in_a_loop
async def test_a_key_hides_what_each_adapter_stores(open_store, directory, adapter, key):
    store, secret = open_store(directory, key=key), "078-05-1120"
    if adapter == "saver":
        (saver := LMStoreSaver(store)).create_index("user")
        chat_graph(saver).invoke({"messages": [secret]}, thread() | {"metadata": {"user": secret}})
    elif adapter == "store":
        LMStoreStore(store, index=INDEX).put(("s",), "s", {secret: secret}, ttl=5)
    elif adapter == "agents":
        await LMStoreSession("s", store).add_items([{"content": secret}])
    else:
        service = LMStoreSessionService(store)
        session = await service.create_session(**WHICH, state={f"user:{secret}": secret})
        actions = EventActions(state_delta={secret: secret})
        await service.append_event(session, Event(author=secret, actions=actions))

    stored = b"".join(path.read_bytes() for path in directory.iterdir())
    assert (secret.encode() in stored) == (key is None)

"""Prints all that the first release's API can read of a store: `python -c <this> LOCATION`.

It runs under the release and under the present code, so it uses only what both have.
"""

import asyncio
import sys

import lmstore
from lmstore.integrations.adk import LMStoreSessionService
from lmstore.integrations.openai_agents import LMStoreSession
from tests.golden import contents
from tests.golden.frameworks import THREADS, memories_in, saver_for
from tests.golden.values import TYPES
from tests.support.graphs import thread

INFO = "session_id", "id", "parent_id", "created_at", "message_count", "size", "summary", "metadata"


def collections(store):
    checkpoints = store.checkpoints
    yield [(info.session_id, info.id) for info in checkpoints.recent(100)]
    for id in checkpoints.list_sessions():
        yield [[getattr(info, name) for name in INFO] for info in checkpoints.list(id)]
        yield from ((each.id, each.messages, each.data) for each in checkpoints.history(id))
    for id in store.sessions.ids():
        yield id, store.sessions.load(id), store.sessions.state(id).revision
    yield from store.entries.scan()
    yield from (store.bundles.load(id).to_json() for id in store.bundles.ids())
    yield store.bundles.list()


def langgraph(store):
    for id in contents.PLAIN_THREAD, "forked", "deleted", *THREADS:
        yield from saver_for(store, id).list(thread(id))
        yield saver_for(store, id).get_tuple(thread(id))
    memories = memories_in(store, ttl={"refresh_on_read": False})
    yield memories.list_namespaces()
    yield from (memories.get(*place).dict() for place in contents.MEMORIES)
    yield [(item.key, item.score) for item in memories.search(("users",), query="milk")]


async def agents(store):
    found = [await LMStoreSession(id, store).get_items() for id in contents.AGENTS]
    service = LMStoreSessionService(store)
    for app, user, id in contents.ADK:
        session = await service.get_session(app_name=app, user_id=user, session_id=id)
        found.append(session.model_dump())
    return found


with lmstore.open(sys.argv[1], types=TYPES, readonly=True) as store:
    for each in *collections(store), *langgraph(store), *asyncio.run(agents(store)):
        print(ascii(each))

"""Makes a sample of what this version stores, once: `python -m tests.golden.make FOLDER`."""

import argparse
import asyncio
import gzip
import itertools
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

from google.adk.events import Event
from langchain_core.messages import HumanMessage

import lmstore
from lmstore.bundles import Bundle, BundleBackend, WriteSession, register_backend
from lmstore.engines.postgres.definitions import definitions
from lmstore.integrations.adk import LMStoreSessionService
from lmstore.integrations.openai_agents import LMStoreSession
from lmstore.transfer.export import export as export_store
from tests.golden import additions, contents, make_additions
from tests.golden.frameworks import THREADS, memories_in, put_steps, saver_for
from tests.golden.values import TYPES, VALUES
from tests.support.graphs import answer, approval_graph, chat_graph, put, thread


def write_checkpoints(store):
    for session_id in ["edited", "branched"]:
        ids = []
        for position, (parent, messages, *others) in enumerate(contents.SESSIONS[session_id]):
            options = dict(zip(["data", "summary", "metadata"], others, strict=True))
            if parent != position - 1:
                options["parent"] = None if parent is None else ids[parent]
            ids.append(store.checkpoints.put(session_id, messages, **options))
    store.checkpoints.fork("branched", ids[0], contents.FORK)
    for session_id, count in contents.PRUNED.items():
        store.checkpoints.prune(session_id, keep_last=len(contents.SESSIONS[session_id]) - count)


def append_checkpoints(store, steps):
    for step in steps:
        store.checkpoints.append("appended", step.messages[-1:], metadata=step.metadata)


def write_states_and_entries(store):
    store.sessions.save("chained", contents.STATES["chained"] | {"version": 1})
    for session_id, final in contents.STATES.items():
        if "patch" not in session_id:
            store.sessions.save(session_id, final)
            continue
        store.sessions.save(session_id, {"kept": 1, "removed": 0})
        state = store.sessions.state(session_id)
        state.remove("removed")
        for key in list(final)[1:]:
            state[key] = final[key]
            store.sessions.commit(session_id, state)

    for id, value in (VALUES | contents.ENTRIES).items():
        store.entries.put(f"value:{id}", value)
    store.entries.append(contents.LOG[0], prefix="log:")
    store.entries.extend(contents.LOG[1:-1], prefix="log:")


class Mirror(BundleBackend):
    """Keeps nothing, and refuses one bundle."""

    def save(self, bundle):
        if bundle.bundle_id == contents.OWED:
            raise OSError("the mirror is full")

    load = delete = ids = None


def write_bundles(store):
    for document in contents.BUNDLES.values():
        shorter = [each | {"transcript": each["transcript"][:-1]} for each in document["sessions"]]
        for version in document | {"sessions": shorter}, document:
            store.bundles.save(Bundle.from_json(contents.in_json_layout(version)))


async def write_sessions(store):
    for session_id, items in contents.AGENTS.items():
        session = LMStoreSession(session_id, store)
        await session.add_items([*items, {"role": "user", "content": "Popped"}])
        await session.pop_item()

    service = LMStoreSessionService(store)
    for (app, user, session_id), (state, events) in contents.ADK.items():
        shared = {key: value for key, value in state.items() if ":" in key}
        session = await service.create_session(
            app_name=app, user_id=user, session_id=session_id, state=shared
        )
        for event in events:
            await service.append_event(session, Event.model_validate(event))


def write_plain_threads(saver):
    put_steps(saver, contents.PLAIN_THREAD, contents.PLAIN_STEPS)
    task, *write = contents.EARLY_WRITE
    for thread_id in contents.EARLY_THREADS:
        saver.put_writes(thread(thread_id, checkpoint_ns="", checkpoint_id="4"), [write], task)


def run_graph(saver, thread_id):
    def repeat_and_answer(state):
        return {"messages": state["messages"] + answer(state)["messages"]}

    state, model = THREADS[thread_id], repeat_and_answer if thread_id == "repeating" else answer
    graphs = [chat_graph(saver, state, model)] * contents.TURNS + [approval_graph(saver, state)]
    for graph, (_, id, said) in zip(graphs, contents.CONVERSATION[::2], strict=True):
        graph.invoke(
            {"messages": [HumanMessage(said, id=id)]}, thread(thread_id), durability="sync"
        )


def write_langgraph(store):
    saver = saver_for(store, None)
    write_plain_threads(saver)
    for thread_id in THREADS:
        run_graph(saver_for(store, thread_id), thread_id)
    saver.prune(["pruned"])

    # Going on from an old checkpoint forks its transcript.
    graph = chat_graph(saver, THREADS["transcript"])
    for id in "first", "second":
        graph.invoke({"messages": [HumanMessage(id, id=id)]}, thread("forked"), durability="sync")
    old = list(graph.get_state_history(thread("forked")))[3].config
    graph.invoke({"messages": [HumanMessage("other", id="other")]}, old, durability="sync")

    memories = memories_in(store)
    for (namespace, key), (value, ttl, _) in contents.MEMORIES.items():
        memories.put(namespace, key, value, ttl=ttl)


def leave_trash(store):
    """Delete more than a delete can finish, as if the process then died before its sweep."""
    saver = saver_for(store, None)
    for step in range(66):
        saver.put_writes(put(saver, f"{step:02}", thread_id="deleted"), [("count", step)], "task")
    store.entries.put("deleted", bytes(66 * 2**17))
    store.bundles.write(WriteSession("de1e7ed00000", "s"))
    store.bundles.delete("de1e7ed00000")
    with mock.patch("lmstore.db.trash._MAX_DELETES_PER_STEP", 0):
        saver.delete_thread("deleted")
        store.entries.delete("deleted")
        store.close()


def fill(location):
    """Each opening starts a new run of checkpoint ids."""
    register_backend("sample", lambda location: Mirror())
    appended = contents.SESSIONS["appended"]
    with lmstore.open(location, types=TYPES, bundle_mirrors=[contents.MIRROR]) as store:
        write_checkpoints(store)
        append_checkpoints(store, appended[:20])
        write_states_and_entries(store)
        write_bundles(store)
    with lmstore.open(location, durability="buffered") as store:
        store.entries.append(contents.LOG[-1], prefix="log:")
    with lmstore.open(location) as store:
        append_checkpoints(store, appended[20:])
        asyncio.run(write_sessions(store))
        write_langgraph(store)
        leave_trash(store)


def export(store, file):
    with lmstore.open(store, readonly=True) as opened, file.open("wb") as output:
        export_store(opened, output, "", lambda size: None)


def make(folder):
    if folder.exists():
        sys.exit(f"{folder} is frozen: it stands for the stores that a release has written")
    ticks = itertools.count(int(contents.MADE_AT.timestamp()) * 10**9, 10**6)
    with tempfile.TemporaryDirectory() as name:
        scratch, files = Path(name), Path(name, "files")
        with mock.patch("time.time_ns", ticks.__next__):
            fill(scratch / "store")
            for kind, key in ("plain", None), ("encrypted", additions.KEY):
                make_additions.fill(scratch / kind, files / kind, key)
        shutil.copy(scratch / "store" / "data.mdb", files)
        export(scratch / "store", files / "export.jsonl")
        export(scratch / "plain" / "store", files / "plain" / "export.jsonl")
        (files / "schema.sql").write_text(";\n".join(definitions("sample")))
        for file in filter(Path.is_file, files.rglob("*")):
            frozen = folder / f"{file.relative_to(files)}.gz"
            frozen.parent.mkdir(parents=True, exist_ok=True)
            frozen.write_bytes(gzip.compress(file.read_bytes(), 6, mtime=0))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new one, such as tests/golden/format-3")
    make(parser.parse_args().folder)

"""Writes a store with all of format 2's additions, and its replica."""

import asyncio
import contextlib
import itertools
import shutil
from unittest import mock

import pytest
from agent_framework import Message, WorkflowCheckpoint
from pydantic_ai import ModelRequest, UserPromptPart
from pydantic_ai.conversation_store import ConversationEntry, ConversationRecord

import lmstore
from lmstore.integrations.agent_framework import LMStoreCheckpointStorage, LMStoreHistoryProvider
from lmstore.integrations.claude_agent_sdk import LMStoreSessionStore
from lmstore.integrations.langgraph import LMStoreSaver
from lmstore.integrations.pydantic_ai import LMStoreConversationStore
from lmstore.integrations.strands import LMStoreStorage
from tests.golden import additions
from tests.golden.frameworks import noting_graph, put_steps
from tests.support import internals
from tests.support.graphs import put, said, thread
from tests.support.replicas import ship, ship_only_when_told


def write_checkpoints(store):
    checkpoints, sessions = store.checkpoints, additions.sessions(is_replica=True)
    checkpoints.create_index(additions.INDEX)
    first = sessions["orphan"][0]
    checkpoints.put("deleted", first.messages, metadata=first.metadata)
    for session_id, steps in sessions.items():
        if source := additions.FORKS.get(session_id):
            checkpoints.fork(source, checkpoints.get(source).id, session_id)
        for step in steps[bool(source) :]:
            checkpoints.put(session_id, step.messages, metadata=step.metadata)
        internals.follow_up_now(store)
    checkpoints.delete_session("deleted")
    session_id, position = additions.PINNED
    checkpoints.pin(session_id, checkpoints.list(session_id)[~position].id)


def write_langgraph(store):
    saver = LMStoreSaver(store)
    saver.create_index(additions.INDEX)
    for thread_id, steps in additions.THREADS.items():
        if thread_id == "copy":
            saver.copy_thread("source", thread_id)
        else:
            put_steps(saver, thread_id, steps, user=thread_id)
    put(saver, additions.STOPPED_ID, thread_id=additions.STOPPED_THREAD)
    saver.delete_thread(additions.STOPPED_THREAD, stop_runs=True)
    graph, config = noting_graph(saver), thread(additions.DETACHED_THREAD)
    for turn in range(additions.DETACHED_TURNS):
        graph.invoke(said(str(turn)), config, durability="sync")
    saver.prune([additions.DETACHED_THREAD])


async def write_under_prefixes(store):
    for key in additions.CLAUDE_KEYS:
        await LMStoreSessionStore(store).append(key, additions.CLAUDE_ENTRIES)

    conversations, revision = LMStoreConversationStore(store), None
    for id, parent in additions.PYDANTIC_ENTRIES.items():
        message = ModelRequest([UserPromptPart(id)])
        entry = ConversationEntry(id=id, parent_id=parent, message=message)
        record = ConversationRecord(conversation_id="trip", head_id=id, revision=id, title="A trip")
        await conversations.write_record(record, new_entries=[entry], expected_revision=revision)
        revision = id

    for key, value in additions.STRANDS.items():
        await LMStoreStorage(store).write(key, value)

    messages = [Message("user", [text]) for text in additions.HISTORY]
    await LMStoreHistoryProvider(store).save_messages("trip", messages)
    for previous, id in itertools.pairwise([None, *additions.WORKFLOW_IDS]):
        place = "flow", "graph", id, previous, additions.WORKFLOW_TIME
        checkpoint = WorkflowCheckpoint(*place, state=additions.WORKFLOW_STATE)
        await LMStoreCheckpointStorage(store).save(checkpoint)


def leave_index_unfinished(store):
    with (
        mock.patch(
            "lmstore.checkpoints.index_building.write_in_steps", side_effect=KeyboardInterrupt
        ),
        pytest.raises(KeyboardInterrupt),
    ):
        store.checkpoints.create_index(additions.UNFINISHED_INDEX)


def write_unshipped(store):
    last = additions.SESSIONS["short"][-1]
    store.checkpoints.append("short", last.messages[-1:])
    internals.follow_up_now(store)
    internals.engine(store).apply_journal()
    with store.batch() as batch:
        batch.sessions.save("unshipped", additions.UNSHIPPED_STATE)
        batch.entries.put("unshipped", additions.UNSHIPPED_ENTRY)
    store.entries.delete("lasting")


def fill(scratch, folder, key):
    """Copy the store and its replica into `folder` while it is open, as a kill would leave them."""
    with contextlib.ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        ship_only_when_told(patch)
        internals.postpone_follow_ups(patch)
        patch.setattr(internals.settings, "journal_size", 2**19)
        patch.setattr(internals.settings, "segment_size", 2**13)  # A snapshot has several pages.
        scratch.mkdir()
        url = (scratch / "bucket").as_uri()
        store = stack.enter_context(lmstore.open(scratch / "store", key=key, replica=url))
        store.compact()
        write_checkpoints(store)
        internals.wait_for_sweep(store)
        ship(store)

        write_langgraph(store)
        asyncio.run(write_under_prefixes(store))
        leave_index_unfinished(store)
        for id, (value, ttl) in additions.ENTRIES.items():
            store.entries.put(id, value, ttl=ttl)
        for name, ttl in additions.LEASES.items():
            stack.enter_context(store.lease(name, ttl=ttl))
        internals.wait_for_sweep(store)
        ship(store)

        write_unshipped(store)
        shutil.copytree(scratch, folder, ignore=shutil.ignore_patterns("lock.mdb"))

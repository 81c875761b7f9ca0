"""The adapters under an id prefix, each beside its framework's own durable backend.

A write adds one message to a conversation that grows to 500. A peer that does not flush is made to
flush the file that it wrote, and the folder too if the file has a new name, which a power cut could
otherwise undo. A resume opens the closed store, and reads the whole conversation.
"""

from __future__ import annotations

import asyncio
import json
import os
from collections.abc import Awaitable, Callable
from datetime import datetime, timezone
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

import pytest

from benchmarks.harness import Bench, Row
from benchmarks.results import at_least
from lmstore.bench.rounds import Lap, flush_file
from lmstore.bench.workloads import Conversation

_LENGTH = 500
_ROUNDS = 3
_RESUMES = 3


class Framework(NamedTuple):
    """`write` times the storing of each text in turn. `resume` returns how many there are."""

    name: str
    peer: str
    ours: Callable[[Path], Any]
    theirs: Callable[[Path], Any]
    write: Callable[[Any, list[str], Lap], Awaitable[None]]
    resume: Callable[[Any], Awaitable[int]]


async def timed(lap: Lap, write: Awaitable[object]) -> None:
    with lap.timed():
        await write


def flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    flush_file(descriptor)
    os.close(descriptor)


def flush_renamed(path: Path) -> None:
    flush(path)
    flush(path.parent)


def claude() -> Framework:
    from lmstore.integrations.claude_agent_sdk import LMStoreSessionStore

    key = {"project_key": "project", "session_id": "session"}

    class Lines:
        """The SDK has no durable store. This one neither drops repeats nor keeps summaries."""

        def __init__(self, folder: Path) -> None:
            self.path = folder / "session.jsonl"

        async def append(self, key: object, entries: list[Any]) -> None:
            def write() -> None:
                with self.path.open("a", encoding="utf-8") as file:
                    file.writelines(json.dumps(entry) + "\n" for entry in entries)
                    file.flush()
                    flush_file(file.fileno())

            await asyncio.to_thread(write)

        async def load(self, key: object) -> list[Any]:
            lines = await asyncio.to_thread(self.path.read_bytes)
            return list(map(json.loads, lines.splitlines()))

    async def write(sessions: Any, texts: list[str], lap: Lap) -> None:
        uuids = [uuid4() for _ in range(len(texts) + 1)]
        for number, text in enumerate(texts):
            entry = {
                "type": "user",
                "uuid": str(uuids[number + 1]),
                "parentUuid": str(uuids[number]),
                "sessionId": str(uuids[0]),
                "timestamp": datetime.now(timezone.utc).isoformat(),
                "cwd": "/projects/chat",
                "message": {"role": "user", "content": text},
            }
            await timed(lap, sessions.append(key, [entry]))

    async def resume(sessions: Any) -> int:
        return len(await sessions.load(key))

    return Framework("Claude SDK", "a JSON Lines file", LMStoreSessionStore, Lines, write, resume)


def pydantic() -> Framework:
    from pydantic_ai import ModelResponse, TextPart
    from pydantic_ai.conversation import Conversation

    from lmstore.integrations.pydantic_ai import LMStoreConversationStore

    harness = pytest.importorskip("pydantic_ai_harness.conversation_store")

    def sqlite(folder: Path) -> Any:
        return harness.SqliteConversationStore(database=folder / "conversations.db")

    async def write(conversations: Any, texts: list[str], lap: Lap) -> None:
        conversation = Conversation(conversation_id="chat")
        for text in texts:
            conversation.messages.append(ModelResponse([TextPart(text)]))
            await timed(lap, conversations.save(conversation))

    async def resume(conversations: Any) -> int:
        return len((await conversations.load("chat")).messages)

    peer = "SqliteConversationStore"
    return Framework("Pydantic AI", peer, LMStoreConversationStore, sqlite, write, resume)


def strands() -> Framework:
    from strands import Snapshot
    from strands.agent import NullConversationManager
    from strands.storage import LocalFileStorage

    from lmstore.integrations.strands import LMStoreStorage

    key = "session/chat/scopes/agent/default/snapshots/snapshot_latest.json"

    class FlushedFiles(LocalFileStorage):
        async def write(self, key: str, data: bytes) -> None:
            await super().write(key, data)
            flush_renamed(Path(self.base_dir, key))

    async def write(storage: Any, texts: list[str], lap: Lap) -> None:
        """Making the bytes is the session manager's work, and the same for both."""
        listed = []
        for step, text in enumerate(texts):
            message = {"role": "user", "content": [{"text": text}]}
            listed.append(json.dumps(message, ensure_ascii=False))
            data = {
                "messages": [],
                "state": {"step": step},
                "conversation_manager_state": NullConversationManager().get_state(),
                "interrupt_state": {"interrupts": {}, "context": {}, "activated": False},
                "system_prompt": [{"text": "You are a careful assistant."}],
            }
            empty = json.dumps(Snapshot("agent", "1.0", data, {}).to_dict())
            snapshot = empty.replace("[]", f"[{', '.join(listed)}]", 1)
            await timed(lap, storage.write(key, snapshot.encode()))

    async def resume(storage: Any) -> int:
        return len(json.loads(await storage.read(key))["data"]["messages"])

    return Framework("Strands", "LocalFileStorage", LMStoreStorage, FlushedFiles, write, resume)


def agent_framework_history() -> Framework:
    from agent_framework import FileHistoryProvider, Message

    from lmstore.integrations.agent_framework import LMStoreHistoryProvider

    class FlushedFiles(FileHistoryProvider):
        async def save_messages(self, session_id: Any, messages: Any, **options: Any) -> None:
            await super().save_messages(session_id, messages, **options)
            flush(self.storage_path / f"{session_id}.jsonl")

    async def write(history: Any, texts: list[str], lap: Lap) -> None:
        for text in texts:
            await timed(lap, history.save_messages("chat", [Message("user", [text])]))

    async def resume(history: Any) -> int:
        return len(await history.get_messages("chat"))

    names = "Agent Framework history", "FileHistoryProvider"
    return Framework(*names, LMStoreHistoryProvider, FlushedFiles, write, resume)


def agent_framework_workflow() -> Framework:
    from agent_framework import FileCheckpointStorage, Message, WorkflowCheckpoint

    from lmstore.integrations.agent_framework import LMStoreCheckpointStorage

    class FlushedFiles(FileCheckpointStorage):
        async def save(self, checkpoint: Any) -> str:
            flush_renamed(self.storage_path / f"{await super().save(checkpoint)}.json")
            return str(checkpoint.checkpoint_id)

    async def write(storage: Any, texts: list[str], lap: Lap) -> None:
        """The framework pickles the whole state each time, so this saves every tenth message."""
        messages = [Message("user", [text]) for text in texts]
        for left in reversed(range(0, len(texts), 10)):
            state = {"conversation": messages[: len(texts) - left]}
            checkpoint = WorkflowCheckpoint("flow", "graph", str(left), str(left + 10), state=state)
            await timed(lap, storage.save(checkpoint))

    async def resume(storage: Any) -> int:
        return len((await storage.load("0")).state["conversation"])

    names = "Agent Framework workflow", "FileCheckpointStorage"
    return Framework(*names, LMStoreCheckpointStorage, FlushedFiles, write, resume)


def close(backend: Any) -> None:
    if hasattr(backend, "close"):
        backend.close()


@pytest.mark.filterwarnings("ignore:.*experimental")
@pytest.mark.parametrize(
    "make", [claude, pydantic, strands, agent_framework_history, agent_framework_workflow]
)
def test_a_conversation(
    bench: Bench, messages: Conversation, make: Callable[[], Framework]
) -> None:
    framework, texts = make(), [json.dumps(message) for message in messages[:_LENGTH]]
    resumes: dict[object, list[float]] = {framework.ours: [], framework.theirs: []}

    async def run(open: Callable[[Path], Any], lap: Lap) -> None:
        await framework.write(backend := open(lap.folder), texts, lap)
        with lap.timed(0):  # Closing finishes the writes' work.
            close(backend)
        reading = Lap(lap.number, lap.folder)
        for _ in range(_RESUMES):
            with reading.timed():
                count = await framework.resume(backend := open(lap.folder))
            close(backend)
            assert count == len(texts)
        resumes[open].append(reading.seconds / reading.operations)

    def trial(open: Callable[[Path], Any], lap: Lap) -> None:
        asyncio.run(run(open, lap))

    name, peer, ahead = framework.name, framework.peer, at_least(framework.peer, 1)
    laps = bench.compare(
        Row(f"{name}, a write", partial(trial, framework.ours), ahead),
        peers={peer: partial(trial, framework.theirs)},
        rounds=_ROUNDS,
    )
    ours, theirs = resumes.values()
    bench.record(f"{name}, resume", ours, {peer: theirs}, unit="seconds")
    our_disk, their_disk = ([lap.disk_bytes for lap in each] for each in laps.values())
    bench.record(f"{name}, disk", our_disk, {peer: their_disk}, ahead)

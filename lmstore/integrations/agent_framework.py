"""A history provider and a checkpoint storage for Microsoft Agent Framework."""

from __future__ import annotations

import json
from base64 import b64decode
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timezone
from functools import partial
from typing import Any, cast
from uuid import uuid4

import lmstore
from lmstore import AlreadyExistsError, CheckpointInfo, ConflictError, NotFoundError, Store
from lmstore.extension.extras import needs_extra
from lmstore.extension.prefixed import PrefixedAdapter
from lmstore.extension.store_handle import Location

with needs_extra("agent-framework"):
    import msgspec
    from agent_framework import (
        CheckpointStorage,
        HistoryProvider,
        Message,
        WorkflowCheckpoint,
        WorkflowCheckpointException,
    )

__all__ = ["LMStoreCheckpointStorage", "LMStoreHistoryProvider"]


class LMStoreHistoryProvider(PrefixedAdapter, HistoryProvider):
    """Keeps each session's messages as a session of `store.checkpoints`.

    `store` is an open `Store` or a location. Ids start with `prefix` and a colon. Each `source_id`
    has histories of its own. `options` are those of `HistoryProvider`, such as `store_inputs`.

        agent = Agent(client, context_providers=[LMStoreHistoryProvider("agent.lmstore")])
    """

    def __init__(
        self,
        store: Store | Location,
        *,
        prefix: str = "agent-framework",
        source_id: str = "lmstore",
        **options: Any,
    ) -> None:
        with needs_extra("agent-framework"):
            # This is private, so it is imported here, where its loss stops only this class.
            from agent_framework._sessions import filter_new_messages
        self._filter_new_messages = filter_new_messages
        HistoryProvider.__init__(self, source_id, **options)
        PrefixedAdapter.__init__(self, store, prefix, lmstore.open)

    def _history_id(self, session_id: str | None) -> str:
        return self._id("history", self.source_id, *([] if session_id is None else [session_id]))

    async def get_messages(
        self, session_id: str | None, *, state: dict[str, Any] | None = None, **kwargs: Any
    ) -> list[Message]:
        """Return a session's messages, oldest first."""
        stored = await self._store.checkpoints.messages(self._history_id(session_id))
        return [Message.from_dict(message) for message in stored or ()]

    async def save_messages(
        self,
        session_id: str | None,
        messages: Sequence[Message],
        *,
        state: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        """Append the messages, all or none, except those that replay the end of the history."""
        id, checkpoints = self._history_id(session_id), self._store.checkpoints
        while True:
            expect = await self._newest_id(id)
            # A replay is no longer than `messages`, so the filter needs only the history's end.
            # One more message tells it that this is not the whole history.
            last = await checkpoints.messages(id, start=-len(messages) - 1)
            new = self._filter_new_messages(list(map(Message.from_dict, last or ())), messages)
            with suppress(ConflictError):
                if new:
                    plain = msgspec.to_builtins([message.to_dict() for message in new])
                    await checkpoints.append(id, plain, expect=expect)
                return


class LMStoreCheckpointStorage(PrefixedAdapter, CheckpointStorage):
    """Keeps each run of a workflow as a session of `store.checkpoints`.

    An entry for each checkpoint names its run. `store` is an open `Store` or a location. Ids start
    with `prefix` and a colon. `allowed_checkpoint_types` is as for `FileCheckpointStorage`.

        storage = LMStoreCheckpointStorage("agent.lmstore")
        workflow = WorkflowBuilder(start_executor=first, checkpoint_storage=storage).build()
    """

    def __init__(
        self,
        store: Store | Location,
        *,
        prefix: str = "agent-framework",
        allowed_checkpoint_types: Sequence[str] | None = None,
    ) -> None:
        with needs_extra("agent-framework"):
            # These are private, so they are imported here, where their loss stops only this class.
            from agent_framework._workflows._checkpoint_encoding import (
                decode_checkpoint_value,
                encode_checkpoint_value,
            )
        allowed_types = frozenset(allowed_checkpoint_types or ())
        self._encode_value = encode_checkpoint_value
        self._decode_value = partial(decode_checkpoint_value, allowed_types=allowed_types)
        super().__init__(store, prefix, lmstore.open)
        # The last saved checkpoint's pickles, by their base64. `_encode` does not test them again.
        self._last_pickles: dict[str, bytes] = {}

    def _encode(self, checkpoint: WorkflowCheckpoint) -> Any:
        """Return the framework's JSON with its pickles as bytes, since base64 defeats a delta."""
        known, pickles = self._last_pickles, {}

        def check_pickle(fields: dict[str, Any]) -> dict[str, Any]:
            if text := fields.get("__pickled__"):
                if text not in known:
                    self._decode_value(fields)
                fields["__pickled__"] = pickles[text] = known.get(text) or b64decode(text)
            return fields

        try:
            encoded = json.dumps(self._encode_value(checkpoint.to_dict()))
        except Exception as error:
            message = f"Cannot encode checkpoint {checkpoint.checkpoint_id}: {error}"
            raise WorkflowCheckpointException(message) from error
        data = json.loads(encoded, object_hook=check_pickle)
        self._last_pickles = pickles
        return data

    async def _find(self, checkpoint_id: str) -> tuple[str | None, CheckpointInfo | None]:
        """Return the run that a checkpoint's entry names, and the checkpoint if it is there."""
        run = await self._store.entries.load(self._id("checkpoints", checkpoint_id))
        where = {"checkpoint_id": checkpoint_id}
        found = await self._store.checkpoints.list(run, limit=1, where=where) if run else []
        return run, found[0] if found else None

    async def _run_ending_in(self, previous_id: str | None, runs: str) -> CheckpointInfo | None:
        if previous_id is None:
            return None
        run = await self._store.entries.load(self._id("checkpoints", previous_id))
        newest = await self._newest(run) if run and run.startswith(runs) else None
        return newest if newest and newest.metadata["checkpoint_id"] == previous_id else None

    async def save(self, checkpoint: WorkflowCheckpoint) -> str:
        """Store a checkpoint, in place of any with its id. One that could not load is refused."""
        id, runs = checkpoint.checkpoint_id, self._id("workflows", checkpoint.workflow_name, "")
        data = self._encode(checkpoint)
        time = datetime.fromisoformat(checkpoint.timestamp)
        time = time.replace(tzinfo=time.tzinfo or timezone.utc)
        metadata = {"checkpoint_id": id, "timestamp": time}
        while True:
            # A branch starts a run of its own, since retention spares only a session's newest.
            # So does a clock that went back, so that a run's newest has its latest timestamp.
            previous = await self._run_ending_in(checkpoint.previous_checkpoint_id, runs)
            run, expect = runs + uuid4().hex, None
            if previous and _timestamp(previous) <= time:
                run, expect = previous.session_id, previous.id
            old_run, old = await self._find(id)
            with suppress(ConflictError, NotFoundError, AlreadyExistsError):
                async with self._store.batch() as batch:
                    batch.checkpoints.put(run, [], data=data, metadata=metadata, expect=expect)
                    batch.entries.put(self._id("checkpoints", id), run, overwrite=bool(old_run))
                    if old:
                        batch.checkpoints.delete(old.session_id, old.id)
                return id

    async def _decode(self, info: CheckpointInfo | None) -> WorkflowCheckpoint | None:
        if not (found := info and await self._store.checkpoints.get(info.session_id, info.id)):
            return None
        encoded = msgspec.to_builtins(found.data)  # It turns the pickles into base64 again.
        return WorkflowCheckpoint.from_dict(self._decode_value(encoded))

    async def load(self, checkpoint_id: str) -> WorkflowCheckpoint:
        """Return a checkpoint, or raise `WorkflowCheckpointException`."""
        _, info = await self._find(checkpoint_id)
        if not (checkpoint := await self._decode(info)):
            raise WorkflowCheckpointException(f"No checkpoint found with ID {checkpoint_id}")
        return checkpoint

    async def delete(self, checkpoint_id: str) -> bool:
        """Delete a checkpoint, and return whether there was one."""
        while True:
            _, info = await self._find(checkpoint_id)
            with suppress(NotFoundError):
                async with self._store.batch() as batch:
                    batch.entries.delete(self._id("checkpoints", checkpoint_id))
                    if info:
                        batch.checkpoints.delete(info.session_id, info.id)
                return info is not None

    async def _runs(self, workflow_name: str) -> list[CheckpointInfo]:
        """Return the newest checkpoint of each run."""
        return [run async for run in self._newest_under(self._id("workflows", workflow_name, ""))]

    async def _oldest_first(self, workflow_name: str) -> list[CheckpointInfo]:
        found: list[CheckpointInfo] = []
        for run in await self._runs(workflow_name):
            found += reversed(await self._store.checkpoints.list(run.session_id))
        return sorted(found, key=_timestamp)

    async def list_checkpoint_ids(self, *, workflow_name: str) -> list[str]:
        """Return the ids of a workflow's checkpoints, oldest first, reading no state."""
        return [info.metadata["checkpoint_id"] for info in await self._oldest_first(workflow_name)]

    async def list_checkpoints(self, *, workflow_name: str) -> list[WorkflowCheckpoint]:
        """Return a workflow's checkpoints, oldest first."""
        infos = await self._oldest_first(workflow_name)
        return [checkpoint for info in infos if (checkpoint := await self._decode(info))]

    async def get_latest(self, *, workflow_name: str) -> WorkflowCheckpoint | None:
        """Return the checkpoint with the latest timestamp. Of several, one that none follows."""
        while runs := await self._runs(workflow_name):
            latest, tied = max(map(_timestamp, runs)), []
            for run in runs:
                if _timestamp(run) == latest:
                    where = {"timestamp": latest}
                    tied += await self._store.checkpoints.list(run.session_id, where=where)
            if found := [checkpoint for info in tied if (checkpoint := await self._decode(info))]:
                followed = {each.previous_checkpoint_id for each in found}
                return max(
                    found, key=lambda it: (it.checkpoint_id not in followed, it.checkpoint_id)
                )
        return None


def _timestamp(info: CheckpointInfo) -> datetime:
    return cast(datetime, info.metadata["timestamp"])

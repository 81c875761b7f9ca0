"""A session store for the Claude Agent SDK."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import lmstore
from lmstore import UNSET, CheckpointInfo, ConflictError, Store
from lmstore.extension.bounded_cache import BoundedCache
from lmstore.extension.extras import needs_extra
from lmstore.extension.prefixed import PrefixedAdapter
from lmstore.extension.store_handle import Location

with needs_extra("claude-agent-sdk"):
    from claude_agent_sdk import (
        SessionKey,
        SessionListSubkeysKey,
        SessionStore,
        SessionStoreEntry,
        SessionStoreListEntry,
        SessionSummaryEntry,
        fold_session_summary,
    )

__all__ = ["LMStoreSessionStore"]


@dataclass
class _Transcript:
    """What an append needs to know of a transcript, as of one checkpoint."""

    checkpoint_id: str | None = None
    summary: Any = None
    uuids: set[str | None] = field(default_factory=set)

    def add_unseen(self, entries: list[SessionStoreEntry]) -> list[SessionStoreEntry]:
        """Add the entries' uuids, and return the entries that had a new one or none."""
        new = []
        for entry in entries:
            if (uuid := _uuid(entry)) is None or uuid not in self.uuids:
                new.append(entry)
                self.uuids.add(uuid)
        return new


class LMStoreSessionStore(PrefixedAdapter, SessionStore):
    """Keeps each transcript as a session of `store.checkpoints`, with its entries as the messages.

    `store` is an open `Store` or a location. Ids start with `prefix` and a colon.

        options = ClaudeAgentOptions(session_store=LMStoreSessionStore("agent.lmstore"))
    """

    def __init__(self, store: Store | Location, *, prefix: str = "claude") -> None:
        super().__init__(store, prefix, lmstore.open)
        self._transcripts: BoundedCache[str, _Transcript] = BoundedCache(256)

    def _transcript_id(self, key: SessionKey) -> str:
        if subpath := key.get("subpath"):
            return self._id(key["project_key"], key["session_id"], subpath)
        return self._id(key["project_key"], key["session_id"])

    async def _read(self, id: str) -> tuple[_Transcript, list[SessionStoreEntry] | None]:
        if not (newest := await self._store.checkpoints.get(id)):
            return _Transcript(), None
        uuids = set(map(_uuid, newest.messages))
        return _Transcript(newest.id, newest.summary, uuids), newest.messages

    async def append(self, key: SessionKey, entries: list[SessionStoreEntry]) -> None:
        """Append the entries, all or none, except those whose `uuid` the transcript already has."""
        id = self._transcript_id(key)
        async with _call_order(asyncio.get_running_loop(), id):
            # `known` leaves the cache during the write, so that a failed write discards it.
            known = self._transcripts.pop(id, None) or (await self._read(id))[0]
            while True:
                if new := known.add_unseen(entries):
                    old, known.summary = known.summary, _summarize(known.summary, key, new)
                    changed = UNSET if known.summary == old else known.summary
                    try:
                        known.checkpoint_id = await self._store.checkpoints.append(
                            id, new, summary=changed, expect=known.checkpoint_id
                        )
                        break
                    except ConflictError:
                        pass
                elif known.checkpoint_id == await self._newest_id(id):
                    break
                known, _ = await self._read(id)  # Another writer has changed the transcript.
            self._transcripts.put(id, known)

    async def load(self, key: SessionKey) -> list[SessionStoreEntry] | None:
        """Return a transcript's entries, or None if it has none."""
        id = self._transcript_id(key)
        known, entries = await self._read(id)
        self._transcripts.put(id, known)
        return entries

    async def list_sessions(self, project_key: str) -> list[SessionStoreListEntry]:
        """Return a project's sessions, the last written first."""
        summaries = await self.list_session_summaries(project_key)
        return [{"session_id": each["session_id"], "mtime": each["mtime"]} for each in summaries]

    async def list_session_summaries(self, project_key: str) -> list[SessionSummaryEntry]:
        """Return the summaries of a project's sessions, reading no transcript."""
        return [
            {
                "session_id": it.summary["session_id"],
                "mtime": _mtime(it),
                "data": it.summary["data"],
            }
            async for it in self._newest_under(self._id(project_key, ""))
            if "subpath" not in it.summary
        ]

    async def list_subkeys(self, key: SessionListSubkeysKey) -> list[str]:
        """Return the subpaths of a session's subagents, sorted."""
        found = self._newest_under(self._id(key["project_key"], key["session_id"], ""))
        return sorted([info.summary["subpath"] async for info in found])

    async def delete(self, key: SessionKey) -> None:
        """Delete a subagent's transcript, or a main one with all its subagents', atomically."""
        id = self._transcript_id(key)
        subagents = [info.session_id async for info in self._newest_under(id + "/")]
        async with self._store.batch() as batch:
            for each in [id, *subagents]:
                batch.checkpoints.delete_session(each)


@lru_cache(4096)
def _call_order(loop: asyncio.AbstractEventLoop, id: str) -> asyncio.Lock:
    """This lock only keeps a transcript's appends in call order. `expect` makes them safe."""
    return asyncio.Lock()


def _uuid(entry: SessionStoreEntry) -> str | None:
    uuid = entry.get("uuid")
    return uuid if uuid and isinstance(uuid, str) else None


def _summarize(old: Any, key: SessionKey, entries: list[SessionStoreEntry]) -> dict[str, Any]:
    """Return a checkpoint's summary. It has the transcript's name, which an id may have hashed."""
    if key.get("subpath"):
        return {"subpath": key["subpath"]}
    name = key["session_id"]
    previous: Any = old and {**old, "mtime": 0}
    return {"session_id": name, "data": fold_session_summary(previous, key, entries)["data"]}


def _mtime(info: CheckpointInfo) -> int:
    return int(info.created_at.timestamp() * 1000)

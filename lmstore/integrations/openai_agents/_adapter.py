"""A session backend for the OpenAI Agents SDK."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar, cast

from agents.items import TResponseInputItem
from agents.memory import SessionABC, SessionSettings, SQLiteSession
from agents.memory.session_settings import coerce_session_settings, resolve_session_limit

import lmstore
from lmstore import Store
from lmstore.extension.names import id_part
from lmstore.extension.store_handle import Location, StoreHandle
from lmstore.extension.toolkit import MEMORY, Write, in_thread
from lmstore.integrations.openai_agents._layout import AgentSessions

if TYPE_CHECKING:
    from agents.memory.session import _CompactionSnapshot

T = TypeVar("T")


async def _finish(write: Awaitable[T]) -> T:
    """Await a write. A caller that is cancelled waits for its end, as with the SDK's backends."""
    outcome = asyncio.gather(write, return_exceptions=True)
    try:
        (result,) = await asyncio.shield(outcome)
    except asyncio.CancelledError:
        while not outcome.done():
            with suppress(asyncio.CancelledError):
                await asyncio.shield(outcome)
        raise
    if isinstance(result, BaseException):
        raise result
    return result


class LMStoreSession(SessionABC):
    """One conversation's history, in place of `SQLiteSession`.

    `store` is an open `Store` or a location, by default memory. Sessions on one location share
    one open store, so making one for each request is cheap. `session_settings` is the SDK's own.

        session = LMStoreSession("user-7", "agent.lmstore")
        result = await Runner.run(agent, "Hello", session=session)
    """

    _preserves_history_on_append = True  # Tells the SDK's compaction that adding drops no item.

    def __init__(
        self,
        session_id: str,
        store: Store | Location = MEMORY,
        *,
        session_settings: SessionSettings | dict[str, Any] | None = None,
    ) -> None:
        self.session_id = session_id
        id_part(self._id, what="session_id")  # Swapped arguments must not make a directory.
        self.session_settings = coerce_session_settings(session_settings or SessionSettings())
        self._handle = StoreHandle(store, "openai-agents", lmstore.open)

    @property
    def _sessions(self) -> AgentSessions:
        return AgentSessions(self._handle.collections)

    @property
    def _id(self) -> str:
        # Programs pass a chat's or a user's number, which `SQLiteSession` stores as text.
        return str(self.session_id) if isinstance(self.session_id, int) else self.session_id

    async def _commit(self, write: Write[T]) -> T:
        return await _finish(self._handle.collections.db.write_async(write))

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        """Return the last `limit` items, oldest first. None defers to `session_settings`.

        A negative limit gives every item.
        """
        limit = resolve_session_limit(limit, self.session_settings)
        # This tells the runner, through any wrapper, that the history may start mid-turn.
        if hasattr(self, "_take_history_window") and (window := self._take_history_window()):
            window.limit = limit
        stored = await in_thread(self._sessions.load, self._id, limit)
        return stored.items if stored else []

    _windowed_get_items = get_items

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        """Append the items, all or none."""
        sessions = self._sessions
        if items:
            await self._commit(sessions.append(self._id, items))

    async def pop_item(self) -> TResponseInputItem | None:
        """Remove and return the newest item. No two callers get the same one."""
        return await self._pop_item_with_validation()

    async def _pop_item_with_validation(
        self, validate: Callable[[TResponseInputItem], None] | None = None
    ) -> TResponseInputItem | None:
        """The SDK's hook for checking an item before it is removed."""
        sessions = self._sessions
        if validate is None:
            item = await self._commit(sessions.pop(self._id))
        else:
            popping = in_thread(sessions.pop_validated, self._id, validate)
            item = await _finish(popping)
        return cast("TResponseInputItem | None", item)

    async def clear_session(self) -> None:
        """Delete the session and all its items."""
        await self._commit(self._sessions.delete(self._id))

    async def cleanup_all_idle_sessions(self, days: float, *, dry_run: bool = False) -> int:
        """Delete ALL idle Agents sessions in the store, every user's, not just this one.

        A session is idle if it was last written over `days` ago, and goes whole. No item is
        trimmed from any other. Returns how many sessions went, or with `dry_run` would.
        """
        sessions = self._sessions
        return await in_thread(sessions.remove_idle, sessions.space, days, dry_run)

    async def cleanup_old(self, days: float, *, dry_run: bool = False) -> int:
        """The earlier name of `cleanup_all_idle_sessions`. It too covers the whole store."""
        return await self.cleanup_all_idle_sessions(days, dry_run=dry_run)

    def close(self) -> None:
        """Stop using the store. One that was handed in stays open. Calling this is optional."""
        self._handle.close()

    async def _get_compaction_snapshot(
        self, limit: int, *, prune_prefix: Callable[[TResponseInputItem], bool] | None = None
    ) -> _CompactionSnapshot | None:
        """The SDK's hook for replacing a history's end by its summary in one transaction."""
        try:
            from agents.memory.session import _CompactionSnapshot
        except ImportError:
            return None
        if type(self) is not LMStoreSession:
            return None  # A subclass may transform items, which this would bypass.
        sessions = self._sessions
        if not (stored := await in_thread(sessions.load, self._id, limit)):
            return None
        record, items, positions = stored

        async def replace_suffix(start: int, output: list[TResponseInputItem]) -> bool:
            if not positions[start:]:
                return False
            first, end = record.first, positions[start]
            if prune_prefix:
                first = await in_thread(sessions.skip_while, record, end, prune_prefix)
            return await self._commit(sessions.splice(record, first, end, output))

        is_complete = len(items) < limit or record.length == len(items)
        return _CompactionSnapshot(items, is_complete, replace_suffix)


# With a wrong key, `EncryptedSession.pop_item` removes every item, unless it trusts the session to
# validate first. It trusts a class that marks its `pop_item` as `_validatable_pop`. An older SDK
# trusts only a `SQLiteSession` with that class's own method, which must just call the hook.
if SQLiteSession.pop_item.__code__.co_names == ("_pop_item_with_validation",):
    LMStoreSession.pop_item = SQLiteSession.pop_item  # type: ignore[method-assign, assignment]
    SQLiteSession.register(LMStoreSession)
LMStoreSession._validatable_pop = LMStoreSession.pop_item  # type: ignore[attr-defined]

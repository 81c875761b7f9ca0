"""A session service for Google's Agent Development Kit."""

from __future__ import annotations

import asyncio
import json
from itertools import compress
from typing import Any
from urllib.parse import unquote
from weakref import WeakValueDictionary

from google.adk import errors
from google.adk.errors.already_exists_error import AlreadyExistsError
from google.adk.errors.session_not_found_error import SessionNotFoundError
from google.adk.events.event import Event
from google.adk.platform.time import get_time
from google.adk.platform.uuid import new_uuid
from google.adk.sessions.base_session_service import (
    BaseSessionService,
    GetSessionConfig,
    ListSessionsResponse,
)
from google.adk.sessions.session import Session
from google.adk.sessions.state import State
from pydantic import ValidationError
from pydantic_core import PydanticSerializationError, to_jsonable_python

import lmstore
from lmstore import AlreadyExistsError as IdTakenError
from lmstore import ConflictError, InvalidArgumentError, NotFoundError, Store
from lmstore.extension.store_handle import Location, StoreHandle
from lmstore.extension.toolkit import in_thread
from lmstore.integrations.adk._layout import (
    AdkSessions,
    Names,
    NewEvent,
    States,
    StoredSession,
    merge,
)

try:  # This private function also converts what Pydantic refuses, such as a callable.
    from google.adk.sessions._session_util import make_json_safe_state
except ImportError:
    make_json_safe_state = to_jsonable_python  # type: ignore[assignment]

# An ADK without this class raises its base for a stale session.
StaleSessionError = getattr(errors, "StaleSessionError", ValueError)


def _location_of(uri: str) -> str:
    """Slashes count as in ADK's `sqlite:` URIs: a fourth one makes the path absolute."""
    if uri.startswith("lmstore+"):
        location = uri.removeprefix("lmstore+")
        if "://" in location:
            return location
    elif (path := uri.partition("://")[2].removeprefix("/")) and "?" not in path:
        return unquote(path)
    # The URI is not shown, since it may hold a password.
    raise InvalidArgumentError(
        "the URI must be lmstore:///relative/path or lmstore:////absolute/path, with no query, "
        "or lmstore+postgresql://..."
    )


def _lasting(state: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in state.items() if not key.startswith(State.TEMP_PREFIX)}


def _split(state: dict[str, Any] | None) -> States:
    if not state:
        return {}, {}, {}
    scopes: dict[str, dict[str, Any]] = {State.APP_PREFIX: {}, State.USER_PREFIX: {}, "": {}}
    for key, value in _lasting(state).items():
        prefix = next(filter(key.startswith, scopes))
        scopes[prefix][key.removeprefix(prefix)] = value
    return tuple(make_json_safe_state(scopes).values())


# Pydantic's JSON functions are the faster, but they refuse lone surrogates, and its parser stops
# at a smaller depth than its serializer. `DatabaseSessionService` keeps both by using `json`.
def _dump_event(event: Event) -> str:
    try:
        return event.model_dump_json(exclude_none=True)
    except PydanticSerializationError:
        return json.dumps(event.model_dump(mode="json", exclude_none=True))


def _load_event(text: str) -> Event:
    try:
        return Event.model_validate_json(text)
    except ValidationError:
        return Event.model_validate(json.loads(text))


def _session_of(stored: StoredSession) -> Session:
    events = list(map(_load_event, stored.events))
    names, revision = Names(*stored.record.names), stored.record.revision
    return _session(names, stored.state, events, stored.update_time, revision)


def _session(
    names: Names, state: dict[str, Any], events: list[Event], update_time: float, revision: str
) -> Session:
    session = Session(
        app_name=names.app_name,
        user_id=names.user_id,
        id=names.session_id,
        state=state,
        events=events,
        last_update_time=update_time,
    )
    session._storage_update_marker = revision
    return session


class LMStoreSessionService(BaseSessionService):
    """Sessions, events and state, in place of `SqliteSessionService`.

    `store` is an open `Store` or a location. `uri` and `agents_dir` are what ADK passes instead
    to a class that is named in `services.yaml`.

        runner = Runner(app=app, session_service=LMStoreSessionService("agent.lmstore"))
    """

    def __init__(
        self,
        store: Store | Location | None = None,
        *,
        uri: str | None = None,
        agents_dir: str | None = None,
    ) -> None:
        if store is None and uri is not None:
            store = _location_of(uri)
        elif store is None or uri is not None:
            raise InvalidArgumentError("give either a store or a uri")
        self._handle = StoreHandle(store, "adk", lmstore.open)
        self._append_locks: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()

    @property
    def _sessions(self) -> AdkSessions:
        return AdkSessions(self._handle.collections)

    async def _resolve(self, app_name: str, user_id: str, session_id: str) -> Names:
        """Ids are stripped, as ADK's own services do, unless one was imported with its spaces."""
        names = Names(app_name, user_id, session_id)
        is_padded = isinstance(session_id, str) and session_id != session_id.strip()
        if is_padded and not await in_thread(self._sessions.has, self._sessions.key_of(*names)):
            return Names(app_name, user_id, session_id.strip())
        return names

    async def create_session(
        self,
        *,
        app_name: str,
        user_id: str,
        state: dict[str, Any] | None = None,
        session_id: str | None = None,
    ) -> Session:
        """Make a session, with a new id unless one is given, or raise `AlreadyExistsError`."""
        sessions, now = self._sessions, get_time()
        names = await self._resolve(app_name, user_id, session_id or "")
        if not names.session_id:
            names = Names(app_name, user_id, new_uuid())
        states = _split(state)
        try:
            revision = await sessions.db.write_async(sessions.create(names, states, now))
        except IdTakenError:
            message = f"Session with id {names.session_id} already exists."
            raise AlreadyExistsError(message) from None
        app, user = await in_thread(sessions.states, app_name, user_id)
        return _session(names, merge(app, user, states[-1]), [], now, revision)

    async def get_session(
        self,
        *,
        app_name: str,
        user_id: str,
        session_id: str,
        config: GetSessionConfig | None = None,
    ) -> Session | None:
        """Return a session with its events in the order of appending, or None."""
        names = await self._resolve(app_name, user_id, session_id)
        wanted = config or GetSessionConfig()

        def load() -> Session | None:
            stored = self._sessions.load(names, wanted.num_recent_events, wanted.after_timestamp)
            return stored and _session_of(stored)

        return await in_thread(load)

    async def list_sessions(
        self, *, app_name: str, user_id: str | None = None
    ) -> ListSessionsResponse:
        """List an app's sessions or one user's, oldest update first, with state but no events."""
        names = [app_name] if user_id is None else [app_name, user_id]

        def load() -> ListSessionsResponse:
            found = self._sessions.load_all(*names)
            found.sort(key=lambda stored: (stored.update_time, stored.record.names))
            return ListSessionsResponse(sessions=[_session_of(stored) for stored in found])

        return await in_thread(load)

    async def delete_session(self, app_name: str, user_id: str, session_id: str) -> None:
        """Delete a session and its events, if it exists. App and user state stay."""
        sessions, names = self._sessions, await self._resolve(app_name, user_id, session_id)
        await sessions.db.write_async(sessions.delete(names))

    async def get_user_state(self, *, app_name: str, user_id: str) -> dict[str, Any]:
        """Return a user's state in an app, without the `user:` prefix."""
        return (await in_thread(self._sessions.states, app_name, user_id))[-1]

    async def append_event(self, session: Session, event: Event) -> Event:
        """Commit an event with its state changes, and then apply both to `session`.

        Raises `StaleSessionError` if the session was written through another object meanwhile.
        """
        await self._append(session, [event])
        return event

    async def append_events(self, session: Session, events: list[Event]) -> list[Event]:
        """Append several events in one commit, all or none."""
        if type(self).append_event is not LMStoreSessionService.append_event:
            # A subclass must see each one.
            return [await self.append_event(session, event) for event in events]
        await self._append(session, events)
        return list(events)

    async def _append(self, session: Session, events: list[Event]) -> None:
        if final := [event for event in events if not event.partial]:
            # Cancelling the caller does not stop the commit, so `session` must still be updated.
            await asyncio.shield(self._commit(session, final, list(map(self._capture, final))))

    def _capture(self, event: Event) -> NewEvent:
        delta = event.actions.state_delta if event.actions else None
        if delta:
            # The caller's event keeps its temporary keys until it has been stored.
            actions = event.actions.model_copy(update={"state_delta": _lasting(delta)})
            event = event.model_copy(update={"actions": actions})
        return NewEvent(float(event.timestamp), _dump_event(event), _split(delta))

    async def _commit(self, session: Session, events: list[Event], new: list[NewEvent]) -> None:
        sessions, names = self._sessions, Names(session.app_name, session.user_id, session.id)
        # Tasks that share a session object append one at a time. Otherwise both would start from
        # the same revision, and the second would be refused as stale.
        lock_id = asyncio.get_running_loop(), id(session)
        async with self._append_locks.setdefault(lock_id, asyncio.Lock()):
            known = getattr(session, "_storage_update_marker", None)
            last_id = session.events[-1].id if session.events else None
            write = sessions.append(names, new, known, session.last_update_time, last_id)
            try:
                revision, update_time, are_new = await sessions.db.write_async(write)
            except NotFoundError:
                raise SessionNotFoundError(f"Session {session.id} not found.") from None
            except ConflictError:
                raise StaleSessionError(
                    f"Session {session.id} has been modified in storage since it was loaded. "
                    "It is a stale session: load it again before appending events."
                ) from None
            session._storage_update_marker, session.last_update_time = revision, update_time
            for event in compress(events, are_new):
                await super().append_event(session, event)

    async def cleanup_old(
        self, days: float, *, app_name: str | None = None, dry_run: bool = False
    ) -> int:
        """Delete the sessions last written over `days` ago, of one app or all.

        App and user state stay. Returns how many sessions went, or would.
        """
        sessions = self._sessions
        prefix = sessions.key_of() if app_name is None else sessions.key_of(app_name)
        return await in_thread(sessions.remove_idle, prefix, days, dry_run)

    async def close(self) -> None:
        """Stop using the store. One that was handed in stays open. Calling this is optional."""
        await in_thread(self._handle.close)

    async def __aenter__(self) -> LMStoreSessionService:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

"""The SQLite database of ADK's `SqliteSessionService` or `DatabaseSessionService`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lmstore.batch import Collections
from lmstore.codec.keys import Space
from lmstore.integrations._stored.adk import AdkSessions, Names, NewEvent, States
from lmstore.transfer.job import Job, Policy, Standing
from lmstore.transfer.sources import SourceError, blaming
from lmstore.transfer.sqlite import Database, json_in, seconds_in

_EVENTS = """
    SELECT id, timestamp, event_data FROM events
    WHERE app_name = ? AND user_id = ? AND session_id = ? ORDER BY timestamp, rowid
"""
_SESSIONS = "SELECT app_name, user_id, id, state, create_time, update_time FROM sessions"
_SHARED_STATES = (
    "SELECT state, app_name FROM app_states",
    "SELECT state, app_name, user_id FROM user_states",
)


def recognizes(database: Database) -> bool:
    return database.has("sessions", "app_name", "user_id", "state") and database.has(
        "events", "invocation_id"
    )


def count(database: Database) -> int:
    return int(next(database.rows("SELECT count(*) FROM sessions"))[0])


def _object_in(cell: Any) -> dict[str, Any]:
    if not isinstance(value := json_in(cell), dict):
        raise ValueError("expected a JSON object")
    return value


def run(job: Job, database: Database) -> None:
    if not database.has("events", "event_data"):
        raise SourceError(
            f"{database.name} has ADK's first schema, whose events are pickled: "
            "convert it with `adk migrate session` first"
        )
    sessions = AdkSessions(Collections.of(job.backend, Space.ADK))
    for *names, state, created, updated in database.rows(_SESSIONS):
        with blaming(f"{database.name}, session {names[-1]!r}"):
            times = seconds_in(created), seconds_in(updated)
            _import_session(job, database, sessions, Names(*names), _object_in(state), *times)
        job.advance(1)
    for query in _SHARED_STATES:
        for state, *names in database.rows(query):
            with blaming(f"{database.name}, the state of {'/'.join(map(str, names))!r}"):
                _import_shared(job, sessions, names, _object_in(state))


def _import_session(
    job: Job,
    database: Database,
    sessions: AdkSessions,
    names: Names,
    state: dict[str, Any],
    created: float,
    updated: float,
) -> None:
    events, values = [], []
    for event_id, timestamp, text in database.rows(_EVENTS, *names):
        with blaming(f"{database.name}, session {names.session_id!r}, event {event_id!r}"):
            values.append(value := _object_in(text))
            events.append(NewEvent(seconds_in(value.get("timestamp", timestamp)), text))
    standing = Standing.NEW
    if stored := sessions.load(names):
        standing = job.standing_of_log([*map(json_in, stored.events)], values)
        is_as_long = len(stored.events) == len(events)
        if is_as_long and not job.is_same_json(sessions.states(*names)[-1], state):
            standing = Standing.DIFFERENT
    if job.admits("ADK session", "/".join(names), standing):
        states: States = {}, {}, state
        revision = stored.head.revision if stored else None
        job.write(
            sessions.create(
                names, states, created, events=events, updated=updated, replacing=revision
            )
        )


def _import_shared(
    job: Job, sessions: AdkSessions, names: Sequence[str], state: dict[str, Any]
) -> None:
    """Keys that the store lacks are added, and its other keys stay."""
    stored = sessions.states(*names)[-1]
    new = {key: value for key, value in state.items() if key not in stored}
    is_same = all(job.is_same_json(stored[key], state[key]) for key in state.keys() - new)
    standing = Standing.DIFFERENT if not is_same else Standing.NEW if new else Standing.THERE
    if state:
        job.admits("ADK shared state", "/".join(names), standing)
    if change := state if job.policy is Policy.OVERWRITE and not is_same else new:
        job.write(sessions.update_shared(names, change))

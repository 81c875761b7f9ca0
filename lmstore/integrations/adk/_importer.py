"""The SQLite database of ADK's `SqliteSessionService` or `DatabaseSessionService`."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from lmstore.extension.import_run import ImportRun, Policy, SourceError, errors_at
from lmstore.extension.importer import Importer
from lmstore.extension.source_database import (
    Columns,
    SourceDatabase,
    json_in,
    microseconds_in,
    seconds_in,
)
from lmstore.integrations.adk._layout import AdkSessions, Names, NewEvent

_EVENTS = """
    SELECT id, invocation_id, timestamp, event_data FROM events
    WHERE app_name = ? AND user_id = ? AND session_id = ? ORDER BY timestamp, {}
"""
_SESSIONS = "SELECT app_name, user_id, id, state, create_time, update_time FROM sessions"
_WITHOUT_SESSION = """
    SELECT app_name, user_id, session_id FROM events
    EXCEPT SELECT app_name, user_id, id FROM sessions
"""
_SHARED_STATES = {"app_states": "app_name", "user_states": "app_name, user_id"}
# Only a DatabaseSessionService makes this table, which holds its schema's version.
_VERSION_TABLE = "adk_internal_metadata"


class AdkImporter(Importer):
    layout = AdkSessions

    def recognizes(self, database: SourceDatabase) -> bool:
        return database.has("sessions", "app_name", "user_id", "state") and database.has(
            "events", "invocation_id"
        )

    def count(self, database: SourceDatabase) -> int:
        return database.count("sessions")

    def known_columns(self, database: SourceDatabase) -> Columns:
        state = {"app_name", "user_id", "state", "update_time"}
        event = {"id", "invocation_id", "timestamp", "event_data"}
        return {
            "sessions": state | {"id", "create_time"},
            "events": event | {"app_name", "user_id", "session_id"},
            _VERSION_TABLE: {"key", "value"},
            **dict.fromkeys(_SHARED_STATES, state),
        }

    def read(self, run: ImportRun, database: SourceDatabase) -> None:
        if not database.has("events", "event_data"):
            raise SourceError(
                f"{database.name} has ADK's first schema, whose events are pickled: "
                "convert it with `adk migrate session` first"
            )
        sessions = AdkSessions(run.key_space("adk"))
        for row in database.rows(_SESSIONS):
            with run.skipping("ADK session"):
                _import_session(run, database, sessions, row)
            run.advance(1)
        for names in database.rows(_WITHOUT_SESSION):
            what = f"{database.name}, the events of {'/'.join(map(str, names))!r}"
            run.leave_out(what, "the table 'sessions' has no such session")
        for table in sorted(_SHARED_STATES.keys() & database.columns.keys()):
            for state, *names in database.rows(
                f"SELECT state, {_SHARED_STATES[table]} FROM {table}"
            ):
                where = f"{database.name}, the state of {'/'.join(map(str, names))!r}"
                with run.skipping("ADK shared state"):
                    _import_shared(run, sessions, where, names, state)


def _object_in(cell: Any) -> dict[str, Any]:
    if not isinstance(value := json_in(cell), dict):
        raise ValueError("expected a JSON object")
    return value


def _events_of(run: ImportRun, database: SourceDatabase, names: Names) -> list[NewEvent]:
    """Return the events as the service that wrote them reads them.

    A DatabaseSessionService orders events of one time by id, and takes their ids from columns.
    """
    events, has_id_columns = [], _VERSION_TABLE in database.columns
    query = _EVENTS.format("id" if has_id_columns else "rowid")
    for event_id, invocation_id, timestamp, text in database.rows(query, *names):
        where = f"{database.name}, session {names.session_id!r}, event {event_id!r}"
        with run.reading("ADK event", where):
            value = {} if has_id_columns and text in (None, "null") else _object_in(text)
            seconds = seconds_in(timestamp if (own := value.get("timestamp")) is None else own)
            columns = {"id": event_id, "invocation_id": invocation_id, "timestamp": seconds}
            if has_id_columns and value | columns != value:
                text = json.dumps(value | columns)
            # Bytes may have a byte order mark, which `json` takes only in bytes.
            events.append(NewEvent(seconds, text if isinstance(text, str) else json.dumps(value)))
    return events


def _import_session(
    run: ImportRun, database: SourceDatabase, sessions: AdkSessions, row: Any
) -> None:
    names, (state_text, created, updated) = Names(*row[:3]), row[3:]
    with errors_at(f"{database.name}, session {names.session_id!r}"):
        state, stored = _object_in(state_text), sessions.load(names)
        events = _events_of(run, database, names)
        write = sessions.create(
            names,
            ({}, {}, state),
            seconds_in(created),
            events=events,
            updated=seconds_in(updated),
            written=microseconds_in(updated),
            replacing=stored.record.revision if stored else None,
        )
    is_new, is_different = not stored or len(events) > len(stored.events), False
    if stored:
        values = [json_in(event.json) for event in events]
        is_different = run.logs_differ([*map(json_in, stored.events)], values)
        if len(stored.events) == len(events):
            is_different |= not run.is_same_json(sessions.states(*names)[-1], state)
    if run.accept("ADK session", "/".join(names), is_new=is_new, is_different=is_different):
        run.write(write)


def _import_shared(
    run: ImportRun, sessions: AdkSessions, where: str, names: Sequence[str], text: Any
) -> None:
    """Keys that the store lacks are added, and its other keys stay."""
    with errors_at(where):
        state, stored = _object_in(text), sessions.states(*names)[-1]
        run.db.codec.pack_fields(state, "state")
    new = {key: value for key, value in state.items() if key not in stored}
    is_same = all(run.is_same_json(stored[key], state[key]) for key in state.keys() - new)
    if state:
        run.accept("ADK shared state", "/".join(names), is_new=bool(new), is_different=not is_same)
    if change := state if run.policy is Policy.OVERWRITE and not is_same else new:
        run.write(sessions.update_shared(names, change))

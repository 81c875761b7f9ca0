"""The database of the OpenAI Agents SDK's `SQLiteSession`."""

from __future__ import annotations

import time
from typing import Any

from lmstore.extension.import_run import ImportRun, UnreadableError, errors_at
from lmstore.extension.importer import Importer
from lmstore.extension.source_database import (
    Columns,
    SourceDatabase,
    json_in,
    microseconds_in,
    quoted,
)
from lmstore.integrations.openai_agents._layout import AgentSessions

_ITEM_COLUMNS = "id", "session_id", "message_data", "created_at"
_SESSION_COLUMNS = "session_id", "created_at", "updated_at"
# An AdvancedSQLiteSession lists the items of each branch in this table.
_STRUCTURE = "message_structure"
_STRUCTURE_COLUMNS = "session_id", "message_id", "branch_id", "sequence_number"


class AgentsImporter(Importer):
    layout = AgentSessions

    def recognizes(self, database: SourceDatabase) -> bool:
        return bool(_item_tables(database))

    def count(self, database: SourceDatabase) -> int:
        queries = (
            f"SELECT count(DISTINCT session_id) FROM {quoted(t)}" for t in _item_tables(database)
        )
        return sum(next(database.rows(query))[0] for query in queries)

    def known_columns(self, database: SourceDatabase) -> Columns:
        known = {}
        for table in _item_tables(database):
            known[table] = set(_ITEM_COLUMNS)
            if session_table := _session_table(database, table):
                known[session_table] = set(_SESSION_COLUMNS)
            if _has_structure(database, table):  # Its other columns are derived from the items.
                known[_STRUCTURE] = database.columns[_STRUCTURE]
        return known

    def read(self, run: ImportRun, database: SourceDatabase) -> None:
        sessions = AgentSessions(run.key_space("openai-agents"))
        tables_of: dict[str, str] = {}
        tables = _item_tables(database)
        for table in tables:
            ids = f"SELECT DISTINCT session_id FROM {quoted(table)}"
            for (session_id,) in database.rows(ids):
                with run.skipping("Agents session"):
                    if len(tables) > 1 and tables_of.setdefault(session_id, table) != table:
                        raise UnreadableError(
                            f"{database.name}: session {session_id!r} is in both "
                            f"{tables_of[session_id]!r} and {table!r}"
                        )
                    _import_session(run, database, sessions, table, session_id)
                run.advance(1)
            if session_table := _session_table(database, table):
                for (empty,) in database.rows(
                    f"SELECT session_id FROM {quoted(session_table)} EXCEPT {ids}"
                ):
                    run.leave_out(f"{database.name}, session {empty!r}", "it has no items")


def _item_tables(database: SourceDatabase) -> list[str]:
    """An application chooses the tables' names."""
    return [table for table in database.columns if database.has(table, *_ITEM_COLUMNS)]


def _table_referred_to(database: SourceDatabase, table: str, column: str) -> str | None:
    """Return the table that a column's foreign key names. SQLite ignores its case."""
    query = 'SELECT "table" FROM pragma_foreign_key_list(?) WHERE "from" = ?'
    names = {name.lower() for (name,) in database.rows(query, table, column)}
    return next((name for name in database.columns if name.lower() in names), None)


def _session_table(database: SourceDatabase, item_table: str) -> str | None:
    table = _table_referred_to(database, item_table, "session_id")
    return table if table and database.has(table, *_SESSION_COLUMNS) else None


def _has_structure(database: SourceDatabase, item_table: str) -> bool:
    if not database.has(_STRUCTURE, *_STRUCTURE_COLUMNS):
        return False
    return _table_referred_to(database, _STRUCTURE, "message_id") in (item_table, None)


def _rows_of(run: ImportRun, database: SourceDatabase, table: str, session_id: str) -> list[Any]:
    """Return the rows that the SDK's `get_items` would read, in its order."""
    query = (
        f"SELECT id, message_data, created_at FROM {quoted(table)} WHERE session_id = ? ORDER BY id"
    )
    rows = list(database.rows(query, session_id))
    if not _has_structure(database, table):
        return rows
    where = f"{database.name}, session {session_id!r}"
    branches: dict[str, list[int]] = {}
    for branch, row_id in database.rows(
        f"SELECT branch_id, message_id FROM {_STRUCTURE} WHERE session_id = ? "
        "ORDER BY sequence_number",
        session_id,
    ):
        branches.setdefault(branch, []).append(row_id)
    is_advanced = branches or any(
        any(database.rows(f"SELECT 1 FROM {other} WHERE session_id = ? LIMIT 1", session_id))
        for other in ("branch_reservations", "session_clear_generations", "turn_usage")
        if database.has(other, "session_id")
    )
    if not is_advanced:
        run.note(f"{where} has no branch, so all its rows are read, as a plain SQLiteSession does")
        return rows
    by_id = {row[0]: row for row in rows}
    for row_id in sorted(set(by_id).difference(*branches.values())):
        run.leave_out(f"{where}, row {row_id}", "no branch of the AdvancedSQLiteSession lists it")
    main = branches.pop("main", [])
    for branch in branches:
        complaint = "an LMStoreSession has no branches, and takes only 'main'"
        run.skip("Agents branch", UnreadableError(f"{where}, branch {branch!r}: {complaint}"))
    return [by_id[row_id] for row_id in main if row_id in by_id]


def _session_times(database: SourceDatabase, table: str, session_id: str) -> list[int]:
    if not (session_table := _session_table(database, table)):
        return []
    query = f"SELECT created_at, updated_at FROM {quoted(session_table)} WHERE session_id = ?"
    return list(filter(None, map(microseconds_in, next(database.rows(query, session_id), ()))))


def _import_session(
    run: ImportRun, database: SourceDatabase, sessions: AgentSessions, table: str, session_id: str
) -> None:
    with errors_at(session := f"{database.name}, session {session_id!r}"):
        stored = sessions.load(session_id)
    timed = []
    for row_id, text, created in _rows_of(run, database, table, session_id):
        where = f"{database.name}, table {table!r}, row {row_id}"
        with run.reading("Agents item", where):
            if (item := json_in(text)) is None:
                run.leave_out(where, "it is null, which the SDK does not return")
                continue
            run.db.codec.pack(item, "item")  # An item that cannot be stored fails alone.
            if (moment := microseconds_in(created)) is None:
                run.note(f"{where}: {created!r} is not a time, so the import's time is used")
                moment = time.time_ns() // 1000
            timed.append((moment, item))
    if not timed:
        return
    item_times, items = zip(*timed, strict=True)
    times = [*item_times, *_session_times(database, table, session_id)]
    with errors_at(session):
        revision = stored.record.revision if stored else None
        write = sessions.restore(
            session_id, timed, created=min(times), written=max(times), replacing=revision
        )
    known = stored.items if stored else []
    is_new, is_different = len(items) > len(known), run.logs_differ(known, items)
    if run.accept("Agents session", session_id, is_new=is_new, is_different=is_different):
        run.write(write)

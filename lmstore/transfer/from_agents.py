"""The database of the OpenAI Agents SDK's `SQLiteSession`."""

from __future__ import annotations

from lmstore.batch import Collections
from lmstore.codec.keys import Space
from lmstore.integrations._stored.openai_agents import AgentSessions
from lmstore.transfer.job import Job, Standing
from lmstore.transfer.sources import SourceError, blaming
from lmstore.transfer.sqlite import Database, json_in, microseconds_in, quoted

_ITEM_COLUMNS = "id", "session_id", "message_data", "created_at"


def _item_tables(database: Database) -> list[str]:
    """An application chooses the tables' names."""
    return [table for table in database.columns if database.has(table, *_ITEM_COLUMNS)]


def recognizes(database: Database) -> bool:
    return bool(_item_tables(database))


def count(database: Database) -> int:
    queries = (
        f"SELECT count(DISTINCT session_id) FROM {quoted(t)}" for t in _item_tables(database)
    )
    return sum(next(database.rows(query))[0] for query in queries)


def run(job: Job, database: Database) -> None:
    if database.has("message_structure", "branch_id") and any(
        database.rows("SELECT 1 FROM message_structure WHERE branch_id != 'main' LIMIT 1")
    ):
        raise SourceError(
            f"{database.name} has the branches of an AdvancedSQLiteSession, "
            "which would run together in an LMStoreSession"
        )
    sessions = AgentSessions(Collections.of(job.backend, Space.OPENAI_AGENTS))
    tables_of: dict[str, str] = {}
    tables = _item_tables(database)
    for table in tables:
        for (session_id,) in database.rows(f"SELECT DISTINCT session_id FROM {quoted(table)}"):
            if len(tables) > 1 and tables_of.setdefault(session_id, table) != table:
                raise SourceError(
                    f"{database.name}: session {session_id!r} is in both "
                    f"{tables_of[session_id]!r} and {table!r}"
                )
            with blaming(f"{database.name}, session {session_id!r}"):
                _import_session(job, database, sessions, table, session_id)
            job.advance(1)


def _import_session(
    job: Job, database: Database, sessions: AgentSessions, table: str, session_id: str
) -> None:
    query = (
        f"SELECT id, message_data, created_at FROM {quoted(table)} WHERE session_id = ? ORDER BY id"
    )
    timed = []
    for row_id, text, created in database.rows(query, session_id):
        with blaming(f"{database.name}, table {table!r}, row {row_id}"):
            if (item := json_in(text)) is not None:
                timed.append((microseconds_in(created), item))
    if not timed:
        return
    times, items = zip(*timed, strict=True)
    stored = sessions.load(session_id)
    standing = job.standing_of_log(stored.items, items) if stored else Standing.NEW
    if job.admits("Agents session", session_id, standing):
        revision = stored.head.revision if stored else None
        job.write(
            sessions.restore(
                session_id, timed, created=min(times), written=max(times), replacing=revision
            )
        )

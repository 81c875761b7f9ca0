"""Hands a SQLite or PostgreSQL database to the importers that know its tables."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from lmstore.engines import SERVER_SCHEMES, shown
from lmstore.extension.extras import needs_extra
from lmstore.extension.import_run import ImportRun, SourceError
from lmstore.extension.source_database import Columns, SourceDatabase
from lmstore.transfer.source import IMPORTERS, ImportSource

if TYPE_CHECKING:
    from lmstore.engines.postgres.foreign import ForeignSnapshot

_TABLES = """
    pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
    AND relkind IN ('r', 'p') AND NOT relispartition AND nspname <> 'pg_catalog'
"""
_VISIBLE_COLUMNS = f"""
    SELECT relname, attname FROM {_TABLES} JOIN pg_attribute ON attrelid = pg_class.oid
    WHERE pg_table_is_visible(pg_class.oid) AND attnum > 0 AND NOT attisdropped ORDER BY 1
"""
_SCHEMAS_WITH = f"SELECT nspname FROM {_TABLES} WHERE relname = ? ORDER BY 1"


class _PostgresDatabase(SourceDatabase):
    def __init__(self, name: str, snapshot: ForeignSnapshot) -> None:
        self.name, self._snapshot, self.columns = name, snapshot, {}
        for table, column in self.rows(_VISIBLE_COLUMNS):
            self.columns.setdefault(table, set()).add(column)

    def rows(self, query: str, *parameters: Any) -> Iterator[Any]:
        return self._snapshot.rows(query.replace("?", "%s") if parameters else query, parameters)

    def scan(self, query: str) -> Iterator[Any]:
        return self._snapshot.scan(query)

    def advice(self) -> str:
        """Say what a user may have meant, if no importer knows the tables in view."""
        advice = ""
        if "checkpoints" not in self.columns and (
            schemas := self._schemas_with("checkpoint_blobs")
        ):
            advice += f". A PostgresSaver's are in the schema {schemas}: add ?schema= to the URL"
        if schemas := self._schemas_with("lmstore_format"):
            advice += f". The schema {schemas} is a store: for that, use `lmstore copy`"
        return advice

    def _schemas_with(self, table: str) -> str:
        return " or ".join(repr(schema) for (schema,) in self.rows(_SCHEMAS_WITH, table))


@contextmanager
def open_postgres(text: str) -> Iterator[SourceDatabase]:
    from lmstore.engines.postgres.url import parse_url

    if text.partition("://")[0] not in SERVER_SCHEMES:
        raise SourceError(f"cannot import {shown(text)}: a URL must start with postgresql://")
    url = parse_url(text)
    with needs_extra("postgres"):
        from lmstore.engines.postgres.foreign import open_foreign
    with open_foreign(url) as snapshot:
        yield _PostgresDatabase(url.shown, snapshot)


def _name_unread(run: ImportRun, database: SourceDatabase, known: Columns) -> None:
    why = "this import does not read that table"
    for table, columns in database.columns.items():
        where = f"{database.name}, table {table!r}"
        if table in known:
            for column in sorted(columns - known[table]):
                if database.count(table, column):
                    run.leave_out(f"{where}, column {column!r}", "lmstore has no place for it")
        elif isinstance(database, _PostgresDatabase):
            run.leave_out(where, why)  # It is not counted, since the role may not read it.
        elif not table.startswith("sqlite_") and (rows := database.count(table)):
            run.leave_out(f"{where} (rows: {rows:,})", why)


def database_source(database: SourceDatabase, format: str | None) -> ImportSource:
    """One database can serve several frameworks, and then all of it is imported."""
    is_postgres = isinstance(database, _PostgresDatabase)
    able = [name for name, each in IMPORTERS.items() if each.reads_postgres or not is_postgres]
    if not (wanted := [name for name in able if format in (None, name)]):
        system = "PostgreSQL" if is_postgres else "SQLite"
        raise SourceError(f"{database.name} is a {system} database, not --format {format}")
    if not (found := [IMPORTERS[name] for name in wanted if IMPORTERS[name].recognizes(database)]):
        raise SourceError(
            f"{database.name} has none of the tables of {' or '.join(wanted)}. "
            f"Its tables are: {', '.join(database.columns) or 'none'}"
            + (database.advice() if isinstance(database, _PostgresDatabase) else "")
        )

    def read(run: ImportRun) -> None:
        known: Columns = {}
        for framework in found:
            framework.read(run, database)
            known |= framework.known_columns(database)
        _name_unread(run, database, known)

    return ImportSource(read, sum(framework.count(database) for framework in found))

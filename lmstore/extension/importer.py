"""What an integration tells `lmstore import` and `lmstore copy` about its framework."""

from __future__ import annotations

from typing import Protocol

from lmstore.extension.import_run import ImportRun
from lmstore.extension.logs import Logs
from lmstore.extension.sqlite_file import Columns, SqliteFile


class Importer(Protocol):
    """Reads a framework's SQLite database, without importing the framework.

    An integration subclasses this, and names the class in its entry of the registry of kinds.
    """

    # What to tell a user who gives the URL of the framework's own database server.
    server_advice: str = ""
    # The layout of its sessions, if they are logs: an import keeps or replaces each log whole.
    layout: type[Logs] | None = None

    def recognizes(self, database: SqliteFile) -> bool:
        """Return whether the database has the framework's tables."""

    def count(self, database: SqliteFile) -> int:
        """Return how far `read` advances the progress bar."""

    def known_columns(self, database: SqliteFile) -> Columns:
        """Return the columns that `read` covers. The import reports data in any others."""

    def read(self, run: ImportRun, database: SqliteFile) -> None:
        """Compare each session with the store, and give `run` the writes that it accepts."""

    def describe_unread(self, database: SqliteFile, table: str) -> str | None:
        """Say what a table holds, if it is one of the framework's that `read` leaves out."""
        return None

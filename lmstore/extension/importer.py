"""What an integration tells `lmstore import` and `lmstore copy` about its framework."""

from __future__ import annotations

from typing import Protocol

from lmstore.extension.import_run import ImportRun
from lmstore.extension.logs import Logs
from lmstore.extension.source_database import Columns, SourceDatabase


class Importer(Protocol):
    """Reads a framework's own database, without importing the framework.

    An integration subclasses this, and names the class in its entry of the registry of kinds.
    """

    # Whether it is also given a database on PostgreSQL, and not only SQLite's files.
    reads_postgres: bool = False
    # The layout of its sessions, if they are logs: an import keeps or replaces each log whole.
    layout: type[Logs] | None = None

    def recognizes(self, database: SourceDatabase) -> bool:
        """Return whether the database has the framework's tables."""

    def count(self, database: SourceDatabase) -> int:
        """Return how far `read` advances the progress bar."""

    def known_columns(self, database: SourceDatabase) -> Columns:
        """Return the columns that `read` covers. The import reports data in any others."""

    def read(self, run: ImportRun, database: SourceDatabase) -> None:
        """Compare each session with the store, and give `run` the writes that it accepts."""

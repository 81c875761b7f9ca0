"""Reading a SQLite database without changing it, or anything in its folder."""

from __future__ import annotations

import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from lmstore.extension.import_run import SourceError
from lmstore.extension.source_database import SourceDatabase

MAGIC = b"SQLite format 3\0"
_WAL_MODE_AT = 18


def _text_or_bytes(cell: bytes) -> str | bytes:
    """Keep text that is not UTF-8 as bytes, so that its row fails and not the whole query."""
    try:
        return cell.decode()
    except UnicodeDecodeError:
        return cell


class SqliteFile(SourceDatabase):
    """One snapshot of a database. `unlocked` is its path if SQLite reads it without a lock.

    Such a file could change during the import, so `rows` checks its size and time at each row.
    """

    def __init__(self, name: str, connection: sqlite3.Connection, unlocked: Path | None) -> None:
        self.name = name
        self._connection = connection
        self._unlocked = unlocked
        self._stamp = self._current_stamp()
        connection.text_factory = _text_or_bytes
        connection.execute("BEGIN")
        self.columns = {}
        for table, column in connection.execute(
            "SELECT t.name, c.name FROM sqlite_master AS t, pragma_table_info(t.name) AS c "
            "WHERE t.type = 'table' AND t.sql NOT LIKE 'CREATE VIRTUAL%'"
        ):
            self.columns.setdefault(table, set()).add(column)

    def _current_stamp(self) -> tuple[int, int] | None:
        status = self._unlocked.stat() if self._unlocked else None
        return status and (status.st_mtime_ns, status.st_size)

    def rows(self, query: str, *parameters: Any) -> Iterator[Any]:
        for row in self._connection.execute(query, parameters):
            if self._current_stamp() != self._stamp:
                raise SourceError(f"{self.name} was written to while it was read: import it again")
            yield row


@contextmanager
def open_sqlite(name: str) -> Iterator[SqliteFile]:
    """Open a database without creating or rewriting `-wal` and `-shm`, as `mode=ro` alone does."""
    path, unlocked = Path(os.path.realpath(name)), None
    with path.open("rb") as file:
        is_in_wal_mode = file.read(_WAL_MODE_AT + 1)[_WAL_MODE_AT:] == b"\2"
    with ExitStack() as stack:
        if not is_in_wal_mode:
            options = "mode=ro"
        elif not os.path.exists(f"{path}-wal"):
            # No process has it open, and taking a lock would create those files.
            options, unlocked = "immutable=1", path
        elif os.path.exists(f"{path}-shm"):
            options = "mode=ro&readonly_shm=1"
        else:
            copy = Path(stack.enter_context(tempfile.TemporaryDirectory()), "copy")
            for suffix in "", "-wal":
                shutil.copyfile(f"{path}{suffix}", f"{copy}{suffix}")
            options, path = "mode=ro", copy
        try:
            connection = sqlite3.connect(f"{path.as_uri()}?{options}", uri=True, timeout=30)
            yield SqliteFile(name, stack.enter_context(closing(connection)), unlocked)
        except sqlite3.Error as error:
            raise SourceError(f"{name}: SQLite cannot read it: {error}") from None

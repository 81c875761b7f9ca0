"""The tables of LangGraph's `SqliteSaver` and `PostgresSaver`, and an import's queries on them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from lmstore.extension.source_database import Columns, SourceDatabase
from lmstore.integrations.langgraph._layout import CheckpointKey

THREADS = "SELECT thread_id FROM {checkpoints} GROUP BY thread_id ORDER BY max(checkpoint_id)"
_PLACE = "thread_id, checkpoint_ns, checkpoint_id"
PLACES = f"SELECT {_PLACE} FROM {{checkpoints}} WHERE thread_id = ? ORDER BY checkpoint_id"
_AT_PLACE = "WHERE thread_id = ? AND checkpoint_ns = ? AND checkpoint_id = ?"
CHECKPOINT = (
    f"SELECT parent_checkpoint_id, type, checkpoint, metadata FROM {{checkpoints}} {_AT_PLACE}"
)
WRITES = f"""
    SELECT task_id, task_path, idx, channel, type, value FROM {{writes}} {_AT_PLACE} ORDER BY 1, 3
"""
WITHOUT_CHECKPOINT = f"SELECT {_PLACE} FROM {{writes}} EXCEPT SELECT {_PLACE} FROM {{checkpoints}}"

# `PostgresSaver` keeps each value other than a scalar in a row of its own, under its version.
BLOBS = """
    SELECT channel, type, blob FROM jsonb_each_text(?::jsonb) JOIN checkpoint_blobs
    ON channel = key AND version = value WHERE thread_id = ? AND checkpoint_ns = ? ORDER BY 1
"""
SENDS_CHANNEL = "__pregel_tasks"
SENDS = f"""
    SELECT type, value FROM {{writes}} {_AT_PLACE} AND channel = '{SENDS_CHANNEL}'
    ORDER BY task_path, task_id, idx
"""
_POSTGRES_TABLES = {
    "checkpoint_blobs": {"thread_id", "checkpoint_ns", "channel", "version", "type", "blob"},
    "checkpoint_migrations": {"v"},
}

# The columns of each table, with the SQL that stands in for one that an older release lacks.
_COLUMNS = {
    "checkpoints": {"parent_checkpoint_id": "NULL", "checkpoint": "NULL", "metadata": "NULL"},
    "writes": {"task_id": "''", "task_path": "''", "idx": "0", "channel": "''", "value": "NULL"},
}
_COMMON_COLUMNS = {
    "thread_id": "''",
    "checkpoint_ns": "''",
    "checkpoint_id": "''",
    "type": "'json'",
}
# What LangGraph 0.1 and earlier called two of them, and what `PostgresSaver` calls a third.
_OTHER_NAMES = {"checkpoint_id": "thread_ts", "parent_checkpoint_id": "parent_ts", "value": "blob"}


class SourceTables:
    """The saver's tables under today's column names, whichever release made them."""

    def __init__(self, database: SourceDatabase) -> None:
        self.database = database
        self.has_blobs = database.has("checkpoint_blobs", *_POSTGRES_TABLES["checkpoint_blobs"])
        writes = "checkpoint_writes" if self.has_blobs else "writes"
        self._names = {"checkpoints": "checkpoints", "writes": writes}
        self._selects = {table: self._select(table) for table in _COLUMNS}

    def _select(self, table: str) -> str:
        present, columns = self.database.columns.get(self._names[table], set()), []
        for name, stand_in in (_COMMON_COLUMNS | _COLUMNS[table]).items():
            found = (each for each in (name, _OTHER_NAMES.get(name)) if each in present)
            columns.append(f"{next(found, stand_in)} AS {name}")
        source = f"FROM {self._names[table]}" if "thread_id" in present else "WHERE 0 = 1"
        return f"(SELECT {', '.join(columns)} {source}) AS {table}"

    def rows(self, query: str, *parameters: Any) -> Iterator[Any]:
        return self.database.rows(query.format_map(self._selects), *parameters)

    def where(self, place: CheckpointKey) -> str:
        name = self.database.name
        return f"{name}, thread {place.thread_id!r}, checkpoint {place.checkpoint_id!r}"

    def known_columns(self) -> Columns:
        return _POSTGRES_TABLES | {
            name: {*_COMMON_COLUMNS, *_COLUMNS[table], *_OTHER_NAMES.values()}
            for table, name in self._names.items()
            if self.database.has(name, "thread_id")
        }

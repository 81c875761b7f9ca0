"""What `migrate` needs to know and LangGraph's interface does not tell, read from a saver's tables.

The interface lists threads and checkpoints only along with their values, which `PostgresSaver`
fetches in one piece. And it gives a pending write without its task's path and its index, which set
the order in which a delta channel replays its writes.
"""

from __future__ import annotations

import asyncio
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.checkpoint.memory import InMemorySaver

from lmstore.integrations.langgraph import _reading as reading
from lmstore.integrations.langgraph._layout import CheckpointKey, id_prefix
from lmstore.integrations.langgraph._saver import LMStoreSaver
from lmstore.integrations.langgraph._translation import config_of

_AT_KEY = "WHERE thread_id = ? AND checkpoint_ns = ? AND checkpoint_id = ?"


class WritePosition(NamedTuple):
    task_id: str
    channel: str
    idx: int
    task_path: str


def thread_ids(saver: BaseCheckpointSaver[Any]) -> Iterable[str]:
    if isinstance(saver, LMStoreSaver):
        return saver._threads.ids()
    if _database_of(saver):
        rows = _select(saver, "SELECT DISTINCT thread_id FROM checkpoints")
        return [row["thread_id"] for row in rows]
    return dict.fromkeys(found.config["configurable"]["thread_id"] for found in saver.list(None))


def checkpoints_of(saver: BaseCheckpointSaver[Any], thread_id: str) -> Iterable[CheckpointTuple]:
    """Load a thread's checkpoints one at a time, since each may hold the whole conversation."""
    if _database_of(saver) != "postgres":
        return saver.list({"configurable": {"thread_id": thread_id}})
    query = "SELECT checkpoint_ns, checkpoint_id FROM checkpoints WHERE thread_id = ?"
    rows = _select(saver, query, [thread_id])
    return filter(None, (saver.get_tuple(config_of(thread_id, *row.values())) for row in rows))


def write_positions(saver: BaseCheckpointSaver[Any], key: CheckpointKey) -> list[WritePosition]:
    """Return the position of each pending write, or none if the saver is of an unknown class."""
    if isinstance(saver, LMStoreSaver):
        place = key.thread_id, id_prefix(key.namespace), key.checkpoint_id
        return [
            WritePosition(task.id, write.channel, write.idx, write.task_path)
            for task in reading.fetch(saver._threads, *place, reading.tasks_of) or ()
            for write in task.writes
        ]
    if isinstance(saver, InMemorySaver):
        stored = saver.writes.get(key, {}).items()
        return [
            WritePosition(id, channel, idx, path) for (id, idx), (_, channel, _, path) in stored
        ]
    if database := _database_of(saver):
        table = "writes" if database == "sqlite" else "checkpoint_writes"
        return [  # An older release's table has no `task_path`.
            WritePosition(row["task_id"], row["channel"], row["idx"], row.get("task_path", ""))
            for row in _select(saver, f"SELECT * FROM {table} {_AT_KEY}", tuple(key))
        ]
    return []


def _database_of(saver: BaseCheckpointSaver[Any]) -> Literal["sqlite", "postgres"] | None:
    """Return which of LangGraph's SQL savers this is, or None if `_select` cannot be used on it.

    It is told by the module of its `list`, since neither package need be installed, and a subclass
    with a `list` of its own may rename the threads or the tables.
    """
    module = type(saver).list.__module__.removesuffix(".aio")
    if module == "langgraph.checkpoint.postgres" and hasattr(saver, "_cursor"):
        return "postgres"
    return "sqlite" if module == "langgraph.checkpoint.sqlite" else None


def _select(saver: Any, query: str, parameters: Sequence[str] = ()) -> list[dict[str, Any]]:
    """Run a query through the saver's own connection, or its pool."""
    is_postgres = _database_of(saver) == "postgres"
    query = query.replace("?", "%s") if is_postgres else query

    def named(cursor: Any, rows: list[Any]) -> list[dict[str, Any]]:
        names = [column[0] for column in cursor.description]
        return rows if is_postgres else [dict(zip(names, row, strict=True)) for row in rows]

    async def select() -> list[dict[str, Any]]:
        if not is_postgres:
            await saver.setup()  # As its own reads do. This also opens its connection.
        async with saver._cursor() if is_postgres else saver.conn.cursor() as cursor:
            await cursor.execute(query, parameters)
            return named(cursor, await cursor.fetchall())

    if hasattr(saver, "loop"):
        return asyncio.run_coroutine_threadsafe(select(), saver.loop).result()
    with saver._cursor() if is_postgres else saver.cursor(transaction=False) as cursor:
        cursor.execute(query, parameters)
        return named(cursor, cursor.fetchall())

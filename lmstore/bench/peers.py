"""The stores that lmstore is compared with, as savers. All flush every write, as lmstore does."""

from __future__ import annotations

import json
import sqlite3
import threading
from itertools import takewhile
from pathlib import Path
from typing import Any

import lmdb
import msgpack

from lmstore.bench.savers import Saver, State
from lmstore.bench.workloads import Step
from lmstore.util.platform import flush_file, sync_directory

MAP_SIZE = 2**36
BUSY_SECONDS = 120  # SQLite's default of 5 can run out while other processes write.
# FULL is the usual default, but a build may choose less. On macOS, LMDB too asks for a full flush.
FLUSH_EVERY_COMMIT = "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA fullfsync=ON;"


class LangGraphCalls:
    """Builds the arguments that a graph passes to its saver, with plain dict messages."""

    def __init__(self) -> None:
        from langgraph.checkpoint.base import empty_checkpoint

        self.empty_checkpoint = empty_checkpoint
        self.newest: dict[str, str] = {}

    def config(self, session_id: str, **more: Any) -> Any:
        return {"configurable": {"thread_id": session_id, "checkpoint_ns": "", **more}}

    def put_arguments(self, step: Step) -> tuple[Any, Any, Any, Any]:
        checkpoint = self.empty_checkpoint()
        checkpoint["channel_values"] = {"messages": step.messages, "data": step.data}
        config = self.config(step.session_id, checkpoint_id=self.newest.get(step.session_id))
        self.newest[step.session_id] = checkpoint["id"]
        return config, checkpoint, {}, {}


class LangGraphSaver(Saver):
    saver: Any
    calls: LangGraphCalls

    def put(self, step: Step) -> None:
        self.saver.put(*self.calls.put_arguments(step))

    def get(self, session_id: str) -> State:
        values = self.saver.get(self.calls.config(session_id))["channel_values"]
        return values["messages"], values["data"]


class LangGraphSqlite(LangGraphSaver):
    def __init__(self, folder: Path) -> None:
        from langgraph.checkpoint.sqlite import SqliteSaver

        self.calls = LangGraphCalls()
        self.saver = SqliteSaver(connect_sqlite(folder))
        self.saver.setup()

    def close(self) -> None:
        self.saver.conn.close()


class LangGraphLmdb(LangGraphSaver):
    def __init__(self, folder: Path) -> None:
        from langgraph_checkpoint_lmdb import LMDBSaver

        self.calls = LangGraphCalls()
        self.saver = LMDBSaver(lmdb.open(str(folder), map_size=MAP_SIZE, max_dbs=2))

    def close(self) -> None:
        self.saver.env.close()


class StepKeys:
    """Keys that sort by session, then by step."""

    def __init__(self) -> None:
        self.counts: dict[str, int] = {}

    def count(self, session_id: str) -> int:
        count = self.counts[session_id] = self.counts.get(session_id, 0) + 1
        return count

    def next(self, session_id: str) -> bytes:
        return b"%s:%08d" % (session_id.encode(), self.count(session_id))

    @staticmethod
    def bounds(session_id: str) -> tuple[bytes, bytes]:
        return f"{session_id}:".encode(), f"{session_id};".encode()


class ReusedPacker(threading.local):
    def __init__(self) -> None:
        self.pack = msgpack.Packer().pack


class RocksDb(Saver):
    def __init__(self, folder: Path) -> None:
        self.db, self.keys, self.packer = open_rocksdb(folder), StepKeys(), ReusedPacker()

    def put(self, step: Step) -> None:
        self.db[self.keys.next(step.session_id)] = self.packer.pack((step.messages, step.data))

    def get(self, session_id: str) -> State:
        cursor = self.db.iter()
        cursor.seek_for_prev(StepKeys.bounds(session_id)[1])
        messages, data = msgpack.unpackb(cursor.value())
        return messages, data

    def close(self) -> None:
        self.db.close()


class BareLmdb(Saver):
    def __init__(self, folder: Path) -> None:
        self.env = lmdb.open(str(folder), map_size=MAP_SIZE)
        self.keys, self.packer = StepKeys(), ReusedPacker()

    def put(self, step: Step) -> None:
        self.commit(step.session_id, (step.messages, step.data))

    def commit(self, session_id: str, value: object) -> None:
        key, packed = self.keys.next(session_id), self.packer.pack(value)
        with self.env.begin(write=True) as txn:
            txn.put(key, packed)

    def get(self, session_id: str) -> State:
        with self.env.begin(buffers=True) as txn:
            cursor = txn.cursor()
            if cursor.set_range(StepKeys.bounds(session_id)[1]):
                cursor.prev()
            else:
                cursor.last()
            messages, data = msgpack.unpackb(cursor.value())
        return messages, data

    def close(self) -> None:
        self.env.close()


class JsonFile(Saver):
    """One file for each session, which keeps no history."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def put(self, step: Step) -> None:
        replace_json(self.folder / f"{step.session_id}.json", (step.messages, step.data))

    def get(self, session_id: str) -> State:
        messages, data = json.loads((self.folder / f"{session_id}.json").read_bytes())
        return messages, data

    def close(self) -> None:
        """No file stays open."""


class SqliteMessages(Saver):
    appends_only = True

    def __init__(self, folder: Path) -> None:
        self.db, self.lock, self.packer = connect_sqlite(folder), threading.Lock(), ReusedPacker()
        self.keys = StepKeys()
        self.db.execute(
            "CREATE TABLE IF NOT EXISTS messages"
            " (session TEXT, position INTEGER, value BLOB, PRIMARY KEY (session, position))"
        )

    def value_of(self, step: Step) -> object:
        return step.messages[-1]

    def put(self, step: Step) -> None:
        position = self.keys.count(step.session_id)
        row = (step.session_id, position, self.packer.pack(self.value_of(step)))
        with self.lock, self.db:
            self.db.execute("INSERT INTO messages VALUES (?, ?, ?)", row)

    def get(self, session_id: str) -> State:
        query = "SELECT value FROM messages WHERE session = ? ORDER BY position"
        return [msgpack.unpackb(value) for (value,) in self.db.execute(query, [session_id])], None

    def close(self) -> None:
        self.db.close()


class SqliteStates(SqliteMessages):
    """A row for each checkpoint, which holds the whole state."""

    appends_only = False

    def value_of(self, step: Step) -> object:
        return step.messages, step.data

    def get(self, session_id: str) -> State:
        query = "SELECT value FROM messages WHERE session = ? ORDER BY position DESC LIMIT 1"
        messages, data = msgpack.unpackb(self.db.execute(query, [session_id]).fetchone()[0])
        return messages, data


class OneFlush(Saver):
    """The limit for any store: one write to a file whose blocks exist already, and one flush."""

    appends_only = True

    def __init__(self, folder: Path) -> None:
        self.path, self.packer = folder / "messages", ReusedPacker()
        is_new = not self.path.exists()
        self.file = self.path.open("w+b" if is_new else "r+b", buffering=0)
        for _ in range(64 if is_new else 0):
            self.file.write(bytes(2**16))
        flush_file(self.file.fileno(), is_data_only=True)
        self.file.seek(0)

    def put(self, step: Step) -> None:
        self.file.write(self.packer.pack((step.session_id, step.messages[-1])))
        flush_file(self.file.fileno(), is_data_only=True)

    def get(self, session_id: str) -> State:
        with self.path.open("rb") as file:
            rows = takewhile(bool, msgpack.Unpacker(file))  # A zero byte ends them.
            return [message for session, message in rows if session == session_id], None

    def close(self) -> None:
        self.file.close()


def connect_sqlite(folder: Path) -> sqlite3.Connection:
    db = sqlite3.connect(folder / "db.sqlite", timeout=BUSY_SECONDS, check_same_thread=False)
    db.executescript(FLUSH_EVERY_COMMIT)
    return db


def open_rocksdb(folder: Path) -> Any:
    import rocksdict

    db = rocksdict.Rdict(str(folder), rocksdict.Options(raw_mode=True))
    durable = rocksdict.WriteOptions()
    durable.sync = True
    db.set_write_options(durable)
    return db


def replace_json(path: Path, value: object) -> None:
    """Write, fsync and rename. The rename is durable once the folder is flushed too."""
    draft = path.with_suffix(".tmp")
    with draft.open("wb") as file:
        file.write(json.dumps(value, separators=(",", ":")).encode())
        file.flush()
        flush_file(file.fileno())
    draft.replace(path)
    sync_directory(str(path.parent))


LIMIT = "one write and one flush"
SQLITE_SAVER = "SqliteSaver"
SQLITE_MESSAGES = "SQLite, row per message"
PEERS: dict[str, type[Saver]] = {
    SQLITE_SAVER: LangGraphSqlite,
    "langgraph-checkpoint-lmdb": LangGraphLmdb,
    "RocksDB": RocksDb,
    "bare LMDB, whole state": BareLmdb,
    "JSON file, no history": JsonFile,
    "SQLite, whole state": SqliteStates,
    SQLITE_MESSAGES: SqliteMessages,
}

"""The tables of LangGraph's `SqliteStore`, and the items of its `PostgresStore`."""

from __future__ import annotations

import struct
from math import hypot, isfinite
from typing import Any

from lmstore.extension.import_run import ImportRun, errors_at
from lmstore.extension.importer import Importer
from lmstore.extension.rows import entries
from lmstore.extension.source_database import Columns, SourceDatabase, json_in, microseconds_in
from lmstore.extension.sqlite_file import SqliteFile
from lmstore.extension.toolkit import Snapshot, Transaction, Write
from lmstore.integrations.langgraph._store_layout import (
    ITEM,
    MICROSECONDS_A_MINUTE,
    TTL,
    Memories,
    Memory,
    Vectors,
    path_of,
)

_NOUN = "LangGraph store item"
_ITEM_COLUMNS = "prefix", "key", "value", "updated_at"
_TTL_COLUMNS = "ttl_minutes", "expires_at"  # An older release's table lacks these.
_VECTOR_COLUMNS = "prefix", "key", "field_name", "embedding"
_VECTORS = "SELECT embedding FROM store_vectors WHERE prefix = ? AND key = ? ORDER BY field_name"
_FLOAT_SIZE = 4


class StoreImporter(Importer):
    reads_postgres = True

    def recognizes(self, database: SourceDatabase) -> bool:
        return database.has("store", *_ITEM_COLUMNS)

    def count(self, database: SourceDatabase) -> int:
        return database.count("store")

    def known_columns(self, database: SourceDatabase) -> Columns:
        known = {"store": {*_ITEM_COLUMNS, *_TTL_COLUMNS}}
        if isinstance(database, SqliteFile):  # There, as in lmstore, it equals `updated_at`.
            known["store"].add("created_at")
        if _has_vectors(database):
            known["store_vectors"] = {*_VECTOR_COLUMNS, "created_at", "updated_at"}
        return known | {"store_migrations": {"v"}, "vector_migrations": {"v"}}

    def read(self, run: ImportRun, database: SourceDatabase) -> None:
        memories = _TimedMemories(run.key_space("langgraph-store"))
        ttl_columns = _TTL_COLUMNS if database.has("store", *_TTL_COLUMNS) else ("NULL", "NULL")
        for row in database.scan(f"SELECT {', '.join(_ITEM_COLUMNS + ttl_columns)} FROM store"):
            with run.skipping(_NOUN):
                _import_item(run, database, memories, row)
            run.advance(1)


class _TimedMemories(Memories):
    """Reads and sets when an item was put and when its TTL started, by the kind of entry."""

    def times(self, path: bytes) -> dict[bytes, int]:
        def read(snapshot: Snapshot) -> dict[bytes, int]:
            found = {kind: entries.get(snapshot, self._key(kind, path)) for kind in (ITEM, TTL)}
            return {kind: entry.written for kind, entry in found.items() if entry}

        return self.db.read(read)

    def set_times(self, path: bytes, times: dict[bytes, int]) -> Write[None]:
        def apply(txn: Transaction) -> None:
            for kind, written in times.items():
                if entry := entries.get(txn, key := self._key(kind, path)):
                    packed = bytes(entry.read())
                    entries.delete(txn, key)
                    entries.add(txn, [key], [packed], written)

        return entries.write(apply, None, [self._key(ITEM, path)])


def _has_vectors(database: SourceDatabase) -> bool:
    """`PostgresStore`'s table has the same columns, but its embeddings are of pgvector's type."""
    return isinstance(database, SqliteFile) and database.has("store_vectors", *_VECTOR_COLUMNS)


def _unit_vectors(embeddings: list[Any]) -> Vectors | None:
    """Normalize embeddings of float32. A zero vector stays zero, as it does in a put."""
    if not embeddings:
        return None
    sizes = {len(each) if isinstance(each, bytes) else 0 for each in embeddings}
    if len(sizes) > 1 or not (size := min(sizes)) or size % _FLOAT_SIZE:
        raise ValueError("its embeddings are not lists of float32, all of one length")
    layout, units = struct.Struct(f"<{size // _FLOAT_SIZE}f"), []
    for numbers in map(layout.unpack, embeddings):
        if not isfinite(length := hypot(*numbers) or 1):
            raise ValueError("an embedding has a number that is not finite")
        units.append(layout.pack(*(number / length for number in numbers)))
    return Vectors(size // _FLOAT_SIZE, b"".join(units))


def _time_in(cell: Any, column: str) -> int:
    if (microseconds := microseconds_in(cell)) is None:
        raise ValueError(f"its {column} is not a time: {cell!r}")
    return microseconds


def _import_item(
    run: ImportRun, database: SourceDatabase, memories: _TimedMemories, row: Any
) -> None:
    prefix, key, text, updated_at, ttl, expires_at = row
    with errors_at(f"{database.name}, item {key!r} of {prefix!r}"):
        if not (isinstance(prefix, str) and isinstance(key, str)):
            raise ValueError("its prefix or its key is not text")
        if not isinstance(value := json_in(text), dict):
            raise ValueError("its value is not a JSON object")
        times = {ITEM: _time_in(updated_at, "updated_at")}
        if (ttl, expires_at) != (None, None):
            if not isinstance(ttl, int | float):
                raise ValueError(f"its ttl_minutes is not a number: {ttl!r}")
            lifetime = round((ttl := float(ttl)) * MICROSECONDS_A_MINUTE)
            times[TTL] = max(0, _time_in(expires_at, "expires_at") - lifetime)
        found = database.rows(_VECTORS, prefix, key) if _has_vectors(database) else ()
        vectors = _unit_vectors([embedding for (embedding,) in found])
        memory = Memory(tuple(prefix.split(".")), key, value, ttl)
        path = path_of(memory.namespace, key)
        writes = memories.change([(memory, vectors)]), memories.set_times(path, times)
    stored, stored_times = memories.get(memory.namespace, key), memories.times(path)
    is_different = stored is not None and not run.is_same_json(
        [stored.value, stored.ttl], [value, ttl]
    )
    # The source may have put the same value again, or a read there may have restarted its TTL.
    is_new = any(time > stored_times.get(kind, -1) for kind, time in times.items())
    if run.accept(_NOUN, f"{prefix}/{key}", is_new=is_new, is_different=is_different):
        run.write(*writes)

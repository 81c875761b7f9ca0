"""The tables of LangGraph's `SqliteSaver` and `PostgresSaver`.

LangGraph's serializer imports any class that the data names, so the import never runs it. Each
checkpoint is split into its channels' values, which are stored as the same serialized bytes.
"""

from __future__ import annotations

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from lmstore import CorruptError
from lmstore.extension.checkpoint_session import SessionSnapshot, StoredCheckpoint
from lmstore.extension.checkpoints import ExternalSessions
from lmstore.extension.import_run import ImportRun, errors_at
from lmstore.extension.importer import Importer
from lmstore.extension.source_database import Columns, SourceDatabase, json_in, microseconds_in
from lmstore.extension.toolkit import (
    EMPTY_MAP,
    NIL,
    PackedItems,
    Write,
    join_map,
    pack_fields,
    split_maps,
    unpack_fields,
)
from lmstore.integrations.langgraph import _layout as layout
from lmstore.integrations.langgraph import _reading as reading
from lmstore.integrations.langgraph import _writing as writing
from lmstore.integrations.langgraph._finding import threads_in
from lmstore.integrations.langgraph._layout import CheckpointKey, TaskWrite, Typed
from lmstore.integrations.langgraph._values import Encoder

_CHANNEL_VALUES = pack_fields("channel_values")
_EXTENSION_MARKERS = b"\xc7\xc8\xc9\xd4\xd5\xd6\xd7\xd8"
# A message is an extension or a map.
_MESSAGE_MARKERS = _EXTENSION_MARKERS + bytes(range(0x80, 0x90)) + b"\xde\xdf"
_ARRAY_HEADER_SIZES = {**dict.fromkeys(range(0x90, 0xA0), 1), 0xDC: 3, 0xDD: 5}
_DELTA_SNAPSHOT_EXTENSION = 7
_SENDS_AS_A_CHANNEL = 4  # The version of the checkpoint from which its parent need not be read.

_THREADS = "SELECT thread_id FROM {checkpoints} GROUP BY thread_id ORDER BY max(checkpoint_id)"
_PLACE = "thread_id, checkpoint_ns, checkpoint_id"
_PLACES = f"SELECT {_PLACE} FROM {{checkpoints}} WHERE thread_id = ? ORDER BY checkpoint_id"
_AT_PLACE = "WHERE thread_id = ? AND checkpoint_ns = ? AND checkpoint_id = ?"
_CHECKPOINT = (
    f"SELECT parent_checkpoint_id, type, checkpoint, metadata FROM {{checkpoints}} {_AT_PLACE}"
)
_WRITES = f"""
    SELECT task_id, task_path, idx, channel, type, value FROM {{writes}} {_AT_PLACE} ORDER BY 1, 3
"""
_WITHOUT_CHECKPOINT = f"SELECT {_PLACE} FROM {{writes}} EXCEPT SELECT {_PLACE} FROM {{checkpoints}}"

# `PostgresSaver` keeps each value other than a scalar in a row of its own, under its version.
_BLOBS = """
    SELECT channel, type, blob FROM jsonb_each_text(?::jsonb) JOIN checkpoint_blobs
    ON channel = key AND version = value WHERE thread_id = ? AND checkpoint_ns = ? ORDER BY 1
"""
_SENDS_CHANNEL = "__pregel_tasks"
_SENDS = f"""
    SELECT type, value FROM {{writes}} {_AT_PLACE} AND channel = '{_SENDS_CHANNEL}'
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

_Versions = dict[tuple[str, str], dict[str, Any]]  # By namespace and checkpoint id.


@dataclass(slots=True)  # No tuple, which a mistake could pack as an array without an error.
class _Serialized:
    type: str
    content: bytes


class _DeltaSnapshot(NamedTuple):
    value: Any


class _PassThrough:
    """A serializer that returns `_Serialized` values as they are."""

    def dumps_typed(self, obj: Any) -> Typed:
        if isinstance(obj, _Serialized):
            return obj.type, obj.content
        try:
            return "msgpack", pack_fields(obj)
        except (OverflowError, UnicodeEncodeError):  # JSON's ints and strings have no limits.
            return "json", json.dumps(obj).encode()


class _CutEncoder(Encoder):
    """Stores each item of a list that the import has cut as a piece, however long the list is."""

    def _is_worth_cutting(self, value: Any, depth: int) -> bool:
        return type(value) is list and bool(value) and isinstance(value[0], _Serialized)


class _Tables:
    """The saver's tables under today's column names, whichever release made them."""

    def __init__(self, database: SourceDatabase) -> None:
        self.database = database
        self.has_blobs = database.has("checkpoint_blobs", *_POSTGRES_TABLES["checkpoint_blobs"])
        writes = "checkpoint_writes" if self.has_blobs else "writes"
        self.names = {"checkpoints": "checkpoints", "writes": writes}
        self._selects = {table: self._select(table) for table in _COLUMNS}

    def _select(self, table: str) -> str:
        present, columns = self.database.columns.get(self.names[table], set()), []
        for name, stand_in in (_COMMON_COLUMNS | _COLUMNS[table]).items():
            found = (each for each in (name, _OTHER_NAMES.get(name)) if each in present)
            columns.append(f"{next(found, stand_in)} AS {name}")
        source = f"FROM {self.names[table]}" if "thread_id" in present else "WHERE 0 = 1"
        return f"(SELECT {', '.join(columns)} {source}) AS {table}"

    def rows(self, query: str, *parameters: Any) -> Iterator[Any]:
        return self.database.rows(query.format_map(self._selects), *parameters)

    def where(self, place: CheckpointKey) -> str:
        name = self.database.name
        return f"{name}, thread {place.thread_id!r}, checkpoint {place.checkpoint_id!r}"


class LangGraphImporter(Importer):
    reads_postgres = True

    def recognizes(self, database: SourceDatabase) -> bool:
        layouts = ("checkpoint_ns", "checkpoint_id", "type"), ("thread_ts",)
        return any(database.has("checkpoints", "thread_id", "checkpoint", *own) for own in layouts)

    def count(self, database: SourceDatabase) -> int:
        return database.count("checkpoints")

    def known_columns(self, database: SourceDatabase) -> Columns:
        return _POSTGRES_TABLES | {
            name: {*_COMMON_COLUMNS, *_COLUMNS[table], *_OTHER_NAMES.values()}
            for table, name in _Tables(database).names.items()
            if database.has(name, "thread_id")
        }

    def read(self, run: ImportRun, database: SourceDatabase) -> None:
        threads = threads_in(run.key_space("langgraph"))
        tables = _Tables(database)
        for (thread_id,) in tables.rows(_THREADS):
            with run.skipping("LangGraph thread"):
                _import_thread(run, threads, tables, thread_id)
        for row in tables.rows(_WITHOUT_CHECKPOINT):
            run.leave_out(
                f"{tables.where(CheckpointKey(*row))}, pending writes",
                "their checkpoint has no row",
            )


def _cut(packed: bytes) -> Any:
    """Cut a list of messages into its items, as the saver does, so that a step is an append."""
    if packed[0] in _EXTENSION_MARKERS:
        extension = unpack_fields(packed)
        if getattr(extension, "code", None) == _DELTA_SNAPSHOT_EXTENSION:
            return _DeltaSnapshot(_cut(extension.data))
    header_size = _ARRAY_HEADER_SIZES.get(packed[0])
    if header_size and len(packed) > header_size and packed[header_size] in _MESSAGE_MARKERS:
        return [_Serialized("msgpack", item) for item in PackedItems(packed[header_size:])]
    return _Serialized("msgpack", packed)


@contextmanager
def _reading(complaint: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception:  # Damaged bytes can make a decoder raise nearly anything.
        raise ValueError(complaint) from None


def _typed(kind: Any, content: Any) -> Typed:
    """LangGraph 0.1 had no column for the type, and told a pickle by its first byte."""
    content = content.encode() if isinstance(content, str) else content or b""
    if not (isinstance(kind, str) and isinstance(content, bytes)):
        raise ValueError("it has no type, or its value is a number")
    return "pickle" if kind == "json" and content.startswith(b"\x80") else kind, content


def _open_json(content: bytes) -> tuple[dict[str, Any], Typed]:
    """Return a checkpoint's fields, and their serialized form without the channels' values."""
    fields = json.loads(content)
    values = {
        name: _Serialized("json", json.dumps(value).encode())
        for name, value in (fields.pop("channel_values", None) or {}).items()
    }
    # LangGraph makes objects, such as a pending `Send`, of the "lc" dicts in JSON alone.
    text = json.dumps(fields).encode()
    core = ("json", text) if b'"lc"' in text else _PassThrough().dumps_typed(fields)
    return fields | {"channel_values": values}, core


def _open_msgpack(content: bytes) -> tuple[dict[str, Any], Typed]:
    [packed] = split_maps(content)
    channel_map = packed.pop(_CHANNEL_VALUES, NIL)
    [channels] = split_maps(EMPTY_MAP if channel_map == NIL else channel_map)
    fields = {"channel_values": {unpack_fields(name): _cut(channels[name]) for name in channels}}
    for name, value in packed.items():
        with suppress(CorruptError):  # A map with int keys, which is stored all the same.
            fields[unpack_fields(name)] = unpack_fields(value)
    return fields, ("msgpack", join_map(packed))


def _open_whole(kind: Any, content: Any) -> tuple[dict[str, Any], Typed]:
    kind, content = _typed(kind, content)
    if kind not in ("msgpack", "json"):
        raise ValueError(
            f"it is stored as {kind!r}, which only the application's own serializer can read: "
            "use `migrate`, as docs/moving.md shows"
        )
    with _reading(f"it is not a checkpoint in {kind}"):
        return _open_json(content) if kind == "json" else _open_msgpack(content)


def _open_with_blobs(
    tables: _Tables, place: CheckpointKey, parent_id: str | None, text: str
) -> tuple[dict[str, Any], Typed]:
    """Put a checkpoint together as `PostgresSaver` does."""
    with _reading("it is not a checkpoint"):
        fields = json.loads(text)
        values = {**(fields.pop("channel_values", None) or {})}
        versions = {**fields.get("channel_versions", {})}
        has_sends_in_parent = parent_id and fields["v"] < _SENDS_AS_A_CHANNEL
    for channel, kind, blob in tables.rows(_BLOBS, json.dumps(versions), *place[:2]):
        if kind != "empty":
            values[channel] = _value(kind, blob, f"its channel {channel!r} is damaged")
    if has_sends_in_parent and (sends := [*tables.rows(_SENDS, *place[:2], parent_id)]):
        values[_SENDS_CHANNEL] = [_Serialized(*_typed(*send)) for send in sends]
        latest = max(versions.values(), default=f"{1:032}.0")
        fields["channel_versions"] = versions | {_SENDS_CHANNEL: latest}
    return fields | {"channel_values": values}, _PassThrough().dumps_typed(fields)


def _value(kind: Any, content: Any, complaint: str) -> Any:
    kind, content = _typed(kind, content)
    with _reading(complaint):
        return _cut(content) if kind == "msgpack" else _Serialized(kind, content)


def _read_checkpoint(
    run: ImportRun, tables: _Tables, place: CheckpointKey, versions: _Versions | None = None
) -> tuple[str | None, int, writing.CapturedCheckpoint, dict[str, list[TaskWrite]]]:
    """Return a checkpoint's parent's id, its time, its contents, and its writes by task.

    `versions` holds the channels' versions in the checkpoints read so far, and gets this one's.
    """
    [(parent_id, kind, content, metadata_text)] = tables.rows(_CHECKPOINT, *place)
    encoder = _CutEncoder(_PassThrough(), snapshot_class=_DeltaSnapshot)
    if tables.has_blobs:
        checkpoint, core = _open_with_blobs(tables, place, parent_id, content)
    else:
        checkpoint, core = _open_whole(kind, content)
    metadata = {} if metadata_text is None else json_in(metadata_text) or {}
    if not isinstance(metadata, dict):
        raise ValueError("its metadata is not a JSON object")
    changed = []
    if versions is not None and isinstance(own := checkpoint.get("channel_versions"), dict):
        versions[place.namespace, place.checkpoint_id] = own
        before = versions.get((place.namespace, parent_id), {})
        changed = [channel for channel in own if own[channel] != before.get(channel)]
    captured = writing.capture_checkpoint(encoder, checkpoint, metadata, new_versions=changed)
    captured = captured._replace(core=core)
    tasks: dict[str, list[TaskWrite]] = {}
    for task_id, path, idx, channel, kind, value in tables.rows(_WRITES, *place):
        with run.reading("LangGraph write", f"{tables.where(place)}, write {idx!r} of {task_id!r}"):
            cut = _value(kind, value, "it is damaged")
            if not isinstance(idx, int):
                raise ValueError("its index is not a whole number")
            writes = writing.capture_writes(encoder, [(idx, channel, cut)], path or "")
            tasks.setdefault(task_id, []).extend(writes)
    # The checkpoint keeps its own `ts`. `created` is the time that retention uses.
    created = microseconds_in(checkpoint.get("ts"))
    return parent_id, time.time_ns() // 1000 if created is None else created, captured, tasks


def _is_readable(run: ImportRun, tables: _Tables, place: CheckpointKey) -> bool:
    with run.reading("LangGraph checkpoint", tables.where(place)):
        _read_checkpoint(run, tables, place)
        return True
    return False


def _stored(
    thread: SessionSnapshot, record: StoredCheckpoint
) -> tuple[tuple[Any, ...], dict[tuple[str, int], TaskWrite]]:
    """Return the parts of a checkpoint that an import compares, and its tasks' writes."""
    writes = {(task.id, w.idx): w for task in reading.tasks_of(thread, record) for w in task.writes}
    it = reading.load(thread, record)
    return (it.described.parent_id, it.described.metadata, it.core, it.channels), writes


def _missing(
    run: ImportRun, threads: ExternalSessions, tables: _Tables, places: list[CheckpointKey]
) -> list[CheckpointKey] | None:
    """Return the checkpoints that the store lacks, or lacks writes of, or None on a conflict.

    A checkpoint that is absent and older than the store's newest counts as pruned, not as missing.
    """
    latest = [
        layout.split_id(stored_id)[1]
        for stored_id in reading.greatest_ids(threads, places[0].thread_id)
    ]
    if not latest:
        return places
    newest = max(latest)
    store_is_ahead = all(place.checkpoint_id != newest for place in places)
    missing, pruned, last_shared = [], 0, None
    for place in places:
        prefix = layout.id_prefix(place.namespace)
        found = reading.fetch(threads, place.thread_id, prefix, place.checkpoint_id, _stored)
        if found is None:
            if place.checkpoint_id > newest:
                missing.append(place)
            else:
                pruned += 1
            continue
        last_shared = place
        with errors_at(tables.where(place)):
            parent_id, _, captured, tasks = _read_checkpoint(run, tables, place)
        stored, writes = found
        ours = {(task_id, w.idx): w for task_id in tasks for w in tasks[task_id]}
        is_rewritten = any(writes.get(key, write) != write for key, write in ours.items())
        source = parent_id or None, captured.metadata, captured.core, captured.channels
        if stored != source or (is_rewritten and not store_is_ahead):
            return None
        if not store_is_ahead and ours.keys() - writes.keys():
            missing.append(place)
    if store_is_ahead and last_shared != places[-1]:
        return None
    if pruned:
        run.leave_out(
            f"{tables.database.name}, thread {places[0].thread_id!r} (checkpoints: {pruned:,})",
            "the store has later ones, so these count as pruned; to have them, "
            "remove the thread with `lmstore rm` and import again",
        )
    return missing


def _import_thread(
    run: ImportRun, threads: ExternalSessions, tables: _Tables, thread_id: str
) -> None:
    places = [CheckpointKey(*row) for row in tables.rows(_PLACES, thread_id)]
    total = len(places)
    if run.skip_invalid:  # What is skipped must not count as missing when this is run again.
        places = [place for place in places if _is_readable(run, tables, place)]
    if not places:
        return
    with errors_at(f"{tables.database.name}, thread {thread_id!r}"):
        missing = _missing(run, threads, tables, places)
    is_new, is_different = bool(missing), missing is None
    if not run.accept("LangGraph thread", thread_id, is_new=is_new, is_different=is_different):
        missing = []
    elif missing is None:
        run.write(threads.delete(thread_id))
        missing = places
    run.advance(total - len(missing))
    versions: _Versions = {}
    for place in missing:
        writes: list[Write[Any]] = []
        with run.reading("LangGraph checkpoint", tables.where(place)):
            parent_id, created, captured, tasks = _read_checkpoint(run, tables, place, versions)
            put = writing.put(threads, place, parent_id, captured, created)
            added = [writing.put_writes(threads, place, id, tasks[id], created) for id in tasks]
            writes = [put, *added]
        run.write(*writes)
        run.advance(1)

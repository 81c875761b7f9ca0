"""The database of LangGraph's `SqliteSaver`.

Its serializer imports the names that it finds, so it is never run: a checkpoint is cut into
its channels' values, and those move as the bytes that they are.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from lmstore.batch import Collections
from lmstore.checkpoints.records import Header
from lmstore.codec.keys import Space
from lmstore.codec.packed_items import PackedItems
from lmstore.codec.records import pack_fields, unpack_fields
from lmstore.codec.values import split_maps
from lmstore.integrations.langgraph._capture import Captured, capture_checkpoint, capture_writes
from lmstore.integrations.langgraph._reading import Loaded, Thread
from lmstore.integrations.langgraph._records import PendingWrite, Place, Typed, id_prefix, split_id
from lmstore.integrations.langgraph._threads import Threads
from lmstore.integrations.langgraph._values import Encoder
from lmstore.transfer.job import Job, Standing
from lmstore.transfer.sources import blaming
from lmstore.transfer.sqlite import Database, json_in, microseconds_in

_CHANNEL_VALUES = pack_fields("channel_values")
_EXTENSION_MARKERS = b"\xc7\xc8\xc9\xd4\xd5\xd6\xd7\xd8"
# A message is an extension or a map.
_MESSAGE_MARKERS = _EXTENSION_MARKERS + bytes(range(0x80, 0x90)) + b"\xde\xdf"
_ARRAY_HEADER_SIZES = {**dict.fromkeys(range(0x90, 0xA0), 1), 0xDC: 3, 0xDD: 5}
_DELTA_SNAPSHOT_EXTENSION = 7

_THREADS = "SELECT thread_id FROM checkpoints GROUP BY thread_id ORDER BY max(checkpoint_id)"
_PLACES = """
    SELECT thread_id, checkpoint_ns, checkpoint_id FROM checkpoints
    WHERE thread_id = ? ORDER BY checkpoint_id
"""
_AT_PLACE = "WHERE thread_id = ? AND checkpoint_ns = ? AND checkpoint_id = ?"
_CHECKPOINT = (
    f"SELECT parent_checkpoint_id, type, checkpoint, metadata FROM checkpoints {_AT_PLACE}"
)
_WRITES = f"SELECT task_id, {{}}, idx, channel, type, value FROM writes {_AT_PLACE} ORDER BY 1, 3"


class _Serialized(NamedTuple):
    type: str
    content: bytes


class _DeltaSnapshot(NamedTuple):
    value: Any


class _PassThrough:
    def dumps_typed(self, obj: Any) -> Typed:
        return (
            (obj.type, obj.content)
            if isinstance(obj, _Serialized)
            else ("msgpack", pack_fields(obj))
        )


class _Step(NamedTuple):
    parent_id: str | None
    created: int
    captured: Captured
    tasks: dict[str, list[PendingWrite]]


def recognizes(database: Database) -> bool:
    return database.has("checkpoints", "thread_id", "checkpoint_ns", "checkpoint", "type")


def count(database: Database) -> int:
    return int(next(database.rows("SELECT count(*) FROM checkpoints"))[0])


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


def _open_checkpoint(kind: str, content: bytes) -> dict[str, Any]:
    if kind not in ("msgpack", "json"):
        raise ValueError(
            f"it is stored as {kind!r}, which only the application's own serializer can read: "
            "docs/moving.md has a short program for that"
        )
    with _reading(f"it is not a checkpoint in {kind}"):
        if kind == "json":
            checkpoint = json.loads(content)
            values = {
                name: _Serialized(kind, json.dumps(value).encode())
                for name, value in checkpoint["channel_values"].items()
            }
        else:
            [fields] = split_maps(content)
            [channels] = split_maps(fields.pop(_CHANNEL_VALUES))
            checkpoint = {unpack_fields(name): unpack_fields(fields[name]) for name in fields}
            values = {unpack_fields(name): _cut(channels[name]) for name in channels}
        return {**checkpoint, "ts": checkpoint["ts"], "channel_values": values}


def _read_step(database: Database, place: Place) -> _Step:
    [(parent_id, kind, content, metadata_text)] = database.rows(_CHECKPOINT, *place)
    encoder = Encoder(_PassThrough(), snapshot_class=_DeltaSnapshot)
    checkpoint = _open_checkpoint(kind, content)
    metadata = {} if metadata_text is None else json_in(metadata_text)
    if not isinstance(metadata, dict):
        raise ValueError("its metadata is not a JSON object")
    tasks: dict[str, list[PendingWrite]] = {}
    query = _WRITES.format("task_path" if database.has("writes", "task_path") else "''")
    for task_id, path, idx, channel, kind, value in database.rows(query, *place):
        if not (isinstance(kind, str) and isinstance(value, bytes) and isinstance(idx, int)):
            raise ValueError(f"a pending write of task {task_id!r} has no type, value or index")
        with _reading(f"a pending write of task {task_id!r} is damaged"):
            write = idx, channel, _cut(value) if kind == "msgpack" else _Serialized(kind, value)
        tasks.setdefault(task_id, []).extend(capture_writes(encoder, [write], path))
    captured = capture_checkpoint(encoder, checkpoint, metadata)
    return _Step(parent_id, microseconds_in(checkpoint["ts"]), captured, tasks)


def _where(database: Database, place: Place) -> str:
    return f"{database.name}, thread {place.thread_id!r}, checkpoint {place.checkpoint_id!r}"


def _is_same(stored: Loaded, step: _Step) -> bool:
    described, captured = stored.described, step.captured
    return (described.parent_id, described.metadata, stored.core, stored.channels) == (
        step.parent_id or None,
        captured.metadata,
        captured.core,
        captured.channels,
    )


def _missing(threads: Threads, database: Database, places: list[Place]) -> list[Place] | None:
    """Return the checkpoints that the store lacks, or lacks writes of. None if the two differ.

    An absent one that comes before one which the store has was pruned there.
    """
    latest = [split_id(stored_id)[1] for stored_id in threads.latest_ids(places[0].thread_id)]
    if not latest:
        return places
    newest = max(latest)
    later = [place for place in places if place.checkpoint_id > newest]
    has_gone_on = all(place.checkpoint_id != newest for place in places)
    unfinished, last_shared = [], None
    for place in places[: len(places) - len(later)]:
        prefix = id_prefix(place.namespace)
        found = threads.fetch(place.thread_id, prefix, place.checkpoint_id, _load_with_tasks)
        if found is None:
            continue
        last_shared = place
        with blaming(_where(database, place)):
            step = _read_step(database, place)
        stored, writes = found
        ours = {(task_id, w.idx): w for task_id in step.tasks for w in step.tasks[task_id]}
        is_rewritten = any(writes.get(key, write) != write for key, write in ours.items())
        if not _is_same(stored, step) or (is_rewritten and not has_gone_on):
            return None
        if not has_gone_on and ours.keys() - writes.keys():
            unfinished.append(place)
    return None if has_gone_on and last_shared != places[-1] else unfinished + later


def _load_with_tasks(
    thread: Thread, header: Header
) -> tuple[Loaded, dict[tuple[str, int], PendingWrite]]:
    writes = {(task.id, w.idx): w for task in thread.tasks(header) for w in task.writes}
    return thread.load(header), writes


def run(job: Job, database: Database) -> None:
    threads = Threads(Collections.of(job.backend, Space.LANGGRAPH_CHECKPOINTS).checkpoints)
    for (thread_id,) in database.rows(_THREADS):
        with blaming(f"{database.name}, thread {thread_id!r}"):
            places = [Place(*row) for row in database.rows(_PLACES, thread_id)]
            missing = _missing(threads, database, places)
        standing = Standing.NEW if missing else Standing.THERE
        if not job.admits(
            "LangGraph thread", thread_id, Standing.DIFFERENT if missing is None else standing
        ):
            missing = []
        elif missing is None:
            job.write(threads.delete(thread_id))
            missing = places
        job.advance(len(places) - len(missing))
        for place in missing:
            with blaming(_where(database, place)):
                parent_id, created, captured, tasks = _read_step(database, place)
                put = threads.put(place, parent_id, captured, created)
                writes = [threads.put_writes(place, id, tasks[id], created) for id in tasks]
            job.write(put, *writes)
            job.advance(1)

"""Reads a checkpoint from the tables of LangGraph's SQL savers, in the form that the saver stores.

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
from lmstore.extension.import_run import ImportRun
from lmstore.extension.source_database import json_in, microseconds_in
from lmstore.extension.toolkit import (
    EMPTY_MAP,
    NIL,
    PackedItems,
    join_map,
    pack_fields,
    split_maps,
    unpack_fields,
)
from lmstore.integrations.langgraph import _source_tables as sql
from lmstore.integrations.langgraph import _writing as writing
from lmstore.integrations.langgraph._layout import CheckpointKey, TaskWrite, Typed
from lmstore.integrations.langgraph._source_tables import SourceTables
from lmstore.integrations.langgraph._values import Encoder

_CHANNEL_VALUES = pack_fields("channel_values")
_EXTENSION_MARKERS = b"\xc7\xc8\xc9\xd4\xd5\xd6\xd7\xd8"
# A message is an extension or a map.
_MESSAGE_MARKERS = _EXTENSION_MARKERS + bytes(range(0x80, 0x90)) + b"\xde\xdf"
_ARRAY_HEADER_SIZES = {**dict.fromkeys(range(0x90, 0xA0), 1), 0xDC: 3, 0xDD: 5}
_DELTA_SNAPSHOT_EXTENSION = 7
_SENDS_AS_A_CHANNEL = 4  # Earlier versions of a checkpoint keep `Send`s in the parent's writes.

Versions = dict[tuple[str, str], dict[str, Any]]  # By namespace and checkpoint id.


class SourceCheckpoint(NamedTuple):
    parent_id: str | None
    created: int  # The time that retention uses. The checkpoint also keeps its own `ts`.
    captured: writing.CapturedCheckpoint
    tasks: dict[str, list[TaskWrite]]  # Its pending writes, by task id.


@dataclass(slots=True)  # Not a NamedTuple, which would pack as an array without an error.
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
def _any_error_as(complaint: str) -> Iterator[None]:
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
    with _any_error_as(f"it is not a checkpoint in {kind}"):
        return _open_json(content) if kind == "json" else _open_msgpack(content)


def _open_with_blobs(
    tables: SourceTables, place: CheckpointKey, parent_id: str | None, text: str
) -> tuple[dict[str, Any], Typed]:
    """Put a checkpoint together as `PostgresSaver` does."""
    with _any_error_as("it is not a checkpoint"):
        fields = json.loads(text)
        values = {**(fields.pop("channel_values", None) or {})}
        versions = {**fields.get("channel_versions", {})}
        has_sends_in_parent = parent_id and fields["v"] < _SENDS_AS_A_CHANNEL
    for channel, kind, blob in tables.rows(sql.BLOBS, json.dumps(versions), *place[:2]):
        if kind != "empty":
            values[channel] = _value(kind, blob, f"its channel {channel!r} is damaged")
    if has_sends_in_parent and (sends := [*tables.rows(sql.SENDS, *place[:2], parent_id)]):
        values[sql.SENDS_CHANNEL] = [_Serialized(*_typed(*send)) for send in sends]
        latest = max(versions.values(), default=f"{1:032}.0")
        fields["channel_versions"] = versions | {sql.SENDS_CHANNEL: latest}
    return fields | {"channel_values": values}, _PassThrough().dumps_typed(fields)


def _value(kind: Any, content: Any, complaint: str) -> Any:
    kind, content = _typed(kind, content)
    with _any_error_as(complaint):
        return _cut(content) if kind == "msgpack" else _Serialized(kind, content)


def read_checkpoint(
    run: ImportRun, tables: SourceTables, place: CheckpointKey, versions: Versions | None = None
) -> SourceCheckpoint:
    """`versions` has the channels' versions in each checkpoint read so far. This adds its own."""
    [(parent_id, kind, content, metadata_text)] = tables.rows(sql.CHECKPOINT, *place)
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
    for task_id, path, idx, channel, kind, value in tables.rows(sql.WRITES, *place):
        with run.reading("LangGraph write", f"{tables.where(place)}, write {idx!r} of {task_id!r}"):
            cut = _value(kind, value, "it is damaged")
            if not isinstance(idx, int):
                raise ValueError("its index is not a whole number")
            writes = writing.capture_writes(encoder, [(idx, channel, cut)], path or "")
            tasks.setdefault(task_id, []).extend(writes)
    if (created := microseconds_in(checkpoint.get("ts"))) is None:
        created = time.time_ns() // 1000
    return SourceCheckpoint(parent_id, created, captured, tasks)

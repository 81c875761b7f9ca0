"""How a thread is stored as a session of checkpoints. docs/format.md describes each record."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from hashlib import blake2b
from typing import Any, NamedTuple, TypeAlias

from lmstore import IncompatibleFormatError
from lmstore.extension import checkpoint_session as session
from lmstore.extension.checkpoint_session import SessionSnapshot, StoredCheckpoint
from lmstore.extension.toolkit import MAX_VALUE_BYTES, Buffer, encode_id, pack_fields, unpack_fields

VERSION = 1
# A detached checkpoint's outline has this in place of the version. An lmstore that cannot read
# detached checkpoints then refuses it, instead of loading it incomplete.
_DETACHED = "detached"
MAX_CHECKPOINT_ID_BYTES = 300

ROOT = ":"  # The prefix of the stored ids in the root graph's namespace.
# The first letter of the prefix, if the namespace belongs to a single call of a subgraph.
ONE_CALL = "t"
_TASK_ID = re.compile(r":[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
# Values from this size go in the MESSAGES stream. Smaller ones tend to change at every step, which
# would turn that stream's appends into diffs.
_STREAMED_SIZE = 512

# What a serializer makes of a value: a type tag and bytes.
Typed: TypeAlias = tuple[str, bytes]
# How a value is put together from its pieces: None for one piece, a number for a list of
# that many, or a tuple that starts with one of the kinds below.
Shape: TypeAlias = Any
DICT, SNAPSHOT, TRANSCRIPT = range(3)


class CheckpointKey(NamedTuple):
    thread_id: str
    namespace: str
    checkpoint_id: str


class Value(NamedTuple):
    """A serialized value: `pieces` packed `Typed` pairs, end to end."""

    shape: Shape
    pieces: int
    packed: Buffer

    @property
    def kind(self) -> int | None:
        return self.shape[0] if isinstance(self.shape, tuple) else None


class TaskWrite(NamedTuple):
    idx: int
    task_path: str
    channel: str
    value: Value


class TaskWrites(NamedTuple):
    """One task's writes on one checkpoint."""

    id: str
    written: int
    writes: list[TaskWrite]


# A task's id, a channel and a value.
ChannelWrite: TypeAlias = tuple[str, str, Value]


class History(NamedTuple):
    """A delta channel's last snapshot, and its writes since."""

    seed: Value | None
    writes: list[ChannelWrite]


class Outline(NamedTuple):
    """A checkpoint's SUMMARY: what walking and pruning a thread need, without the channels."""

    namespace: str
    # Each delta channel, and whether this checkpoint holds its value.
    deltas: dict[str, bool]
    depends_on_parent: bool  # If so, that is the first of its dependencies.
    is_detached: bool = False  # If so, its HISTORY attachment stands in for its ancestors.

    @property
    def absent(self) -> list[str]:
        """The delta channels whose values the checkpoint does not hold."""
        return [channel for channel, is_held in self.deltas.items() if not is_held]


def check_id(checkpoint_id: str | None) -> None:
    """Check an id to look up. None and "" are valid: they mean the latest, or no bound."""
    if checkpoint_id is not None:
        encode_id(checkpoint_id, "checkpoint_id", 0, MAX_CHECKPOINT_ID_BYTES)


def plain(name: Any) -> Any:
    """Turn a subclass of `str` into a `str`, since no user code may run inside a transaction."""
    return str.__str__(name) if isinstance(name, str) else name


def check_name(name: str, what: str) -> str:
    """Raise unless the name is valid text, and return it as a plain `str`."""
    if type(name) is not str or not name.isascii():
        return encode_id(name, what, 0, MAX_VALUE_BYTES).decode()
    return name


def id_prefix(namespace: str) -> str:
    """Return what the stored ids of a namespace start with."""
    return ROOT if namespace == "" else _hashed_prefix(check_name(namespace, "checkpoint_ns"))


@lru_cache(256)
def _hashed_prefix(namespace: str) -> str:
    kind = ONE_CALL if _TASK_ID.search(namespace) else "n"
    return kind + blake2b(namespace.encode(), digest_size=10).hexdigest() + ":"


def stored_id(namespace: str, checkpoint_id: str) -> str:
    encode_id(checkpoint_id, "checkpoint_id", 1, MAX_CHECKPOINT_ID_BYTES)
    return id_prefix(namespace) + checkpoint_id


def split_id(stored_id: object) -> tuple[str, str]:
    """Return the namespace's prefix and the checkpoint's own id."""
    token, colon, checkpoint_id = str(stored_id).partition(":")
    return token + colon, checkpoint_id


def attachment_name(*parts: str) -> bytes:
    return (
        b"\0" + blake2b(pack_fields(parts), digest_size=session.ATTACHMENT_NAME_SIZE - 1).digest()
    )


# The attachment of the session that holds the thread's id, where the session's id is a hash.
THREAD_ID = attachment_name("thread")
# The attachment of the session that names the namespaces whose ids have gone backwards.
OUT_OF_ORDER = attachment_name("order")
# The attachment of a detached checkpoint. A task's is named by one part, so the two cannot clash.
HISTORY = attachment_name("history", "")


def pack_outline(outline: Outline) -> bytes:
    return pack_fields((_DETACHED if outline.is_detached else VERSION, *outline[:3]))


def outline_of(thread: SessionSnapshot, checkpoint: StoredCheckpoint) -> Outline:
    return unpack_outline(bytes(thread.value(checkpoint, session.SUMMARY)))


@lru_cache(256)  # Most checkpoints of a thread have the same outline.
def unpack_outline(packed: bytes) -> Outline:
    version, *fields = unpack_fields(packed)
    if version not in (VERSION, _DETACHED):
        raise IncompatibleFormatError("this thread was written by a newer version of lmstore")
    return Outline._make((*fields, version == _DETACHED))


def unpack_history(packed: Buffer) -> dict[str, History]:
    return {
        channel: History(seed and Value(*seed), [(w[0], w[1], Value(*w[2])) for w in writes])
        for channel, (seed, writes) in unpack_fields(packed).items()
    }


def pack_metadata(metadata: Typed) -> bytes:
    return pack_fields({"serialized": metadata})


def unpack_metadata(packed: Buffer) -> Typed:
    metadata: Typed = unpack_fields(packed)["serialized"]
    return metadata


def pack_channels(core: Typed, channels: Mapping[str, Value]) -> tuple[Buffer, int, bytes]:
    """Return a checkpoint's MESSAGES (the large values), their count of pieces, and its DATA."""
    streamed: list[Buffer] = []
    count = 0
    listed: list[tuple[str, Shape, int, Buffer | int]] = []
    for name, (shape, pieces, packed) in channels.items():
        if len(packed) < _STREAMED_SIZE:
            listed.append((name, shape, pieces, packed))
        else:
            listed.append((name, shape, pieces, len(packed)))
            streamed.append(packed)
            count += pieces
    stream = streamed[0] if len(streamed) == 1 else b"".join(streamed)
    return stream, count, pack_fields((core, listed))


def unpack_channels(stream: Buffer, data: Buffer) -> tuple[Typed, dict[str, Value]]:
    core, listed = unpack_fields(data)
    rest = memoryview(stream)
    channels = {}
    for name, shape, pieces, packed in listed:
        if isinstance(packed, int):
            channels[name], rest = Value(shape, pieces, rest[:packed]), rest[packed:]
        else:
            channels[name] = Value(shape, pieces, packed)
    return core, channels


def channels_of(
    thread: SessionSnapshot, checkpoint: StoredCheckpoint
) -> tuple[Typed, dict[str, Value]]:
    return unpack_channels(
        thread.value(checkpoint, session.MESSAGES), thread.value(checkpoint, session.DATA)
    )


def find_list(data: Buffer, channel: str) -> range | None:
    """Return which pieces of MESSAGES are a channel's items, if it is a list that is kept there."""
    first = 0
    for name, shape, pieces, packed in unpack_fields(data)[1]:
        if isinstance(packed, int):
            if name == channel:
                items = shape[1] if isinstance(shape, tuple) and shape[0] == SNAPSHOT else shape
                return range(first, first + pieces) if isinstance(items, int) else None
            first += pieces
    return None


def unpack_channel_names(data: Buffer) -> list[str]:
    return [channel[0] for channel in unpack_fields(data)[1]]


def unpack_task(packed: Buffer) -> TaskWrites:
    task_id, written, writes = unpack_fields(packed)
    return TaskWrites(task_id, written, [TaskWrite._make((*w[:3], Value(*w[3]))) for w in writes])


def tasks_in(attached: dict[bytes, bytes]) -> list[TaskWrites]:
    return [unpack_task(packed) for name, packed in attached.items() if name != HISTORY]


def in_order(tasks: Iterable[TaskWrites]) -> list[ChannelWrite]:
    """Return a checkpoint's pending writes, in the order that LangGraph applies them."""
    writes = [(task.id, write) for task in tasks for write in task.writes]
    writes.sort(key=lambda pair: (pair[1].task_path, pair[0], pair[1].idx))
    return [(task_id, write.channel, write.value) for task_id, write in writes]

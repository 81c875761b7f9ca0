"""A checkpoint or a task's writes, serialized on the caller's thread and ready to store."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from lmstore.codec.diagnosis import MAX_VALUE_BYTES, too_large
from lmstore.integrations.langgraph._records import PendingWrite, Typed, Value, check_name
from lmstore.integrations.langgraph._transcripts import TranscriptWrite
from lmstore.integrations.langgraph._values import Encoder

DELTA_COUNTERS = "counters_since_delta_snapshot"


class Captured(NamedTuple):
    core: Typed  # The checkpoint without its channels' values.
    metadata: Typed
    channels: dict[str, Value | TranscriptWrite]
    versioned: frozenset[str]
    counted: frozenset[str]  # The delta channels that the metadata names.
    size: int


def _check_size(values: Iterable[Value | TranscriptWrite], path: str) -> int:
    size = sum(len(value.packed) for value in values)
    if size > MAX_VALUE_BYTES:
        raise too_large(path)
    return size


def capture_checkpoint(
    encoder: Encoder,
    checkpoint: Mapping[str, Any],
    metadata: Mapping[str, Any],
    transcripts: Mapping[str, TranscriptWrite] | None = None,
) -> Captured:
    """`transcripts` stands in for the values of the channels that it names."""
    core, transcripts = dict(checkpoint), transcripts or {}
    channels: dict[str, Value | TranscriptWrite] = {
        check_name(name, "a channel's name"): transcripts.get(name) or encoder.encode(value, name)
        for name, value in core.pop("channel_values", {}).items()
    }
    return Captured(
        encoder.serde.dumps_typed(core),
        encoder.serde.dumps_typed(metadata),
        channels,
        frozenset(core.get("channel_versions", ())),
        frozenset(metadata.get(DELTA_COUNTERS) or ()),
        _check_size(channels.values(), "channel_values"),
    )


def capture_writes(
    encoder: Encoder, writes: Iterable[tuple[int, str, Any]], task_path: str
) -> list[PendingWrite]:
    """Each write is its idx, which is negative for a special one, its channel and its value."""
    check_name(task_path, "task_path")
    captured = [
        PendingWrite(
            idx,
            task_path,
            check_name(channel, "a channel's name"),
            encoder.encode(value, ("write", channel)),
        )
        for idx, channel, value in writes
    ]
    _check_size((write.value for write in captured), "writes")
    return captured

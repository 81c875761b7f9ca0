"""LangGraph's private and beta names, which an older or a later release may lack.

Without one, a thread that needs it is refused, and every other thread works as before.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from langgraph import channels
from langgraph.checkpoint import base
from langgraph.checkpoint.serde import types

from lmstore import IncompatibleFormatError
from lmstore.integrations.langgraph._layout import SNAPSHOT, TRANSCRIPT
from lmstore.integrations.langgraph._reading import LoadedCheckpoint
from lmstore.integrations.langgraph._writing import DELTA_COUNTERS


class _OwnSnapshot(NamedTuple):
    """Lets `messages` and `follow` read a snapshot. LangGraph is never given one."""

    value: Any


DeltaSnapshot: Any = getattr(types, "_DeltaSnapshot", _OwnSnapshot)
# The graph's package and the checkpoint's are released apart, so either may be the older.
_HAS_DELTAS = hasattr(channels, "DeltaChannel")
HAS_SNAPSHOTS = _HAS_DELTAS and DeltaSnapshot is not _OwnSnapshot
HAS_COUNTERS = DELTA_COUNTERS in base.CheckpointMetadata.__annotations__
HAS_TRANSCRIPTS = hasattr(base, "TranscriptConflictError") and all(
    hasattr(types, f"_Transcript{name}") for name in ("", "Entry", "Ref", "Write")
)
# The values that `put` stores as transcripts. The serializer refuses any that it leaves out.
TRANSCRIPT_VALUES = (types._TranscriptWrite, types._TranscriptRef) if HAS_TRANSCRIPTS else ()


def unsupported(thread_id: str, feature: str) -> IncompatibleFormatError:
    return IncompatibleFormatError(
        f"thread {thread_id!r} has a {feature} channel, which lmstore cannot use with the "
        "installed versions of langgraph and langgraph-checkpoint: install those that wrote it"
    )


def check_loadable(
    loaded: LoadedCheckpoint, core: Mapping[str, Any], metadata: Mapping[str, Any]
) -> None:
    """Raise if LangGraph would take one of a checkpoint's channels for empty, or misread it."""
    thread_id, kinds = loaded.described.key.thread_id, {v.kind for v in loaded.channels.values()}
    if TRANSCRIPT in kinds and not HAS_TRANSCRIPTS:
        raise unsupported(thread_id, "transcript")
    absent = core.get("channel_versions", {}).keys() - loaded.channels.keys()
    is_replayed = not absent.isdisjoint(metadata.get(DELTA_COUNTERS) or ())
    if (SNAPSHOT in kinds and not HAS_SNAPSHOTS) or (is_replayed and not _HAS_DELTAS):
        raise unsupported(thread_id, "delta")

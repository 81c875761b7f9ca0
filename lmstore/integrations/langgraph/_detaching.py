"""Lets pruning remove the ancestors of a checkpoint that has several delta channels.

Such a checkpoint needs its ancestors back to a step at which every channel had a snapshot, and
that step may never come. So each channel's last snapshot and later writes are copied into one
attachment of the checkpoint, which then needs no ancestor. The bytes are copied as they are:
this takes neither LangGraph nor the serializer's key.
"""

from __future__ import annotations

from lmstore.extension.checkpoint_removal import Detacher
from lmstore.extension.checkpoint_session import SessionSnapshot, StoredCheckpoint
from lmstore.extension.toolkit import Buffer, pack_fields, unpack_fields
from lmstore.integrations.langgraph import _layout as layout
from lmstore.integrations.langgraph._history import history_of
from lmstore.integrations.langgraph._transcripts import as_list

# Detaching copies the whole history, so `Retention` must not do it at every step of a graph.
_MIN_ANCESTORS = 8


def _replays_several_channels(summary: Buffer) -> bool:
    match unpack_fields(summary):
        case (layout.VERSION, _, dict(deltas), True):
            return len(deltas) > 1
    return False


def _is_due(thread: SessionSnapshot, checkpoint: StoredCheckpoint) -> bool:
    # An import stores a thread's checkpoints first, then their pending writes in order. If this
    # checkpoint has none, its ancestors' writes may be yet to come.
    if not thread.has_attachments(checkpoint):
        return False
    for _ in range(_MIN_ANCESTORS):
        if not checkpoint.depends_on or not (parent := thread.at(checkpoint.depends_on[0])):
            return False
        checkpoint = parent
    return True


def _plan(thread: SessionSnapshot, checkpoint: StoredCheckpoint) -> tuple[bytes, bytes]:
    outline = layout.outline_of(thread, checkpoint)
    histories = history_of(thread, checkpoint, outline.absent).items()
    # A transcript is read from a checkpoint that holds it, and that one is about to be removed.
    copies = {channel: (seed and as_list(seed), writes) for channel, (seed, writes) in histories}
    detached = outline._replace(depends_on_parent=False, is_detached=True)
    return layout.pack_outline(detached), pack_fields(copies)


detach = Detacher(_replays_several_channels, _is_due, _plan, layout.HISTORY)

"""A store's contents, free of how they are laid out: what `walk` yields and `restore` takes.

A `name` or `key` is a space's byte followed by an id. Values are packed, and times are
microseconds since the Unix epoch.
"""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from lmstore.checkpoints.ids import StoredId


class CounterItem(NamedTuple):
    """The engine's counter. Carrying it makes later appends sort after the restored entries."""

    number: int


class SessionItem(NamedTuple):
    """Comes before a session's checkpoints and attachments, of which there may be none."""

    name: bytes


class Part(NamedTuple):
    """`packed`, after the value that this part has in the checkpoint `base`, if one is named."""

    packed: bytes
    base: StoredId | None = None


class CheckpointItem(NamedTuple):
    name: bytes
    id: StoredId
    parent: StoredId | None
    created: int
    message_count: int
    parts: tuple[Part, ...]  # The messages end to end, then data, summary and metadata.
    needs: tuple[StoredId, ...] = ()


class AttachmentItem(NamedTuple):
    name: bytes
    suffix: bytes  # The row's key, without its owner.
    body: bytes


class StateItem(NamedTuple):
    name: bytes
    revision: str
    written: int
    packed: bytes  # One map, with every patch folded in.


class EntryItem(NamedTuple):
    key: bytes
    written: int
    packed: bytes


Item: TypeAlias = (
    CounterItem | SessionItem | CheckpointItem | AttachmentItem | StateItem | EntryItem
)

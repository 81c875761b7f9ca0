"""What `store.checkpoints` returns."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from lmstore.codec.public_names import publish


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    """One saved step. The caller owns its objects.

    `id` is opaque and never reused. `parent_id` is None for a root, and may name a checkpoint
    that has been pruned. `created_at` is in UTC.
    """

    id: str
    session_id: str
    parent_id: str | None
    created_at: datetime
    messages: list[Any]
    data: Any
    summary: Any
    metadata: dict[Any, Any]


@dataclass(frozen=True, kw_only=True)
class CheckpointInfo:
    """A checkpoint without its contents. `size` is the packed bytes of its messages and data."""

    id: str
    session_id: str
    parent_id: str | None
    created_at: datetime
    summary: Any
    metadata: dict[Any, Any]
    message_count: int
    size: int
    pinned: bool = False


@dataclass(frozen=True, kw_only=True)
class Change:
    """One checkpoint, as a follower gets it. The caller owns its objects.

    `mine[change.start :] = change.messages` brings the follower's list up to date.
    """

    checkpoint_id: str
    metadata: dict[Any, Any]
    start: int
    messages: list[Any]


@dataclass
class ThreadState:
    """A checkpoint's contents alone, for `put_state` and from `get_state`."""

    messages: list[Any] = field(default_factory=list)
    data: Any = None
    summary: Any = None
    metadata: dict[Any, Any] = field(default_factory=dict)


publish("lmstore", Change, Checkpoint, CheckpointInfo, ThreadState)

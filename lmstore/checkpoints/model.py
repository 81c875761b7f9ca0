"""What `store.checkpoints` returns."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    """One saved step. The caller owns its objects. `created_at` is in UTC."""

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


@dataclass
class ThreadState:
    """A checkpoint's contents alone."""

    messages: list[Any] = field(default_factory=list)
    data: Any = None
    summary: Any = None
    metadata: dict[Any, Any] = field(default_factory=dict)

"""The changes that a state has not yet committed."""

from __future__ import annotations

from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any

from lmstore.errors import InvalidArgumentError


@dataclass(frozen=True)
class StateDelta:
    """Keys that were set, with their values, and keys that were removed. It is read-only.

    No key is in both, so a stored None never reads as a removal. An empty delta is false.
    """

    updated: Mapping[str, Any] = field(default_factory=dict)
    removed: Set[str] = frozenset()

    def __post_init__(self) -> None:
        object.__setattr__(self, "updated", MappingProxyType(dict(self.updated)))
        object.__setattr__(self, "removed", frozenset(self.removed))
        if both := self.updated.keys() & self.removed:
            raise InvalidArgumentError(f"{min(both)!r} is both updated and removed")

    def __bool__(self) -> bool:
        return bool(self.updated or self.removed)

    def __reduce__(self) -> tuple[Any, ...]:
        return StateDelta, (dict(self.updated), self.removed)

    def __repr__(self) -> str:
        return f"StateDelta(updated={dict(self.updated)!r}, removed={set(self.removed)!r})"

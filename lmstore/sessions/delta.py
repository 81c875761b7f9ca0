"""The changes that a state has not yet committed."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any

from lmstore.codec.public_names import publish
from lmstore.errors import InvalidArgumentError


class StateDelta:
    """Keys that were set, with their values, and keys that were removed. It is read-only.

    No key is in both, so a stored None never reads as a removal. An empty delta is false.
    """

    __slots__ = ("_removed", "_updated")

    def __init__(
        self, *, updated: Mapping[str, Any] | None = None, removed: Iterable[str] = ()
    ) -> None:
        if isinstance(removed, str):
            raise InvalidArgumentError(f"removed must be a set of keys, not the str {removed!r}")
        self._updated, self._removed = dict(updated or {}), frozenset(removed)
        if both := self._updated.keys() & self._removed:
            raise InvalidArgumentError(f"{min(both)!r} is both updated and removed")

    @property
    def updated(self) -> Mapping[str, Any]:
        """The keys that were set, with their new values."""
        return MappingProxyType(self._updated)

    @property
    def removed(self) -> frozenset[str]:
        """The keys that were removed."""
        return self._removed

    def __bool__(self) -> bool:
        return bool(self._updated or self._removed)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, StateDelta):
            return NotImplemented
        return (self._updated, self._removed) == (other._updated, other._removed)

    def __repr__(self) -> str:
        return f"StateDelta(updated={self._updated!r}, removed={set(self._removed)!r})"


publish("lmstore", StateDelta)

"""What a host can type against, whether or not it has a store."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from typing import Any, Protocol, runtime_checkable

from lmstore.codec.keys import Space, deletion_range
from lmstore.codec.public_names import publish
from lmstore.db.write import UNSET, Unset
from lmstore.errors import NotConfiguredError


@runtime_checkable
class EntryLog(Protocol):
    """The methods that `store.entries` and `NullEntries` share.

    It is for annotations, and gains whatever methods they gain.
    """

    def append(self, value: Any, *, prefix: str = "", ttl: float | timedelta | None = None) -> str:
        """Store a value under a new id that sorts in append order, and return that id."""

    def extend(
        self, values: Iterable[Any], *, prefix: str = "", ttl: float | timedelta | None = None
    ) -> builtins.list[str]:
        """Append all the values, atomically, and return their ids."""

    def put(
        self, id: str, value: Any, *, overwrite: bool = True, ttl: float | timedelta | None = None
    ) -> None:
        """Store a value under an id of your own."""

    def update(
        self,
        id: str,
        function: Callable[[Any], Any],
        *,
        default: Any = None,
        ttl: float | timedelta | Unset | None = UNSET,
    ) -> Any:
        """Store and return `function(current)`, atomically."""

    def delete(self, id: str) -> None:
        """Delete an entry. It need not exist."""

    def load(self, id: str, default: Any = None) -> Any:
        """Return an entry's value, or `default`."""

    def contains(self, id: str) -> bool:
        """Return whether there is an entry with this id."""

    def list(
        self,
        prefix: str = "",
        *,
        after: str | None = None,
        limit: int | None = None,
        reverse: bool = False,
        delimiter: str | None = None,
    ) -> builtins.list[str]:
        """Return the ids under a prefix, sorted."""

    def load_all(
        self,
        prefix: str = "",
        *,
        after: str | None = None,
        limit: int | None = None,
        reverse: bool = False,
    ) -> builtins.list[tuple[str, Any]]:
        """Like `list`, with each id's value."""

    def scan(
        self, prefix: str = "", *, after: str | None = None, reverse: bool = False
    ) -> Iterator[tuple[str, Any]]:
        """Iterate over the ids and values under a prefix."""

    def follow(
        self, prefix: str, *, after: str | None = None, timeout: float | None = None
    ) -> Iterator[tuple[str, Any]]:
        """Like `scan`, and then wait for each entry that is added."""

    def count(self, prefix: str = "") -> int:
        """Return how many entries there are under a prefix."""

    def delete_prefix(self, prefix: str) -> int:
        """Delete the entries under a prefix, and return how many."""

    def cleanup_old(self, days: float, *, prefix: str = "", dry_run: bool = False) -> int:
        """Remove entries written over `days` ago, and return how many."""


def _not_configured() -> NotConfiguredError:
    return NotConfiguredError("no store is configured, so the entry was not written")


class NullEntries:
    """Entries for a host with no store: writes raise, reads are empty and deletes succeed."""

    def append(self, value: Any, *, prefix: str = "", ttl: float | timedelta | None = None) -> str:
        """Raise `NotConfiguredError`."""
        raise _not_configured()

    def extend(
        self, values: Iterable[Any], *, prefix: str = "", ttl: float | timedelta | None = None
    ) -> builtins.list[str]:
        """Raise `NotConfiguredError`."""
        raise _not_configured()

    def put(
        self, id: str, value: Any, *, overwrite: bool = True, ttl: float | timedelta | None = None
    ) -> None:
        """Raise `NotConfiguredError`."""
        raise _not_configured()

    def update(
        self,
        id: str,
        function: Callable[[Any], Any],
        *,
        default: Any = None,
        ttl: float | timedelta | Unset | None = UNSET,
    ) -> Any:
        """Raise `NotConfiguredError`."""
        raise _not_configured()

    def delete(self, id: str) -> None:
        """Do nothing."""

    def load(self, id: str, default: Any = None) -> Any:
        """Return `default`."""
        return default

    def contains(self, id: str) -> bool:
        """Return False."""
        return False

    def list(
        self,
        prefix: str = "",
        *,
        after: str | None = None,
        limit: int | None = None,
        reverse: bool = False,
        delimiter: str | None = None,
    ) -> builtins.list[str]:
        """Return an empty list."""
        return []

    def load_all(
        self,
        prefix: str = "",
        *,
        after: str | None = None,
        limit: int | None = None,
        reverse: bool = False,
    ) -> builtins.list[tuple[str, Any]]:
        """Return an empty list."""
        return []

    def scan(
        self, prefix: str = "", *, after: str | None = None, reverse: bool = False
    ) -> Iterator[tuple[str, Any]]:
        """Yield nothing."""
        return iter(())

    def follow(
        self, prefix: str, *, after: str | None = None, timeout: float | None = None
    ) -> Iterator[tuple[str, Any]]:
        """End at once, since no entry can come."""
        return iter(())

    def count(self, prefix: str = "") -> int:
        """Return 0."""
        return 0

    def delete_prefix(self, prefix: str) -> int:
        """Return 0. An empty prefix is refused, as by a store."""
        deletion_range(Space.USER, prefix)
        return 0

    def cleanup_old(self, days: float, *, prefix: str = "", dry_run: bool = False) -> int:
        """Return 0."""
        return 0


publish("lmstore", EntryLog, NullEntries)

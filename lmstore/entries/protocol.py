"""What a host can type against, whether or not it has a store."""

from __future__ import annotations

import builtins
from collections.abc import Iterable, Iterator
from typing import Any, Protocol, runtime_checkable

from lmstore.codec.keys import Space, deletion_range
from lmstore.errors import NotConfiguredError


@runtime_checkable
class EntryLog(Protocol):
    """The methods that `store.entries` and `NullEntries` share."""

    def append(self, value: Any, *, prefix: str = "") -> str: ...

    def extend(self, values: Iterable[Any], *, prefix: str = "") -> builtins.list[str]: ...

    def put(self, id: str, value: Any, *, overwrite: bool = True) -> None: ...

    def delete(self, id: str) -> None: ...

    def load(self, id: str, default: Any = None) -> Any: ...

    def contains(self, id: str) -> bool: ...

    def list(
        self,
        prefix: str = "",
        *,
        after: str | None = None,
        limit: int | None = None,
        reverse: bool = False,
    ) -> builtins.list[str]: ...

    def load_all(
        self,
        prefix: str = "",
        *,
        after: str | None = None,
        limit: int | None = None,
        reverse: bool = False,
    ) -> builtins.list[tuple[str, Any]]: ...

    def scan(
        self, prefix: str = "", *, after: str | None = None, reverse: bool = False
    ) -> Iterator[tuple[str, Any]]: ...

    def count(self, prefix: str = "") -> int: ...

    def delete_prefix(self, prefix: str) -> int: ...

    def cleanup_old(self, days: float, *, prefix: str = "", dry_run: bool = False) -> int: ...


def _not_configured() -> NotConfiguredError:
    return NotConfiguredError("no store is configured, so the entry was not written")


class NullEntries:
    """Entries for a host with no store: writes raise, reads are empty and deletes succeed."""

    def append(self, value: Any, *, prefix: str = "") -> str:
        raise _not_configured()

    def extend(self, values: Iterable[Any], *, prefix: str = "") -> builtins.list[str]:
        raise _not_configured()

    def put(self, id: str, value: Any, *, overwrite: bool = True) -> None:
        raise _not_configured()

    def delete(self, id: str) -> None:
        pass

    def load(self, id: str, default: Any = None) -> Any:
        return default

    def contains(self, id: str) -> bool:
        return False

    def list(
        self,
        prefix: str = "",
        *,
        after: str | None = None,
        limit: int | None = None,
        reverse: bool = False,
    ) -> builtins.list[str]:
        return []

    def load_all(
        self,
        prefix: str = "",
        *,
        after: str | None = None,
        limit: int | None = None,
        reverse: bool = False,
    ) -> builtins.list[tuple[str, Any]]:
        return []

    def scan(
        self, prefix: str = "", *, after: str | None = None, reverse: bool = False
    ) -> Iterator[tuple[str, Any]]:
        return iter(())

    def count(self, prefix: str = "") -> int:
        return 0

    def delete_prefix(self, prefix: str) -> int:
        deletion_range(Space.USER, prefix)  # So that a mistake shows without a store too.
        return 0

    def cleanup_old(self, days: float, *, prefix: str = "", dry_run: bool = False) -> int:
        return 0

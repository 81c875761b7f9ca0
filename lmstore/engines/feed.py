"""How an engine reports commits, by any process, to the change notice."""

from __future__ import annotations

from collections.abc import Collection
from typing import Protocol

from lmstore.codec.native import crc32c

# The topics of some commits. None means that any row may have changed.
Topics = set[int] | None

ANY_COMMIT = 0
MAX_REPORTED_ROWS = 256  # The topics of so many fit in one of PostgreSQL's notifications.


def topic_of(table: str, key: bytes = b"") -> int:
    """Name a row, or with no key its table. A collision costs only a needless read.

    It is a checksum because any role on a server may listen, and must not be sent the ids.
    """
    return crc32c(table.encode() + key)


def topics_of(rows: Collection[tuple[str, bytes]]) -> Topics:
    """Return the topics of a commit, given each changed row's table and key."""
    if len(rows) > MAX_REPORTED_ROWS:
        return None
    tables = {table for table, _ in rows}
    return {ANY_COMMIT, *map(topic_of, tables), *(topic_of(*row) for row in rows)}


class ChangeFeed(Protocol):
    """One thread calls `read` whenever `descriptor` is readable, and at least every `pause` s."""

    @property
    def descriptor(self) -> int | None: ...

    @property
    def pause(self) -> float: ...

    def read(self) -> Topics:
        """Return the topics of the commits since the last call. The first call returns None."""

    def close(self) -> None:
        """A forked child also calls this, and must leave its parent's feed working."""

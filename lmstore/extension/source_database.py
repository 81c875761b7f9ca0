"""A framework's own database as an import reads it, and the values in its cells."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator
from datetime import datetime, timezone
from math import isfinite
from typing import Any, TypeAlias

from lmstore.codec.times import microseconds_of

_LATEST_TIME = microseconds_of(datetime(9999, 12, 31, tzinfo=timezone.utc))

# The names of each table's columns.
Columns: TypeAlias = dict[str, set[str]]


class SourceDatabase(ABC):
    """One snapshot of a database. `name` is what messages call it, and holds no password."""

    name: str
    columns: Columns

    @abstractmethod
    def rows(self, query: str, *parameters: Any) -> Iterator[Any]:
        """The query marks each parameter with `?`. A JSON column comes as its text."""

    def scan(self, query: str) -> Iterator[Any]:
        """Like `rows`, for a result that may not fit in memory."""
        return self.rows(query)

    def has(self, table: str, *columns: str) -> bool:
        return self.columns.get(table, set()) >= set(columns)

    def count(self, table: str, column: str | None = None) -> int:
        """Return the number of a table's rows, or of those in which a column is not NULL."""
        query = f"SELECT count({quoted(column) if column else '*'}) FROM {quoted(table)}"
        return int(next(self.rows(query))[0])


def quoted(table: str) -> str:
    return '"' + table.replace('"', '""') + '"'


def json_in(cell: Any) -> Any:
    if not isinstance(cell, str | bytes):
        raise ValueError(f"expected JSON text, found {cell!r}")
    try:
        return json.loads(cell)
    except json.JSONDecodeError as error:
        raise ValueError(f"not JSON: {error}") from None
    except UnicodeDecodeError:
        raise ValueError("the text is not UTF-8") from None


def seconds_in(cell: Any) -> float:
    """Return the Unix time in a cell that holds one, or a date and time in UTC."""
    if isinstance(cell, int | float) and isfinite(cell):
        return float(cell)
    try:
        moment = datetime.fromisoformat(str(cell).replace("Z", "+00:00"))
    except ValueError:
        raise ValueError(f"{cell!r} is not a time") from None
    return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()


def microseconds_in(cell: Any) -> int | None:
    """Return None for a cell that holds no time, or one past the year 9999.

    A count of milliseconds reads as such a time, which no listing or export could show.
    """
    try:
        microseconds = max(0, round(seconds_in(cell) * 10**6))
    except (ValueError, OverflowError):
        return None
    return microseconds if microseconds < _LATEST_TIME else None

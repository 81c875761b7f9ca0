"""One read-only snapshot of a database that another program owns, for `lmstore import`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import psycopg
from psycopg import sql
from psycopg.types.string import TextLoader

from lmstore.engines.postgres.connections import libpq_parameters
from lmstore.engines.postgres.failures import Failure
from lmstore.engines.postgres.url import Url
from lmstore.errors import EngineError


class ForeignSnapshot:
    """A query marks each parameter with `%s`. A JSON column comes as its text."""

    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self._connection = connection

    def rows(self, query: str, parameters: Sequence[Any]) -> Iterator[Any]:
        return iter(self._connection.execute(query.encode(), parameters or None))

    def scan(self, query: str) -> Iterator[Any]:
        """Like `rows`, for a result of any size: the server sends it a page at a time."""
        with self._connection.cursor("scan") as cursor:
            yield from cursor.execute(query.encode())


@contextmanager
def open_foreign(url: Url) -> Iterator[ForeignSnapshot]:
    """Tables are found in the URL's `schema` if it names one, and otherwise on the search path."""
    parameters = libpq_parameters(url)
    try:
        # Prepared statements would outlive the transaction, which a pooler does not allow for.
        with closing(psycopg.connect(prepare_threshold=None, **parameters)) as connection:
            connection.read_only = True
            connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
            connection.adapters.register_loader("jsonb", TextLoader)
            # With this off, a query fails if a row security policy would hide rows from it.
            connection.execute("SET LOCAL row_security = off")
            if url.names_schema:
                path = sql.SQL("SET LOCAL search_path = {}").format(sql.Identifier(url.schema))
                connection.execute(path)
            yield ForeignSnapshot(connection)
    except psycopg.Error as error:
        cause = Failure(error.diag.message_primary or error)
        raise EngineError(f"cannot read {url.shown}: {cause}") from None

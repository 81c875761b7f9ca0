"""One transaction for many writes, in which a write that is refused fails alone."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lmstore.engines.base import Engine, RowWriter
from lmstore.errors import AlreadyExistsError, ConflictError, CorruptError, NotFoundError
from lmstore.transaction import Transaction
from lmstore.writer.write import Write

_REFUSALS = (AlreadyExistsError, ConflictError, NotFoundError)


class Failed:
    """The outcome of a write that failed by itself. Any other outcome is a result."""

    __slots__ = ("error",)

    def __init__(self, error: BaseException) -> None:
        self.error = error


class _RunAgain(Exception):
    """A write failed half-way, so the transaction is rolled back and run without it."""


def commit_group(engine: Engine, writes: Sequence[Write[Any]]) -> tuple[list[Any], bool]:
    """Return each write's outcome, and whether rows were left to sweep.

    Raises if the commit itself fails, and then nothing was stored.
    """
    left_out: dict[int, Failed] = {}

    def run(rows: RowWriter) -> tuple[list[Any], Transaction]:
        txn = Transaction(rows)
        outcomes: list[Any] = []
        for index, write in enumerate(writes):
            try:
                outcomes.append(left_out[index] if index in left_out else write.apply(txn))
            except (*_REFUSALS, CorruptError) as error:
                if isinstance(error, CorruptError):
                    error.id = error.id or write.id
                elif not write.is_compound:
                    outcomes.append(Failed(error))
                    continue
                left_out[index] = Failed(error)
                raise _RunAgain from None
        txn.finish()
        return outcomes, txn

    while len(left_out) < len(writes):
        try:
            outcomes, txn = engine.write(run, writes)
        except _RunAgain:
            continue
        for callback in txn.on_commit:
            callback()
        txn.held.clear()  # Held objects point back at the transaction.
        txn.on_commit.clear()
        return outcomes, txn.has_trash
    return [left_out[index] for index in range(len(writes))], False

"""One transaction for many writes, in which a write that is refused fails alone."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

from lmstore.engines.base import Engine, InDoubtError, RowWriter
from lmstore.errors import AlreadyExistsError, ConflictError, CorruptError, NotFoundError
from lmstore.transaction import Transaction
from lmstore.writer.write import UNSET, Write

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

    Raises if the commit itself fails. Then nothing was stored, unless the error is an
    `InDoubtError`. Either way the same writes may be given again, and none is applied twice.
    """
    left_out: dict[int, Any] = {}  # The outcomes of those that must not be run.
    may_have_trash = False
    for index, write in enumerate(writes):
        if write.doubt:
            if (outcome := write.doubt()) is UNSET:
                write.doubt = None
            else:
                left_out[index], may_have_trash = outcome, True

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
        except InDoubtError as doubt:
            _leave_in_doubt(writes, left_out, doubt)
            raise
        for callback in txn.on_commit:
            callback()
        txn.held.clear()  # Held objects point back at the transaction.
        txn.on_commit.clear()
        return outcomes, txn.has_trash or may_have_trash
    return [left_out[index] for index in range(len(writes))], may_have_trash


def _leave_in_doubt(
    writes: Sequence[Write[Any]], left_out: dict[int, Any], doubt: InDoubtError
) -> None:
    has_landed = cache(doubt.has_landed)

    def outcome_if_landed(outcome: Any) -> Any:
        return outcome if has_landed() else UNSET

    for index, (write, outcome) in enumerate(zip(writes, doubt.result[0], strict=True)):
        if index not in left_out:
            write.doubt = partial(outcome_if_landed, outcome)
    del doubt.result, doubt.has_landed  # The caller gets a plain error, which can be pickled.

"""One transaction for many writes, in which a write that is refused fails alone."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

from lmstore.engines.base import Engine, InDoubtError, RowWriter
from lmstore.errors import AlreadyExistsError, ConflictError, CorruptError, NotFoundError
from lmstore.transaction import Transaction
from lmstore.writer.write import UNSET, Write

Outcomes = dict[Write[Any], Any]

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
    left_out: Outcomes = {}  # Those that must not be run.
    for write in writes:
        if write.doubt:
            if (outcome := write.doubt()) is UNSET:
                write.doubt = None
            else:
                left_out[write] = outcome
    may_have_trash = bool(left_out)

    def run(rows: RowWriter) -> tuple[list[Any], Transaction]:
        txn = Transaction(rows)
        outcomes: list[Any] = []
        for write in writes:
            try:
                outcomes.append(left_out[write] if write in left_out else write.apply(txn))
            except (*_REFUSALS, CorruptError) as error:
                if isinstance(error, CorruptError):
                    error.id = error.id or write.id
                elif not write.is_compound:
                    outcomes.append(Failed(error))
                    continue
                left_out[write] = Failed(error)
                raise _RunAgain from None
        txn.finish()
        return outcomes, txn

    while not left_out or len(left_out) < len(writes):
        try:
            outcomes, txn = engine.write(run, writes)
        except _RunAgain:
            continue
        except InDoubtError as doubt:
            _leave_in_doubt(writes, left_out, doubt)
            raise
        if txn.held or txn.on_commit:
            for callback in txn.on_commit:
                callback()
            txn.held.clear()  # Held objects point back at the transaction.
            txn.on_commit.clear()
        return outcomes, txn.has_trash or may_have_trash
    return [left_out[write] for write in writes], may_have_trash


def _leave_in_doubt(writes: Sequence[Write[Any]], left_out: Outcomes, doubt: InDoubtError) -> None:
    has_landed = cache(doubt.has_landed)

    def outcome_if_landed(outcome: Any) -> Any:
        return outcome if has_landed() else UNSET

    for write, outcome in zip(writes, doubt.result[0], strict=True):
        if write not in left_out:
            write.doubt = partial(outcome_if_landed, outcome)
    del doubt.result, doubt.has_landed  # The caller gets a plain error, which can be pickled.

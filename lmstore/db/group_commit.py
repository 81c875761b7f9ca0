"""Runs many writes in one transaction, in which a write that is refused fails alone."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from lmstore.db.transaction import CommitEffects, Transaction
from lmstore.db.write import Attempt, Failed, Write
from lmstore.engines.base import InDoubtError, RowWriter
from lmstore.errors import AlreadyExistsError, ConflictError, CorruptError, NotFoundError

_REFUSALS = (AlreadyExistsError, ConflictError, NotFoundError)


class _RollBack(Exception):
    """A write failed after it had changed rows, so the transaction must run again without it."""


def commit_group(
    commit: Callable[..., Any], writes: Sequence[Write[Any]], is_format_1: bool
) -> CommitEffects | None:
    """Commit the writes, set the `outcome` of each, and return the commit's effects.

    `commit` is an engine's `write`. If this raises, the same writes may be given again, and none
    is stored twice. The result is then None if some had been committed already.
    """
    to_run = writes
    for write in writes:
        if write.attempt and write.attempt.has_committed():
            write.attempt.run_callbacks()
            to_run = [other for other in to_run if other is not write]
    is_retry = to_run is not writes

    def encode(rows: RowWriter) -> tuple[Attempt, CommitEffects]:
        nonlocal to_run
        attempt, txn = Attempt(), Transaction(rows, is_format_1)
        attempt.callbacks = txn.on_commit
        for write in to_run:
            write.attempt = attempt
            try:
                write.outcome = write.apply(txn)
            except (*_REFUSALS, CorruptError) as error:
                write.outcome = Failed(error)
                if isinstance(error, CorruptError):
                    error.id = error.id or write.id
                elif not write.may_fail_midway:
                    continue
                to_run = [other for other in to_run if other is not write]
                raise _RollBack from None
        effects = txn.finish()
        attempt.callbacks.reverse()  # They are popped from the end, in the order of their writes.
        return attempt, effects

    while to_run:
        try:
            attempt, effects = commit(encode, writes)
            attempt.is_committed = True
        except _RollBack:
            continue
        except InDoubtError as doubt:
            doubt.result[0].ask_server = cache(doubt.has_landed)
            del doubt.result, doubt.has_landed  # The caller's error must be one that pickles.
            raise
        if attempt.callbacks:
            attempt.run_callbacks()
        return None if is_retry else effects
    return None if is_retry else CommitEffects()

"""Deleting many ids in short steps, so that other writers get their turns."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterable
from functools import partial
from itertools import chain, islice
from typing import TypeVar

from lmstore.backend import Backend
from lmstore.transaction import Snapshot, Transaction
from lmstore.writer.pace import usual_step, while_short
from lmstore.writer.write import Write

T = TypeVar("T")

_PAUSE = 0.001  # The write lock is not fair, and a waiter in another process must wake first.


def write_in_steps(
    backend: Backend,
    items: Iterable[T],
    *,
    step: int,
    claim: Callable[[T], bytes],
    reads: Callable[[T], Collection[tuple[str, bytes]]],
    remove: Callable[[Transaction, T], bool],
    seconds: Callable[[], float] = usual_step,
    finish: Callable[[Transaction], None] = lambda txn: None,
) -> int:
    """Call `remove` on each item in order, at most `step` to a commit, and count its successes.

    `finish` ends each step, before any other write of its commit.
    """

    def apply(offered: list[T], txn: Transaction) -> list[bool]:
        done = [remove(txn, item) for item in while_short(offered, seconds())]
        finish(txn)
        return done

    backend.check_writable()
    removed, size, remaining = 0, step, iter(items)
    pending = list(islice(remaining, size))
    while offered := pending[:size]:
        claims, rows = set(map(claim, offered)), {row for item in offered for row in reads(item)}
        done = backend.write(Write(partial(apply, offered), claims, reads=rows, is_delete=True))
        removed += sum(done)
        size = min(step, max(size // 2, 2 * len(done)))
        del pending[: len(done)]
        pending += islice(remaining, max(0, size - len(pending)))
        if pending:
            time.sleep(_PAUSE)
    return removed


def remove_in_steps(
    backend: Backend,
    table: str,
    bounds: tuple[bytes, bytes],
    *,
    step: int,
    claim: Callable[[bytes], bytes],
    remove: Callable[[Transaction, bytes], bool],
    is_due: Callable[[Snapshot, bytes], bool] | None = None,
    dry_run: bool = False,
) -> int:
    """Remove every key in range, or those that are due, and return how many went or would."""

    def due_among(keys: list[bytes], snapshot: Snapshot) -> list[bytes]:
        if is_due is None:
            return keys
        snapshot.prefetch(table, keys)
        return [key for key in keys if is_due(snapshot, key)]

    def remove_if_due(txn: Transaction, key: bytes) -> bool:
        # Asked again, since a key may have been written after it was chosen.
        return (is_due is None or is_due(txn, key)) and remove(txn, key)

    pages = backend.key_pages(table, *bounds, step)
    due = chain.from_iterable(backend.read(partial(due_among, page)) for page in pages)
    if dry_run:
        return sum(1 for _ in due)
    return write_in_steps(
        backend, due, step=step, claim=claim, reads=lambda key: [(table, key)], remove=remove_if_due
    )

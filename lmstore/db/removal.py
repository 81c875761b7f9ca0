"""Changes or deletes many objects in short steps, so that other writers get their turns."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterable
from functools import partial
from itertools import chain, islice
from typing import TypeVar

from lmstore.db.database import Database
from lmstore.db.steps import PAUSE_SECONDS, within_step
from lmstore.db.transaction import Snapshot, Transaction
from lmstore.db.write import RemovalStep
from lmstore.util.settings import settings

T = TypeVar("T")


def write_in_steps(
    db: Database,
    items: Iterable[T],
    *,
    step: int,
    lock_key: Callable[[T], bytes],
    reads: Callable[[T], Collection[tuple[str, bytes]]],
    remove: Callable[[Transaction, T], bool],
    seconds: Callable[[], float] = lambda: settings.removal_step,
    finish: Callable[[Transaction], None] = lambda txn: None,
) -> int:
    """Call `remove` on each item in order, at most `step` to a commit, and count its successes.

    A step also ends after `seconds()`. `finish` is called at the end of each step, before any other
    write of the same commit.
    """

    def apply(offered: list[T], txn: Transaction) -> list[bool]:
        done = [remove(txn, item) for item in within_step(offered, seconds())]
        finish(txn)
        return done

    db.check_writable()
    removed, size, remaining = 0, step, iter(items)
    pending = list(islice(remaining, size))
    while offered := pending[:size]:
        lock_keys = set(map(lock_key, offered))
        rows = {row for item in offered for row in reads(item)}
        done = db.write(RemovalStep(partial(apply, offered), lock_keys, reads=rows, is_delete=True))
        removed += sum(done)
        size = min(step, max(size // 2, 2 * len(done)))
        del pending[: len(done)]
        pending += islice(remaining, max(0, size - len(pending)))
        if pending:
            time.sleep(PAUSE_SECONDS)
    return removed


def remove_in_steps(
    db: Database,
    table: str,
    bounds: tuple[bytes, bytes],
    *,
    step: int,
    lock_key: Callable[[bytes], bytes],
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

    pages = db.key_pages(table, *bounds, step)
    due = chain.from_iterable(db.read(partial(due_among, page)) for page in pages)
    if dry_run:
        return sum(1 for _ in due)
    return write_in_steps(
        db,
        due,
        step=step,
        lock_key=lock_key,
        reads=lambda key: [(table, key)],
        remove=remove_if_due,
    )

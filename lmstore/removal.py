"""Deleting many ids in short steps, so that other writers get their turns."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from lmstore.backend import Backend
from lmstore.transaction import Snapshot, Transaction
from lmstore.writer.write import Write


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

    def remove_due(keys: list[bytes], txn: Transaction) -> int:
        # Asked again, since a key may have been written after it was chosen.
        return sum(remove(txn, key) for key in due_among(keys, txn))

    if not dry_run:
        backend.check_writable()
    removed = 0
    for page in backend.key_pages(table, *bounds, step):
        keys = backend.read(partial(due_among, page))
        if dry_run or not keys:
            removed += len(keys)
        else:
            claims, reads = [claim(key) for key in keys], [(table, key) for key in keys]
            write = Write(partial(remove_due, keys), claims, reads=reads, is_delete=True)
            removed += backend.write(write)
    return removed

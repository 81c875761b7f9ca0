"""Deletes, in short steps, the rows that `Transaction.discard` has listed in the trash table."""

from __future__ import annotations

from lmstore.codec.framing import unpack_fields
from lmstore.codec.keys import END
from lmstore.db.steps import within_step
from lmstore.db.transaction import Snapshot, Transaction
from lmstore.db.write import RemovalStep, Write
from lmstore.engines.base import Table
from lmstore.util.settings import settings

_ROWS_AT_ONCE = 32
_MAX_DELETES_PER_STEP = 256
_EVERYTHING = (b"\0", END)


def has_trash(snapshot: Snapshot) -> bool:
    return bool(snapshot.keys(Table.TRASH, *_EVERYTHING, 1))


def _sweep(txn: Transaction) -> bool:
    for _ in within_step(range(_MAX_DELETES_PER_STEP), settings.removal_step):
        if not (listed := txn.items(Table.TRASH, *_EVERYTHING, 1)):
            break
        key, body = listed[0]
        table, prefix = unpack_fields(body)
        if txn.delete_under(table, prefix, _ROWS_AT_ONCE):
            txn.delete(Table.TRASH, key)
    return has_trash(txn)


def sweep_step() -> Write[bool]:
    """Return a write that deletes some of the listed rows. Its result is whether more remain."""
    return RemovalStep(_sweep, (b"trash",), is_delete=True)

"""The commonest write, a checkpoint that only adds messages, encoded in one call to C."""

from __future__ import annotations

from collections.abc import Callable

from lmstore.checkpoints.trail import Others, Trail
from lmstore.codec.native import step
from lmstore.engines.base import Table
from lmstore.transaction import Transaction

_HEADERS, _INDEX, _PAYLOADS = Table.CHECKPOINT_HEADERS, Table.CHECKPOINT_INDEX, Table.PAYLOADS


def take_step(
    trail: Trail,
    stored: bytes,
    count: int,
    added: bytes,
    others: Others,
    otherwise: Callable[[Transaction], str],
    txn: Transaction,
) -> str:
    """Store a checkpoint whose id follows the newest one's, or else leave it to `otherwise`.

    `others` are the data, summary and metadata, each empty to carry over.
    """
    if trail.place is None or trail.claims[0] in txn.held:
        return otherwise(txn)
    key, rank = trail.place
    rows = txn.framed()
    head = rows.get(_HEADERS, key)
    if head is None:
        return otherwise(txn)
    new_rank = rank if rank == rows.last_number() else rows.take_number()
    data, summary, metadata = others
    changes = step(
        key, head, stored, added, data, summary, metadata, count, txn.now, rank, new_rank
    )
    if changes is None:
        return otherwise(txn)
    payloads, headers, old_ranks, new_ranks = changes
    if new_ranks:
        rows.delete(_INDEX, old_ranks)
        rows.put(_INDEX, new_ranks)
        trail.place = key, new_rank
    rows.put(_HEADERS, headers)
    if payloads:
        rows.put(_PAYLOADS, payloads)
    return stored.hex()

"""The commonest write, a checkpoint that only adds messages, encoded in one call to C."""

from __future__ import annotations

from lmstore.checkpoints.session import move_to_front
from lmstore.checkpoints.trail import Others, Trail
from lmstore.codec.records import step_rows
from lmstore.engines.base import Table
from lmstore.transaction import Transaction


def take_step(
    txn: Transaction,
    trail: Trail,
    stored: bytes,
    count: int,
    added: bytes,
    others: Others,
) -> bool:
    """Store a checkpoint whose id follows the newest one's, or change nothing and return False.

    `others` are the data, summary and metadata, each empty to carry over.
    """
    place = trail.place
    if place is None or trail.claims[0] in txn.held:
        return False
    key, rank = place
    rows = txn.framed(Table.CHECKPOINT_HEADERS)
    head = rows.get(Table.CHECKPOINT_HEADERS, key)
    if head is None:
        return False
    new_rank = rank if rank == rows.last_number() else rows.take_number()
    step = step_rows(key, head, stored, count, added, others, txn.now, rank, new_rank)
    if step is None:
        return False
    rows.put(Table.PAYLOADS, step[0])
    rows.put(Table.CHECKPOINT_HEADERS, step[1])
    if new_rank != rank:
        move_to_front(txn, trail.name, key[:-1], rank, new_rank)
        trail.place = key, new_rank
    return True

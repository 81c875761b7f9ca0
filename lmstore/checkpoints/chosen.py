"""Sessions whose checkpoint ids an integration chose: reading in id order, and copying."""

from __future__ import annotations

from collections.abc import Iterator

from lmstore.checkpoints import lookup, records
from lmstore.checkpoints.records import Header, decode_header
from lmstore.checkpoints.session import Session, create_session
from lmstore.codec.keys import END, encode_number
from lmstore.codec.records import Row, pack_fields
from lmstore.engines.base import Table
from lmstore.revisions.memo import Memos
from lmstore.transaction import Snapshot, Transaction

_ROWS_PER_PAGE = 128


def greatest_ids(
    snapshot: Snapshot, owner: bytes, prefix: str, below: str | None, limit: int
) -> list[str]:
    """Return the ids that start with `prefix` and sort below `below`, greatest first."""
    start = records.id_key(owner, prefix)
    stop = start + END if below is None else min(start + END, records.id_key(owner, below))
    keys = snapshot.keys(Table.CHECKPOINT_INDEX, start, stop, limit, True) if start < stop else []
    skip = len(records.id_key(owner, ""))
    return [key[skip:].decode() for key in keys]


def copy_session(txn: Transaction, memos: Memos, source: Session, name: bytes) -> Session:
    """Copy a session under an unused name, as written now. No payload is decoded."""
    txn.held.pop(records.claim(source.name)).save()
    copy = create_session(txn, memos, name)
    chains: set[int] = set()

    def renewed(header: Header) -> Header:
        chains.update(ref[0] for ref in header.refs if not isinstance(ref, bytes))
        return header._replace(created=txn.now, rank=copy.rank)

    def moved(table: str, prefix: bytes, stop: bytes) -> Iterator[Row]:
        start = source.owner + prefix
        while rows := txn.items(table, start, source.owner + stop, _ROWS_PER_PAGE):
            yield from ((copy.owner + key[len(source.owner) :], body) for key, body in rows)
            start = rows[-1][0] + b"\0"

    for key, body in moved(Table.CHECKPOINT_HEADERS, b"", END):
        txn.put(Table.CHECKPOINT_HEADERS, key, pack_fields(renewed(decode_header(body))))
    ranges = [(Table.CHECKPOINT_INDEX, b""), (Table.CHECKPOINT_ATTACHMENTS, b"")]
    # Only the chains in use: the rows of others may be waiting to be swept.
    ranges += [(Table.PAYLOADS, encode_number(chain)) for chain in sorted(chains)]
    for table, prefix in ranges:
        for key, body in moved(table, prefix, prefix + END + END + END):
            txn.put(table, key, body)

    head = lookup.read_head(txn, source.owner)
    head = head._replace(name=name, rank=copy.rank, newest=head.newest and renewed(head.newest))
    copy = txn.held[records.claim(name)] = Session(txn, memos, copy.owner, head)
    return copy

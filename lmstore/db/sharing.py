"""Links: rows that stand for bytes kept elsewhere, and the counts that keep those bytes alive.

A link's *target* is the prefix of a chain: a shared value's, or that of another session. The target
ends the link's key, so a delete finds it without reading the row. docs/format.md gives the bytes.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from lmstore.codec.framing import pack_fields, unpack_fields
from lmstore.codec.keys import END, encode_number, split_object_id
from lmstore.codec.native import Buffer
from lmstore.engines.base import Table
from lmstore.errors import CorruptError

if TYPE_CHECKING:
    from lmstore.db.transaction import Snapshot, Transaction

# Neither is the byte of a key space.
COUNTS, VALUES = b"\xfd", b"\xfe"
VALUE_TARGET_SIZE = 33  # `VALUES` and a SHA-256.
LINK = b"\2"  # In the place of a block's encoding.
ATTACHMENT_NAME_SIZE = 12
LINKING_TABLES = Table.PAYLOADS, Table.CHECKPOINT_ATTACHMENTS
# Any session's write may change a count. It takes this lock last, so it cannot deadlock.
_LOCK_KEY = b"links"


def link_body(start: int, size: int) -> bytes:
    return LINK + pack_fields((start, size))


def target_of(table: str, key: bytes) -> bytes:
    """Return what follows the offset or the part's number in a key. Only a link has anything."""
    if key[:1] in (COUNTS, VALUES) or len(key) < 3:
        return b""
    rest = split_object_id(key)[1]
    if table == Table.PAYLOADS:
        rest = rest[1 + rest[0] :] if rest else rest
    else:
        rest = rest.partition(END)[2][ATTACHMENT_NAME_SIZE:]
    return rest[1 + rest[0] :] if rest else rest  # After END, nothing is left.


def read_count(snapshot: Snapshot, target: bytes) -> tuple[int, bool]:
    """Return how many links a target has, and whether the session that wrote it still holds it."""
    body = snapshot.get(Table.PAYLOADS, COUNTS + target)
    return (0, False) if body is None else unpack_fields(body)


def add_link(txn: Transaction, target: bytes) -> None:
    """Count a new link to a shared value, or to a chain that its session holds."""
    txn.lock(_LOCK_KEY)
    links, _ = read_count(txn, target)
    txn.put(Table.PAYLOADS, COUNTS + target, pack_fields((links + 1, target[:1] != VALUES)))


def share_value(txn: Transaction, value: Buffer) -> bytes | None:
    """Store a value unless the store has it, count a new link to it, and return its target.

    Return None if the stored copy is damaged, so that a new write does not depend on it.
    """
    import hmac  # These are slow to import, and every `open` loads this module.
    from hashlib import sha256

    from lmstore.codec.compression import MAX_BLOCK_SIZE, compress_tightly

    hashed = hmac.new(txn.hash_key, value, sha256) if txn.hash_key else sha256(value)
    target = VALUES + hashed.digest()
    offsets = range(0, len(value), MAX_BLOCK_SIZE)
    keys = [target + encode_number(offset) for offset in offsets]
    txn.lock(_LOCK_KEY)
    try:
        if not read_count(txn, target)[0]:
            for key, offset in zip(keys, offsets, strict=True):
                block = compress_tightly(value[offset : offset + MAX_BLOCK_SIZE])
                txn.put(Table.PAYLOADS, key, block)
        else:
            txn.prefetch(Table.PAYLOADS, keys)
            if not all(txn.get(Table.PAYLOADS, key) for key in keys):
                return None
    except CorruptError:
        return None
    add_link(txn, target)
    return target


def _drop_link(txn: Transaction, target: bytes) -> None:
    try:
        links, is_held = read_count(txn, target)
    except CorruptError:
        return  # Other links may remain, so the target stays. `verify` reports the count.
    if links > 1:
        txn.put(Table.PAYLOADS, COUNTS + target, pack_fields((links - 1, is_held)))
    elif links:
        txn.delete(Table.PAYLOADS, COUNTS + target)
        if target[:1] == VALUES:  # All at once, since the same value may be stored again.
            txn.delete(Table.PAYLOADS, *txn.keys(Table.PAYLOADS, target, target + END))
        elif not is_held:
            txn.add_to_trash(Table.PAYLOADS, target)


def delete_under(txn: Transaction, table: str, prefix: bytes, limit: int | None) -> bool:
    """Delete rows of a table that has links, and return whether that was all of them.

    A chain that others link to is passed over, and goes with its last link.
    """
    linked, keys = _deletable(txn, table, prefix, limit)
    # The rows are read again under the lock, or two hosts could both drop the same link.
    if (linked or any(target_of(table, key) for key in keys)) and txn.lock(_LOCK_KEY):
        linked, keys = _deletable(txn, table, prefix, limit)
    txn.delete(table, *keys)
    for chain in linked:
        try:
            txn.put(Table.PAYLOADS, COUNTS + chain, pack_fields((read_count(txn, chain)[0], False)))
        except CorruptError:
            pass  # As in `_drop_link`.
    for key in keys:
        if target := target_of(table, key):
            _drop_link(txn, target)
    return len(keys) != limit


def _deletable(
    txn: Transaction, table: str, prefix: bytes, limit: int | None
) -> tuple[list[bytes], list[bytes]]:
    """Return the linked chains under a prefix, and the first of the keys outside them."""
    linked = []
    if table == Table.PAYLOADS:
        linked = [key[1:] for key in txn.keys(table, COUNTS + prefix, COUNTS + prefix + END)]
    starts, keys = [prefix, *(chain + END + END for chain in linked)], list[bytes]()
    for start, stop in zip(starts, [*linked, prefix + END + END], strict=True):
        if len(keys) != limit:
            keys += txn.keys(table, start, stop, limit and limit - len(keys))
    return linked, keys

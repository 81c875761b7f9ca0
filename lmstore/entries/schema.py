"""An entry's row: the time of its write, any expiry time, and its value or a pointer to that."""

from __future__ import annotations

from lmstore.codec.framing import pack_fields, unpack_fields
from lmstore.codec.keys import encode_number
from lmstore.codec.native import Buffer
from lmstore.db import expiry_index
from lmstore.db.revisions import NO_REVISIONS, Revisions, Span, read_revision, size_of
from lmstore.db.transaction import Snapshot, Transaction
from lmstore.engines.base import Table
from lmstore.errors import CorruptError, format_1_error

INLINE_SIZE = 16 * 1024
_TIME_SIZE = 8
_EXPIRES = 1 << 63  # Set in the time of the write if an expiry time follows it.
_EXPIRES_BIT = _EXPIRES >> 56  # The same, in the row's first byte.
_DELETED_AT_ONCE = 512
_POINTER = 0xC1  # No msgpack value starts with it.


def written_at(body: bytes) -> int:
    return int.from_bytes(body[:_TIME_SIZE], "big") & ~_EXPIRES


def _value_start(body: bytes) -> int:
    return 2 * _TIME_SIZE if body[0] & _EXPIRES_BIT else _TIME_SIZE


def expires_at(body: bytes) -> int | None:
    has_expiry = body[0] & _EXPIRES_BIT
    return int.from_bytes(body[_TIME_SIZE : 2 * _TIME_SIZE], "big") if has_expiry else None


def check_may_expire(is_format_1: bool) -> None:
    if is_format_1:
        raise format_1_error("entries with a ttl")


def pointer_of(body: bytes) -> tuple[bytes, Span] | None:
    """Return the object id and ref of a large value, or None for an inline one."""
    start = _value_start(body)
    return unpack_fields(body[start + 1 :]) if body[start] == _POINTER else None


def value_of(snapshot: Snapshot, body: bytes) -> Buffer:
    value = body[_value_start(body) :]
    return read_revision(snapshot, *unpack_fields(value[1:])) if value[0] == _POINTER else value


def packed_size(body: bytes) -> int:
    pointer = pointer_of(body)
    return size_of(pointer[1]) if pointer else len(body) - _value_start(body)


def _pointer_to(txn: Transaction, key: bytes, value: bytes) -> bytes:
    object_id = key[:1] + encode_number(txn.next_sequence())
    revisions = Revisions(txn, object_id, NO_REVISIONS, shares=True)
    ref = revisions.put(value)
    revisions.hold([ref])
    revisions.save([ref])
    return bytes([_POINTER]) + pack_fields((object_id, ref))


def add_entries(
    txn: Transaction,
    keys: list[bytes],
    values: list[bytes],
    written: int | None = None,
    expires: int | None = None,
) -> None:
    """Store packed values under keys that hold none. `written` defaults to the commit's time."""
    if max(map(len, values)) > INLINE_SIZE:
        values = [
            _pointer_to(txn, key, value) if len(value) > INLINE_SIZE else value
            for key, value in zip(keys, values, strict=True)
        ]
    written = txn.now if written is None else written
    stamp = (written if expires is None else written | _EXPIRES).to_bytes(_TIME_SIZE, "big")
    if expires is not None:
        stamp += expires.to_bytes(_TIME_SIZE, "big")
        expiry_index.add(txn, expires, keys)
    txn.put_all(Table.ENTRIES, keys, map(stamp.__add__, values))


def delete_entry(txn: Transaction, key: bytes) -> bool:
    """Delete an entry, however damaged, and return whether there was one that had not expired."""
    expires = None
    try:
        body = txn.get(Table.ENTRIES, key)
        if body is None:
            return False
        if (expires := expires_at(body)) is not None:
            txn.delete(expiry_index.TABLE, expiry_index.index_key(expires, key))
        if pointer := pointer_of(body):
            txn.discard(Table.PAYLOADS, pointer[0])
    except CorruptError:
        pass
    txn.delete(Table.ENTRIES, key)
    return expires is None or expires > txn.now


def delete_entries(txn: Transaction, start: bytes, stop: bytes) -> None:
    """Delete a range of entries that have no ttl, however damaged, in a few calls to the engine."""
    while keys := txn.keys(Table.ENTRIES, start, stop, _DELETED_AT_ONCE):
        end = keys[-1] + b"\0"
        try:
            rows = txn.items(Table.ENTRIES, start, end)
            with_payloads = [key for key, body in rows if pointer_of(body)]
        except CorruptError:
            with_payloads = keys
        for key in with_payloads:
            delete_entry(txn, key)
        txn.delete(Table.ENTRIES, *keys)
        start = end

"""The entries of the bundles' key space, by name. Each is a map with a version."""

from __future__ import annotations

from typing import Any

from lmstore.codec.keys import END, Space, decode_id
from lmstore.codec.native import Buffer
from lmstore.codec.values import Codec
from lmstore.db.transaction import Snapshot, Transaction
from lmstore.errors import IncompatibleFormatError
from lmstore.extension.rows import entries

_VERSION = 1

# All writes share one lock key, because change numbers must be taken in commit order.
LOCK_KEYS = (Space.BUNDLES + b"change/",)
# This codec knows no classes, so it runs no user code and may be used inside a transaction.
_CODEC = Codec()

Fields = dict[str, Any]


def key_of(name: str) -> bytes:
    return Space.BUNDLES + name.encode()


def pack(**fields: Any) -> bytes:
    return _CODEC.pack_fields({"version": _VERSION, **fields}, "bundle")


def unpack(packed: Buffer) -> Fields:
    fields: Fields = _CODEC.unpack(packed)
    if fields.pop("version", None) != _VERSION:
        raise IncompatibleFormatError("a bundle was written by a newer version of lmstore")
    return fields


def get(snapshot: Snapshot, name: str) -> Fields | None:
    entry = entries.get(snapshot, key_of(name))
    return None if entry is None else unpack(entry.read())


def put(txn: Transaction, name: str, packed: bytes) -> None:
    entries.put(txn, key_of(name), packed)


def delete(txn: Transaction, *names: str) -> None:
    for name in names:
        entries.delete(txn, key_of(name))


def names(
    snapshot: Snapshot,
    prefix: str,
    start: str = "",
    limit: int | None = None,
    reverse: bool = False,
) -> list[str]:
    """Return the names under a prefix, from `prefix + start` up, or from the last one down."""
    keys = entries.keys(snapshot, key_of(prefix + start), key_of(prefix) + END, limit, reverse)
    return [decode_id(key) for key in keys]


def items_in_reverse(
    snapshot: Snapshot, prefix: str, before: str | None = None, limit: int | None = None
) -> list[tuple[str, Fields]]:
    """Return the names under a prefix with their fields, from the last one below `before` down."""
    stop = key_of(prefix) + END if before is None else key_of(before)
    items = entries.items(snapshot, key_of(prefix), stop, limit, True)
    return [(decode_id(key), unpack(entry.read())) for key, entry in items]

"""The index of expiring entries, soonest first. It is empty in a store that uses no TTL.

Its rows are in the trash table, past the range that `trash.py` sweeps. They hold only keys, and
the entry's own row is the authority on when it expires.
"""

from __future__ import annotations

from lmstore.codec.keys import END
from lmstore.db.transaction import Snapshot, Transaction
from lmstore.engines.base import Table

TABLE = Table.TRASH
START = END + b"e"
STOP = START + END
# This row exists once the index has had a key. A listing looks for it first, since getting one
# row takes a quarter of the time of reading a range.
USED_KEY = END + b"u"
_TIME_END = len(START) + 8


def index_key(expires: int, entry_key: bytes = b"") -> bytes:
    return START + expires.to_bytes(8, "big") + entry_key


def add(txn: Transaction, expires: int, entry_keys: list[bytes]) -> None:
    keys = [index_key(expires, key) for key in entry_keys]
    if txn.get_framed(TABLE, USED_KEY) is None:  # On a server, each put would lock that row.
        keys.append(USED_KEY)
    txn.put_all(TABLE, keys, [b""] * len(keys))


def lists(snapshot: Snapshot, expires: int, entry_key: bytes) -> bool:
    return all(snapshot.has(TABLE, key) for key in (USED_KEY, index_key(expires, entry_key)))


def entry_key_in(key: bytes) -> bytes:
    return key[_TIME_END:]


def due_range(now: int) -> tuple[bytes, bytes]:
    return START, index_key(now + 1)


def is_empty(snapshot: Snapshot) -> bool:
    return not snapshot.keys(TABLE, START, STOP, 1)

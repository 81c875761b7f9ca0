"""The index of expiring entries, soonest first. It is empty in a store that uses no TTL.

Its rows are in the trash table, past the range that `trash.py` sweeps. They hold only keys, and
the entry's own row is the authority on when it expires.
"""

from __future__ import annotations

from lmstore.codec.keys import END
from lmstore.db.transaction import Snapshot
from lmstore.engines.base import Table

TABLE = Table.TRASH
START = END + b"e"
STOP = START + END
_TIME_END = len(START) + 8


def index_key(expires: int, entry_key: bytes = b"") -> bytes:
    return START + expires.to_bytes(8, "big") + entry_key


def entry_key_in(key: bytes) -> bytes:
    return key[_TIME_END:]


def due_range(now: int) -> tuple[bytes, bytes]:
    return START, index_key(now + 1)


def first_expiry(snapshot: Snapshot) -> int | None:
    """Return the earliest time in the index, which may have passed."""
    keys = snapshot.keys(TABLE, START, STOP, 1)
    return int.from_bytes(keys[0][len(START) : _TIME_END], "big") if keys else None

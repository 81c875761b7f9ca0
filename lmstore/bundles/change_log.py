"""The change log, and each mirror's cursor in it.

The log has one row for each bundle, under the number of its latest change. A deletion leaves a
transient row, which is removed once every mirror is past it. The next number is computed from the
last row and the cursors, so it is right in any copy of the store, even a salvaged one.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any, TypeVar

from lmstore.bundles import rows
from lmstore.codec.keys import END
from lmstore.db.database import Database
from lmstore.db.transaction import Snapshot, Transaction
from lmstore.db.write import Write
from lmstore.errors import CorruptError
from lmstore.extension.rows import entries

T = TypeVar("T")

CHANGES, MIRRORS = "change/", "mirror/"
_TRANSIENT = "/transient"
MAX_EXACT_LAG = 10_000  # A greater lag is a count of rows, which may count a bundle twice.


def _parse(name: str) -> tuple[int, str]:
    try:
        _, number, bundle_id, *_ = name.split("/")
        return int(number, 16), bundle_id
    except ValueError:
        raise CorruptError("a key in the bundles' change log is malformed") from None


def _digits(number: int) -> str:
    return f"{number:016x}"


def append(txn: Transaction, ending: str) -> str:
    """Add the row `change/<the next number>/<ending>`, and return its name."""
    last = rows.names(txn, CHANGES, limit=1, reverse=True)
    taken = [_parse(name)[0] for name in last]
    taken += (record.cursor for record in read_mirrors(txn).values())
    name = f"{CHANGES}{_digits(max(taken, default=0) + 1)}/{ending}"
    rows.put(txn, name, rows.pack())
    return name


def append_transient(txn: Transaction, bundle_id: str, is_mirrored: bool = False) -> None:
    """Queue a bundle for the known mirrors only: a mirror added later does not need the row.

    `is_mirrored` says that this store has a mirror, whose record may not be stored yet.
    """
    if is_mirrored or rows.names(txn, MIRRORS, limit=1):
        append(txn, bundle_id + _TRANSIENT)


def changes_after(snapshot: Snapshot, cursor: int, limit: int | None) -> list[tuple[int, str]]:
    """Return change numbers with their bundle ids."""
    return [_parse(name) for name in rows.names(snapshot, CHANGES, _digits(cursor + 1), limit)]


@dataclass
class MirrorRecord:
    """A mirror has the bundles up to `cursor`, except those in `owed`, whose delivery failed."""

    name: str
    cursor: int = 0
    owed: list[str] = field(default_factory=list)
    error: str | None = None
    attempts: int = 0
    lease: dict[str, Any] | None = None


def mirror_row(identity: str) -> str:
    return MIRRORS + sha256(identity.encode(errors="surrogatepass")).hexdigest()[:32]


def update_mirrors(db: Database, apply: Callable[[Transaction], T]) -> T:
    # `is_delete` lets the write use the reserved space, so a full store still fills its mirrors.
    return db.write(Write(apply, rows.LOCK_KEYS, is_delete=True))


def read_mirror(snapshot: Snapshot, row: str) -> MirrorRecord | None:
    try:
        fields = rows.get(snapshot, row)
    except CorruptError:
        return None  # Without a record, the mirror is filled again from the start.
    return None if fields is None else MirrorRecord(**fields)


def read_mirrors(snapshot: Snapshot) -> dict[str, MirrorRecord]:
    try:
        return {
            row: MirrorRecord(**fields) for row, fields in rows.items_in_reverse(snapshot, MIRRORS)
        }
    except CorruptError:
        found = {row: read_mirror(snapshot, row) for row in rows.names(snapshot, MIRRORS)}
        return {row: record for row, record in found.items() if record}


def store_mirror(txn: Transaction, row: str, record: MirrorRecord | None) -> None:
    """Store or remove a mirror's record, and drop the transient rows behind every cursor."""
    cursors = {other: known.cursor for other, known in read_mirrors(txn).items()}
    floor = min(cursors.values(), default=0)
    if record:
        rows.put(txn, row, rows.pack(**vars(record)))
        cursors[row] = record.cursor
    else:
        rows.delete(txn, row)
        cursors.pop(row, None)
    start = rows.key_of(CHANGES + _digits(floor + 1))
    stop = rows.key_of(CHANGES) + (_digits(min(cursors.values()) + 1).encode() if cursors else END)
    if start < stop:
        passed = entries.keys(txn, start, stop)
        entries.delete_small(txn, (key for key in passed if key.endswith(_TRANSIENT.encode())))


def lag_of(snapshot: Snapshot, record: MirrorRecord) -> int:
    """Return how many bundles a mirror has yet to be sent, or to have deleted."""
    start, stop = rows.key_of(CHANGES + _digits(record.cursor + 1)), rows.key_of(CHANGES) + END
    if (count := entries.count(snapshot, start, stop)) > MAX_EXACT_LAG:
        return count + len(record.owed)
    changes = changes_after(snapshot, record.cursor, None)
    return len({bundle_id for _, bundle_id in changes}.union(record.owed))

"""A lease: a stored record that names one holder until a time, which the holder keeps moving on.

A holder has the lease for as long as the record names it. The expiry time only says when another
may replace the record, so no step of the clock lets two holders both pass `is_held`.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from time import monotonic
from typing import Any, TypeAlias, TypeVar

from lmstore.codec.framing import pack_fields, unpack_fields
from lmstore.codec.keys import END
from lmstore.db.database import Database
from lmstore.db.scheduler import Job
from lmstore.db.transaction import Snapshot, Transaction
from lmstore.db.write import Write
from lmstore.engines.base import Table
from lmstore.errors import ClosedError, CorruptError, EngineError

T = TypeVar("T")
LeaseRecord: TypeAlias = dict[str, Any]

# In the trash table, past the range that is swept. No copy of a store carries that table.
KEY_PREFIX = END + b"l"
_RENEWALS_PER_TTL = 3


def new_holder_id() -> str:
    return os.urandom(8).hex()


class LeaseHolder:
    """One attempt to take and keep the lease under `key`, which is also its lock key.

    A subclass may keep the record elsewhere, and know more about whether its holder lives.
    """

    def __init__(self, db: Database, key: bytes, ttl: float) -> None:
        self.db, self.key, self.ttl = db, key, ttl
        self.id = new_holder_id()
        self._renew_at = 0.0
        self._job = Job("leases", self._renew_if_due, retry_seconds=ttl / _RENEWALS_PER_TTL / 2)

    def read(self, snapshot: Snapshot) -> LeaseRecord | None:
        try:
            body = snapshot.get(Table.TRASH, self.key)
        except CorruptError:
            return None  # Its holder fails `is_held` too, so another may safely take it.
        return None if body is None else dict(unpack_fields(body))

    def store(self, txn: Transaction, record: LeaseRecord | None) -> None:
        if record:
            txn.put(Table.TRASH, self.key, pack_fields(record))
        else:
            txn.delete(Table.TRASH, self.key)

    @staticmethod
    def is_in_force(record: LeaseRecord, now: int) -> bool:
        return bool(record["expires"] > now)

    def own_record(self, snapshot: Snapshot) -> LeaseRecord | None:
        record = self.read(snapshot)
        return record if record and record.get("holder") == self.id else None

    def is_held(self, snapshot: Snapshot) -> bool:
        return self.own_record(snapshot) is not None

    def take(self, txn: Transaction) -> int | None:
        """Return the new token, or None if another holder has the lease."""
        if (other := self.read(txn)) and self.is_in_force(other, txn.now):
            # After the clock is set back, a dead holder must not last for the size of that step.
            if "ttl" in other and other["expires"] > txn.now + other["ttl"]:
                self.store(txn, other | {"expires": txn.now + other["ttl"]})
            return None
        token = txn.next_sequence()
        self.extend(txn, {"holder": self.id, "token": token, "ttl": int(self.ttl * 10**6)})
        return token

    def extend(self, txn: Transaction, record: LeaseRecord) -> None:
        self.store(txn, record | {"expires": txn.now + record["ttl"]})

    def renew(self, txn: Transaction) -> bool:
        """Return False if the lease is lost."""
        if record := self.own_record(txn):
            self.extend(txn, record)
        return record is not None

    def release(self, txn: Transaction) -> None:
        if self.is_held(txn):
            self.store(txn, None)

    def write(self, apply: Callable[[Transaction], T]) -> Write[T]:
        """Return a write under the lease's lock. It may use a full store's reserve."""
        return Write(apply, (self.key,), reads=((Table.TRASH, self.key),), is_delete=True)

    def start_renewing(self) -> None:
        self._renew_at = monotonic() + self.ttl / _RENEWALS_PER_TTL
        if not self._job.start():
            raise EngineError("no thread could be started to renew the lease")

    def stop_renewing(self) -> None:
        self._job.stop()

    def _renew_if_due(self) -> float:
        if (now := monotonic()) >= self._renew_at:
            try:
                if not self.db.write(self.write(self.renew)):
                    self._job.stop()
            except ClosedError:
                self._job.stop()
            self._renew_at = now + self.ttl / _RENEWALS_PER_TTL
        return 0 if self._job.is_stopped else self._renew_at - monotonic()

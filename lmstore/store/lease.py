"""`store.lease`: one holder at a time, across threads and processes."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from lmstore.codec.durations import seconds_in
from lmstore.codec.keys import encode_id
from lmstore.codec.public_names import publish
from lmstore.db.database import Database
from lmstore.db.leases import KEY_PREFIX, LeaseHolder, new_holder_id
from lmstore.db.transaction import Transaction
from lmstore.db.write import Write
from lmstore.errors import ClosedError, ConflictError, LMStoreError, NotFoundError, format_1_error
from lmstore.util.backoff import pauses
from lmstore.util.log import logger


class Lease:
    """Held from the start of its `with` or `async with` block to the end, and renewed meanwhile.

    A holder that stalls for longer than `ttl` may lose it to another. Its fenced batches then
    raise `ConflictError`. No other write is fenced.

        with store.lease("run-7", wait=5) as lease, store.batch(lease=lease) as batch:
            batch.checkpoints.append("run-7", [reply])
    """

    def __init__(
        self, db: Database, name: str, ttl: float | timedelta, wait: float | timedelta | None
    ) -> None:
        self._db, self._name = db, name
        self._holder = LeaseHolder(db, KEY_PREFIX + encode_id(name, "name"), seconds_in(ttl, "ttl"))
        self._wait = math.inf if wait is None else seconds_in(wait, "wait", may_be_zero=True)
        self._token: int | None = None
        self._process: int | None = None  # The one that entered the block.

    @property
    def token(self) -> int:
        """A number above every earlier holder's. Until the lease is taken, a `NotFoundError`."""
        if self._token is None:
            raise NotFoundError("there is no token, because the lease has not been taken")
        return self._token

    def _fence(self) -> Write[None]:
        """Return the write that a fenced batch starts with."""

        def check(txn: Transaction) -> None:
            if not self._holder.is_held(txn):
                raise ConflictError(f"the lease {self._name!r} is not held, so nothing was stored")

        return self._holder.write(check)

    def _begin(self) -> Iterator[float]:
        """Check that the lease can be taken, and return the pauses between the tries at it."""
        self._db.check_writable()
        if self._db.engine.format_version == 1:
            raise format_1_error("leases")
        if self._process is not None:
            raise ClosedError("a lease serves one `with` block: make another with `lease()`")
        self._process = os.getpid()
        self._holder.id = new_holder_id()  # A fork may have copied this lease before its block.
        return self._pauses_until(time.monotonic() + self._wait)

    def _pauses_until(self, deadline: float) -> Iterator[float]:
        for pause in pauses():
            if (left := deadline - time.monotonic()) <= 0:
                return
            yield min(pause, left)

    def _try(self) -> Write[int | None]:
        return self._holder.write(self._holder.take)

    def _keep(self, token: int | None) -> Lease:
        if token is None:
            waited = f", after a wait of {self._wait:g} seconds" if self._wait else ""
            raise ConflictError(f"the lease {self._name!r} has another holder{waited}")
        self._token = token
        self._holder.start_renewing()
        return self

    @contextmanager
    def _releasing(self) -> Iterator[Write[None]]:
        """A failure to release must not hide the block's outcome: the lease expires anyway."""
        self._holder.stop_renewing()
        try:
            yield self._holder.write(self._holder.release)
        except LMStoreError as error:
            logger().warning("the lease %r is left to expire: %s", self._name, error)

    def __enter__(self) -> Lease:
        waits = self._begin()
        try:
            while not (token := self._db.write(self._try())):
                if (pause := next(waits, None)) is None:
                    break
                time.sleep(pause)
            return self._keep(token)
        except BaseException as error:
            if not isinstance(error, ConflictError):  # An interrupted try may have been stored.
                self.__exit__()
            raise

    def __exit__(self, *exception: object) -> None:
        if self._process == os.getpid():  # A forked child must not free its parent's lease.
            with self._releasing() as release:
                self._db.write(release)

    async def __aenter__(self) -> Lease:
        from asyncio import sleep  # Slow to import, and loaded by now.

        waits = self._begin()
        try:
            while not (token := await self._db.write_async(self._try())):
                if (pause := next(waits, None)) is None:
                    break
                await sleep(pause)
            return self._keep(token)
        except BaseException as error:
            if not isinstance(error, ConflictError | GeneratorExit):
                await self.__aexit__()
            raise

    async def __aexit__(self, *exception: object) -> None:
        if self._process == os.getpid():
            with self._releasing() as release:
                await self._db.write_async(release)


publish("lmstore", Lease)

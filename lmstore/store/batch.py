"""Writes to any of the collections that land together or not at all."""

from __future__ import annotations

from lmstore.checkpoints.api import BatchCheckpoints
from lmstore.codec.public_names import publish
from lmstore.db.write_batch import WriteBatch
from lmstore.entries.api import BatchEntries
from lmstore.errors import InvalidArgumentError
from lmstore.extension.key_space import KeySpace
from lmstore.sessions.api import BatchSessions
from lmstore.store.lease import Lease


class Batch:
    """Gathers writes, and commits them in order when its `with` or `async with` block ends.

    No lock is held while the block runs, and an exception in it stores nothing. Each call
    captures its value at once and returns a `Handle`.

        with store.batch() as batch:
            step = batch.checkpoints.append("run-7", [reply])
            batch.entries.append({"tool": "search"}, prefix="audit:run-7:")
        print(step.result)
    """

    def __init__(self, collections: KeySpace, lease: Lease | None) -> None:
        if lease is not None and not isinstance(lease, Lease):
            raise InvalidArgumentError(
                f"lease must come from `store.lease()`, and not be a {type(lease).__name__}"
            )
        self._db, self._lease = collections.db, lease
        self._batch = batch = WriteBatch(collections.db)
        self.checkpoints = BatchCheckpoints(collections.checkpoints, batch)
        self.sessions = BatchSessions(collections.sessions, batch)
        self.entries = BatchEntries(collections.entries, batch)

    def __enter__(self) -> Batch:
        self._batch.begin()
        if self._lease:
            self._batch.add(self._lease._fence())
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        write = self._batch.end()
        if write and kind is None:
            self._batch.deliver(self._db.write(write))

    async def __aenter__(self) -> Batch:
        return self.__enter__()

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        write = self._batch.end()
        if write and kind is None:
            self._batch.deliver(await self._db.write_async(write))


publish("lmstore", Batch)

"""`store.aio`."""

from __future__ import annotations

from lmstore.batch import Batch, Collections
from lmstore.checkpoints.faces import AsyncCheckpoints
from lmstore.entries.faces import AsyncEntries
from lmstore.faces import in_thread
from lmstore.sessions.faces import AsyncSessions


class AsyncStore:
    """A store's API with `await` and `async for`. It never blocks the loop on a flush or a lock.

    A cancelled write lands whole or not at all.
    """

    def __init__(self, collections: Collections) -> None:
        self._collections = collections
        self._backend = collections.backend
        self.checkpoints = AsyncCheckpoints(collections.checkpoints)
        self.sessions = AsyncSessions(collections.sessions)
        self.entries = AsyncEntries(collections.entries)

    def batch(self) -> Batch:
        """Return a batch for `async with`. Calls inside the block are not awaited."""
        return Batch(self._collections)

    async def flush(self) -> None:
        await in_thread(self._backend.writer.flush)

    async def close(self) -> None:
        await in_thread(self._backend.close)

    async def __aenter__(self) -> AsyncStore:
        self._backend.check_open()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

"""`store.aio`."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

from lmstore.batch import Batch, Collections
from lmstore.checkpoints.faces import AsyncCheckpoints
from lmstore.entries.faces import AsyncEntries
from lmstore.faces import Face, async_calls
from lmstore.maintenance.upkeep import Upkeep
from lmstore.sessions.faces import AsyncSessions

if TYPE_CHECKING:
    from lmstore.bundles.faces import AsyncBundles


class AsyncStore(Face[Upkeep]):
    """A store's API with `await` and `async for`. It never blocks the loop on a flush or a lock.

    A cancelled write lands whole or not at all.
    """

    def __init__(self, upkeep: Upkeep, collections: Collections) -> None:
        super().__init__(upkeep)
        self._collections = collections
        self.checkpoints = AsyncCheckpoints(collections.checkpoints)
        self.sessions = AsyncSessions(collections.sessions)
        self.entries = AsyncEntries(collections.entries)

    @cached_property
    def bundles(self) -> AsyncBundles:
        from lmstore.bundles.faces import AsyncBundles

        return AsyncBundles(self._backend, self._rules.mirrors)

    def batch(self) -> Batch:
        """Return a batch for `async with`. Calls inside the block are not awaited."""
        return Batch(self._collections)

    stats = async_calls(Upkeep.stats)
    verify = async_calls(Upkeep.verify)
    backup = async_calls(Upkeep.backup)
    flush = async_calls(Upkeep.flush)
    close = async_calls(Upkeep.close)

    async def __aenter__(self) -> AsyncStore:
        self._backend.check_open()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

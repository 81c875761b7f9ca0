"""`store.aio`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lmstore.checkpoints.api import AsyncCheckpoints
from lmstore.codec.public_names import publish
from lmstore.db.api import Api, async_call, async_iterator, sync_call
from lmstore.entries.api import AsyncEntries
from lmstore.extension.key_space import KeySpace
from lmstore.sessions.api import AsyncSessions
from lmstore.store.batch import Batch
from lmstore.store.durability import Durability
from lmstore.store.lazy import lazy_property
from lmstore.store.lease import Lease
from lmstore.store.operations import StoreOperations

if TYPE_CHECKING:
    from lmstore.bundles.api import AsyncBundles


class AsyncStore(Api[StoreOperations]):
    """`store.aio`: every call of the store and its collections, with `await` and `async for`.

    It never blocks the loop on a flush or a lock. A write captures its value at the call, and
    if it is cancelled it lands whole or not at all.

        await store.aio.checkpoints.append("run-7", [reply])
    """

    def __init__(self, operations: StoreOperations, collections: KeySpace) -> None:
        super().__init__(operations)
        self._collections = collections
        self.checkpoints = AsyncCheckpoints(collections.checkpoints)
        self.sessions = AsyncSessions(collections.sessions)
        self.entries = AsyncEntries(collections.entries)

    @property
    def durability(self) -> Durability:
        """When this store's writes return, and what a crash can take."""
        return self._collection.durability

    @lazy_property
    def bundles(self) -> AsyncBundles:
        """`store.bundles`, with `await`."""
        from lmstore.bundles.api import AsyncBundles
        from lmstore.bundles.collection import BundleCollection

        return AsyncBundles(BundleCollection(self._db, self._collection.wake_mirrors))

    def batch(self, *, lease: Lease | None = None) -> Batch:
        """Return a batch for `async with`. Calls inside the block are not awaited."""
        return Batch(self._collections, lease)

    lease = sync_call(StoreOperations.lease)
    search = async_iterator(StoreOperations.search)
    stats = async_call(StoreOperations.stats)
    verify = async_call(StoreOperations.verify)
    backup = async_call(StoreOperations.backup)
    compact = async_call(StoreOperations.compact)
    flush = async_call(StoreOperations.flush)
    close = async_call(StoreOperations.close)

    async def __aenter__(self) -> AsyncStore:
        self._db.check_open()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()


publish("lmstore", AsyncStore)

"""LangGraph's long-term memory."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable, Mapping
from functools import partial
from importlib import import_module
from typing import Any

from langgraph.store.base import BaseStore, IndexConfig, Op, Result, TTLConfig, ensure_embeddings

import lmstore
from lmstore import InvalidArgumentError, Store
from lmstore.extension.store_handle import Location, StoreHandle
from lmstore.extension.toolkit import LoadedClassesCodec, in_thread, logger
from lmstore.integrations.langgraph._store_batch import StoreBatch
from lmstore.integrations.langgraph._store_layout import Memories
from lmstore.integrations.langgraph._store_sweeper import Sweeper
from lmstore.integrations.langgraph._sync_async import (
    AdapterContext,
    Closing,
    Done,
    awaitable_in_loop,
)

_DEFAULT_SWEEP_MINUTES = 5


class LMStoreStore(BaseStore, Closing):
    """Memories that threads share, in place of `InMemoryStore` or `SqliteStore`. Sync and async.

    `store` is an open `Store` or a location. `index` and `ttl` are LangGraph's own settings.
    Values come back as they were put or, with `json_values`, as `SqliteStore` converts them.

        graph = builder.compile(store=LMStoreStore("agent.lmstore"))
    """

    supports_ttl = True

    def __init__(
        self,
        store: Store | Location,
        *,
        index: IndexConfig | None = None,
        ttl: TTLConfig | None = None,
        json_values: bool = False,
    ) -> None:
        self.index_config = index.copy() if index else None
        self.embeddings = ensure_embeddings(index.get("embed")) if index else None
        self.ttl_config = ttl
        self._fields: list[str] | None = None
        if index:
            # `SqliteStore` calls the setting `text_fields`, and the SQL stores take a lone path.
            fields: Any = index.get("fields") or index.get("text_fields") or "$"
            self._fields = [fields] if isinstance(fields, str) else list(fields)
            # Load NumPy here, where it cannot block an event loop later.
            import_module(f"{__package__}._store_vectors")
            if (distance := index.get("distance_type", "cosine")) != "cosine":
                logger().warning(
                    "distance_type %r is ignored: scores are cosine similarities", distance
                )
        self._sweeper: Sweeper | None = None
        self._handle = StoreHandle(store, "langgraph-store", lmstore.open)
        self._codec = LoadedClassesCodec(self._handle.collections.db.codec)
        self._json_values = json_values
        if ttl and ttl.get("sweep_interval_minutes") and not self._memories.db.is_readonly:
            self.start_ttl_sweeper()

    @classmethod
    def from_conn_string(
        cls,
        conn_string: Location,
        *,
        index: IndexConfig | None = None,
        ttl: TTLConfig | None = None,
        json_values: bool = False,
        pipeline: bool = False,
        pool_config: Mapping[str, Any] | None = None,
    ) -> AdapterContext[LMStoreStore]:
        """Open a location for the length of a `with` or `async with` block.

        `pipeline` and `pool_config` are `PostgresStore`'s options, and have no effect.
        """
        make = partial(cls, index=index, ttl=ttl, json_values=json_values)
        return AdapterContext(make, conn_string)

    @property
    def _memories(self) -> Memories:
        return Memories(self._handle.collections, self._codec)

    def _batch_of(self, ops: Iterable[Op]) -> StoreBatch:
        return StoreBatch(self._memories, ops, self._fields, self._json_values)

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        """Run the reads, and then all the puts and deletes in one transaction."""
        batch, embed = self._batch_of(ops), self.embeddings
        if embed is not None:
            batch.take_embeddings(
                embed.embed_documents(batch.texts) if batch.texts else [],
                [embed.embed_query(query) for query in batch.queries],
            )
        results = batch.read(self.ttl_config)
        if write := batch.write():
            batch.memories.db.write(write)
        return results

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        """Like `batch`, without blocking the event loop."""
        batch, embed = self._batch_of(ops), self.embeddings
        if embed is not None:
            batch.take_embeddings(
                await embed.aembed_documents(batch.texts) if batch.texts else [],
                await asyncio.gather(*map(embed.aembed_query, batch.queries)),
            )
        ttl = self.ttl_config
        results = await in_thread(batch.read, ttl) if batch.has_reads else batch.read(ttl)
        if write := batch.write():
            await batch.memories.db.write_async(write)
        return results

    def sweep_ttl(self) -> Any:
        """Delete the items that have expired, and return how many. The result may be awaited."""
        return awaitable_in_loop(self._memories.sweep())

    async def asweep_ttl(self) -> int:
        """Like `sweep_ttl`, without blocking the event loop."""
        return int(await in_thread(self.sweep_ttl))

    def start_ttl_sweeper(self, sweep_interval_minutes: float | None = None) -> Sweeper:
        """Call `sweep_ttl` on a thread from now on. The result may be awaited or ignored.

        It is a future that completes when the thread ends, and cancelling it stops the thread.
        The interval defaults to that in the `ttl` settings, which starts a sweeper by itself,
        or else to 5 minutes.
        """
        configured = (self.ttl_config or {}).get("sweep_interval_minutes")
        minutes = sweep_interval_minutes or configured or _DEFAULT_SWEEP_MINUTES
        if not (isinstance(minutes, int | float) and minutes > 0):
            raise InvalidArgumentError(f"sweep_interval_minutes must be over 0, not {minutes!r}")
        self.stop_ttl_sweeper(timeout=0)
        self._sweeper = Sweeper(self.sweep_ttl, 60 * minutes)
        return self._sweeper

    def stop_ttl_sweeper(self, timeout: float | None = None) -> Any:
        """Stop sweeping, and return whether the thread ended within `timeout` seconds.

        The result may be awaited.
        """
        return awaitable_in_loop(self._sweeper is None or self._sweeper.stop(timeout))

    def cleanup_old(self, days: float, *, dry_run: bool = False) -> int:
        """Delete the items last put over `days` ago, and return how many went, or would."""
        return self._memories.cleanup_old(days, dry_run=dry_run)

    async def acleanup_old(self, days: float, *, dry_run: bool = False) -> int:
        """Delete old items like `cleanup_old`, without blocking the event loop."""
        return await in_thread(self.cleanup_old, days, dry_run=dry_run)

    def setup(self) -> Done:
        """There is nothing to set up. Programs written for other stores call or await this."""
        return Done()

    def close(self) -> None:
        """Stop using the store. One that was handed in stays open. Calling this is optional."""
        self.stop_ttl_sweeper()
        self._handle.close()

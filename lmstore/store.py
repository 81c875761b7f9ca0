"""Opening and closing a store."""

from __future__ import annotations

import os

from lmstore.aio import AsyncStore
from lmstore.backend import Backend
from lmstore.batch import Batch, Collections
from lmstore.checkpoints.faces import Checkpoints
from lmstore.codec.classes import Types
from lmstore.codec.keys import Space, check_count
from lmstore.codec.values import Codec
from lmstore.durability import Durability
from lmstore.engines import MEMORY, open_engine
from lmstore.entries.faces import Entries
from lmstore.errors import InvalidArgumentError
from lmstore.sessions.faces import Sessions

_LEAST_MAX_SIZE = 256 * 1024


class Store:
    """An open store, made by `lmstore.open`. One serves all threads, loops and forked children."""

    def __init__(self, backend: Backend, durability: Durability) -> None:
        self._backend = backend
        self._durability = durability
        self._collections = collections = Collections.of(backend, Space.USER)
        self.checkpoints = Checkpoints(collections.checkpoints)
        self.sessions = Sessions(collections.sessions)
        self.entries = Entries(collections.entries)
        self.aio = AsyncStore(collections)

    @property
    def durability(self) -> Durability:
        return self._durability

    def batch(self) -> Batch:
        """Return a batch for `with`: its writes land together or not at all."""
        return Batch(self._collections)

    def flush(self) -> None:
        """Wait until every earlier write is on stable storage."""
        self._backend.writer.flush()

    def close(self) -> None:
        """Flush and close. If the flush fails the store stays open, with its writes queued."""
        self._backend.close()

    def __enter__(self) -> Store:
        self._backend.check_open()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Store:
        return self.__enter__()

    async def __aexit__(self, *exception: object) -> None:
        await self.aio.close()


def _durability_of(location: object, requested: Durability | str) -> Durability:
    try:
        durability = Durability(requested)
    except ValueError:
        raise InvalidArgumentError(
            f"durability must be 'crash_durable' or 'buffered', not {requested!r}"
        ) from None
    if location == MEMORY:
        return Durability.PROCESS_LOCAL
    if durability is Durability.PROCESS_LOCAL:
        raise InvalidArgumentError("durability 'process_local' needs the location ':memory:'")
    return durability


def open(
    location: str | os.PathLike[str],
    *,
    durability: Durability | str = "crash_durable",
    create: bool = True,
    readonly: bool = False,
    types: Types = (),
    max_size: int | None = None,
) -> Store:
    """Open the store in a directory, or a new one in ":memory:".

    A missing store is made, owner-only, unless `create` is false or `readonly` true. `types`
    lists the classes that values may hold. The store grows as needed, up to `max_size` bytes.

        with lmstore.open("agent.lmstore") as store:
            store.checkpoints.append("run-7", [{"role": "user", "content": "Hello"}])
    """
    mode = _durability_of(location, durability)
    if max_size is not None:
        check_count("max_size", max_size, _LEAST_MAX_SIZE)
    codec = Codec(types)
    engine = open_engine(location, create=create and not readonly, max_size=max_size)
    try:
        is_buffered = mode is Durability.BUFFERED
        return Store(Backend(engine, codec, is_buffered=is_buffered, is_readonly=readonly), mode)
    except BaseException:
        engine.close()
        raise

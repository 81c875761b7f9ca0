"""Opening and closing a store."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING

from lmstore.codec.classes import Types
from lmstore.codec.keys import check_count
from lmstore.codec.values import codec_for
from lmstore.db.api import Api, sync_call, sync_iterator
from lmstore.db.database import Database
from lmstore.engines import MEMORY, open_engine
from lmstore.engines.encryption import checked_key
from lmstore.errors import InvalidArgumentError
from lmstore.store.durability import Durability
from lmstore.store.lazy import lazy_property
from lmstore.store.operations import StoreOperations

if TYPE_CHECKING:
    from lmstore.bundles.api import Bundles
    from lmstore.checkpoints.api import Checkpoints
    from lmstore.entries.api import Entries
    from lmstore.extension.key_space import KeySpace
    from lmstore.maintenance.retention import Retention
    from lmstore.sessions.api import Sessions
    from lmstore.store.aio import AsyncStore
    from lmstore.store.batch import Batch
    from lmstore.store.lease import Lease

_MIN_MAX_SIZE = 256 * 1024


class Store(Api[StoreOperations]):
    """An open store, made by `lmstore.open`. One serves all threads, loops and forked children.

    `with` and `async with` close it at the end of the block.
    """

    @property
    def durability(self) -> Durability:
        """When this store's writes return, and what a crash can take."""
        return self._collection.durability

    @lazy_property
    def checkpoints(self) -> Checkpoints:
        """Every step of each conversation."""
        from lmstore.checkpoints.api import CheckpointCollection, Checkpoints

        return Checkpoints(CheckpointCollection(self._db))

    @lazy_property
    def sessions(self) -> Sessions:
        """The current state of each session."""
        from lmstore.sessions.api import Sessions
        from lmstore.sessions.collection import SessionCollection

        return Sessions(SessionCollection(self._db))

    @lazy_property
    def entries(self) -> Entries:
        """An ordered log and key-value space."""
        from lmstore.entries.api import Entries
        from lmstore.entries.collection import EntryCollection

        return Entries(EntryCollection(self._db, wake_sweeper=self._collection.expiry_sweeper.wake))

    @lazy_property
    def bundles(self) -> Bundles:
        """Checkpoints of a piece of work, each with every session that took part in it."""
        from lmstore.bundles.api import Bundles
        from lmstore.bundles.collection import BundleCollection

        return Bundles(BundleCollection(self._db, self._collection.wake_mirrors))

    @lazy_property
    def aio(self) -> AsyncStore:
        """The same store, with `await` and `async for`."""
        from lmstore.store.aio import AsyncStore

        return AsyncStore(self._collection, self._collections)

    @lazy_property
    def _collections(self) -> KeySpace:
        from lmstore.extension.key_space import KeySpace

        checkpoints, sessions = self.checkpoints._collection, self.sessions._collection
        return KeySpace(self._db, checkpoints, sessions, self.entries._collection)

    def _key_space(self, kind: str) -> KeySpace:
        """Adapters, views and importers call this through `extension.key_space`."""
        return self._key_spaces[kind]

    @lazy_property
    def _key_spaces(self) -> dict[str, KeySpace]:
        from lmstore.extension.key_space import KeySpace
        from lmstore.store.kinds import KINDS

        return {k.name: KeySpace.of(self._db, k.space, k.pruning_hooks()) for k in KINDS.values()}

    @lazy_property
    def _new_batch(self) -> Callable[[Lease | None], Batch]:
        """This keeps an import statement out of each call to `batch`."""
        from lmstore.store.batch import Batch

        return partial(Batch, self._collections)

    def batch(self, *, lease: Lease | None = None) -> Batch:
        """Return a batch for `with`: its writes land together or not at all.

        With `lease`, it commits only if that is still held, and otherwise raises `ConflictError`.
        """
        return self._new_batch(lease)

    lease = sync_call(StoreOperations.lease)
    search = sync_iterator(StoreOperations.search)
    stats = sync_call(StoreOperations.stats)
    verify = sync_call(StoreOperations.verify)
    backup = sync_call(StoreOperations.backup)
    compact = sync_call(StoreOperations.compact)
    flush = sync_call(StoreOperations.flush)
    close = sync_call(StoreOperations.close)

    def __enter__(self) -> Store:
        self._db.check_open()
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
    retention: Retention | None = None,
    bundle_mirrors: Iterable[str | os.PathLike[str]] = (),
    max_size: int | None = None,
    key: bytes | str | None = None,
    replica: str | None = None,
    lock_timeout: float | None = None,
) -> Store:
    """Open the store in a directory or at a postgresql:// URL, or a new one in ":memory:".

    A missing store is made, owner-only, unless `create` is false or `readonly` true: then it is a
    `NotFoundError`. `durability` is "crash_durable" or "buffered". `types` lists the classes that
    values may hold. The store grows as needed, up to `max_size` bytes. `retention` trims
    checkpoints in the background, and `bundle_mirrors` get a copy of each bundle. With `key`, which
    is 32 bytes or 64 hex digits, a new store is encrypted. It then opens only with that key. A
    write, or the opening of a directory, that waits `lock_timeout` seconds for another process's
    commit raises `EngineError`. Every commit to a directory is shipped to `replica`, an s3://,
    gs://, az:// or file:// URL, from which a missing store is restored first.

        with lmstore.open("agent.lmstore") as store:
            store.checkpoints.append("run-7", [{"role": "user", "content": "Hello"}])
    """
    mode = _durability_of(location, durability)
    key = checked_key(key)
    if lock_timeout is not None:
        from lmstore.codec.durations import seconds_in

        lock_timeout = seconds_in(lock_timeout, "lock_timeout", may_be_zero=True)
    if max_size is not None:
        check_count("max_size", max_size, _MIN_MAX_SIZE)
    if retention is not None:
        from lmstore.maintenance.retention import Retention

        if not isinstance(retention, Retention):
            raise InvalidArgumentError(
                f"retention must be an lmstore.Retention, not {type(retention).__name__}"
            )
    codec, mirrors = codec_for(types), None
    if bundle_mirrors:
        if key:
            raise InvalidArgumentError("an encrypted store takes no mirror, which is plain text")
        from lmstore.bundles.mirrors import Mirrors

        mirrors = Mirrors(bundle_mirrors, location)
    bucket = None
    if replica is not None:
        if readonly:
            raise InvalidArgumentError("a store that is opened with readonly=True takes no replica")
        from lmstore.replication.bucket import Bucket
        from lmstore.replication.restoring import restore_if_missing

        restore_if_missing(bucket := Bucket(replica), location, key)
    engine = open_engine(
        location,
        create=create and not readonly,
        max_size=max_size,
        will_write=not readonly,
        key=key,
        lock_timeout=lock_timeout,
    )
    try:
        is_buffered = mode is Durability.BUFFERED
        db = Database(
            engine, codec, is_buffered=is_buffered, is_readonly=readonly, max_size=max_size
        )
        return Store(StoreOperations(db, mode, retention, mirrors, bucket, Store))
    except BaseException:
        engine.close()
        raise

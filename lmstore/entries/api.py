"""`store.entries`, `store.aio.entries` and `batch.entries`."""

from __future__ import annotations

from lmstore.db.api import (
    Api,
    BatchApi,
    async_call,
    async_follower,
    async_iterator,
    async_write,
    batch_write,
    sync_call,
    sync_follower,
    sync_iterator,
    sync_write,
)
from lmstore.entries import following
from lmstore.entries.collection import EntryCollection


class Entries(Api[EntryCollection]):
    """An ordered log and key-value space."""

    append = sync_write(EntryCollection.append)
    extend = sync_write(EntryCollection.extend)
    put = sync_write(EntryCollection.put)
    update = sync_call(EntryCollection.update)
    delete = sync_write(EntryCollection.delete)
    load = sync_call(EntryCollection.load)
    contains = sync_call(EntryCollection.contains)
    list = sync_call(EntryCollection.list)
    load_all = sync_call(EntryCollection.load_all)
    count = sync_call(EntryCollection.count)
    delete_prefix = sync_call(EntryCollection.delete_prefix)
    cleanup_old = sync_call(EntryCollection.cleanup_old)
    scan = sync_iterator(EntryCollection.scan)
    follow = sync_follower(following.follow)


class AsyncEntries(Api[EntryCollection]):
    """`Entries`, with `await` and `async for`."""

    append = async_write(EntryCollection.append)
    extend = async_write(EntryCollection.extend)
    put = async_write(EntryCollection.put)
    update = async_call(EntryCollection.update)
    delete = async_write(EntryCollection.delete)
    load = async_call(EntryCollection.load)
    contains = async_call(EntryCollection.contains)
    list = async_call(EntryCollection.list)
    load_all = async_call(EntryCollection.load_all)
    count = async_call(EntryCollection.count)
    delete_prefix = async_call(EntryCollection.delete_prefix)
    cleanup_old = async_call(EntryCollection.cleanup_old)
    scan = async_iterator(EntryCollection.scan)
    follow = async_follower(following.follow)


class BatchEntries(BatchApi[EntryCollection]):
    """The writes of `Entries`, gathered for a batch."""

    append = batch_write(EntryCollection.append)
    extend = batch_write(EntryCollection.extend)
    put = batch_write(EntryCollection.put)
    delete = batch_write(EntryCollection.delete)

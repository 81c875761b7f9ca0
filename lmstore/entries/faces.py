"""`store.entries`, `store.aio.entries` and `batch.entries`."""

from __future__ import annotations

from lmstore.entries.rules import EntryRules
from lmstore.faces import (
    BatchFace,
    Face,
    async_calls,
    async_iterates,
    async_writes,
    calls,
    gathers,
    iterates,
    writes,
)


class Entries(Face[EntryRules]):
    """An ordered log and key-value space."""

    append = writes(EntryRules.append)
    extend = writes(EntryRules.extend)
    put = writes(EntryRules.put)
    delete = writes(EntryRules.delete)
    load = calls(EntryRules.load)
    contains = calls(EntryRules.contains)
    list = calls(EntryRules.list)
    load_all = calls(EntryRules.load_all)
    count = calls(EntryRules.count)
    delete_prefix = calls(EntryRules.delete_prefix)
    cleanup_old = calls(EntryRules.cleanup_old)
    scan = iterates(EntryRules.scan)


class AsyncEntries(Face[EntryRules]):
    """`Entries`, with `await` and `async for`."""

    append = async_writes(EntryRules.append)
    extend = async_writes(EntryRules.extend)
    put = async_writes(EntryRules.put)
    delete = async_writes(EntryRules.delete)
    load = async_calls(EntryRules.load)
    contains = async_calls(EntryRules.contains)
    list = async_calls(EntryRules.list)
    load_all = async_calls(EntryRules.load_all)
    count = async_calls(EntryRules.count)
    delete_prefix = async_calls(EntryRules.delete_prefix)
    cleanup_old = async_calls(EntryRules.cleanup_old)
    scan = async_iterates(EntryRules.scan)


class BatchEntries(BatchFace[EntryRules]):
    """The writes of `Entries`, gathered for a batch."""

    append = gathers(EntryRules.append)
    extend = gathers(EntryRules.extend)
    put = gathers(EntryRules.put)
    delete = gathers(EntryRules.delete)

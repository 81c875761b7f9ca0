"""A storage backend for Strands Agents."""

from __future__ import annotations

import builtins
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import unquote

import lmstore
from lmstore import AlreadyExistsError, ConflictError, LMStoreError, NotFoundError, Store
from lmstore.extension.bounded_cache import BoundedCache
from lmstore.extension.extras import needs_extra
from lmstore.extension.prefixed import MAX_PATH_BYTES, PrefixedAdapter, escape, kept_start, shorten
from lmstore.extension.store_handle import Location

with needs_extra("strands"):
    from strands.storage import Storage
    from strands.types.exceptions import StorageError

__all__ = ["LMStoreStorage"]

# An agent's snapshot, as Strands writes it, up to its first message.
_SNAPSHOT_START = re.compile(rb'\{(?:"\w+": "[^"\\]*", )*"data": \{"messages": \[')
_IMMUTABLE_SNAPSHOT = re.compile(r"immutable_history/[^/]*\Z")
_ENCODER = json.JSONEncoder(ensure_ascii=False, check_circular=False)


class _Snapshot(NamedTuple):
    """`listed` is the messages' JSON, without brackets. `others` has an empty list for them."""

    messages: list[Any]
    listed: bytes | memoryview
    others: dict[str, Any]
    checkpoint_id: str | None = None  # The checkpoint that has these messages, or their start.


class LMStoreStorage(PrefixedAdapter, Storage):
    """Keeps each key as a session of `store.checkpoints`, and an agent's messages as its messages.

    `store` is an open `Store` or a location. Ids start with `prefix` and a colon.

        manager = SnapshotSessionManager("user-7", storage=LMStoreStorage("agent.lmstore"))
    """

    def __init__(self, store: Store | Location, *, prefix: str = "strands") -> None:
        super().__init__(store, prefix, lmstore.open)
        self._snapshots: BoundedCache[str, _Snapshot] = BoundedCache(64)

    def _key_id(self, key: str) -> str:
        return self._root + shorten(_path(key), MAX_PATH_BYTES)

    async def write(self, key: str, data: bytes) -> None:
        """Store the bytes under the key. Only what differs from its last value is written.

        Its earlier values go, unless this is a snapshot that still has all their messages.
        """
        id, data = self._key_id(key), bytes(data)
        latest_id = self._key_id(_IMMUTABLE_SNAPSHOT.sub("snapshot_latest.json", key))
        summary = None if id == self._root + _path(key) else key  # A long key's id has a hash.
        with _as_storage_error("write", key):
            if snapshot := _parse(data, self._snapshots.get(latest_id)):
                with suppress(lmstore.TooLargeError):  # Nested too deeply, so it stays whole.
                    return await self._write_snapshot(id, summary, snapshot, latest_id)
            await self._replace(id, [], _text_or_bytes(data), summary)

    async def _write_snapshot(
        self, id: str, summary: str | None, snapshot: _Snapshot, latest_id: str
    ) -> None:
        checkpoints, (messages, listed, others, parent) = self._store.checkpoints, snapshot
        written = None
        if id == latest_id and parent:
            with suppress(ConflictError):
                written = await checkpoints.put(
                    id, messages, data=others, summary=summary, expect=parent
                )
        elif id != latest_id and (latest := await self._newest_id(latest_id)):
            # An immutable snapshot starts as a fork of the agent's latest, and so shares its bytes.
            with suppress(NotFoundError, AlreadyExistsError):
                async with self._store.batch() as batch:
                    batch.checkpoints.fork(latest_id, latest, id)
                    put = batch.checkpoints.put(id, messages, data=others, summary=summary)
                written = put.result
                await checkpoints.prune(id, keep_last=1)
        written = written or await self._replace(id, messages, others, summary)
        if id == latest_id:
            self._snapshots.put(id, _Snapshot(messages, listed, others, written))

    async def _replace(
        self, id: str, messages: builtins.list[Any], data: Any, summary: str | None
    ) -> str:
        """Put a checkpoint and delete the others, atomically. It is still a delta on the last."""
        while True:
            earlier = await self._store.checkpoints.list(id)
            expect = earlier[0].id if earlier else None
            with suppress(ConflictError, NotFoundError):
                async with self._store.batch() as batch:
                    put = batch.checkpoints.put(
                        id, messages, data=data, summary=summary, expect=expect
                    )
                    for info in earlier:
                        if not info.pinned:
                            batch.checkpoints.delete(id, info.id)
                return put.result

    async def read(self, key: str) -> bytes | None:
        """Return exactly the bytes that were last written under the key, or None."""
        id = self._key_id(key)
        with _as_storage_error("read", key):
            newest = await self._store.checkpoints.get(id)
        if newest is None:
            return None
        if not isinstance(newest.data, dict):
            return newest.data.encode() if isinstance(newest.data, str) else bytes(newest.data)
        listed, others = _dump(newest.messages)[1:-1], _dump(newest.data)
        self._snapshots.put(id, _Snapshot(newest.messages, listed, newest.data, newest.id))
        return others.replace(b'{"messages": [', b'{"messages": [' + listed, 1)

    async def delete(self, key: str) -> None:
        """Delete the key with all its earlier values. It need not exist."""
        with _as_storage_error("delete", key):
            await self._store.checkpoints.delete_session(self._key_id(key))

    async def list(self, query: str = "") -> builtins.list[str]:
        """Return the keys that start with `query`, sorted."""
        with _as_storage_error("list", query):
            start = self._root + kept_start(_path(query), MAX_PATH_BYTES)
            keys = [
                it.summary or unquote(it.session_id[len(self._root) :], errors="surrogatepass")
                async for it in self._newest_under(start)
            ]
        return sorted(key for key in keys if key.startswith(query))


def _parse(data: bytes, earlier: _Snapshot | None) -> _Snapshot | None:
    """Return None unless `data` is a snapshot whose parsed form gives the same bytes back.

    If its messages start with those of `earlier`, only the new ones are parsed: in the text that
    is given to the parser, one `null` replaces all the earlier messages.
    """
    if not (found := _SNAPSHOT_START.match(data)):
        return None
    start, known, rest = found.end(), [], data
    if earlier and earlier.messages and data.startswith(earlier.listed, start):
        known, rest = earlier.messages, data[:start] + b"null" + data[start + len(earlier.listed) :]
    try:
        others = json.loads(rest)
        messages, others["data"]["messages"] = others["data"]["messages"], []
        listed, around = _dump(messages)[1:-1], _dump(others)
    except (ValueError, RecursionError, LookupError, TypeError):
        return None
    if rest != around[:start] + listed + around[start:]:
        return None
    whole = memoryview(data)[start : len(data) - len(around) + start]
    if earlier and known:
        return _Snapshot(known + messages[1:], whole, others, earlier.checkpoint_id)
    return _Snapshot(messages, whole, others)


@lru_cache(1024)
def _path(key: str) -> str:
    return "/".join(map(escape, key.split("/")))


def _dump(value: Any) -> bytes:
    return _ENCODER.encode(value).encode()


def _text_or_bytes(data: bytes) -> str | bytes:
    """Text is stored as text, so that it is shown and searched."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data


@contextmanager
def _as_storage_error(call: str, key: str) -> Iterator[None]:
    try:
        yield
    except LMStoreError as error:
        raise StorageError(f"cannot {call} {key!r}: {error}") from error

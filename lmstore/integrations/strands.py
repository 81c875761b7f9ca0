"""A storage backend for Strands Agents."""

from __future__ import annotations

import builtins
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import lmstore
from lmstore import LMStoreError, Store
from lmstore.extension.extras import needs_extra
from lmstore.extension.prefixed import (
    MAX_PATH_BYTES,
    BoundedCache,
    PrefixedAdapter,
    escape,
    kept_start,
    shorten,
)
from lmstore.extension.store_handle import Location

with needs_extra("strands"):
    from strands.storage import Storage
    from strands.types.exceptions import StorageError

__all__ = ["LMStoreStorage"]

# An agent's snapshot, as Strands writes it, up to its first message.
_SNAPSHOT_START = re.compile(rb'\{(?:"\w+": "[^"\\]*", )*"data": \{"messages": \[')
_IMMUTABLE_SNAPSHOT = re.compile(r"immutable_history/[^/]*\Z")


class _Stored(NamedTuple):
    """A snapshot that was read or written here. `messages` is the JSON inside the brackets."""

    checkpoint_id: str
    messages: bytes


class LMStoreStorage(PrefixedAdapter, Storage):
    """Keeps each key as a session of `store.checkpoints`, and an agent's messages as its messages.

    `store` is an open `Store` or a location. Ids start with `prefix` and a colon.

        manager = SnapshotSessionManager("user-7", storage=LMStoreStorage("agent.lmstore"))
    """

    def __init__(self, store: Store | Location, *, prefix: str = "strands") -> None:
        super().__init__(store, prefix, lmstore.open)
        self._snapshots: BoundedCache[_Stored] = BoundedCache(64)

    def _key_id(self, key: str) -> str:
        return self._root + shorten(_path(key), MAX_PATH_BYTES)

    async def write(self, key: str, data: bytes) -> None:
        """Store the bytes under the key. Only what differs from its last value is written."""
        id, data = self._key_id(key), bytes(data)
        with _as_storage_error("write", key):
            # Each of these means that the base has changed, or that the bytes must stay whole.
            refusals = lmstore.ConflictError, lmstore.NotFoundError, lmstore.AlreadyExistsError
            base_id = self._key_id(_IMMUTABLE_SNAPSHOT.sub("snapshot_latest.json", key))
            for base in self._snapshots.get(base_id), None:
                with suppress(*refusals, lmstore.UnsupportedValueError):
                    if await self._write_snapshot(id, key, data, base_id, base):
                        return
            await self._store.checkpoints.put(id, [], data=_text_or_bytes(data), summary=key)

    async def _write_snapshot(
        self, id: str, key: str, data: bytes, base_id: str, base: _Stored | None
    ) -> bool:
        """Return False if `data` is not a snapshot that its parsed form gives back exactly."""
        if not (found := _SNAPSHOT_START.match(data)):
            return False
        # The messages that `base` has are not parsed again: a null stands in for them.
        start = found.end()
        known = base.messages if base and data.startswith(base.messages, start) else b""
        rest = data[:start] + b"null" + data[start + len(known) :] if known else data
        try:
            snapshot = json.loads(rest)
            messages, snapshot["data"]["messages"] = snapshot["data"]["messages"], []
            listed, others = _dump(messages)[1:-1], _dump(snapshot)
        except (ValueError, RecursionError, LookupError, TypeError):
            return False
        if rest != others[:start] + listed + others[start:]:
            return False

        async with self._store.batch() as batch:
            is_copy = base is not None and base_id != id
            if base and is_copy:
                batch.checkpoints.fork(base_id, base.checkpoint_id, id)
            if base and known:
                expect = lmstore.UNSET if is_copy else base.checkpoint_id
                summary = key if is_copy else lmstore.UNSET
                written = batch.checkpoints.append(
                    id, messages[1:], data=snapshot, summary=summary, expect=expect
                )
            else:
                written = batch.checkpoints.put(id, messages, data=snapshot, summary=key)
        if base_id == id:
            end = len(data) - len(others[start:])
            self._snapshots.put(id, _Stored(written.result, data[start:end]))
        return True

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
        self._snapshots.put(id, _Stored(newest.id, listed))
        return others.replace(b'{"messages": [', b'{"messages": [' + listed, 1)

    async def delete(self, key: str) -> None:
        """Delete the key with all its earlier values. It need not exist."""
        with _as_storage_error("delete", key):
            await self._store.checkpoints.delete_session(self._key_id(key))

    async def list(self, query: str = "") -> builtins.list[str]:
        """Return the keys that start with `query`, sorted."""
        with _as_storage_error("list", query):
            found = await self._newest_under(self._root + kept_start(_path(query), MAX_PATH_BYTES))
        return sorted(info.summary for info in found if info.summary.startswith(query))


def _path(key: str) -> str:
    return "/".join(map(escape, key.split("/")))


def _dump(value: Any) -> bytes:
    return json.dumps(value, ensure_ascii=False).encode()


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

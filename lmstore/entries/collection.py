"""The reads and writes of `store.entries`."""

from __future__ import annotations

import builtins
import math
import time
from collections.abc import Callable, Iterable, Iterator, MappingView, Sequence
from datetime import timedelta
from functools import partial
from types import CoroutineType
from typing import Any, TypeVar

from lmstore.codec.durations import seconds_in
from lmstore.codec.keys import (
    MAX_ID_BYTES,
    Space,
    check_limit,
    decode_id,
    deletion_range,
    encode_id,
    id_range,
    into_ids,
)
from lmstore.codec.native import Buffer
from lmstore.codec.values import as_list
from lmstore.db.api import Collection
from lmstore.db.database import Database
from lmstore.db.removal import remove_in_steps
from lmstore.db.transaction import Snapshot, Transaction
from lmstore.db.write import UNSET, Unset, Write
from lmstore.engines.base import Table
from lmstore.entries import schema
from lmstore.entries.folders import FolderListing
from lmstore.entries.live import LiveEntries, live_keys, range_after
from lmstore.entries.suffixes import SUFFIX_SIZE, BufferedSuffixes, make_keys
from lmstore.errors import AlreadyExistsError, CorruptError, InvalidArgumentError
from lmstore.util.backoff import pauses

T = TypeVar("T")
_Page = list[tuple[str, Any]]

_PAGE_SIZE = 256
_PAGE_BYTES = 4 * 2**20
_ENTRIES_PER_STEP = 1000
_QUEUED_ENTRY_SIZE = 200  # What a queued entry takes in memory, besides its value.


class _Append(Write[T]):
    """An append locks its prefix, and a delete locks an id.

    So `touched` names the new ids, or on a full disk a delete of one could overtake the append.
    """

    __slots__ = ("keys",)
    keys: Sequence[bytes]

    def touched(self) -> Sequence[bytes]:
        return self.keys

    def must_flush(self) -> bool:
        return False


def _fetch(
    start: bytes, stop: bytes, limit: int | None, reverse: bool, budget: float, snapshot: Snapshot
) -> list[tuple[bytes, Buffer]]:
    """Return keys and packed values, stopping early once the values exceed `budget` bytes."""
    fetched: list[tuple[bytes, Buffer]] = []
    for key, body in LiveEntries(snapshot).items(start, stop, limit, reverse):
        try:
            value = schema.value_of(snapshot, body)
        except CorruptError as error:
            error.id = decode_id(key)
            raise
        fetched.append((key, value))
        budget -= len(value)
        if budget < 0:
            break
    return fetched


def _fetch_one(key: bytes, snapshot: Snapshot) -> tuple[bytes, Buffer] | None:
    """Return an entry's row and its packed value."""
    body = LiveEntries(snapshot).get(key)
    return None if body is None else (body, schema.value_of(snapshot, body))


class EntryCollection(Collection):
    def __init__(
        self,
        db: Database,
        space: bytes = Space.USER,
        wake_sweeper: Callable[[], None] = lambda: None,
    ) -> None:
        super().__init__(db, space)
        self._wake_sweeper = wake_sweeper
        self._suffixes = BufferedSuffixes(db) if db.commit_queue.holds_writes else None

    def key_of(self, id: str) -> bytes:
        return self.space + encode_id(id)

    def _lifetime(self, ttl: float | timedelta | None) -> int | None:
        """Check a write's `ttl`, and return it in microseconds."""
        if ttl is None:
            return None
        seconds = seconds_in(ttl, "ttl")
        schema.check_may_expire(self.db.engine.format_version == 1)
        return math.ceil(seconds * 10**6)

    def _expiry(self, txn: Transaction, lifetime: int | None) -> int | None:
        """Return when an entry that is written now expires, and see that it will be swept."""
        if lifetime is None:
            return None
        txn.on_commit.append(self._wake_sweeper)
        return txn.now + lifetime

    def _append(
        self,
        prefix: str,
        values: builtins.list[bytes],
        ttl: float | timedelta | None,
        is_single: bool,
    ) -> Write[Any]:
        lifetime = self._lifetime(ttl)
        key_prefix = self.space + encode_id(prefix, "prefix", 0, MAX_ID_BYTES - SUFFIX_SIZE)
        count, early_sequence, early_keys = len(values), 0, None

        def result_of(keys: builtins.list[bytes]) -> Any:
            return decode_id(keys[0]) if is_single else into_ids(keys.copy())

        def apply(txn: Transaction) -> Any:
            sequence = txn.next_sequence(early_sequence)
            keys = early_keys or make_keys(key_prefix, sequence, 0, count)
            if keys:
                schema.add_entries(txn, keys, values, expires=self._expiry(txn, lifetime))
            return result_of(keys)

        size = sum(map(len, values)) + count * _QUEUED_ENTRY_SIZE
        write: _Append[Any] = _Append(apply, (b"p" + key_prefix,), size=size)
        if self._suffixes:
            early_sequence, serial = self._suffixes.take(count)
            early_keys = make_keys(key_prefix, early_sequence, serial, count)
            write.early_result = result_of(early_keys)
        write.keys = early_keys or ()
        return write

    def append(
        self, value: Any, *, prefix: str = "", ttl: float | timedelta | None = None
    ) -> Write[str]:
        """Store a value under `prefix` plus a suffix that sorts in append order; return that id.

        The suffix is 28 characters long. `ttl` is as for `put`.

            store.entries.append({"tool": "search"}, prefix="audit:run-7:")
        """
        return self._append(prefix, [self.db.codec.pack(value, "value")], ttl, True)

    def extend(
        self, values: Iterable[Any], *, prefix: str = "", ttl: float | timedelta | None = None
    ) -> Write[builtins.list[str]]:
        """Append all the values, atomically, and return their ids. `ttl` is as for `put`."""
        is_lazy = isinstance(values, Iterator | MappingView)
        items = as_list([*values] if is_lazy else values, "values")
        return self._append(prefix, self.db.codec.pack_each(items, "values"), ttl, False)

    def put(
        self, id: str, value: Any, *, overwrite: bool = True, ttl: float | timedelta | None = None
    ) -> Write[None]:
        """Store a value under an id of your own. `overwrite=False` refuses to replace one.

        After `ttl` seconds the entry is absent from every read. Without `ttl` it never expires,
        even if the one that it replaces would have.

            store.entries.put("cache:weather", {"sky": "clear"}, ttl=600)
        """
        key, packed = self.key_of(id), self.db.codec.pack(value, "value")
        lifetime = self._lifetime(ttl)

        def apply(txn: Transaction) -> None:
            if not overwrite and LiveEntries(txn, txn.now).has(key):
                raise AlreadyExistsError(f"entry {id!r} already exists")
            schema.delete_entry(txn, key)
            schema.add_entries(txn, [key], [packed], expires=self._expiry(txn, lifetime))

        early_result = None if overwrite else UNSET
        return Write(apply, (key,), id, early_result, len(packed), ((Table.ENTRIES, key),))

    def update(
        self,
        id: str,
        function: Callable[[Any], Any],
        *,
        default: Any = None,
        ttl: float | timedelta | Unset | None = UNSET,
    ) -> Any:
        """Store and return `function(current)`, atomically across threads and processes.

        `current` is `default` if there is no such entry. `function` runs outside any lock, and
        again if another write came first, so it should have no other effect. The entry keeps its
        expiry time, unless `ttl` sets a new one or is None.

            store.entries.update("visits", lambda count: count + 1, default=0)
        """
        key, lifetime = self.key_of(id), None if ttl is UNSET else self._lifetime(ttl)
        if not callable(function):
            raise InvalidArgumentError(f"function must be callable, not {type(function).__name__}")
        self.db.check_writable()

        def replace(seen: bytes | None, packed: bytes, txn: Transaction) -> bool:
            if LiveEntries(txn, txn.now).get(key) != seen:
                return False
            expires = (
                schema.expires_at(seen) if seen and ttl is UNSET else self._expiry(txn, lifetime)
            )
            schema.delete_entry(txn, key)
            schema.add_entries(txn, [key], [packed], expires=expires)
            return True

        for pause in pauses():
            found = self.db.read(partial(_fetch_one, key), id)
            value = function(self.db.unpack(found[1], id) if found else default)
            if isinstance(value, CoroutineType):
                value.close()
                raise InvalidArgumentError("function must be a plain function, not an async one")
            packed = self.db.codec.pack(value, "value")
            apply = partial(replace, found[0] if found else None, packed)
            if self.db.write(Write(apply, (key,), id, UNSET, len(packed), ((Table.ENTRIES, key),))):
                break
            time.sleep(pause)
        return value

    def delete(self, id: str) -> Write[None]:
        """Delete an entry. It need not exist."""
        key = self.key_of(id)

        def apply(txn: Transaction) -> None:
            schema.delete_entry(txn, key)

        return Write(apply, (key,), id, None, reads=((Table.ENTRIES, key),), is_delete=True)

    def load(self, id: str, default: Any = None) -> Any:
        """Return an entry's value, or `default` if there is no such entry."""
        found = self.db.read(partial(_fetch_one, self.key_of(id)), id)
        return self.db.unpack(found[1], id) if found else default

    def contains(self, id: str) -> bool:
        """Return whether there is an entry with this id, even one that holds None."""
        key = self.key_of(id)
        return self.db.read(lambda snapshot: LiveEntries(snapshot).has(key))

    def list(
        self,
        prefix: str = "",
        *,
        after: str | None = None,
        limit: int | None = None,
        reverse: bool = False,
        delimiter: str | None = None,
    ) -> builtins.list[str]:
        """Return the ids under a literal prefix, in UTF-8 byte order, reading no value.

        For the next page, pass the last id as `after`, in either direction. With `delimiter`, the
        ids that have it after the prefix appear once, as a folder that is cut after it.

            store.entries.list("audit:run-7:", limit=50)
            store.entries.list("audit:", delimiter=":")  # ["audit:run-7:", "audit:run-8:"]
        """
        check_limit(limit)
        if delimiter is not None:
            folders = FolderListing(self.space, prefix, delimiter, after, reverse)
            return into_ids(
                self.db.read(lambda snapshot: folders.page(LiveEntries(snapshot), limit))
            )
        start, stop = id_range(self.space, prefix, after, reverse)
        self.db.wait_for_buffered()
        return into_ids(
            self.db.engine.read(lambda rows: live_keys(rows, start, stop, limit, reverse))
        )

    def _decode(self, fetched: Iterable[tuple[bytes, Buffer]]) -> _Page:
        unpack = self.db.unpack
        return [(id := decode_id(key), unpack(packed, id)) for key, packed in fetched]

    def load_all(
        self,
        prefix: str = "",
        *,
        after: str | None = None,
        limit: int | None = None,
        reverse: bool = False,
    ) -> builtins.list[tuple[str, Any]]:
        """Like `list`, with each id's value, all from one snapshot."""
        check_limit(limit)
        bounds = id_range(self.space, prefix, after, reverse)
        return self._decode(self.db.read(partial(_fetch, *bounds, limit, reverse, math.inf)))

    def scan(
        self, prefix: str = "", *, after: str | None = None, reverse: bool = False
    ) -> Iterator[builtins.list[tuple[str, Any]]]:
        """Iterate over ids and values in constant memory. A paused scan holds no transaction."""
        self.db.check_open()
        return self._pages(*id_range(self.space, prefix, after, reverse), reverse)

    def _pages(self, start: bytes, stop: bytes, reverse: bool) -> Iterator[_Page]:
        while page := self.db.read(partial(_fetch, start, stop, _PAGE_SIZE, reverse, _PAGE_BYTES)):
            start, stop = range_after(start, stop, page[-1][0], reverse)
            yield self._decode(page)

    def count(self, prefix: str = "") -> int:
        """Return how many entries there are under a prefix."""
        bounds = id_range(self.space, prefix)
        return self.db.read(lambda snapshot: LiveEntries(snapshot).count(*bounds))

    def delete_prefix(self, prefix: str) -> int:
        """Delete every entry whose id starts with `prefix`, and return how many.

        The prefix is literal: "acme" takes "acme-corp" too.
        """
        return self._remove(deletion_range(self.space, prefix))

    def cleanup_old(self, days: float, *, prefix: str = "", dry_run: bool = False) -> int:
        """Remove entries written over `days` ago, and return how many went, or would."""
        bounds, cutoff = id_range(self.space, prefix), self.db.cutoff(days)
        now = self.db.engine.now()

        def is_due(snapshot: Snapshot, key: bytes) -> bool:
            body = LiveEntries(snapshot, now).get(key)
            return body is not None and schema.written_at(body) <= cutoff

        return self._remove(bounds, is_due=is_due, dry_run=dry_run)

    def _remove(self, bounds: tuple[bytes, bytes], **selection: Any) -> int:
        return remove_in_steps(
            self.db,
            Table.ENTRIES,
            bounds,
            step=_ENTRIES_PER_STEP,
            lock_key=bytes,
            remove=schema.delete_entry,
            **selection,
        )

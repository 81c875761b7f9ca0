"""LangGraph's long-term memory: an entry for each item, and one each for its TTL and its vectors.

Each key is a letter for the kind of entry, then the item's `path`: its namespace and its key. With
three entries, refreshing a TTL does not rewrite the value, and only a search with a query reads
vectors. Every write to an item locks the key of the item's own entry.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from lmstore import CorruptError
from lmstore.extension.key_space import KeySpace
from lmstore.extension.names import HASH_MARK, PART_END, id_part, is_hashed, plain_names
from lmstore.extension.rows import Entry, entries, under
from lmstore.extension.toolkit import Buffer, Codec, Snapshot, Transaction, Write, decode_id
from lmstore.extension.values import VERSION, check_version

Namespace = tuple[str, ...]

_KINDS = ITEM, TTL, VECTORS = b"i", b"t", b"v"
_LABEL_BYTES = 80
_LABELS_BYTES = 200
_KEY_BYTES = 118  # An id's 400 bytes, less the kind, the labels, one hashed label and a NUL.
_NAMESPACE_END = 2 * PART_END.encode()
MICROSECONDS_A_MINUTE = 60 * 10**6
_PAGE = 256


class Memory(NamedTuple):
    """An item. `ttl` is in minutes, and `written` in microseconds of Unix time."""

    namespace: Namespace
    key: str
    value: dict[str, Any]
    ttl: float | None = None
    written: int = 0


class Vectors(NamedTuple):
    """Unit vectors of `dims` little-endian float32 numbers each, end to end."""

    dims: int
    numbers: bytes


class PackedMemory(NamedTuple):
    """An item as it is read from a snapshot, before `decode`."""

    path: bytes
    written: int
    packed: Buffer
    vectors: Buffer | None = None


def _leading_parts(namespace: Namespace) -> tuple[bytes, bool]:
    """Join as many labels as fit in a key, and return whether all of them did."""
    joined = b""
    for label in namespace:
        part = id_part(label, _LABEL_BYTES, "a namespace's label").encode()
        if len(joined) + len(part) > _LABELS_BYTES:
            return joined, False
        joined += part
    return joined, True


def path_of(namespace: Namespace, key: str) -> bytes:
    labels, is_whole = _leading_parts(namespace)
    if not is_whole:
        labels += id_part(HASH_MARK + ".".join(namespace), _LABEL_BYTES).encode()
    elif not namespace:
        labels = PART_END.encode()
    return labels + (PART_END + id_part(key, _KEY_BYTES, "key")).encode()


class Memories:
    """Reads and writes items. A read that is given `now` leaves out those expired by then."""

    def __init__(self, collections: KeySpace, codec: Codec | None = None) -> None:
        self.db = collections.db
        self.codec = codec or self.db.codec
        self._space = collections.entries.space

    def _key(self, kind: bytes, path: bytes) -> bytes:
        return self._space + kind + path

    def _path(self, key: bytes) -> bytes:
        return key[len(self._space + ITEM) :]

    def _unpack(self, packed: Buffer, kind: bytes, path: bytes) -> Any:
        try:
            return self.codec.unpack(packed)
        except CorruptError as error:
            error.id = decode_id(self._key(kind, path))
            raise

    def decode(self, found: PackedMemory) -> Memory:
        version, *fields = self._unpack(found.packed, ITEM, found.path)
        check_version(version, decode_id(self._key(ITEM, found.path)))
        namespace, key, value, ttl = fields
        return Memory(tuple(namespace), key, value, ttl, found.written)

    def vectors_of(self, found: PackedMemory) -> Vectors | None:
        if found.vectors is None:
            return None
        return Vectors(*self._unpack(found.vectors, VECTORS, found.path))

    def _entries(
        self, snapshot: Snapshot, kind: bytes, start: bytes, stop: bytes, limit: int | None = None
    ) -> dict[bytes, Entry]:
        """Return the entries of one kind in a range of paths, by path."""
        prefix = self._space + kind
        found = entries.items(snapshot, prefix + start, prefix + stop, limit)
        return {key[len(prefix) :]: entry for key, entry in found}

    def _has_expired(self, path: bytes, ttl: Entry, now: int) -> bool:
        minutes: float = self._unpack(ttl.read(), TTL, path)
        return ttl.written + minutes * MICROSECONDS_A_MINUTE <= now

    def _expired(
        self, snapshot: Snapshot, start: bytes, stop: bytes, now: int | None
    ) -> Collection[bytes]:
        if now is None:
            return ()
        ttls = self._entries(snapshot, TTL, start, stop)
        return {path for path, ttl in ttls.items() if self._has_expired(path, ttl, now)}

    def fetch(self, snapshot: Snapshot, path: bytes, now: int | None = None) -> PackedMemory | None:
        entry = entries.get(snapshot, self._key(ITEM, path))
        if entry is None or self._expired(snapshot, path, path + b"\0", now):
            return None
        return PackedMemory(path, entry.written, entry.read())

    def get(self, namespace: Namespace, key: str, now: int | None = None) -> Memory | None:
        found = self.db.read(partial(self.fetch, path=path_of(namespace, key), now=now), key)
        return found and self.decode(found)

    def has(self, namespace: Namespace, key: str) -> bool:
        """Return whether the item exists, even if it has expired or is damaged."""
        return self.db.read(partial(entries.has, key=self._key(ITEM, path_of(namespace, key))))

    def names(
        self, prefix: Namespace, after: tuple[Namespace, str] | None
    ) -> Iterator[tuple[Namespace, str]]:
        """Yield each item's namespace and key. As with `pages`, the caller checks the prefix."""
        start, stop = under(self._key(ITEM, _leading_parts(prefix)[0]))
        if after:
            start = max(start, self._key(ITEM, path_of(*after)) + b"\0")
        while keys := self.db.read(partial(entries.keys, start=start, stop=stop, limit=_PAGE)):
            for path in map(self._path, keys):
                labels, _, key = path.decode(errors="replace")[:-1].partition(2 * PART_END)
                if not is_hashed(labels + key):
                    yield tuple(labels.split(PART_END)), key
                elif item := self.db.read(partial(self.fetch, path=path)):
                    yield self.decode(item)[:2]
            start = keys[-1] + b"\0"

    def pages(
        self, prefix: Namespace, now: int | None = None, with_vectors: bool = False
    ) -> Iterator[list[PackedMemory]]:
        """Yield the items under a prefix, in order of path, each page from its own snapshot.

        A very long prefix is cut short, so the caller checks the namespace of what it decodes.
        """
        start, stop = under(_leading_parts(prefix)[0])

        def fetch(snapshot: Snapshot) -> tuple[list[PackedMemory], bytes]:
            items = self._entries(snapshot, ITEM, start, stop, _PAGE)
            end = next(reversed(items)) + b"\0" if len(items) == _PAGE else stop
            expired = self._expired(snapshot, start, end, now)
            indexed = self._entries(snapshot, VECTORS, start, end) if with_vectors else {}
            vectors = {path: entry.read() for path, entry in indexed.items() if path not in expired}
            page = [
                PackedMemory(path, item.written, item.read(), vectors.get(path))
                for path, item in items.items()
                if path not in expired
            ]
            return page, end

        while start != stop:
            page, start = self.db.read(fetch)
            yield page

    def namespaces(self, prefix: Namespace, now: int | None = None) -> Iterator[Namespace]:
        """Yield the namespaces that hold an item, skipping over the items of a large one.

        As with `pages`, the caller checks them against a very long prefix.
        """
        start, stop = under(_leading_parts(prefix)[0])

        def fetch(snapshot: Snapshot) -> tuple[list[Namespace | PackedMemory], bytes]:
            keys = entries.keys(snapshot, self._key(ITEM, start), self._key(ITEM, stop), _PAGE)
            paths = list(map(self._path, keys))
            end = paths[-1] + b"\0" if len(paths) == _PAGE else stop
            expired = self._expired(snapshot, start, end, now)
            samples = {p.partition(_NAMESPACE_END)[0]: p for p in paths if p not in expired}
            if end != stop and (last := end.partition(_NAMESPACE_END)[0]) in samples:
                _, end = under(last + _NAMESPACE_END)
            page: list[Namespace | PackedMemory] = []
            for labels, path in samples.items():
                # Hashed labels are read from an item, which is decoded outside the snapshot.
                item = is_hashed(text := labels.decode()) and self.fetch(snapshot, path)
                page.append(item or (tuple(text.split(PART_END)) if text else ()))
            return page, end

        while start != stop:
            page, start = self.db.read(fetch)
            for each in page:
                yield self.decode(each).namespace if isinstance(each, PackedMemory) else each

    def _remove(self, txn: Transaction, path: bytes) -> bool:
        keys = [self._key(kind, path) for kind in _KINDS]
        entries.prefetch(txn, keys)
        had_item, *_ = [entries.delete(txn, key) for key in keys]
        return had_item

    def change(
        self,
        stored: Sequence[tuple[Memory, Vectors | None]] = (),
        deleted: Iterable[tuple[Namespace, str]] = (),
        refreshed: Iterable[tuple[Namespace, str]] = (),
    ) -> Write[None]:
        """Restart some items' TTLs, delete some and store some, all or nothing."""
        pack, rows = self.codec.pack, {}
        removed = {path_of(*name) for name in deleted}
        for memory, vectors in stored:
            path = path_of(memory.namespace, memory.key)
            removed.add(path)
            *labels, key = plain_names([*memory.namespace, memory.key])
            fields = [VERSION, labels, key, memory.value, memory.ttl]
            rows[self._key(ITEM, path)] = pack(fields, "item")
            if memory.ttl is not None:
                rows[self._key(TTL, path)] = pack(memory.ttl, "ttl")
            if vectors:
                rows[self._key(VECTORS, path)] = pack(list(vectors), "vectors")
        restarted = {path_of(*name) for name in refreshed} - removed
        ttl_keys = [self._key(TTL, path) for path in restarted]

        def apply(txn: Transaction) -> None:
            for key in ttl_keys:
                if ttl := entries.get(txn, key):
                    entries.add(txn, [key], [bytes(ttl.read())])
            for path in removed:
                self._remove(txn, path)
            if rows:
                entries.add(txn, list(rows), list(rows.values()))

        reads = [self._key(kind, path) for path in removed for kind in _KINDS]
        return entries.write(
            apply,
            None,
            [self._key(ITEM, path) for path in removed | restarted],
            early_result=None,
            size=sum(map(len, rows.values())),
            reads=entries.read_hints(reads + ttl_keys),
            is_delete=not rows,
        )

    def _remove_where(
        self, kind: bytes, is_due: Callable[[bytes, Entry], bool], dry_run: bool = False
    ) -> int:
        return entries.remove_where(
            self.db,
            self._space + kind,
            is_due,
            lock_key=lambda key: self._key(ITEM, self._path(key)),
            remove=lambda txn, key: self._remove(txn, self._path(key)),
            dry_run=dry_run,
        )

    def sweep(self) -> int:
        now = self.db.cutoff(0)
        return self._remove_where(
            TTL, lambda key, ttl: self._has_expired(self._path(key), ttl, now)
        )

    def cleanup_old(self, days: float, *, dry_run: bool = False) -> int:
        cutoff = self.db.cutoff(days)
        return self._remove_where(ITEM, lambda _, item: item.written <= cutoff, dry_run)

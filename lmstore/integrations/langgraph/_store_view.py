"""The view of LangGraph's store. An item's id is its labels joined by dots, a slash and its key."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property, partial
from urllib.parse import unquote

from lmstore import InvalidArgumentError
from lmstore.extension.names import PART_END, is_hashed
from lmstore.extension.rows import entries, under
from lmstore.extension.toolkit import time_of
from lmstore.extension.view import IDS_PER_PAGE, Detail, ListRow, Preview, View, escape_slashes
from lmstore.integrations.langgraph._store_layout import (
    _ITEM,
    Memories,
    Namespace,
    _leading_parts,
    path_of,
)


def _parse(id: str) -> tuple[Namespace, str]:
    labels, _, key = id.partition("/")
    return tuple(map(unquote, labels.split("."))), key


class ItemView(View):
    noun = "LangGraph store item"

    @cached_property
    def _memories(self) -> Memories:
        return Memories(self.collections)

    def ids(self, prefix: str, after: str | None = None) -> Iterator[str]:
        """Only an item whose key is hashed is decoded for its id."""
        labels = _parse(prefix)[0]
        first = _leading_parts(labels if "/" in prefix else labels[:-1])[0]
        start, stop = under(self._memories._key(_ITEM, first))
        if after is not None:
            start = max(start, self._memories._key(_ITEM, path_of(*_parse(after))) + b"\0")
        while keys := self.db.read(
            partial(entries.keys, start=start, stop=stop, limit=IDS_PER_PAGE)
        ):
            ids = map(self._id_at, map(self._memories._path, keys))
            yield from (id for id in ids if id and id.startswith(prefix))
            start = keys[-1] + b"\0"

    def _id_at(self, path: bytes) -> str | None:
        labels, _, key = path.decode(errors="replace")[:-1].partition(2 * PART_END)
        namespace = tuple(labels.split(PART_END))
        if is_hashed(labels + key):
            if not (item := self.db.read(partial(self._memories._fetch, path=path))):
                return None
            namespace, key, *_ = self._memories.decode(item)
        return f"{'.'.join(map(escape_slashes, namespace))}/{key}"

    def has(self, id: str) -> bool:
        return "/" in id and self._memories.get(*_parse(id)) is not None

    def describe(self, id: str) -> ListRow | None:
        item = self._memories.get(*_parse(id))
        return item and ListRow(
            time_of(item.written), {"ttl_minutes": item.ttl}, Preview(item.value)
        )

    def read(self, id: str) -> Detail | None:
        if not (item := self._memories.get(*_parse(id))):
            return None
        return Detail.updated(time_of(item.written), {"value": item.value}, ttl_minutes=item.ttl)

    def delete(self, id: str) -> None:
        self.db.write(self._memories.change(deleted=[_parse(id)]))

    def cleanup_old(self, days: float, prefix: str, dry_run: bool) -> int:
        if prefix:
            raise InvalidArgumentError(f"--kind {self.kind} is pruned whole, without --prefix")
        return self._memories.cleanup_old(days, dry_run=dry_run)

"""The view of LangGraph's store. An item's id is its labels joined by dots, a slash and its key."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from urllib.parse import unquote

from lmstore import InvalidArgumentError
from lmstore.extension.toolkit import time_of
from lmstore.extension.view import Detail, ListRow, Preview, View, escape_slashes
from lmstore.integrations.langgraph._store_layout import Memories, Namespace


def parse_id(id: str) -> tuple[Namespace, str]:
    labels, _, key = id.partition("/")
    return tuple(map(unquote, labels.split("."))), key


class ItemView(View):
    noun = "LangGraph store item"

    @cached_property
    def _memories(self) -> Memories:
        return Memories(self.collections)

    def ids(self, prefix: str, after: str | None = None) -> Iterator[str]:
        labels = parse_id(prefix)[0]
        whole_labels = labels if "/" in prefix else labels[:-1]
        names = self._memories.names(whole_labels, None if after is None else parse_id(after))
        ids = (f"{'.'.join(map(escape_slashes, namespace))}/{key}" for namespace, key in names)
        return (id for id in ids if id.startswith(prefix))

    def has(self, id: str) -> bool:
        return "/" in id and self._memories.has(*parse_id(id))

    def describe(self, id: str) -> ListRow | None:
        item = self._memories.get(*parse_id(id))
        return item and ListRow(
            time_of(item.written), {"ttl_minutes": item.ttl}, Preview(item.value)
        )

    def read(self, id: str) -> Detail | None:
        if not (item := self._memories.get(*parse_id(id))):
            return None
        return Detail.updated(time_of(item.written), {"value": item.value}, ttl_minutes=item.ttl)

    def delete(self, id: str) -> None:
        self.db.write(self._memories.change(deleted=[parse_id(id)]))

    def cleanup_old(self, days: float, prefix: str, dry_run: bool) -> int:
        if prefix:
            raise InvalidArgumentError(f"--kind {self.kind} is pruned whole, without --prefix")
        return self._memories.cleanup_old(days, dry_run=dry_run)

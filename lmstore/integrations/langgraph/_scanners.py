"""The scanners of threads and of the store's items."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import filterfalse
from typing import Any

from lmstore.extension.names import PART_END, is_hashed
from lmstore.extension.rows import entries, under
from lmstore.extension.scanner import CheckpointScanner, Scanner
from lmstore.extension.toolkit import Buffer, Snapshot
from lmstore.extension.view import IDS_PER_PAGE, Detail, escape_slashes
from lmstore.integrations.langgraph._folding import _OWN_FIELDS, OVERWRITE
from lmstore.integrations.langgraph._latest import IdOrder
from lmstore.integrations.langgraph._store_layout import _ITEM, _leading_parts, path_of
from lmstore.integrations.langgraph._store_view import ItemView, _parse
from lmstore.integrations.langgraph._view import ThreadView, _load

# The strings that the view may add to what was stored, when it makes messages of writes.
_ADDED_WORDS = f"{_OWN_FIELDS} tool_call {OVERWRITE}".encode()
# What the view shows in place of a value that it cannot decode.
_UNDECODED = re.compile(r"<[^<>]*, \d+ bytes>")


class ThreadScanner(CheckpointScanner, ThreadView):
    def packed(self, snapshot: Snapshot, id: str) -> Iterable[Buffer]:
        thread = self._threads.find(snapshot, id)
        latest = thread and IdOrder(thread).latest(self.id_prefix)
        if not (thread and latest and (checkpoint := thread.find(latest))):
            return
        loaded, histories = _load(thread, checkpoint)
        yield _ADDED_WORDS
        yield loaded.described.metadata[1]
        yield from (value.packed for value in loaded.channels.values())
        yield from (value.packed for _, _, value in loaded.writes)
        for seed, writes in histories.values():
            yield seed.packed if seed else b""
            yield from (value.packed for _, _, value in writes)

    def namespaces(self, id: str) -> list[str]:
        """Subgraphs are not searched, and listing them reads a checkpoint of each."""
        return []

    def texts(self, value: Any) -> Iterator[str]:
        return filterfalse(_UNDECODED.fullmatch, super().texts(value))

    def beside_messages(self, detail: Detail) -> Any:
        """The names of channels and tasks are left out."""
        written = [write["value"] for write in detail.contents["pending_writes"]]
        return detail.contents["values"], written, detail.contents["metadata"]


class ItemScanner(Scanner, ItemView):
    def ids(self, prefix: str, after: str | None = None) -> Iterator[str]:
        """The view decodes every item for its id. This decodes only one whose key is hashed."""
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

    def packed(self, snapshot: Snapshot, id: str) -> Iterable[Buffer]:
        item = self._memories._fetch(snapshot, path_of(*_parse(id)))
        return [item.packed] if item else ()

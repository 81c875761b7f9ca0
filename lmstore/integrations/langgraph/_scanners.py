"""The scanners of threads and of the store's items."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from lmstore.extension.scanner import CheckpointScanner, Scanner
from lmstore.extension.toolkit import Buffer, Snapshot
from lmstore.extension.view import Detail
from lmstore.integrations.langgraph._folding import FIELDS_BY_TYPE, OVERWRITE
from lmstore.integrations.langgraph._latest import IdOrder
from lmstore.integrations.langgraph._store_layout import path_of
from lmstore.integrations.langgraph._store_view import ItemView, parse_id
from lmstore.integrations.langgraph._view import ThreadView, load_with_histories

# The strings that the view may add to what was stored, when it makes messages of writes.
_ADDED_WORDS = f"{FIELDS_BY_TYPE} tool_call {OVERWRITE}".encode()


class ThreadScanner(CheckpointScanner, ThreadView):
    stand_in = ""  # A search must not match the stand-in for a value that cannot be decoded.

    def packed(self, snapshot: Snapshot, id: str) -> Iterable[Buffer]:
        thread = self._threads.find(snapshot, id)
        if not (thread and (checkpoint := IdOrder(thread).latest_checkpoint(self.id_prefix))):
            return
        loaded, histories = load_with_histories(thread, checkpoint)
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

    def beside_messages(self, detail: Detail) -> Any:
        """The names of channels and tasks are left out."""
        written = [write["value"] for write in detail.contents["pending_writes"]]
        return detail.contents["values"], written, detail.contents["metadata"]


class ItemScanner(Scanner, ItemView):
    def packed(self, snapshot: Snapshot, id: str) -> Iterable[Buffer]:
        item = self._memories.fetch(snapshot, path_of(*parse_id(id)))
        return [item.packed] if item else ()

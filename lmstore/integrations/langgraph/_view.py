"""The view of threads, as plain data. It imports neither LangGraph nor any stored class."""

from __future__ import annotations

import json
from collections.abc import Iterator
from functools import cached_property, partial
from itertools import chain, dropwhile, islice
from typing import Any

from lmstore.extension.checkpoint_session import DATA, SessionSnapshot, StoredCheckpoint
from lmstore.extension.checkpoint_view import CheckpointView, HistoryRow, Mark
from lmstore.extension.checkpoints import ExternalSessions
from lmstore.extension.toolkit import time_of, unpack_foreign
from lmstore.extension.view import Detail, MessageSlice
from lmstore.integrations.langgraph import _layout as layout
from lmstore.integrations.langgraph import _reading as reading
from lmstore.integrations.langgraph._finding import find_threads, threads_in
from lmstore.integrations.langgraph._folding import OVERWRITE, as_items, fold_messages
from lmstore.integrations.langgraph._history import history_of
from lmstore.integrations.langgraph._layout import History, Typed, Value
from lmstore.integrations.langgraph._reading import LoadedCheckpoint
from lmstore.integrations.langgraph._transcripts import as_list
from lmstore.integrations.langgraph._values import decode, pieces_of

# The extensions of LangGraph's serializer that hold a module, a name, and then the content.
_OBJECTS = range(6)
_PULL = "~__pregel_pull, "  # What a task's path has before the name of its node.
_STAND_IN = "<{}, {} bytes>"  # For a value that cannot be decoded: its tag and its size.


def _simplified(code: int, content: Any) -> Any:
    if code not in _OBJECTS:
        return content
    if content[:2] == ["langgraph.types", "Overwrite"]:
        return {**content[2], "type": OVERWRITE}  # Earlier LangGraph releases have no such field.
    return content[2]


def _plain(typed: Typed, stand_in: str = _STAND_IN) -> Any:
    tag, data = typed
    if tag == "null":
        return None
    if tag in ("bytes", "bytearray"):
        return data
    try:
        if tag == "msgpack":
            return unpack_foreign(data, _simplified)
        if tag == "json":  # Early LangGraph releases wrote it, and an import keeps it.
            return json.loads(data.decode())
    except (ValueError, TypeError, LookupError, RecursionError):
        pass  # A custom serializer may mean something else by the tag.
    return stand_in.format(tag, len(data))


def _plain_value(value: Value, stand_in: str = _STAND_IN) -> Any:
    plain = partial(_plain, stand_in=stand_in)
    return decode(as_list(value), partial(map, plain), lambda snapshot: snapshot)


def _replayed(channel: str, history: History, stand_in: str) -> list[Any]:
    """Return a delta channel's value, without its reducer, which only the graph has.

    `messages` is assumed to use `add_messages`. For any other channel, and for values that cannot
    be decoded, the snapshot and the writes are concatenated.
    """
    values = [history.seed] if history.seed else []
    values += [value for _, _, value in history.writes]
    parts = [_plain_value(value, stand_in) for value in values]
    tags = {piece[0] for value in values for piece in pieces_of(value)}
    if channel == "messages" and tags <= {"msgpack", "json", "null"}:
        return fold_messages(parts.pop(0) if history.seed else None, parts)
    return [item for part in parts for item in (part if isinstance(part, list) else [part])]


def _metadata(typed: Typed, stand_in: str = _STAND_IN) -> dict[Any, Any]:
    metadata = _plain(typed, stand_in)
    return metadata if isinstance(metadata, dict) else {"serialized": metadata}


def load_with_histories(
    thread: SessionSnapshot, checkpoint: StoredCheckpoint
) -> tuple[LoadedCheckpoint, dict[str, History]]:
    """Return a checkpoint, and the history of each delta channel that it has no snapshot of."""
    absent = layout.outline_of(thread, checkpoint).absent
    return reading.load(thread, checkpoint), history_of(thread, checkpoint, absent)


class ThreadView(CheckpointView):
    """Shows one namespace of each thread: the root, until `use_namespace` picks another."""

    noun = "LangGraph thread"
    checkpoint_noun = "LangGraph checkpoint"
    has_namespaces = True
    id_prefix = layout.ROOT
    stand_in = _STAND_IN
    _namespace = ""

    @cached_property
    def _threads(self) -> ExternalSessions:
        return threads_in(self.collections)

    def namespaces(self, id: str) -> list[str]:
        latest = map(layout.split_id, reading.greatest_ids(self._threads, id))
        found = (reading.fetch(self._threads, id, *each, reading.describe) for each in latest)
        return sorted(described.key.namespace for described in found if described)

    def use_namespace(self, id: str, namespace: str) -> bool:
        self._namespace, self.id_prefix = namespace, layout.id_prefix(namespace)
        return self._has_namespace(id, namespace)

    def _has_namespace(self, id: str, namespace: str) -> bool:
        prefix = layout.id_prefix(namespace)
        return bool(self._threads.read(id, lambda thread: thread.greatest_ids(prefix, None, 1)))

    def id_of(self, session_id: str) -> str | None:
        return next(self._threads.external_ids([session_id]), None)

    def session_of(self, id: str) -> str:
        return self._threads.session_id(id)

    def ids(self, prefix: str, after: str | None = None) -> Iterator[str]:
        return self._threads.ids(prefix, after)

    def recent(self, prefix: str, limit: int, where: dict[str, Any]) -> list[str]:
        found = find_threads(self._threads, _metadata, prefix, where, None, limit)
        return [info.thread_id for info in islice(found, limit)]

    def history(self, id: str, before: str | None = None) -> Iterator[HistoryRow]:
        """The order is LangGraph's: greatest id first."""
        listed = reading.listing(self._threads, [id], self._namespace, None, before)
        return filter(None, (self.row(id, checkpoint_id) for checkpoint_id, _, _ in listed))

    def row(self, id: str, checkpoint_id: str | None = None) -> HistoryRow | None:
        found = reading.fetch(self._threads, id, self.id_prefix, checkpoint_id, reading.describe)
        if not found:
            return None
        # `parents` is mostly empty, and would crowd out the step's number.
        metadata = {key: value for key, value in _metadata(found.metadata).items() if value != {}}
        identity = found.key.checkpoint_id, found.parent_id, time_of(found.stored.created)
        number, size = found.stored.position + 1, found.stored.size
        return HistoryRow(number, *identity, None, size, None, metadata)

    def from_latest(self, id: str) -> Iterator[HistoryRow]:
        rows = self.history(id)
        first = next(rows, None)
        latest = self.row(id)
        if not (first and latest):
            return iter(())
        rows, latest_id = chain([first], rows), latest.checkpoint_id
        if first.checkpoint_id != latest_id:  # The ids have gone backwards, so order by commit.
            rows = iter(sorted(rows, reverse=True))
        return dropwhile(lambda row: row.checkpoint_id != latest_id, rows)

    def read(self, id: str, checkpoint_id: str | None = None) -> Detail | None:
        found = reading.fetch(self._threads, id, self.id_prefix, checkpoint_id, load_with_histories)
        if not found:
            return None
        loaded, histories = found
        plain = partial(_plain_value, stand_in=self.stand_in)
        values = {channel: plain(value) for channel, value in loaded.channels.items()}
        for channel, history in histories.items():
            values[channel] = _replayed(channel, history, self.stand_in)
        return self.detail(
            id,
            loaded.described.key.checkpoint_id,
            loaded.described.parent_id,
            time_of(loaded.described.stored.created),
            messages=values.pop("messages") if isinstance(values.get("messages"), list) else [],
            values=values,
            pending_writes=[
                {"task_id": task_id, "channel": channel, "value": plain(value)}
                for task_id, channel, value in loaded.writes
            ],
            metadata=_metadata(loaded.described.metadata, self.stand_in),
            namespaces=[name for name in self.namespaces(id) if name],
        )

    def messages(
        self, id: str, bounds: slice, checkpoint_id: str | None = None
    ) -> MessageSlice | None:
        def load(
            thread: SessionSnapshot, checkpoint: StoredCheckpoint
        ) -> tuple[range, Value] | None:
            if (items := layout.find_list(thread.value(checkpoint, DATA), "messages")) is None:
                return None
            count = len(wanted := items[bounds])
            return items, Value(count, count, thread.messages(checkpoint, wanted))

        if found := reading.fetch(self._threads, id, self.id_prefix, checkpoint_id, load):
            total = len(found[0])
            return MessageSlice(range(total)[bounds].start, _plain_value(found[1]), total)
        detail = self.read(id, checkpoint_id)
        return detail and MessageSlice.of(detail.messages, bounds)

    def marks(self, id: str, row: HistoryRow) -> list[Mark]:
        marks = super().marks(id, row)
        if row.metadata.get("source") == "fork":
            marks.append(Mark("fork"))
        prefix, checkpoint_id = self.id_prefix, row.checkpoint_id
        for task in reading.fetch(self._threads, id, prefix, checkpoint_id, reading.tasks_of) or ():
            paths = (write.task_path for write in task.writes if write.task_path.startswith(_PULL))
            if node := next(paths, "").removeprefix(_PULL):
                marks.append(Mark("node", node))
                name = f"{self._namespace}|{node}" if self._namespace else node
                for namespace in f"{name}:{task.id}", name:  # For each call, or for all of them.
                    if self._has_namespace(id, namespace):
                        marks.append(Mark("subgraph", namespace))
            for write in task.writes:
                if write.channel == "__interrupt__":
                    for each in as_items(_plain_value(write.value)):
                        question = each.get("value", each) if isinstance(each, dict) else each
                        marks.append(Mark("interrupt", question))
                elif write.channel == "__error__":
                    marks.append(Mark("error", _plain_value(write.value)))
        return marks

    def delete(self, id: str) -> None:
        self.db.write(self._threads.delete(id))

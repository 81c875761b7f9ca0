"""Follows one list of a thread.

A list that is stored item by item is compared as bytes, and a delta channel's new messages come
from its writes. Anything else is loaded whole, and compared with what the follower was given.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from itertools import starmap, takewhile
from operator import eq
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.types import Overwrite

from lmstore import Change, NotFoundError
from lmstore.extension.checkpoint_following import (
    Found,
    NextCheckpoint,
    Start,
    drain,
    follow_session,
    slice_values,
)
from lmstore.extension.checkpoint_session import DATA, SessionSnapshot, StoredCheckpoint
from lmstore.integrations.langgraph import _layout as layout
from lmstore.integrations.langgraph import _reading as reading
from lmstore.integrations.langgraph._folding import as_items, unwrapped
from lmstore.integrations.langgraph._latest import IdOrder
from lmstore.integrations.langgraph._layout import ChannelWrite, CheckpointKey, History, Value
from lmstore.integrations.langgraph._reading import CheckpointDescription
from lmstore.integrations.langgraph._transcripts import as_list
from lmstore.integrations.langgraph._translation import Translator

_ALL = slice(None)
_FINGERPRINTING = JsonPlusSerializer(pickle_fallback=True)  # Nothing is ever loaded with it.


class _Items(NamedTuple):
    start: int
    value: Value


class _Whole(NamedTuple):
    """`old` is what the follower has, or None if that is what its fingerprints describe."""

    new: Value | History
    old: Value | History | None


class _Writes(NamedTuple):
    """A delta channel's writes to the checkpoint that the follower has."""

    writes: list[ChannelWrite]


_Contents = _Items | _Whole | _Writes


def _fingerprint(item: Any) -> object:
    """Return a hash to compare an item by later, since the caller may change the item itself."""
    try:
        return hash(_FINGERPRINTING.dumps_typed(item))
    except Exception:
        return object()  # Only a custom serializer can store it, so it always counts as changed.


def _start(prefix: str, after: str, thread: SessionSnapshot) -> Start | None:
    """Return where to start, or None if `after` is greater than every id, and so was not pruned."""
    if not after:
        latest = IdOrder(thread).latest_checkpoint(prefix)
        return Start(thread.object_id, latest.position - 1 if latest else -1)
    if held := thread.find(prefix + after):
        return Start(thread.object_id, held.position, held)
    if all(greatest < prefix + after for greatest in thread.greatest_ids(prefix, None, 1)):
        return None
    older = filter(None, map(thread.find, thread.greatest_ids(prefix, prefix + after, 1)))
    return Start(thread.object_id, max((each.position for each in older), default=-1))


class ListFollower:
    def __init__(
        self, translator: Callable[[], Translator], key: CheckpointKey, channel: str
    ) -> None:
        self._translator = translator
        self._threads = translator().threads
        self._thread_id, self._after = key.thread_id, key.checkpoint_id
        self._prefix = layout.id_prefix(key.namespace)
        self._channel = layout.check_name(channel, "channel")
        layout.check_id(self._after)
        # These describe the follower's list, once it has been loaded whole.
        self._fingerprints: list[object] | None = None
        self._message_ids: set[str | None] | None = None  # None unless all items are messages.

    def reads(self) -> Iterator[Found[Change]]:
        threads, thread_id, prefix = self._threads, self._thread_id, self._prefix
        start = threads.read(thread_id, partial(_start, prefix, self._after))
        if self._after and not start:
            raise NotFoundError(f"there is no checkpoint {self._after!r} in thread {thread_id!r}")
        for found, seen in follow_session(threads, thread_id, prefix, start, self._read):
            yield list(filter(None, starmap(self._decode, drain(found)))), seen

    # In a snapshot.

    def _read(self, step: NextCheckpoint) -> tuple[CheckpointDescription, _Contents]:
        thread, old, new, _ = step
        described = reading.describe(thread, new)
        if old is None:
            return described, _Whole(self._load(thread, new), History(None, []))
        if found := self._read_items(step, old) or self._read_writes(thread, old, new):
            return described, found
        held = self._load(thread, old) if self._fingerprints is None else None
        return described, _Whole(self._load(thread, new), held)

    def _load(self, thread: SessionSnapshot, checkpoint: StoredCheckpoint) -> Value | History:
        return reading.load_slice(thread, checkpoint, self._channel, _ALL)

    def _find_items(
        self, thread: SessionSnapshot, checkpoint: StoredCheckpoint
    ) -> tuple[int, Value] | None:
        """Return where a list or a transcript starts in MESSAGES, and its value without bytes."""
        first = 0
        for name, value in layout.unpack_channels(b"", thread.value(checkpoint, DATA))[1].items():
            if isinstance(value.packed, memoryview):  # Its bytes are in MESSAGES.
                if name == self._channel:
                    is_list = isinstance(value.shape, int) or value.kind == layout.TRANSCRIPT
                    return (first, value) if is_list else None
                first += value.pieces
        return None

    def _read_items(self, step: NextCheckpoint, old: StoredCheckpoint) -> _Items | None:
        before, after = (self._find_items(step.session, each) for each in (old, step.new))
        if not (before and after and before[0] == after[0]):
            return None
        (first, value), (shared, packed) = after, step.changed_messages()
        if shared < first:
            return None  # Another large channel lies before this one, and has changed.
        start = min(shared - first, before[1].pieces, value.pieces)
        count = value.pieces - start
        if shared > first + start:
            packed = step.session.messages(step.new, range(first + start, first + value.pieces))
        shape = value.shape if value.kind else count
        return _Items(start, as_list(Value(shape, count, slice_values(packed, 0, count))))

    def _read_writes(
        self, thread: SessionSnapshot, old: StoredCheckpoint, new: StoredCheckpoint
    ) -> _Writes | None:
        """Return the parent's writes to the channel, if those are all that is new."""
        outline = layout.outline_of(thread, new)
        is_child = new.parent_id == old.id and not outline.is_detached
        if self._message_ids is None or not is_child or self._channel not in outline.absent:
            return None
        writes = layout.in_order(reading.tasks_of(thread, old))
        return _Writes([write for write in writes if write[1] == self._channel])

    # After the snapshot, since a serializer is user code.

    def _list(self, found: Value | History) -> list[Any]:
        return self._translator().messages(found, self._channel, _ALL)

    def _decode(self, described: CheckpointDescription, found: _Contents) -> Change | None:
        checkpoint_id = described.key.checkpoint_id
        if isinstance(found, _Items):
            start, messages = found.start, self._list(found.value)
            self._fingerprints = self._message_ids = None
        elif isinstance(found, _Whole):
            start, messages = self._compare(found)
        elif appended := self._append(found.writes):
            start, messages = appended
        else:
            key = self._thread_id, self._prefix, checkpoint_id
            if (whole := reading.fetch(self._threads, *key, self._load)) is None:
                return None  # It has just been pruned, so the next change starts anew.
            start, messages = self._compare(_Whole(whole, None))
        metadata = self._translator().serde.loads_typed(described.metadata)
        return Change(
            checkpoint_id=checkpoint_id, metadata=metadata, start=start, messages=messages
        )

    def _compare(self, found: _Whole) -> tuple[int, list[Any]]:
        items, before = self._list(found.new), self._fingerprints or []
        if found.old is not None:
            before = list(map(_fingerprint, self._list(found.old)))
        self._fingerprints = list(map(_fingerprint, items))
        are_messages = all(isinstance(item, BaseMessage) for item in items)
        self._message_ids = {item.id for item in items} if are_messages else None
        start = sum(takewhile(bool, map(eq, before, self._fingerprints)))
        return start, items[start:]

    def _append(self, stored: list[ChannelWrite]) -> tuple[int, list[Any]] | None:
        """Return None unless a delta channel's writes only add messages."""
        assert self._fingerprints is not None and self._message_ids is not None
        writes: list[Any] = [self._list(value) for _, _, value in stored]  # Each as it was written.
        if any(isinstance(write, Overwrite) or unwrapped(write)[0] for write in writes):
            return None
        added, start = self._list(History(None, stored)), len(self._fingerprints)
        ids = {message.id for message in added} - {None}
        # Folding drops a removal, so fewer messages come out than went in.
        if len(added) != sum(len(as_items(write)) for write in writes) or ids & self._message_ids:
            return None
        self._message_ids |= ids
        self._fingerprints += map(_fingerprint, added)
        return start, added

"""Stores and reads LangGraph's transcript channels.

A transcript is an append-only list of messages, and a checkpoint points at its first `head`
entries. Those entries are all stored as the channel's value, so the checkpoint depends on no other,
and deltas keep the repeats from taking space. The session keeps each transcript's `Extent`.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import NamedTuple, TypeAlias

from lmstore import ConflictError, InvalidArgumentError
from lmstore.extension import checkpoint_session as session
from lmstore.extension.checkpoint_session import SessionSnapshot, StoredCheckpoint
from lmstore.extension.toolkit import pack_fields, unpack_fields
from lmstore.integrations.langgraph import _layout as layout
from lmstore.integrations.langgraph._layout import TRANSCRIPT, Typed, Value
from lmstore.integrations.langgraph._values import pieces_of

# A parent transcript, and how many of its entries are shared.
Fork: TypeAlias = "tuple[str, int] | None"
_PAGE = 64


class TranscriptWrite(NamedTuple):
    """One put's change to a transcript: its length was `base`, and becomes `head`."""

    id: str
    base: int
    head: int
    fork: Fork
    is_new_version: bool
    entries: list[tuple[int, str]]  # The seq and message id of each entry in `packed`.
    packed: bytes  # Each entry's `[tag, bytes, message id]`, end to end.

    @property
    def added(self) -> Value:
        return _value(self.id, len(self.entries), self.packed)


class Extent(NamedTuple):
    fork: Fork
    length: int


def entries_of(value: Value) -> Iterator[tuple[str, Typed]]:
    return ((message_id, (tag, data)) for tag, data, message_id in pieces_of(value))


def as_list(value: Value) -> Value:
    """Return a transcript's entries as a plain list, and any other value as it is."""
    if value.kind != TRANSCRIPT:
        return value
    packed = b"".join(pack_fields(typed) for _, typed in entries_of(value))
    return Value(value.pieces, value.pieces, packed)


def _value(transcript_id: str, head: int, packed: bytes) -> Value:
    return Value((TRANSCRIPT, transcript_id), head, packed)


def _first(value: Value, count: int) -> bytes:
    if count == value.pieces:
        return bytes(value.packed)
    return b"".join(map(pack_fields, islice(pieces_of(value), count)))


def _name(namespace: str, transcript_id: str) -> bytes:
    return layout.attachment_name("transcript", namespace, transcript_id)


def _read_extent(thread: SessionSnapshot, namespace: str, transcript_id: str) -> Extent | None:
    packed = thread.session_attachment(_name(namespace, transcript_id))
    return None if packed is None else Extent(*unpack_fields(packed))


def read_transcript(
    key: layout.CheckpointKey, transcript_id: str, head: int, thread: SessionSnapshot
) -> tuple[Value | None, bool]:
    """Return a transcript's entries up to `head`, and whether it has later ones of its own."""
    likely = layout.id_prefix(key.namespace) + key.checkpoint_id if key.checkpoint_id else None
    extent = _read_extent(thread, key.namespace, transcript_id)
    shared = extent.fork[1] if extent and extent.fork else 0
    has_later = extent is not None and extent.length > max(head, shared)
    return _find_entries(thread, key.namespace, transcript_id, head, likely), has_later


def _find_entries(
    thread: SessionSnapshot, namespace: str, transcript_id: str, head: int, likely: str | None
) -> Value | None:
    """Return the first `head` entries, from the `likely` checkpoint or any that holds them."""
    if head == 0:
        return _value(transcript_id, 0, b"")
    prefix, below = layout.id_prefix(namespace), None
    candidates = [likely] if likely else []
    while True:
        for checkpoint in filter(None, map(thread.find, candidates)):
            data = thread.value(checkpoint, session.DATA, keep=False)
            for name, value in layout.unpack_channels(b"", data)[1].items():
                if value.shape == (TRANSCRIPT, transcript_id) and value.pieces >= head:
                    whole = layout.unpack_channels(
                        thread.value(checkpoint, session.MESSAGES), data
                    )[1]
                    return _value(transcript_id, head, _first(whole[name], head))
        if not (candidates := thread.greatest_ids(prefix, below, _PAGE)):
            return None
        below = candidates[-1]


def refusal(transcript_id: str, reason: str) -> InvalidArgumentError:
    return InvalidArgumentError(f"transcript {transcript_id}: {reason}")


class Transcripts:
    """One put's transcripts. Nothing is changed before `store`, so a refusal stores nothing."""

    def __init__(self, thread: SessionSnapshot | None, namespace: str) -> None:
        self._thread = thread
        self._namespace = namespace
        self._staged: dict[str, Extent] = {}

    def _held_by(self, checkpoint: StoredCheckpoint | None) -> dict[str, Value]:
        if checkpoint is None or self._thread is None:
            return {}
        channels = layout.channels_of(self._thread, checkpoint)[1]
        return {n: v for n, v in channels.items() if v.kind == TRANSCRIPT}

    def check_replay(self, writes: Mapping[str, TranscriptWrite], stored: StoredCheckpoint) -> None:
        """Raise unless a repeated put has the same transcripts as the stored checkpoint."""
        held = self._held_by(stored)
        for channel, write in writes.items():
            value = held.get(channel)
            if value is None or (value.shape[1], value.pieces) != (write.id, write.head):
                raise refusal(write.id, f"a replay changes the pointer on {channel}")
            entries = set(enumerate((message_id for message_id, _ in entries_of(value)), 1))
            if not entries.issuperset(write.entries):
                raise ConflictError(f"transcript {write.id}: a replay changes an entry")

    def resolve(
        self, writes: Mapping[str, TranscriptWrite], parent: StoredCheckpoint | None
    ) -> dict[str, Value]:
        """Return each channel's whole transcript."""
        inherited = {v.shape[1]: v for n, v in self._held_by(parent).items() if n in writes}
        return {channel: self._resolve(write, inherited) for channel, write in writes.items()}

    def _resolve(self, write: TranscriptWrite, inherited: dict[str, Value]) -> Value:
        if write.id in self._staged:
            raise refusal(write.id, "it is written twice in one put")
        extent = _read_extent(self._thread, self._namespace, write.id) if self._thread else None
        if extent and write.fork not in (None, extent.fork):
            raise refusal(write.id, "the fork point differs from its own")
        if not write.is_new_version:
            return self._carry(write, extent, inherited.get(write.id))

        start = (write.id, write.base) if extent else write.fork
        shared = inherited.get(start[0]) if start else None
        if extent and (shared is None or shared.pieces != write.base):
            raise refusal(write.id, f"the parent checkpoint does not point at it at {write.base}")
        if start and (shared is None or not 0 <= start[1] <= shared.pieces):
            raise refusal(write.id, f"the parent checkpoint does not reach its fork point {start}")
        if write.base != (start[1] if start else 0):
            raise refusal(write.id, f"a new one starts at its fork_seq or 0, not at {write.base}")
        seqs = [seq for seq, _ in write.entries]
        if write.head < write.base or seqs != list(range(write.base + 1, write.head + 1)):
            raise refusal(write.id, f"entries must be {write.base + 1}..{write.head}, not {seqs}")
        if extent and seqs and extent.length > write.base:
            raise ConflictError(f"transcript {write.id} already holds an entry at {seqs[0]}")
        fork, length = extent or (write.fork, 0)
        self._staged[write.id] = Extent(fork, max(length, write.head))
        earlier = _first(shared, write.base) if shared else b""
        return _value(write.id, write.head, earlier + write.packed)

    def _carry(self, write: TranscriptWrite, extent: Extent | None, held: Value | None) -> Value:
        """Return the entries of a transcript that the put points at but does not change."""
        if extent and self._thread and not write.entries and write.base == write.head >= 0:
            self._staged[write.id] = extent
            if held and held.pieces == write.head:
                return held
            if found := _find_entries(self._thread, self._namespace, write.id, write.head, None):
                return found
        raise refusal(write.id, "a channel with no new version must point at stored entries only")

    def store(self, thread: session.SessionTransaction) -> None:
        attachments = thread.edit_attachments("")
        for transcript_id, extent in self._staged.items():
            attachments.replace(_name(self._namespace, transcript_id), pack_fields(extent))

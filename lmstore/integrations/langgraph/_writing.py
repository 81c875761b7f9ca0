"""Stores checkpoints and pending writes.

A `capture` function serializes on the caller's thread. `put` and `put_writes` turn its result into
a `Write`, whose `apply` later runs inside a transaction.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from itertools import chain
from typing import Any, NamedTuple

from lmstore import ConflictError, InvalidArgumentError
from lmstore.extension import toolkit
from lmstore.extension.checkpoint_session import SessionSnapshot, StoredCheckpoint
from lmstore.extension.checkpoints import ExternalSessions, LastPut
from lmstore.extension.toolkit import Transaction, Write
from lmstore.integrations.langgraph import _gc_roots as gc_roots
from lmstore.integrations.langgraph import _layout as layout
from lmstore.integrations.langgraph import _stopping as stopping
from lmstore.integrations.langgraph._history import ancestors
from lmstore.integrations.langgraph._latest import IdOrder
from lmstore.integrations.langgraph._layout import CheckpointKey, Value, check_name, outline_of
from lmstore.integrations.langgraph._transcripts import Transcripts, TranscriptWrite
from lmstore.integrations.langgraph._values import Encoder

DELTA_COUNTERS = "counters_since_delta_snapshot"
_OWN_CHANNELS = "__", "branch:", "join:"  # How the names of LangGraph's own channels start.
_OWN_VALUES = "langgraph.checkpoint.serde.types"  # The module of its snapshots' class.


class CapturedCheckpoint(NamedTuple):
    core: layout.Typed  # The checkpoint without its channels' values.
    metadata: layout.Typed
    channels: dict[str, Value]  # A transcript's value holds only its new entries.
    transcripts: Mapping[str, TranscriptWrite]
    versioned: Collection[str]  # The channels that have ever been written.
    counted: Collection[str]  # The delta channels that the metadata or a snapshot shows.
    size: int
    # If the metadata names no delta channel, the channels that have a new version but no value.
    emptied: Collection[str] = ()

    def is_replayed(self, channel: str) -> bool:
        """Return whether a delta channel's value must be rebuilt from the ancestors."""
        return channel in self.versioned and channel not in self.channels


def capture_checkpoint(
    encoder: Encoder,
    checkpoint: Mapping[str, Any],
    metadata: Mapping[str, Any],
    transcripts: Mapping[str, TranscriptWrite] | None = None,
    new_versions: Iterable[str] = (),
) -> CapturedCheckpoint:
    """`transcripts` stands in for the values of the channels that it names.

    If the metadata names no delta channel, `put` looks for them among `new_versions`.
    """
    core, transcripts = dict(checkpoint), transcripts or {}
    channels, size = {}, 0
    counted = list(map(layout.plain, metadata.get(DELTA_COUNTERS) or ()))
    uncounted = () if counted else map(layout.plain, new_versions)
    for name, value in core.pop("channel_values", {}).items():
        name = check_name(name, "a channel's name")
        transcript = transcripts.get(name)
        channels[name] = transcript.added if transcript else encoder.encode(value, name)
        size += len(channels[name].packed)
        if type(value).__module__ == _OWN_VALUES and not transcript:
            counted.append(name)  # A snapshot, even if its class has been renamed.
    if size > toolkit.MAX_VALUE_BYTES:
        raise toolkit.too_large("channel_values")
    return CapturedCheckpoint(
        encoder.serde.dumps_typed(core),
        encoder.serde.dumps_typed(metadata),
        channels,
        transcripts,
        set(map(layout.plain, core.get("channel_versions", ()))),
        counted,
        size,
        [c for c in uncounted if c not in channels and not str(c).startswith(_OWN_CHANNELS)],
    )


def put(
    threads: ExternalSessions,
    key: CheckpointKey,
    parent_checkpoint_id: str | None,
    captured: CapturedCheckpoint,
    created: int | None = None,
    config: stopping.Config | None = None,
) -> Write[Exception | None]:
    """Store or replace a checkpoint. An import gives its time as `created`, a run its `config`.

    The result is the error with which a transcript or a run was refused, if any. The caller raises
    it: raised in `apply`, an `InvalidArgumentError` would roll back the commit's other writes.
    """
    thread_id, namespace, checkpoint_id = key
    stored_id = layout.stored_id(namespace, checkpoint_id)
    parent_id = layout.stored_id(namespace, parent_checkpoint_id) if parent_checkpoint_id else None
    metadata = layout.pack_metadata(captured.metadata)
    packed = layout.pack_channels(captured.core, captured.channels)
    snapshots = [name for name, value in captured.channels.items() if value.kind == layout.SNAPSHOT]
    # An import takes a thread as its old saver left it, even with a parent missing.
    needs_parent = parent_id and created is None
    replayed = list(filter(captured.is_replayed, captured.counted)) if needs_parent else []

    def outline_after(inherited: Iterable[str], may_depend: bool) -> layout.Outline:
        delta_channels = sorted({*captured.counted, *snapshots, *inherited})
        # For each delta channel, whether this checkpoint holds its value.
        deltas = {channel: channel in captured.channels for channel in delta_channels}
        return layout.Outline(
            namespace, deltas, may_depend and any(map(captured.is_replayed, deltas))
        )

    def add_by_fast_path(txn: Transaction, parent: LastPut) -> bool:
        """Take the usual step by the fast path: in the parent's namespace, with no GC roots."""
        if parent.id != parent_id or parent.summary is None:
            return False
        parent_outline = layout.unpack_outline(parent.summary)
        if len(parent.depends_on) != parent_outline.depends_on_parent:
            return False
        if captured.emptied and not parent_outline.deltas.keys() >= set(captured.emptied):
            return False
        outline, (messages, count, data) = outline_after(parent_outline.deltas, True), packed
        summary = parent.summary if outline == parent_outline else layout.pack_outline(outline)
        values = messages, data, summary, metadata
        return parent.add_child(stored_id, values, count, outline.depends_on_parent, txn)

    is_in_order = needs_parent and parent_id and parent_id < stored_id
    may_be_fast = is_in_order and not snapshots and not captured.transcripts

    def apply(txn: Transaction) -> Exception | None:
        if may_be_fast and (last := threads.last_put(thread_id)) and add_by_fast_path(txn, last):
            return None
        thread = threads.open(txn, thread_id)
        parent = thread.find(parent_id) if thread and parent_id else None
        old = thread.find(stored_id) if thread else None
        if config and not parent and not old:
            stop = stopping.check_write(
                threads,
                txn,
                config,
                thread_id,
                stored_id,
                is_checkpoint=True,
                has_parent=bool(parent_id),
            )
            if stop:
                return stop
        # A detached checkpoint that is put again under the same parent keeps its history.
        is_detached = bool(
            thread and old and old.parent_id == parent_id and outline_of(thread, old).is_detached
        )
        if replayed and not parent and not is_detached:
            raise ConflictError(
                f"thread {thread_id!r}: the delta channel {replayed[-1]!r} would load "
                f"incomplete, since the parent checkpoint {parent_checkpoint_id!r} was removed or "
                "is not stored yet"
            )
        messages, count, data = packed
        if captured.transcripts:
            transcripts = Transcripts(thread, namespace)
            try:
                if old:
                    transcripts.check_replay(captured.transcripts, old)
                    return None
                whole = transcripts.resolve(captured.transcripts, parent)
            except (ConflictError, InvalidArgumentError) as refusal:
                return refusal
            messages, count, data = layout.pack_channels(captured.core, captured.channels | whole)
        thread = thread or threads.create(txn, thread_id)
        if captured.transcripts:
            transcripts.store(thread)

        inherits_from = old if is_detached else parent
        inherited = [*outline_of(thread, inherits_from).deltas] if inherits_from else []
        if parent and captured.emptied:
            # Only a delta channel has no value after a write. That keeps pruning safe even where
            # the metadata lacks its counters.
            inherited += _written_at(thread, parent).intersection(captured.emptied)
        # A checkpoint can depend only on an older one.
        is_older = parent is not None and (old is None or parent.position < old.position)
        outline = outline_after(inherited, is_older and not is_detached)
        outline = outline._replace(is_detached=is_detached)
        depends_on: tuple[int, ...] = ()
        if parent and outline.depends_on_parent:
            depends_on = (parent.position,)

        order = IdOrder(thread)
        if parent_id and parent_id > stored_id:
            order.mark(thread, parent_id)
        if old:
            _, held_roots = gc_roots.split_dependencies(thread, old)
            depends_on += held_roots
        roots = None if old else gc_roots.after_adding(thread, order, stored_id, parent_id)
        messages_base = parent
        if parent and snapshots:
            messages_base = _last_snapshot(thread, snapshots[0], parent)
        thread.put(
            stored_id,
            parent_id,
            (messages, data, layout.pack_outline(outline), metadata),
            message_count=count,
            base=parent,
            messages_base=messages_base,
            depends_on=depends_on,
            created=created,
            replaces=old,
            drop_attachment=None if is_detached else layout.HISTORY,
        )
        if roots is not None:
            roots.save(thread)
        elif not old or old.parent_id != parent_id:
            gc_roots.rebuild(thread)
        return None

    may_be_refused = captured.transcripts or replayed or stopping.has_refused(thread_id)
    early_result = toolkit.UNSET if may_be_refused else None
    return threads.write(thread_id, apply, early_result, captured.size, stored_id)


def _written_at(thread: SessionSnapshot, checkpoint: StoredCheckpoint) -> set[str]:
    tasks = layout.tasks_in(thread.attachments(checkpoint))
    return {write.channel for task in tasks for write in task.writes}


def _last_snapshot(
    thread: SessionSnapshot, channel: str, parent: StoredCheckpoint
) -> StoredCheckpoint:
    """Return the best base for a snapshot's delta: the channel's last one, or else the parent."""
    for ancestor in chain([parent], chain.from_iterable(ancestors(thread, parent))):
        deltas = outline_of(thread, ancestor).deltas
        if channel not in deltas:
            break
        if deltas[channel]:
            return ancestor
    return parent


def capture_writes(
    encoder: Encoder, writes: Iterable[tuple[int, str, Any]], task_path: str
) -> list[layout.TaskWrite]:
    """Each write is its idx, which is negative for a special one, its channel and its value."""
    check_name(task_path, "task_path")
    captured, size = [], 0
    for idx, channel, value in writes:
        check_name(channel, "a channel's name")
        encoded = encoder.encode(value, ("write", channel))
        captured.append(layout.TaskWrite(idx, task_path, channel, encoded))
        size += len(encoded.packed)
    if size > toolkit.MAX_VALUE_BYTES:
        raise toolkit.too_large("writes")
    return captured


def _pack_task(task_id: str, written: int, writes: list[layout.TaskWrite]) -> bytes:
    """A regular write keeps its first value, and a special one its last."""
    kept: dict[int, layout.TaskWrite] = {}
    for write in writes:
        if write.idx < 0 or write.idx not in kept:
            kept[write.idx] = write
    return toolkit.pack_fields((task_id, written, list(kept.values())))


def put_writes(
    threads: ExternalSessions,
    key: CheckpointKey,
    task_id: str,
    writes: list[layout.TaskWrite],
    created: int | None = None,
    config: stopping.Config | None = None,
) -> Write[Exception | None]:
    """Store a task's writes, along with any that it has made before. The result is as for `put`."""
    thread_id, stored_id = key.thread_id, layout.stored_id(key.namespace, key.checkpoint_id)
    name = layout.attachment_name(check_name(task_id, "task_id"))

    def apply(txn: Transaction) -> Exception | None:
        if config and (stop := stopping.check_write(threads, txn, config, thread_id, stored_id)):
            return stop
        written = txn.now if created is None else created
        task = _pack_task(task_id, written, writes)
        if threads.attach_quickly(txn, thread_id, stored_id, name, task):
            return None
        thread = threads.open(txn, thread_id) or threads.create(txn, thread_id)
        attachments = thread.edit_attachments(thread.find(stored_id) or stored_id)
        if earlier := attachments.read(name):
            task = _pack_task(task_id, written, layout.unpack_task(earlier[name]).writes + writes)
            attachments.delete(name)
        attachments.add(name, task)
        return None

    size = sum(len(write.value.packed) for write in writes)
    early_result = toolkit.UNSET if stopping.has_refused(thread_id) else None
    return threads.write(thread_id, apply, early_result, size, stored_id, name)

"""`migrate`: copies threads from one LangGraph saver to another."""

from __future__ import annotations

import asyncio
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

from langgraph.checkpoint.base import WRITES_IDX_MAP, BaseCheckpointSaver, CheckpointTuple
from langgraph.checkpoint.serde import types

from lmstore import ConflictError, InvalidArgumentError
from lmstore.integrations.langgraph._layout import CheckpointKey
from lmstore.integrations.langgraph._migration_queries import (
    WritePosition,
    checkpoints_of,
    thread_ids,
    write_positions,
)
from lmstore.integrations.langgraph._saver import LMStoreSaver
from lmstore.integrations.langgraph._translation import config_of, key_of

Saver: TypeAlias = BaseCheckpointSaver[Any]

_THREADS_NAMED = 5
_TRANSCRIPT_REF = getattr(types, "_TranscriptRef", ())  # Older releases have no transcripts.


def migrate(source: BaseCheckpointSaver[Any], target: BaseCheckpointSaver[Any]) -> int:
    """Copy every thread from any saver to any other, and return how many checkpoints that wrote to.

    Running it again adds only what is new, and so finishes a call that was interrupted. A thread
    that has gone on in the target is left as it is. If it has gone on in both savers, or the target
    cannot hold it, `ConflictError` names it after the other threads are copied.

        migrate(SqliteSaver(connection), LMStoreSaver("agent.lmstore"))
        await asyncio.to_thread(migrate, source, target)  # If either saver is an async one.
    """
    _check_saver(source, "source")
    _check_saver(target, "target")
    count, refused = 0, []
    for thread_id in thread_ids(source):
        try:
            count += _ThreadCopy(source, target, thread_id).run()
        except ConflictError as error:
            refused.append(str(error))
        except Exception as error:
            if sys.version_info >= (3, 11):
                error.add_note(f"migrate stopped at thread {thread_id!r}")
            raise
    if refused:
        others = len(refused) - _THREADS_NAMED
        refused[_THREADS_NAMED:] = [f"and {others:,} more"] if others > 0 else []
        raise ConflictError(f"{'; '.join(refused)}. Every other thread was copied")
    return count


def _check_saver(saver: object, role: str) -> None:
    name = type(saver).__name__
    if not isinstance(saver, BaseCheckpointSaver):
        raise InvalidArgumentError(
            f"{role} must be a LangGraph saver, not {name}. `from_conn_string` gives one in `with`"
        )
    if type(saver).list is BaseCheckpointSaver.list:
        raise InvalidArgumentError(f"the {role}, {name}, has no sync methods, which migrate calls")
    # An async saver's sync methods wait for its event loop, so that must run on another thread.
    if isinstance(loop := getattr(saver, "loop", None), asyncio.AbstractEventLoop):
        is_free = loop.is_running()
        with suppress(RuntimeError):
            is_free = is_free and loop is not asyncio.get_running_loop()
        if not is_free:
            raise InvalidArgumentError(
                f"the {role}, {name}, needs its event loop to keep running: on that loop, "
                "call `await asyncio.to_thread(migrate, source, target)`"
            )


class _Summary(NamedTuple):
    """As much of a checkpoint as comparing two savers takes."""

    parent: CheckpointKey | None
    # A regular write is its task's id. A special one can be replaced, so its value counts too.
    writes: Counter[object]
    answers: int  # How many of its interrupts have been answered.
    versions: dict[str, Any]  # Of its channels.
    transcripts: dict[str, Any]  # The pointer of each transcript channel.


def _summaries(saver: Saver, thread_id: str) -> dict[CheckpointKey, _Summary]:
    summaries = {}
    for found in checkpoints_of(saver, thread_id):
        writes, values = found.pending_writes or [], found.checkpoint.get("channel_values", {})
        summaries[key_of(found.config)] = _Summary(
            key_of(found.parent_config) if found.parent_config else None,
            Counter(
                (task_id, channel, repr(value)) if channel in WRITES_IDX_MAP else task_id
                for task_id, channel, value in writes
            ),
            sum(
                len(value)
                for task_id, channel, value in writes
                # The null task holds the caller's last answer itself, and no list of answers.
                if channel == types.RESUME and task_id.strip("0-") and isinstance(value, list)
            ),
            found.checkpoint.get("channel_versions", {}),
            {name: value for name, value in values.items() if isinstance(value, _TRANSCRIPT_REF)},
        )
    return summaries


def _has_gone_on(one: dict[CheckpointKey, _Summary], other: dict[CheckpointKey, _Summary]) -> bool:
    """Return whether a thread has a newest checkpoint, or an answer, that the other saver lacks."""
    newest = max(one, key=lambda key: key.checkpoint_id, default=None)
    if newest and newest not in other and all(each.parent != newest for each in other.values()):
        return True
    return any(one[key].answers > other[key].answers for key in one.keys() & other.keys())


def _parents_first(summaries: dict[CheckpointKey, _Summary]) -> Iterator[CheckpointKey]:
    """Yield in order of id, except that no checkpoint comes before its parent."""
    left = set(summaries)
    for start in sorted(summaries, key=lambda key: key.checkpoint_id):
        lineage: list[CheckpointKey] = []
        key: CheckpointKey | None = start
        while key in left:
            left.remove(key)
            lineage.append(key)
            key = summaries[key].parent
        yield from reversed(lineage)


class _ThreadCopy:
    """Holds a summary of each of one thread's checkpoints, and loads them one at a time."""

    def __init__(self, source: Saver, target: Saver, thread_id: str) -> None:
        self._source, self._target, self._thread_id = source, target, thread_id
        self._in_source = _summaries(source, thread_id)
        self._in_target = _summaries(target, thread_id)
        self._transcript_lengths: dict[tuple[str, str], int] = {}  # In the target.

    def run(self) -> int:
        in_source, in_target = self._in_source, self._in_target
        if _has_gone_on(in_target, in_source):
            if _has_gone_on(in_source, in_target):
                raise ConflictError(
                    f"thread {self._thread_id!r} has steps in each saver that the other lacks, or "
                    "was pruned in one: if the source's is the one to keep, call the target's "
                    "`delete_thread` first"
                )
            return 0
        if any(each.transcripts for each in in_source.values()) and (
            type(self._target).get_transcript is BaseCheckpointSaver.get_transcript
        ):
            raise ConflictError(
                f"thread {self._thread_id!r} has a TranscriptChannel, which "
                f"{type(self._target).__name__} cannot store"
            )
        for key, summary in in_target.items():
            self._record_transcripts(key, summary)
        count = 0
        for key in _parents_first(in_source):
            if key in in_target and in_source[key].writes <= in_target[key].writes:
                continue
            if found := self._source.get_tuple(config_of(*key)):  # It may have been pruned since.
                if key not in in_target:
                    self._put(key, found)
                self._put_writes(key, found.pending_writes or [])
                count += 1
        return count

    def _put(self, key: CheckpointKey, found: CheckpointTuple) -> None:
        summary, checkpoint = self._in_source[key], found.checkpoint.copy()
        parent = summary.parent
        if parent and parent not in self._in_source and parent not in self._in_target:
            self._put_pruned_history(parent, found)
        values = checkpoint["channel_values"] = dict(checkpoint.get("channel_values", {}))
        # `PostgresSaver` and `InMemorySaver` store only the values that `new_versions` names. It
        # must not name an absent channel with its parent's version, which may be a snapshot's.
        before = self._in_source.get(parent or key, summary)
        new_versions = {
            name: version
            for name, version in summary.versions.items()
            if name in values or version != before.versions.get(name)
        }
        for name, pointer in summary.transcripts.items():
            base = self._transcript_lengths.get((key.namespace, pointer.transcript_id))
            if base is None or base < pointer.head:
                entries = self._source.get_transcript(config=found.config, ref=pointer).entries
                values[name] = types._TranscriptWrite(
                    pointer.transcript_id, base or 0, pointer.head, entries[base:]
                )
            elif before is summary or before.transcripts.get(name) != pointer:
                del new_versions[name]  # A new version would have to continue the parent's.
        self._target.put(_config_under(parent, key), checkpoint, found.metadata, new_versions)
        self._record_transcripts(key, summary)

    def _record_transcripts(self, key: CheckpointKey, summary: _Summary) -> None:
        for transcript_id, head in summary.transcripts.values():
            name = key.namespace, transcript_id
            self._transcript_lengths[name] = max(head, self._transcript_lengths.get(name, 0))

    def _put_pruned_history(self, parent: CheckpointKey, child: CheckpointTuple) -> None:
        """Make a parent that holds the snapshots and writes which a detached checkpoint replays.

        lmstore's pruning copies those into the checkpoint, and other savers read them only from
        ancestors. The writes go first, since a parent that the target has is never written again.
        """
        values = child.checkpoint.get("channel_values", {})
        absent = [
            name for name in child.checkpoint.get("channel_versions", ()) if name not in values
        ]
        if not (absent and isinstance(self._source, LMStoreSaver)):
            return
        histories = self._source.get_delta_channel_history(config=child.config, channels=absent)
        seeds = {name: history["seed"] for name, history in histories.items() if "seed" in history}
        writes = [write[1:] for history in histories.values() for write in history["writes"]]
        if not (seeds or writes):
            return
        self._target.put_writes(config_of(*parent), writes, "pruned")
        # No other checkpoint has this version, under which a saver may store the snapshots.
        versions: Any = dict.fromkeys(seeds, f"{0:032}.{parent.checkpoint_id}")
        checkpoint = child.checkpoint.copy()
        checkpoint["id"], checkpoint["versions_seen"] = parent.checkpoint_id, {}
        checkpoint["channel_values"], checkpoint["channel_versions"] = seeds, versions
        metadata: Any = {"source": "update", "step": child.metadata.get("step", 0) - 1}
        self._target.put(_config_under(None, parent), checkpoint, metadata, versions)

    def _put_writes(self, key: CheckpointKey, writes: list[tuple[str, str, Any]]) -> None:
        """A saver keeps a regular write's first value, so one that is sent again does no harm."""
        positions = write_positions(self._source, key) if writes else []
        for task_id, task_path, batch in _batches(writes, positions):
            self._target.put_writes(config_of(*key), batch, task_id, task_path)


def _config_under(parent: CheckpointKey | None, key: CheckpointKey) -> Any:
    if parent:
        return config_of(*parent)
    return {"configurable": {"thread_id": key.thread_id, "checkpoint_ns": key.namespace}}


def _batches(
    writes: list[tuple[str, str, Any]], positions: list[WritePosition]
) -> Iterator[tuple[str, str, list[tuple[str, Any]]]]:
    """Yield the calls of `put_writes` that store each write under its task path and index."""
    known: defaultdict[tuple[str, str], list[WritePosition]] = defaultdict(list)
    for position in sorted(positions, reverse=True):
        known[position.task_id, position.channel].append(position)
    ranks: dict[str, int] = {}
    specials: dict[str, tuple[str, Any]] = {}
    regular: dict[str, tuple[str, list[tuple[str, Any]]]] = {}
    for task_id, channel, value in writes:
        # Where the positions are unknown, a made-up path keeps the tasks in order.
        idx, path = 0, f"{ranks.setdefault(task_id, len(ranks)):08}"
        if known[task_id, channel]:
            idx, path = known[task_id, channel].pop()[2:]
        if channel in WRITES_IDX_MAP:
            # It goes alone, since only then do the SQL savers replace its earlier value.
            specials[task_id] = channel, value
            yield task_id, path, [(channel, value)]
        else:
            _, batch = regular.setdefault(task_id, (path, []))
            # An index is a place in the batch, where a special write took any that is unused.
            batch += [specials[task_id]] * (idx - len(batch)) if task_id in specials else []
            batch.append((channel, value))
    for task_id, (path, batch) in regular.items():
        yield task_id, path, batch

"""`delete_thread(stop_runs=True)`: tells the writes of a stopped run from those of a new one.

In a thread that has a tombstone, a write is refused if it builds on a checkpoint that was deleted.
LangGraph goes on with the run after that, and its later writes build on checkpoints that were never
stored. So do a new run's, which may come ahead of their checkpoint. To tell the two apart, the
process remembers which runs it has refused.

A run with `durability="exit"` makes its checkpoint at its end. In a new thread that checkpoint has
no parent and a late id, so the process also remembers when each run found its thread empty.
"""

from __future__ import annotations

import re
import time
from collections import deque
from collections.abc import Mapping
from typing import Any, NamedTuple

from lmstore.extension.bounded_cache import BoundedCache
from lmstore.extension.checkpoint_session import SessionSnapshot
from lmstore.extension.checkpoints import ExternalSessions
from lmstore.extension.toolkit import Transaction, Write, pack_fields, unpack_fields
from lmstore.integrations.langgraph._layout import ROOT, split_id

_UUID_6 = re.compile(r"([0-9a-f]{8})-([0-9a-f]{4})-6([0-9a-f]{3})-[0-9a-f]{4}-[0-9a-f]{12}")
_UUID_TICKS_AT_1970 = 0x01B21DD213814000  # A tick is 100 ns.
# How many stopped threads, writes to each of them, and starts of runs the process remembers.
_MAX_THREADS, _MAX_WRITES, _MAX_STARTS = 1024, 256, 16384

Config = Mapping[str, Any]


class RunStopped(Exception):
    """The result of a refused write. The caller raises it as a `ConflictError`."""


class _Tombstone(NamedTuple):
    stopped: int  # In microseconds.
    latest_ids: tuple[str, ...]  # As stored. They serve for ids that do not show their time.

    def is_later_than(self, stored_id: str) -> bool:
        found = _UUID_6.fullmatch(split_id(stored_id)[1])
        ticks = int("".join(found.groups()), 16) - _UUID_TICKS_AT_1970 if found else None
        return ticks is not None and ticks // 10 < self.stopped


class _Stop:
    """What this process has seen of a thread since its tombstone was written."""

    def __init__(self, tombstone: _Tombstone, earlier: _Stop | None) -> None:
        self.tombstone = tombstone
        # A run and a stored id for each refused write, and for each write that was accepted before
        # its checkpoint was stored.
        self.refused: deque[tuple[object, str]] = deque(maxlen=_MAX_WRITES)
        self.early: deque[tuple[object, str]] = deque(maxlen=_MAX_WRITES)
        if earlier:  # A run that an earlier delete stopped may still be going.
            self.refused.extend((run, "") for run, _ in earlier.refused.copy())

    def is_stopped(self, run: object, stored_id: str) -> bool:
        """Return whether a checkpoint that is not stored is a stopped run's, and will not come."""
        if stored_id in self.tombstone.latest_ids or self.tombstone.is_later_than(stored_id):
            return True
        return any(id == stored_id or other is run for other, id in self.refused.copy())


_stops: BoundedCache[str, _Stop] = BoundedCache(_MAX_THREADS)  # By thread.
# In microseconds, by the `id` of a run's runtime, which must not be kept alive. A later run that
# gets the same `id` replaces the entry before it can write a checkpoint with no parent.
_starts: BoundedCache[int, int] = BoundedCache(_MAX_STARTS)


def _now() -> int:
    return time.time_ns() // 1000  # The clock that LangGraph's ids have.


def runtime_of(config: Config) -> object:
    return config.get("configurable", {}).get("__pregel_runtime")


def _run_of(config: Config) -> object:
    """Return an object that all of a run's configs share, and its subgraphs' too where possible."""
    if (runtime := runtime_of(config)) is None:
        return object()  # No graph made this call.
    control = getattr(runtime, "control", None)
    return runtime if control is None else control


def has_refused(thread_id: str) -> bool:
    return bool((stop := _stops.get(thread_id)) and stop.refused)


def start_run(thread_id: str, config: Config) -> None:
    """Forget that this run was refused: a program may reuse a stopped run's `RunControl`."""
    if stop := _stops.get(thread_id):
        run = _run_of(config)
        kept = [(None if other is run else other, id) for other, id in stop.refused.copy()]
        stop.refused = deque(kept, _MAX_WRITES)


def note_empty_thread(config: Config) -> None:
    if (runtime := runtime_of(config)) is not None:
        _starts.put(id(runtime), _now())


def _began_before(tombstone: _Tombstone, config: Config, stored_id: str) -> bool:
    """Return whether a checkpoint with no parent comes from a run that began before the delete."""
    started = _starts.get(id(runtime_of(config))) if stored_id.startswith(ROOT) else None
    return tombstone.is_later_than(stored_id) or bool(started and started < tombstone.stopped)


def delete_and_stop(threads: ExternalSessions, thread_id: str) -> Write[None]:
    def tombstone(thread: SessionSnapshot | None) -> bytes:
        ids = []
        if thread and thread.newest:
            ids = [thread.newest.id, *thread.greatest_ids(ROOT, None, 1)]
        return pack_fields((_now(), ids))

    return threads.delete_with_tombstone(thread_id, tombstone)


def check_write(
    threads: ExternalSessions,
    txn: Transaction,
    config: Config,
    thread_id: str,
    stored_id: str,
    *,
    is_checkpoint: bool = False,
    has_parent: bool = False,
) -> RunStopped | None:
    """Check a task's writes, or a new checkpoint whose parent, if it has one, is not stored."""
    if (body := threads.tombstone(txn, thread_id)) is None:
        return None
    tombstone, run = _Tombstone._make(unpack_fields(body)), _run_of(config)
    if not (stop := _stops.get(thread_id)) or stop.tombstone != tombstone:
        _stops.put(thread_id, stop := _Stop(tombstone, stop))
    thread = threads.open(txn, thread_id)
    builds_on = [] if is_checkpoint else [stored_id]
    if not stored_id.startswith(ROOT):  # The root graph's checkpoint that called this subgraph.
        caller = (config["configurable"].get("checkpoint_map") or {}).get("")
        builds_on += [ROOT + caller] if isinstance(caller, str) else []
    missing = [id for id in builds_on if not (thread and thread.find(id))]
    is_stopped = has_parent or (is_checkpoint and _began_before(tombstone, config, stored_id))
    if not (is_stopped or any(stop.is_stopped(run, id) for id in missing)):
        if stored_id in missing:
            stop.early.append((run, stored_id))
        return None
    stop.refused.append((run, stored_id))
    if thread:  # Take back what the run wrote before it could be told from a new one.
        for id in {stored_id, *(id for other, id in stop.early.copy() if other is run)}:
            if not thread.find(id):
                thread.edit_attachments(id).delete(b"")
        if not (thread.greatest_ids(ROOT, None, 1) or thread.has_attachments_under(ROOT)):
            threads.delete(thread_id).apply(txn)
    return RunStopped(
        f"thread {thread_id!r} was deleted with stop_runs=True, and this write builds on a "
        "checkpoint that is gone: start a new run"
    )

"""`delete_thread(stop_runs=True)`: tells the writes of a stopped run from those of a new one.

LangGraph does not say which run a write belongs to, but each names the checkpoints that it builds
on. In a thread that has a tombstone, a write is refused if it builds on one that was deleted, or
that was itself refused.
"""

from __future__ import annotations

import re
import time
from collections import OrderedDict
from typing import NamedTuple

from lmstore.extension.checkpoint_session import SessionSnapshot
from lmstore.extension.checkpoints import ExternalSessions
from lmstore.extension.toolkit import Transaction, Write, pack_fields, unpack_fields
from lmstore.integrations.langgraph._layout import ROOT, split_id

_UUID_6 = re.compile(r"([0-9a-f]{8})-([0-9a-f]{4})-6([0-9a-f]{3})-[0-9a-f]{4}-[0-9a-f]{12}")
_UUID_TICKS_AT_1970 = 0x01B21DD213814000  # A tick is 100 ns.
_MAX_REMEMBERED_THREADS = 1024


class RunStopped(Exception):
    """The result of a refused write. The caller raises it as a `ConflictError`."""


class _Tombstone(NamedTuple):
    stopped: int  # In microseconds.
    latest_ids: tuple[str, ...]  # As stored. They serve for ids that do not show their time.

    def is_later_than(self, stored_id: str) -> bool:
        found = _UUID_6.fullmatch(split_id(stored_id)[1])
        ticks = int("".join(found.groups()), 16) - _UUID_TICKS_AT_1970 if found else None
        return ticks is not None and ticks // 10 < self.stopped


# The checkpoints that this process has refused, by thread. LangGraph goes on with a run after a
# write has failed, and the run's later writes name those.
_refused: OrderedDict[str, tuple[_Tombstone, set[str]]] = OrderedDict()
has_refused = _refused.__contains__


def delete_and_stop(threads: ExternalSessions, thread_id: str) -> Write[None]:
    def tombstone(thread: SessionSnapshot | None) -> bytes:
        ids = (
            [thread.newest.id, *thread.greatest_ids(ROOT, None, 1)]
            if thread and thread.newest
            else []
        )
        return pack_fields((time.time_ns() // 1000, ids))  # The clock that LangGraph's ids have.

    return threads.delete_with_tombstone(thread_id, tombstone)


def _is_gone(thread_id: str, tombstone: _Tombstone, stored_id: str) -> bool:
    """Return whether a checkpoint that is not stored is a stopped run's, and not yet to come."""
    known, refused = _refused.get(thread_id, (None, set()))
    is_refused = known == tombstone and stored_id in refused
    return is_refused or stored_id in tombstone.latest_ids or tombstone.is_later_than(stored_id)


def _refuse(thread_id: str, tombstone: _Tombstone, stored_id: str) -> RunStopped:
    known, refused = _refused.pop(thread_id, (None, set()))
    refused = refused if known == tombstone else set()
    refused.add(stored_id)
    _refused[thread_id] = tombstone, refused
    if len(_refused) > _MAX_REMEMBERED_THREADS:
        _refused.popitem(last=False)
    return RunStopped(
        f"thread {thread_id!r} was deleted with stop_runs=True, and this write builds on a "
        "checkpoint that is gone: start a new run"
    )


def refuse_writes(
    threads: ExternalSessions, txn: Transaction, thread_id: str, stored_id: str
) -> RunStopped | None:
    """Check a task's writes. A new run's may come before their checkpoint, so they may pass."""
    if (body := threads.tombstone(txn, thread_id)) is None:
        return None
    tombstone = _Tombstone._make(unpack_fields(body))
    if not _is_gone(thread_id, tombstone, stored_id):
        return None
    thread = threads.open(txn, thread_id)
    return None if thread and thread.find(stored_id) else _refuse(thread_id, tombstone, stored_id)


def refuse_checkpoint(
    threads: ExternalSessions,
    txn: Transaction,
    thread_id: str,
    stored_id: str,
    has_parent: bool,
    root_id: str | None,
) -> RunStopped | None:
    """Check a new checkpoint with no stored parent. `root_id` is where a subgraph was called."""
    if (body := threads.tombstone(txn, thread_id)) is None:
        return None
    tombstone, thread = _Tombstone._make(unpack_fields(body)), threads.open(txn, thread_id)
    is_orphan = root_id and not (thread and thread.find(root_id))
    if not (
        has_parent
        or tombstone.is_later_than(stored_id)
        or (root_id and is_orphan and _is_gone(thread_id, tombstone, root_id))
    ):
        return None
    if thread:  # Take back what came ahead of this checkpoint, and could not be told apart then.
        thread.edit_attachments(stored_id).delete(b"")
        has_root = thread.greatest_ids(ROOT, None, 1) or thread.has_attachments_under(ROOT)
        if not has_root:
            threads.delete(thread_id).apply(txn)
    return _refuse(thread_id, tombstone, stored_id)

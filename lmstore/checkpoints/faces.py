"""`store.checkpoints`, `store.aio.checkpoints` and `batch.checkpoints`."""

from __future__ import annotations

from lmstore.checkpoints.pruning import CheckpointPruning
from lmstore.checkpoints.reading import CheckpointReading
from lmstore.checkpoints.writing import CheckpointWriting
from lmstore.faces import (
    BatchFace,
    Face,
    async_calls,
    async_iterates,
    async_writes,
    calls,
    gathers,
    iterates,
    writes,
)


class CheckpointRules(CheckpointWriting, CheckpointReading, CheckpointPruning):
    """The rules of `store.checkpoints`."""


class Checkpoints(Face[CheckpointRules]):
    """Every step of each conversation.

    Newest means last committed, whatever the clock did. `expect` makes a write depend on the id of
    the session's newest checkpoint, or with None on there being none: a mismatch raises
    `ConflictError` and stores nothing.
    """

    put = writes(CheckpointRules.put)
    append = writes(CheckpointRules.append)
    put_state = writes(CheckpointRules.put_state)
    fork = writes(CheckpointRules.fork)
    delete_session = writes(CheckpointRules.delete_session)
    get = calls(CheckpointRules.get)
    get_state = calls(CheckpointRules.get_state)
    list = calls(CheckpointRules.list)
    history = iterates(CheckpointRules.history)
    list_sessions = calls(CheckpointRules.list_sessions)
    recent = calls(CheckpointRules.recent)
    prune = calls(CheckpointRules.prune)
    cleanup_old = calls(CheckpointRules.cleanup_old)
    delete_prefix = calls(CheckpointRules.delete_prefix)


class AsyncCheckpoints(Face[CheckpointRules]):
    """`Checkpoints`, with `await` and `async for`."""

    put = async_writes(CheckpointRules.put)
    append = async_writes(CheckpointRules.append)
    put_state = async_writes(CheckpointRules.put_state)
    fork = async_writes(CheckpointRules.fork)
    delete_session = async_writes(CheckpointRules.delete_session)
    get = async_calls(CheckpointRules.get)
    get_state = async_calls(CheckpointRules.get_state)
    list = async_calls(CheckpointRules.list)
    history = async_iterates(CheckpointRules.history)
    list_sessions = async_calls(CheckpointRules.list_sessions)
    recent = async_calls(CheckpointRules.recent)
    prune = async_calls(CheckpointRules.prune)
    cleanup_old = async_calls(CheckpointRules.cleanup_old)
    delete_prefix = async_calls(CheckpointRules.delete_prefix)


class BatchCheckpoints(BatchFace[CheckpointRules]):
    """The writes of `Checkpoints`, gathered for a batch."""

    put = gathers(CheckpointRules.put)
    append = gathers(CheckpointRules.append)
    put_state = gathers(CheckpointRules.put_state)
    delete_session = gathers(CheckpointRules.delete_session)

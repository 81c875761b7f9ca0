"""`store.checkpoints`, `store.aio.checkpoints` and `batch.checkpoints`."""

from __future__ import annotations

from lmstore.checkpoints.finding import CheckpointFinding
from lmstore.checkpoints.following import CheckpointFollowing
from lmstore.checkpoints.pruning import CheckpointPruning
from lmstore.checkpoints.writing import CheckpointWriting
from lmstore.db import api
from lmstore.db.api import Api, BatchApi


class CheckpointCollection(
    CheckpointWriting, CheckpointFinding, CheckpointFollowing, CheckpointPruning
):
    """What the three public classes below call."""


class Checkpoints(Api[CheckpointCollection]):
    """Every step of each conversation.

    Newest means last committed, whatever the clock did. `expect` makes a write depend on the id of
    the session's newest checkpoint, or with None on there being none: a mismatch raises
    `ConflictError` and stores nothing.
    """

    put = api.sync_write(CheckpointCollection.put)
    append = api.sync_write(CheckpointCollection.append)
    put_state = api.sync_write(CheckpointCollection.put_state)
    fork = api.sync_write(CheckpointCollection.fork)
    pin = api.sync_write(CheckpointCollection.pin)
    unpin = api.sync_write(CheckpointCollection.unpin)
    delete = api.sync_write(CheckpointCollection.delete)
    delete_session = api.sync_write(CheckpointCollection.delete_session)
    get = api.sync_call(CheckpointCollection.get)
    messages = api.sync_call(CheckpointCollection.messages)
    get_state = api.sync_call(CheckpointCollection.get_state)
    list = api.sync_call(CheckpointCollection.list)
    history = api.sync_iterator(CheckpointCollection.history)
    follow = api.sync_follower(CheckpointCollection.follow)
    list_sessions = api.sync_call(CheckpointCollection.list_sessions)
    recent = api.sync_call(CheckpointCollection.recent)
    create_index = api.sync_call(CheckpointCollection.create_index)
    drop_index = api.sync_call(CheckpointCollection.drop_index)
    prune = api.sync_call(CheckpointCollection.prune)
    cleanup_old = api.sync_call(CheckpointCollection.cleanup_old)
    delete_prefix = api.sync_call(CheckpointCollection.delete_prefix)


class AsyncCheckpoints(Api[CheckpointCollection]):
    """`Checkpoints`, with `await` and `async for`."""

    put = api.async_write(CheckpointCollection.put)
    append = api.async_write(CheckpointCollection.append)
    put_state = api.async_write(CheckpointCollection.put_state)
    fork = api.async_write(CheckpointCollection.fork)
    pin = api.async_write(CheckpointCollection.pin)
    unpin = api.async_write(CheckpointCollection.unpin)
    delete = api.async_write(CheckpointCollection.delete)
    delete_session = api.async_write(CheckpointCollection.delete_session)
    get = api.async_call(CheckpointCollection.get)
    messages = api.async_call(CheckpointCollection.messages)
    get_state = api.async_call(CheckpointCollection.get_state)
    list = api.async_call(CheckpointCollection.list)
    history = api.async_iterator(CheckpointCollection.history)
    follow = api.async_follower(CheckpointCollection.follow)
    list_sessions = api.async_call(CheckpointCollection.list_sessions)
    recent = api.async_call(CheckpointCollection.recent)
    create_index = api.async_call(CheckpointCollection.create_index)
    drop_index = api.async_call(CheckpointCollection.drop_index)
    prune = api.async_call(CheckpointCollection.prune)
    cleanup_old = api.async_call(CheckpointCollection.cleanup_old)
    delete_prefix = api.async_call(CheckpointCollection.delete_prefix)


class BatchCheckpoints(BatchApi[CheckpointCollection]):
    """The writes of `Checkpoints`, gathered for a batch."""

    put = api.batch_write(CheckpointCollection.put)
    append = api.batch_write(CheckpointCollection.append)
    put_state = api.batch_write(CheckpointCollection.put_state)
    fork = api.batch_write(CheckpointCollection.fork)
    pin = api.batch_write(CheckpointCollection.pin)
    unpin = api.batch_write(CheckpointCollection.unpin)
    delete = api.batch_write(CheckpointCollection.delete)
    delete_session = api.batch_write(CheckpointCollection.delete_session)

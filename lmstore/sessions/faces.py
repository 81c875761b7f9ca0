"""`store.sessions`, `store.aio.sessions` and `batch.sessions`."""

from __future__ import annotations

from lmstore.faces import (
    BatchFace,
    Face,
    async_calls,
    async_writes,
    calls,
    gathers,
    writes,
)
from lmstore.sessions.rules import SessionRules


class Sessions(Face[SessionRules]):
    """The current state of each session."""

    save = writes(SessionRules.save)
    commit = writes(SessionRules.commit)
    delete = writes(SessionRules.delete)
    load = calls(SessionRules.load)
    state = calls(SessionRules.state)
    ids = calls(SessionRules.ids)
    delete_prefix = calls(SessionRules.delete_prefix)
    cleanup_old = calls(SessionRules.cleanup_old)


class AsyncSessions(Face[SessionRules]):
    """`Sessions`, with `await`."""

    save = async_writes(SessionRules.save)
    commit = async_writes(SessionRules.commit)
    delete = async_writes(SessionRules.delete)
    load = async_calls(SessionRules.load)
    state = async_calls(SessionRules.state)
    ids = async_calls(SessionRules.ids)
    delete_prefix = async_calls(SessionRules.delete_prefix)
    cleanup_old = async_calls(SessionRules.cleanup_old)


class BatchSessions(BatchFace[SessionRules]):
    """The writes of `Sessions`, gathered for a batch."""

    save = gathers(SessionRules.save)
    commit = gathers(SessionRules.commit)
    delete = gathers(SessionRules.delete)

"""`store.bundles` and `store.aio.bundles`."""

from __future__ import annotations

from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any

from lmstore.backend import Backend
from lmstore.bundles.changes import Change, capture
from lmstore.bundles.requests import WriteRequest
from lmstore.bundles.rules import BundleRules
from lmstore.faces import (
    Face,
    _raise,
    async_calls,
    async_writes,
    calls,
    in_thread,
    write_async,
    writes,
)

if TYPE_CHECKING:
    from lmstore.bundles.mirrors import Mirrors


class _BundleFace(Face[BundleRules]):
    def __init__(self, backend: Backend, mirrors: Mirrors | None = None) -> None:
        super().__init__(BundleRules(backend, mirrors.wake if mirrors else None))


class Bundles(_BundleFace):
    """Checkpoints of a piece of work, each with every session that took part in it."""

    def write(self, request: WriteRequest) -> None:
        """Redact and store one of the four requests, atomically.

        All but `WriteSession` raise `NotFoundError` for an unknown bundle or session.

            store.bundles.write(WriteSession(new_id(), "session-1", transcript=lines))
        """
        self._backend.write(self._rules.change(capture(request)))

    save = writes(BundleRules.save)
    delete = writes(BundleRules.delete)
    load = calls(BundleRules.load)
    read = calls(BundleRules.read)
    read_session_content = calls(BundleRules.read_session_content)
    read_session_metadata = calls(BundleRules.read_session_metadata)
    read_session_prompts = calls(BundleRules.read_session_prompts)
    read_session_metadata_and_prompts = calls(BundleRules.read_session_metadata_and_prompts)
    ids = calls(BundleRules.ids)
    list = calls(BundleRules.list)
    forget_mirror = calls(BundleRules.forget_mirror)


class AsyncBundles(_BundleFace):
    """`Bundles`, with `await`."""

    def write(self, request: WriteRequest) -> Coroutine[Any, Any, None]:
        """Store a request, which is captured at the call and redacted off the event loop."""
        try:
            return self._write(capture(request))
        except Exception as error:
            return _raise(error)

    async def _write(self, change: Change) -> None:
        await write_async(self._backend, await in_thread(self._rules.change, change))

    save = async_writes(BundleRules.save)
    delete = async_writes(BundleRules.delete)
    load = async_calls(BundleRules.load)
    read = async_calls(BundleRules.read)
    read_session_content = async_calls(BundleRules.read_session_content)
    read_session_metadata = async_calls(BundleRules.read_session_metadata)
    read_session_prompts = async_calls(BundleRules.read_session_prompts)
    read_session_metadata_and_prompts = async_calls(BundleRules.read_session_metadata_and_prompts)
    ids = async_calls(BundleRules.ids)
    list = async_calls(BundleRules.list)
    forget_mirror = async_calls(BundleRules.forget_mirror)

"""`store.bundles` and `store.aio.bundles`."""

from __future__ import annotations

import os
from collections.abc import Coroutine
from typing import Any

from lmstore.backend import Backend
from lmstore.bundles.changes import Change, capture, redacted
from lmstore.bundles.mirrors import Mirrors, forget_mirror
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
from lmstore.writer.write import Write


class _MirroredRules(BundleRules):
    def __init__(self, backend: Backend, mirrors: Mirrors | None) -> None:
        super().__init__(backend, mirrors.wake if mirrors else None)

    def prepare(self, change: Change, request: WriteRequest) -> Write[None]:
        self.backend.check_writable()  # Before the slow step.
        return self.change(redacted(change, request))

    def forget_mirror(self, location: str | os.PathLike[str]) -> None:
        """Drop the record of what a mirror has. If it is still in use, it is filled again."""
        forget_mirror(self.backend, location)


class _BundleFace(Face[_MirroredRules]):
    def __init__(self, backend: Backend, mirrors: Mirrors | None = None) -> None:
        super().__init__(_MirroredRules(backend, mirrors))


class Bundles(_BundleFace):
    """Checkpoints of a piece of work, each with every session that took part in it."""

    def write(self, request: WriteRequest) -> None:
        """Redact and store one of the four requests.

        store.bundles.write(WriteSession(new_id(), "session-1", transcript=lines))
        """
        self._backend.write(self._rules.prepare(capture(request), request))

    save = writes(_MirroredRules.save)
    delete = writes(_MirroredRules.delete)
    load = calls(_MirroredRules.load)
    read = calls(_MirroredRules.read)
    read_session_content = calls(_MirroredRules.read_session_content)
    read_session_metadata = calls(_MirroredRules.read_session_metadata)
    read_session_prompts = calls(_MirroredRules.read_session_prompts)
    read_session_metadata_and_prompts = calls(_MirroredRules.read_session_metadata_and_prompts)
    ids = calls(_MirroredRules.ids)
    list = calls(_MirroredRules.list)
    forget_mirror = calls(_MirroredRules.forget_mirror)


class AsyncBundles(_BundleFace):
    """`Bundles`, with `await`."""

    def write(self, request: WriteRequest) -> Coroutine[Any, Any, None]:
        """The request is captured at the call, and redacted off the event loop."""
        try:
            return self._write(capture(request), request)
        except Exception as error:
            return _raise(error)

    async def _write(self, change: Change, request: WriteRequest) -> None:
        await write_async(self._backend, await in_thread(self._rules.prepare, change, request))

    save = async_writes(_MirroredRules.save)
    delete = async_writes(_MirroredRules.delete)
    load = async_calls(_MirroredRules.load)
    read = async_calls(_MirroredRules.read)
    read_session_content = async_calls(_MirroredRules.read_session_content)
    read_session_metadata = async_calls(_MirroredRules.read_session_metadata)
    read_session_prompts = async_calls(_MirroredRules.read_session_prompts)
    read_session_metadata_and_prompts = async_calls(
        _MirroredRules.read_session_metadata_and_prompts
    )
    ids = async_calls(_MirroredRules.ids)
    list = async_calls(_MirroredRules.list)
    forget_mirror = async_calls(_MirroredRules.forget_mirror)

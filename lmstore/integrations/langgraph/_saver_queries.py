"""The calls that `LMStoreSaver` adds to LangGraph's: slices, following and listing threads."""

from __future__ import annotations

import builtins
import sys
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import aclosing
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal

from langgraph.checkpoint import base
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from lmstore import Change, InvalidArgumentError
from lmstore.extension import checkpoint_indexes as indexes
from lmstore.extension.checkpoint_following import Following
from lmstore.extension.checkpoints import ExternalSessions
from lmstore.extension.store_handle import StoreHandle
from lmstore.extension.toolkit import as_slice, check_count, in_thread
from lmstore.integrations.langgraph import _finding as finding
from lmstore.integrations.langgraph import _layout as layout
from lmstore.integrations.langgraph import _reading as reading
from lmstore.integrations.langgraph._finding import ThreadInfo
from lmstore.integrations.langgraph._following import ListFollower
from lmstore.integrations.langgraph._translation import Translator, key_of

if TYPE_CHECKING:
    from langchain_core.runnables import RunnableConfig
    from langgraph.checkpoint.serde.base import SerializerProtocol


def _metadata_access(serde: SerializerProtocol) -> Literal["plain", "opaque", "secret"]:
    """Return what may be done with a checkpoint's metadata without this serializer.

    Plain metadata loads as it is stored, so an index or its bytes can rule a thread out. Opaque
    metadata must be deserialized first. Secret metadata must not be indexed either.
    """
    if isinstance(serde, EncryptedSerializer):
        return "secret"
    loads = getattr(serde.loads_typed, "__func__", None)
    return "plain" if loads is JsonPlusSerializer.loads_typed else "opaque"


class SaverQueries(base.BaseCheckpointSaver[str]):
    """The base of `LMStoreSaver`, whose constructor sets these two attributes."""

    _handle: StoreHandle
    _sessions: ExternalSessions

    @property
    def _threads(self) -> ExternalSessions:
        self._handle.check_open()
        return self._sessions

    @property
    def _translator(self) -> Translator:
        # It is not kept, because `with_allowlist` swaps the serializer of a shallow copy.
        return Translator(self.serde, self._threads)

    def messages(
        self,
        config: RunnableConfig,
        *,
        channel: str = "messages",
        start: int | None = None,
        stop: int | None = None,
    ) -> builtins.list[Any] | None:
        """Return a slice of a checkpoint's list, or None if there is no such checkpoint.

        For a list of messages, the cost is set by the slice. A delta channel is read whole, and
        folded by the rules of `add_messages`.

            last_page = saver.messages({"configurable": {"thread_id": "7"}}, start=-20)
        """
        thread_id, namespace, checkpoint_id = key_of(config)
        channel, bounds = layout.check_name(channel, "channel"), as_slice(start, stop)
        load = partial(reading.load_slice, channel=channel, bounds=bounds)
        prefix = layout.id_prefix(namespace)
        found = reading.fetch(self._threads, thread_id, prefix, checkpoint_id, load)
        return None if found is None else self._translator.messages(found, channel, bounds)

    async def amessages(
        self,
        config: RunnableConfig,
        *,
        channel: str = "messages",
        start: int | None = None,
        stop: int | None = None,
    ) -> builtins.list[Any] | None:
        """Like `messages`, without blocking the event loop."""
        return await in_thread(self.messages, config, channel=channel, start=start, stop=stop)

    def follow(
        self, config: RunnableConfig, *, channel: str = "messages", timeout: float | None = None
    ) -> Iterator[Change]:
        """Yield a `Change` of a list for each checkpoint of a thread, as `checkpoints.follow` does.

        It starts after the config's checkpoint if it names one, and otherwise with the latest. A
        delta channel is folded as `messages` folds it.

            for change in saver.follow({"configurable": {"thread_id": "7"}}):
                mine[change.start :] = change.messages
        """
        return iter(self._following(config, channel, timeout))

    async def afollow(
        self, config: RunnableConfig, *, channel: str = "messages", timeout: float | None = None
    ) -> AsyncIterator[Change]:
        """Like `follow`, without blocking the event loop."""
        async with aclosing(aiter(self._following(config, channel, timeout))) as changes:
            async for change in changes:
                yield change

    def _following(
        self, config: RunnableConfig, channel: str, timeout: float | None
    ) -> Following[Change]:
        follower = ListFollower(lambda: self._translator, key_of(config), channel)
        return Following(self._threads.db, follower.reads(), timeout)

    def threads(
        self,
        *,
        prefix: str = "",
        where: Mapping[str, Any] | None = None,
        limit: int = 20,
        before: ThreadInfo | None = None,
    ) -> builtins.list[ThreadInfo]:
        """List threads by the time of their latest root checkpoint, newest first.

        `where` matches that checkpoint's metadata, as `list`'s `filter` does, and `create_index`
        makes it quick. For the next page, pass the last result as `before`.

            sidebar = saver.threads(where={"user_id": "ada"})
        """
        check_count("limit", limit)
        wanted, loads = indexes.as_where(where), self.serde.loads_typed
        is_plain = _metadata_access(self.serde) == "plain"
        found = finding.find_threads(self._threads, loads, prefix, wanted, before, limit, is_plain)
        return [*islice(found, min(limit, sys.maxsize))]

    async def athreads(
        self,
        *,
        prefix: str = "",
        where: Mapping[str, Any] | None = None,
        limit: int = 20,
        before: ThreadInfo | None = None,
    ) -> builtins.list[ThreadInfo]:
        """Like `threads`, without blocking the event loop."""
        return await in_thread(self.threads, prefix=prefix, where=where, limit=limit, before=before)

    def create_index(self, key: str) -> None:
        """Index the threads by a key of their metadata, for `threads`.

        The index is stored, and every writer keeps it up. Making it again does nothing.
        """
        if _metadata_access(self.serde) == "secret":
            raise InvalidArgumentError(
                "an index would reveal metadata that this saver's serializer encrypts"
            )
        indexes.set_index(self._threads, indexes.index_key(key), is_wanted=True)

    async def acreate_index(self, key: str) -> None:
        """Like `create_index`, without blocking the event loop."""
        await in_thread(self.create_index, key)

    def drop_index(self, key: str) -> None:
        """Remove an index. It need not exist."""
        indexes.set_index(self._threads, indexes.index_key(key), is_wanted=False)

    async def adrop_index(self, key: str) -> None:
        """Like `drop_index`, without blocking the event loop."""
        await in_thread(self.drop_index, key)

"""`LMStoreSaver`: LangGraph's checkpointer interface."""

from __future__ import annotations

import random
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

from langgraph.checkpoint import base
from langgraph.checkpoint.base import Checkpoint, CheckpointMetadata, CheckpointTuple

import lmstore
from lmstore import InvalidArgumentError
from lmstore.extension import checkpoint_removal as removal
from lmstore.extension.store_handle import Location, StoreHandle
from lmstore.extension.toolkit import Buffer, check_limit, in_thread
from lmstore.integrations.langgraph import _finding as finding
from lmstore.integrations.langgraph import _gc_roots as gc_roots
from lmstore.integrations.langgraph import _layout as layout
from lmstore.integrations.langgraph import _reading as reading
from lmstore.integrations.langgraph import _translation as translation
from lmstore.integrations.langgraph._finding import matches
from lmstore.integrations.langgraph._latest import latest_ids
from lmstore.integrations.langgraph._saver_queries import SaverQueries
from lmstore.integrations.langgraph._stopping import delete_and_stop, note_empty_thread, start_run
from lmstore.integrations.langgraph._sync_async import AdapterContext, Closing, Done
from lmstore.integrations.langgraph._translation import key_of

if TYPE_CHECKING:
    from langchain_core.runnables import RunnableConfig
    from langgraph.checkpoint.base import ChannelVersions, DeltaChannelHistory
    from langgraph.checkpoint.serde.base import SerializerProtocol
    from langgraph.checkpoint.serde.types import _Transcript, _TranscriptRef
    from typing_extensions import Self

    from lmstore import Store

_GC_ROOTS = removal.GcRoots(gc_roots.Roots, gc_roots.clear, gc_roots.rebuild)


def _ids(ids: Iterable[object], what: str) -> list[str]:
    if isinstance(ids, str | bytes) or not isinstance(ids, Iterable):
        raise InvalidArgumentError(f"{what} must be a list of ids, not {type(ids).__name__}")
    return [str(id) for id in ids]


class LMStoreSaver(SaverQueries, base.BaseCheckpointSaver[str], Closing):
    """A LangGraph checkpointer that stores only what each step changed. Sync and async.

    `store` is a location, or an open `lmstore.Store` that stays yours to close. `serde` is the
    serializer, by default LangGraph's own.

        graph = builder.compile(checkpointer=LMStoreSaver("agent.lmstore"))
    """

    def __init__(self, store: Store | Location, *, serde: SerializerProtocol | None = None) -> None:
        super().__init__(serde=serde)
        self._handle = StoreHandle(store, "langgraph", lmstore.open)
        self._sessions = finding.threads_in(self._handle.collections)

    @classmethod
    def from_conn_string(
        cls,
        conn_string: Location,
        *,
        serde: SerializerProtocol | None = None,
        pipeline: bool = False,
    ) -> AdapterContext[Self]:
        """Open a location for the length of a `with` or `async with` block.

        `pipeline` is `PostgresSaver`'s option, and has no effect.
        """
        return AdapterContext(partial(cls, serde=serde), conn_string)

    def setup(self) -> Done:
        """Do nothing, awaited or not. Programs that were written for other savers call it."""
        return Done()

    def close(self) -> None:
        """Stop using the store. One that was handed in stays open. Calling this is optional."""
        self._handle.close()

    def get_next_version(self, current: str | None, channel: None) -> str:
        """Return a version in the form of LangGraph's own savers, so that threads can move."""
        if isinstance(current, int | float):
            return current + 1  # A thread's versions must stay comparable with each other.
        number = 0 if current is None else int(current.partition(".")[0])
        return f"{number + 1:032}.{random.getrandbits(32):08x}"

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        write = self._translator.put(config, checkpoint, metadata, new_versions)
        translation.raise_refusal(self._threads.db.write(write))
        return translation.config_after(config, checkpoint)

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        write = self._translator.put(config, checkpoint, metadata, new_versions)
        translation.raise_refusal(await self._threads.db.write_async(write))
        return translation.config_after(config, checkpoint)

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        if writes:
            write = self._translator.put_writes(config, writes, task_id, task_path)
            translation.raise_refusal(self._threads.db.write(write))

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        if writes:
            write = self._translator.put_writes(config, writes, task_id, task_path)
            translation.raise_refusal(await self._threads.db.write_async(write))

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        thread_id, namespace, checkpoint_id = key_of(config)
        threads, prefix = self._threads, layout.id_prefix(namespace)
        if not namespace:
            start_run(thread_id, config)
        if not (loaded := reading.fetch(threads, thread_id, prefix, checkpoint_id, reading.load)):
            if not namespace:
                note_empty_thread(config)
            return None
        found = self._translator.checkpoint_tuple(loaded, starts_turn=not namespace)
        return found._replace(config=config) if checkpoint_id else found

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await in_thread(self.get_tuple, config)

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        """Yield checkpoints, greatest id first. A paused iterator holds no transaction."""
        if isinstance(limit, int) and limit < 0:
            limit = None  # As in `SqliteSaver`.
        check_limit(limit)
        threads, translator = self._threads, self._translator
        given = (config or {}).get("configurable", {})
        thread_id = None if given.get("thread_id") is None else str(given["thread_id"])
        bound = base.get_checkpoint_id(before) if before else None

        def listing(thread_ids: Iterable[str]) -> Iterator[finding.Listed]:
            wanted = given.get("checkpoint_ns"), given.get("checkpoint_id"), bound
            return reading.listing(threads, thread_ids, *wanted)

        def matching() -> Iterator[CheckpointTuple]:
            if thread_id is None and limit is not None:
                listed = finding.list_across_threads(threads, listing, limit)
            else:
                listed = listing(threads.ids() if thread_id is None else [thread_id])
            for checkpoint_id, thread, prefix in listed:
                if filter:
                    found = reading.fetch(threads, thread, prefix, checkpoint_id, reading.describe)
                    if not found or not matches(self.serde.loads_typed(found.metadata), filter):
                        continue
                if loaded := reading.fetch(threads, thread, prefix, checkpoint_id, reading.load):
                    yield translator.checkpoint_tuple(loaded)

        yield from islice(matching(), limit)

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        found = self.list(config, filter=filter, before=before, limit=limit)
        while checkpoint := await in_thread(lambda: next(found, None)):
            yield checkpoint

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        return self._translator.histories(key_of(config), channels)

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        return await in_thread(self.get_delta_channel_history, config=config, channels=channels)

    def get_transcript(self, *, config: RunnableConfig, ref: _TranscriptRef) -> _Transcript:
        return self._translator.transcript(key_of(config), ref)

    async def aget_transcript(self, *, config: RunnableConfig, ref: _TranscriptRef) -> _Transcript:
        return await in_thread(self.get_transcript, config=config, ref=ref)

    def delete_thread(self, thread_id: str, *, stop_runs: bool = False) -> None:
        """Delete a thread with all its namespaces, atomically. It need not exist.

        With `stop_runs`, a run under way in any process gets `ConflictError` at its next write,
        instead of bringing the thread back. A new run may use the id.
        """
        threads, id = self._threads, str(thread_id)
        threads.db.write(delete_and_stop(threads, id) if stop_runs else threads.delete(id))

    async def adelete_thread(self, thread_id: str, *, stop_runs: bool = False) -> None:
        """Like `delete_thread`, without blocking the event loop."""
        # A subclass's `delete_thread` may not know the keyword.
        await in_thread(self.delete_thread, thread_id, **({"stop_runs": True} if stop_runs else {}))

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        """Copy a whole thread, atomically. `AlreadyExistsError` if the target exists."""
        self._threads.db.write(self._threads.copy(str(source_thread_id), str(target_thread_id)))

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        await in_thread(self.copy_thread, source_thread_id, target_thread_id)

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        """Keep each namespace's latest checkpoint and those that it needs, or "delete" all."""
        # "delete_all" is the name that LangGraph's server has for "delete".
        if strategy not in ("keep_latest", "delete", "delete_all"):
            raise InvalidArgumentError(
                f"strategy must be 'keep_latest' or 'delete', not {strategy!r}"
            )
        for thread_id in _ids(thread_ids, "thread_ids"):
            if strategy == "keep_latest":
                removal.keep_only(self._threads, thread_id, latest_ids, _GC_ROOTS)
            else:
                self.delete_thread(thread_id)

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        await in_thread(self.prune, thread_ids, strategy=strategy)

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        """Delete these runs' checkpoints, but none that a survivor's delta channel needs."""
        runs = set(_ids(run_ids, "run_ids"))

        def is_selected(metadata: Buffer) -> bool:
            run_id = self.serde.loads_typed(layout.unpack_metadata(metadata)).get("run_id")
            return run_id is not None and str(run_id) in runs

        if runs:
            removal.remove_where(self._threads, is_selected, _GC_ROOTS)

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        await in_thread(self.delete_for_runs, run_ids)

    def cleanup_old(self, days: float, *, prefix: str = "", dry_run: bool = False) -> int:
        """Delete the threads last written over `days` ago, and return how many went, or would.

        `prefix` narrows it to the threads whose ids start so, literally.
        """
        return removal.remove_idle(self._threads, reading.last_written, days, prefix, dry_run)

    async def acleanup_old(self, days: float, *, prefix: str = "", dry_run: bool = False) -> int:
        """Like `cleanup_old`, without blocking the event loop."""
        return await in_thread(self.cleanup_old, days, prefix=prefix, dry_run=dry_run)

"""Converts between LangGraph's objects and their stored form."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from operator import is_
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

from langchain_core.messages import BaseMessage, convert_to_messages
from langgraph.checkpoint import base
from langgraph.checkpoint.base import Checkpoint, CheckpointTuple
from langgraph.checkpoint.serde import types
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.types import Overwrite

from lmstore import ConflictError, InvalidArgumentError
from lmstore.extension.checkpoints import ExternalSessions
from lmstore.extension.toolkit import Write, pack_fields
from lmstore.integrations.langgraph import _layout as layout
from lmstore.integrations.langgraph import _optional as optional
from lmstore.integrations.langgraph import _transcripts as transcripts
from lmstore.integrations.langgraph import _writing as writing
from lmstore.integrations.langgraph._folding import as_items, fold, unwrapped
from lmstore.integrations.langgraph._history import HistoryCache, history_of
from lmstore.integrations.langgraph._layout import CheckpointKey, Value, plain
from lmstore.integrations.langgraph._message_cache import MessageCache
from lmstore.integrations.langgraph._reading import LoadedCheckpoint, fetch
from lmstore.integrations.langgraph._stopping import RunStopped, runtime_of
from lmstore.integrations.langgraph._transcripts import TranscriptWrite
from lmstore.integrations.langgraph._value_cache import ValueCache
from lmstore.integrations.langgraph._values import Encoder, decode

if TYPE_CHECKING:
    from langchain_core.runnables import RunnableConfig
    from langgraph.checkpoint.serde.base import CipherProtocol, SerializerProtocol

T = TypeVar("T")


def key_of(config: RunnableConfig) -> CheckpointKey:
    """Return what a config points at. The checkpoint's id is "" if the config names none."""
    given = config.get("configurable") or {}
    if given.get("thread_id") is None:
        raise InvalidArgumentError(
            "the config names no thread: pass {'configurable': {'thread_id': ...}}"
        )
    namespace, checkpoint_id = given.get("checkpoint_ns"), given.get("checkpoint_id")
    return CheckpointKey(
        str(given["thread_id"]), plain(namespace or ""), plain(checkpoint_id or "")
    )


def config_of(thread_id: object, namespace: str, checkpoint_id: str) -> RunnableConfig:
    given = {"thread_id": thread_id, "checkpoint_ns": namespace, "checkpoint_id": checkpoint_id}
    return {"configurable": given}


def config_after(config: RunnableConfig, checkpoint: Checkpoint) -> RunnableConfig:
    """Return `put`'s result. The thread's id goes back as given, which may be a number or UUID."""
    given = config["configurable"]
    return config_of(given["thread_id"], plain(given.get("checkpoint_ns") or ""), checkpoint["id"])


def raise_refusal(refusal: Exception | None) -> None:
    if isinstance(refusal, RunStopped):
        raise ConflictError(str(refusal))
    if isinstance(refusal, ConflictError):
        raise base.TranscriptConflictError(str(refusal))  # The graph answers it with a fork.
    if refusal is not None:
        raise refusal


def _fold(snapshot: list[Any], writes: list[Any]) -> list[Any]:
    """Fold a delta channel by the rules of `add_messages`, since only the graph has its reducer."""

    def parts_of(write: Any) -> tuple[bool, list[Any]]:
        is_overwrite, written = (
            (True, write.value) if isinstance(write, Overwrite) else unwrapped(write)
        )
        return is_overwrite, convert_to_messages(as_items(written))

    def identify(message: BaseMessage) -> tuple[object, bool]:
        return message.id, message.type == "remove"

    return fold([(True, convert_to_messages(snapshot)), *map(parts_of, writes)], identify)


class _CachingCipher(NamedTuple):
    """Reuses ciphertexts, since a new nonce at each step would make every value look changed."""

    cipher: CipherProtocol
    value_cache: ValueCache

    def encrypt(self, plaintext: bytes) -> tuple[str, bytes]:
        return self.value_cache.encrypt(plaintext, self.cipher.encrypt)

    def decrypt(self, ciphername: str, ciphertext: bytes) -> bytes:
        return self.cipher.decrypt(ciphername, ciphertext)


def _has_custom_hook(serde: SerializerProtocol) -> bool:
    return getattr(serde, "_custom_unpack_ext_hook", True)


class _CachedThread:
    """What the session cache keeps of a thread between its writes."""

    def __init__(self, name: bytes) -> None:
        self._value_cache: ValueCache | None = None
        self._message_cache: MessageCache | None = None
        self.history_cache = HistoryCache()
        self.value_cache_size = self.reported_size = 0

    @property
    def memory(self) -> int:
        messages = self._message_cache.memory if self._message_cache else 0
        return self.value_cache_size + messages + self.history_cache.memory

    def message_cache(self, serde: SerializerProtocol) -> MessageCache:
        if (cache := self._message_cache) is None or cache.serde is not serde:
            cache = self._message_cache = MessageCache(serde)
        return cache

    def value_cache(self, serde: SerializerProtocol) -> ValueCache:
        """Return the thread's cache, or a new one if this serializer may give other bytes."""
        cipher = None
        if type(serde) is EncryptedSerializer:
            cipher, serde = serde.cipher, serde.serde
        # A graph may copy LangGraph's serializer to limit what it loads, which changes no byte.
        is_stock = type(serde) is JsonPlusSerializer
        key = cipher, cast(JsonPlusSerializer, serde).pickle_fallback if is_stock else serde
        cache = self._value_cache
        if cache is None or not all(map(is_, cache.serializer_key, key)):
            # A loaded message has every field set, and must still match the one that was stored.
            cache = self._value_cache = ValueCache(key, BaseMessage if is_stock else None)
        return cache


class Translator:
    """The conversions that need the saver's serializer. An instance serves one call."""

    def __init__(self, serde: SerializerProtocol, threads: ExternalSessions) -> None:
        self.serde = serde
        self._load_all: Callable[[Iterable[layout.Typed]], Iterable[Any]]
        self._load_all = partial(map, serde.loads_typed)
        self.threads = threads

    def _encode(self, thread_id: str, capture: Callable[..., T], *arguments: object) -> T:
        """Call `capture` with an encoder that remembers the thread's earlier values."""
        serde = piece_serde = self.serde
        cached = self.threads.capture_state(thread_id, _CachedThread)
        cache = cached.value_cache(serde)
        if type(serde) is EncryptedSerializer:
            piece_serde = EncryptedSerializer(_CachingCipher(serde.cipher, cache), serde.serde)
        is_stock = type(serde) is JsonPlusSerializer
        encoder = Encoder(serde, optional.DeltaSnapshot, cache, piece_serde, is_stock)
        try:
            return capture(encoder, *arguments)
        finally:
            cached.value_cache_size = cache.trim(encoder.size, encoder.pieces)
            self._report_size(thread_id, cached)

    def _report_size(self, thread_id: str, cached: _CachedThread) -> None:
        """Report a little more than is held, so that most calls need not take the cache's lock."""
        if not cached.reported_size // 2 < (size := cached.memory) <= cached.reported_size:
            cached.reported_size = size + size // 8
            self.threads.set_capture_size(thread_id, cached.reported_size)

    @contextmanager
    def _loading(self, thread_id: str, starts_turn: bool = False) -> Iterator[None]:
        """Load a thread that this store is writing through its message cache."""
        serde, cached = self.serde, self.threads.find_capture_state(thread_id)
        is_stock = type(serde) is JsonPlusSerializer
        if not isinstance(cached, _CachedThread) or not is_stock or _has_custom_hook(serde):
            yield
            return
        cache = cached.message_cache(serde)
        if starts_turn:
            cache.start_turn()
        self._load_all = cache.load_all
        try:
            yield
        finally:
            self._report_size(thread_id, cached)

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: base.CheckpointMetadata,
        new_versions: base.ChannelVersions,
    ) -> Write[Exception | None]:
        thread_id, namespace, parent_id = key_of(config)
        metadata = base.get_checkpoint_metadata(config, metadata)
        key = CheckpointKey(thread_id, namespace, checkpoint["id"])
        sent = {
            plain(channel): self._transcript_write(value, channel in new_versions)
            for channel, value in checkpoint.get("channel_values", {}).items()
            if isinstance(value, optional.TRANSCRIPT_VALUES)
        }
        # A run's step names all its delta channels. Guessing at more would cost it the fast path,
        # and a wrong guess would keep its ancestors from being pruned.
        is_step = metadata.get("source") == "loop" and runtime_of(config) is not None
        uncounted = () if is_step and optional.HAS_COUNTERS else new_versions or ()
        parts = checkpoint, metadata, sent, uncounted
        captured = self._encode(thread_id, writing.capture_checkpoint, *parts)
        return writing.put(self.threads, key, parent_id, captured, config=config)

    def _transcript_write(
        self, write: types._TranscriptWrite | types._TranscriptRef, is_new_version: bool
    ) -> TranscriptWrite:
        if isinstance(write, types._TranscriptRef):
            write = types._TranscriptWrite(write.transcript_id, write.head, write.head)
        id, start, head, entries, parent_id, fork_seq = write
        if (parent_id is None) != (fork_seq is None):
            raise transcripts.refusal(id, "parent_transcript_id and fork_seq go together")
        if not all(isinstance(entry.message_id, str) and entry.message_id for entry in entries):
            raise transcripts.refusal(id, "each entry needs a non-empty message_id")
        fork = None if parent_id is None or fork_seq is None else (plain(parent_id), fork_seq)
        seqs = [(entry.seq, plain(entry.message_id)) for entry in entries]
        dumps = self.serde.dumps_typed
        packed = b"".join(pack_fields((*dumps(e.value), e.message_id)) for e in entries)
        return TranscriptWrite(plain(id), start, head, fork, is_new_version, seqs, packed)

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str,
    ) -> Write[Exception | None]:
        key = key_of(config)
        indexed = [
            (base.WRITES_IDX_MAP.get(channel, idx), channel, value)
            for idx, (channel, value) in enumerate(writes)
        ]
        captured = self._encode(key.thread_id, writing.capture_writes, indexed, task_path)
        return writing.put_writes(self.threads, key, task_id, captured, config=config)

    def _value(self, value: Value) -> Any:
        if value.kind == layout.TRANSCRIPT:
            return types._TranscriptRef(value.shape[1], value.pieces)
        return decode(value, self._load_all, optional.DeltaSnapshot)

    def _writes(self, writes: list[layout.ChannelWrite]) -> list[tuple[str, str, Any]]:
        return [(task_id, channel, self._value(value)) for task_id, channel, value in writes]

    def checkpoint_tuple(
        self, loaded: LoadedCheckpoint, starts_turn: bool = False
    ) -> CheckpointTuple:
        key, parent_id = loaded.described.key, loaded.described.parent_id
        core, metadata = map(self.serde.loads_typed, (loaded.core, loaded.described.metadata))
        if not (optional.HAS_SNAPSHOTS and optional.HAS_TRANSCRIPTS):
            optional.check_loadable(loaded, core, metadata)
        with self._loading(key.thread_id, starts_turn):
            values = {channel: self._value(value) for channel, value in loaded.channels.items()}
            writes = self._writes(loaded.writes)
        return CheckpointTuple(
            config_of(*key),
            cast(Checkpoint, {**core, "channel_values": values}),
            metadata,
            config_of(key.thread_id, key.namespace, parent_id) if parent_id else None,
            writes,
        )

    def histories(
        self, key: CheckpointKey, channels: Sequence[str]
    ) -> dict[str, base.DeltaChannelHistory]:
        thread_id, namespace, checkpoint_id = key
        cached, channels = self.threads.find_capture_state(thread_id), list(map(plain, channels))
        walk = cached.history_cache.history_of if isinstance(cached, _CachedThread) else history_of
        prefix = layout.id_prefix(namespace)
        found = fetch(
            self.threads, thread_id, prefix, checkpoint_id, partial(walk, channels=channels)
        )
        found = found or {channel: layout.History(None, []) for channel in channels}
        seeds = (history.seed for history in found.values() if history.seed)
        if not optional.HAS_SNAPSHOTS and any(seed.kind == layout.SNAPSHOT for seed in seeds):
            raise optional.unsupported(thread_id, "delta")
        with self._loading(thread_id):
            return {channel: self._history(history) for channel, history in found.items()}

    def _history(self, history: layout.History) -> base.DeltaChannelHistory:
        found: base.DeltaChannelHistory = {"writes": self._writes(history.writes)}
        if history.seed is not None:
            found["seed"] = self._value(history.seed)
        return found

    def messages(self, found: Value | layout.History, channel: str, bounds: slice) -> list[Any]:
        if isinstance(found, Value):
            return cast(list[Any], self._value(found))
        seed = self._value(transcripts.as_list(found.seed)) if found.seed else []
        items = seed.value if isinstance(seed, optional.DeltaSnapshot) else seed
        if not isinstance(items, list):
            raise InvalidArgumentError(f"channel {channel!r} holds a {type(items).__name__}")
        writes = [self._value(value) for _, _, value in found.writes]
        try:
            return (_fold(items, writes) if writes else items)[bounds]
        except (ValueError, NotImplementedError) as error:  # From `convert_to_messages`.
            raise InvalidArgumentError(
                f"channel {channel!r} is a delta channel of something other than messages"
            ) from error

    def transcript(self, key: CheckpointKey, ref: types._TranscriptRef) -> types._Transcript:
        if not optional.HAS_TRANSCRIPTS:
            raise optional.unsupported(key.thread_id, "transcript")
        layout.check_name(key.namespace, "checkpoint_ns")
        layout.check_id(key.checkpoint_id)
        read = partial(transcripts.read_transcript, key, ref.transcript_id, ref.head)
        value, has_later = self.threads.read(key.thread_id, read) or (None, False)
        if value is None and ref.head != 0:
            raise transcripts.refusal(ref.transcript_id, f"no checkpoint holds {ref.head} entries")
        stored = transcripts.entries_of(value) if value else ()
        entries = [
            types._TranscriptEntry(seq, message_id, self.serde.loads_typed(typed))
            for seq, (message_id, typed) in enumerate(stored, 1)
        ]
        return types._Transcript(ref.transcript_id, entries, has_later)

"""What a `SessionState` holds, and which of it has changed since it was last committed.

Each change and each capture takes a stamp from a counter. A revision that a state writes is its
lineage (a random prefix) followed by a stamp, so it sorts after the state's earlier revisions, and
it holds exactly the state's contents at that stamp. A commit that merges with another writer's keys
gets a random revision instead.
"""

import os
from collections.abc import Iterable, Mapping
from functools import partial
from itertools import count
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakSet

from lmstore.codec.changes import PackedValue
from lmstore.codec.packed_items import join_map
from lmstore.codec.values import Codec
from lmstore.errors import LMStoreError, UnsupportedValueError
from lmstore.sessions.delta import StateDelta
from lmstore.util.forking import fork_safe_lock
from lmstore.util.locks import needed_by_commits

_IMMUTABLE = frozenset({str, bytes, int, float, bool, type(None)})
_LINEAGE_SIZE = 16
_NO_LINEAGE = (0, "")
_MAX_MATCHED = 8  # Limits `Tracker.matched` when copies are made of copies.
_stamps = count(1)

# One session of one open store: a weak reference to its Database, and the session's name.
Target: TypeAlias = tuple[object, bytes]


def check_keys(mapping: Mapping[Any, Any]) -> None:
    for key in mapping:
        if type(key) is not str:
            raise UnsupportedValueError(
                f"a state's keys must be str, not {type(key).__name__}: {key!r}"
            )


def _is_same_lineage(one: str | None, other: str) -> bool:
    return one is not None and one[:_LINEAGE_SIZE] == other[:_LINEAGE_SIZE]


def _is_later(one: str | None, other: str) -> bool:
    return _is_same_lineage(one, other) and str(one) > other


class Changes(NamedTuple):
    """What one commit captured from a state."""

    target: Target
    updated: dict[str, bytes]  # The pending keys' packed values.
    stamps: dict[str, int]  # The stamp of each pending key, removed ones included.
    # The whole state, packed, if the target may lack more than the pending keys.
    whole: bytes | None
    stamp: int
    revision: str  # The revision to store, unless the commit merges.
    loaded: str | None  # `state.revision`.
    is_loaded_from_target: bool
    matched: tuple[str | None, ...]  # `Tracker.matched`.

    def are_part_of(self, found: str | None) -> bool:
        """Whether the stored revision holds a later version of the same state."""
        return _is_later(found, self.revision)

    def is_only_writer(self, found: str | None) -> bool:
        """Whether nobody else has written the session, so the commit makes it equal the state."""
        if found == self.loaded:
            return True
        if found is None:
            return not self.is_loaded_from_target  # Otherwise it was deleted.
        is_own = _is_same_lineage(found, self.revision)
        has_committed = self.is_loaded_from_target and _is_same_lineage(self.loaded, self.revision)
        if has_committed and self.whole is None:
            return _is_later(found, str(self.loaded))  # An earlier revision was restored.
        return is_own or found in self.matched


class PendingSave:
    """A `sessions.save` of a state, from its capture until it is acknowledged or abandoned."""

    def __init__(self, packed: bytes, revision: str) -> None:
        self.packed = packed
        self.revision = revision
        self.is_settled = False


class Tracker:
    """Each method is atomic. Hold `lock` to make several so, or to walk `values`."""

    def __init__(
        self,
        codec: Codec,
        values: dict[str, Any],
        revision: str | None = None,
        source: Target | None = None,
    ) -> None:
        self.codec = codec
        self.values = values
        self.revision = revision
        self.lock = needed_by_commits(fork_safe_lock())
        self.pending: dict[str, int] = {}  # Each changed key, with a stamp of its last change.
        # Revisions of other lineages that count as this state's own: the one that it was loaded
        # from, and those of the state that it is a copy of.
        self.matched: tuple[str | None, ...] = (revision,)
        self._saved: tuple[str, ...] = ()  # The revisions of its latest saves, newest first.
        self._source = source if revision else None  # The session that `revision` belongs to.
        # The session that equals this state but for the pending keys, and since which stamp.
        self._base, self._base_stamp = source, 0
        self._saves: WeakSet[PendingSave] | None = None  # Captured, and not yet stored.
        # Each mutable value that the caller may hold, as it was last packed.
        self._exposed: dict[str, PackedValue] = {}
        self._lineage = _NO_LINEAGE  # A process id and a lineage: a forked child takes a new one.

    def _pack(self, key: str, value: Any) -> bytes:
        return self.codec.pack(value, f"state[{key!r}]")

    def _pack_traced(self, key: str, value: Any) -> PackedValue:
        return PackedValue(value, self.codec.trace_options, partial(self._pack, key))

    def _packed(self, key: str) -> bytes:
        return (
            self._exposed[key].packed if key in self._exposed else self._pack(key, self.values[key])
        )

    def detach(self, values: dict[str, Any]) -> dict[str, Any]:
        """Return a copy that shares nothing, or raise if it could not be stored."""
        check_keys(values)
        detached: dict[str, Any] = self.codec.unpack(self.codec.pack_fields(values, "state"))
        return detached

    def peek(self) -> dict[str, Any]:
        """Return the values, to a caller that will neither change them nor hand them out."""
        with self.lock:
            return dict(self.values)

    def expose(self, key: str) -> Any:
        """Return a value that the caller may change in place."""
        with self.lock:
            value = self.values[key]
            if type(value) not in _IMMUTABLE and key not in self._exposed:
                self._exposed[key] = self._pack_traced(key, value)
            return value

    def update(self, values: dict[str, Any]) -> None:
        check_keys(values)
        mutable = {}
        for key, value in values.items():
            if type(value) in _IMMUTABLE:
                self._pack(key, value)  # Raises if it cannot be stored.
            else:
                mutable[key] = self._pack_traced(key, value)
        with self.lock:
            for key, value in values.items():
                self.values[key] = value
                self.pending[key] = next(_stamps)
                self._exposed.pop(key, None)
            self._exposed.update(mutable)

    def pop(self, key: str) -> Any:
        with self.lock:
            value = self.values.pop(key)
            self._exposed.pop(key, None)
            self.pending[key] = next(_stamps)
            return value

    def mark(self, keys: Iterable[str]) -> None:
        """Make the keys pending."""
        with self.lock:
            self.pending.update(zip(keys, _stamps, strict=False))

    def detect_edits(self, *, must_pack: bool = False) -> None:
        """Make the keys that were edited in place pending.

        Call it whenever the contents are read out. The reader may store them, and undoing an edit
        afterwards must then count as a change.
        """
        with self.lock:
            for key, before in self._exposed.items():
                if before.matches(value := self.values[key]):
                    continue
                try:
                    self._exposed[key] = after = self._pack_traced(key, value)
                    if after.packed == before.packed:  # As for a value that cannot be traced.
                        continue
                except LMStoreError:
                    if must_pack:
                        raise
                self.pending[key] = next(_stamps)

    def copy(self) -> "Tracker":
        with self.lock:
            self.detect_edits()
            copy = Tracker(self.codec, self.detach(self.values), self.revision)
            inherited = dict.fromkeys((self.revision, *self._saved, *self.matched))
            copy.matched, copy._source = tuple(inherited)[:_MAX_MATCHED], self._source
            copy.mark(self.pending)
            return copy

    def _updated(self) -> dict[str, bytes]:
        self.detect_edits(must_pack=True)
        return {key: self._packed(key) for key in self.pending if key in self.values}

    def delta_of(self, updated: dict[str, bytes], keys: Iterable[str]) -> StateDelta:
        return StateDelta(
            updated={key: self.codec.unpack(packed) for key, packed in updated.items()},
            removed=[key for key in keys if key not in updated],
        )

    def delta(self) -> StateDelta:
        with self.lock:
            return self.delta_of(self._updated(), self.pending)

    def flush(self) -> StateDelta:
        with self.lock:
            delta = self.delta()
            self.pending.clear()
            self._forget_base()
            return delta

    def _forget_base(self) -> None:
        self._base, self._base_stamp = None, next(_stamps)

    def _revision_at(self, stamp: int) -> str:
        if self._lineage[0] != os.getpid():
            self._lineage = os.getpid(), os.urandom(_LINEAGE_SIZE // 2).hex()
        return f"{self._lineage[1]}{stamp:016x}"

    def begin_save(self, codec: Codec) -> PendingSave:
        """Capture the whole state. Its changes stay pending, since the save may go anywhere."""
        with self.lock:
            self.detect_edits()
            packed = codec.pack_fields(self.values, "state")
            save = PendingSave(packed, self._revision_at(next(_stamps)))
            self._saves = self._saves or WeakSet()
            self._saves.add(save)
            return save

    def settle_save(self, save: PendingSave) -> None:
        if save.is_settled and save not in (self._saves or ()):
            return  # A buffered save comes here again once it is stored, and must not wait.
        with self.lock:
            if not save.is_settled:
                save.is_settled, self._saved = True, (save.revision, *self._saved)[:_MAX_MATCHED]
                self._forget_base()  # The save may have replaced a commit that was captured later.
            if self._saves:
                self._saves.discard(save)

    def changes(self, target: Target) -> Changes:
        with self.lock:
            updated, stamp = self._updated(), next(_stamps)
            needs_whole = target != self._base or self._saves
            return Changes(
                target,
                updated,
                dict(self.pending),
                self._pack_whole() if needs_whole else None,
                stamp,
                self._revision_at(stamp),
                self.revision,
                target == self._source,
                self.matched,
            )

    def _pack_whole(self) -> bytes:
        """Reuse the bytes that edits are compared with, since another thread may be editing."""
        return join_map({self.codec.pack(key, "key"): self._packed(key) for key in self.values})

    def settle(self, changes: Changes, is_current: bool) -> list[str]:
        """Take committed changes off the delta, and move to their revision if it is current.

        Return the keys whose later changes were committed first.
        """
        with self.lock:
            overtaken = []
            for key, stamp in changes.stamps.items():
                if self.pending.get(key) == stamp:
                    del self.pending[key]
                elif key not in self.pending:
                    held = self._packed(key) if key in self.values else None
                    if held != changes.updated.get(key):
                        overtaken.append(key)
            if changes.stamp > self._base_stamp:
                self._base, self._base_stamp = changes.target, changes.stamp
            elif changes.whole is not None:
                self._base = None  # That commit may have put back older values of other keys.
            if is_current and not changes.are_part_of(self.revision):
                self.revision, self._source = changes.revision, changes.target
            return overtaken

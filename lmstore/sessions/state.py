"""A mapping that knows what has changed in it."""

from __future__ import annotations

import os
from collections.abc import ItemsView, Iterator, Mapping, MutableMapping, ValuesView
from itertools import count
from typing import Any, NamedTuple

from lmstore.codec.classes import Types
from lmstore.codec.values import Codec, as_dict
from lmstore.errors import InvalidArgumentError, UnsupportedValueError
from lmstore.forking import fork_safe_lock
from lmstore.sessions.conversion import convert
from lmstore.sessions.delta import StateDelta

_IMMUTABLE = frozenset({str, bytes, int, float, bool, type(None)})
_MISSING: Any = object()
_LINEAGE_SIZE = 16
_stamps = count(1)


def check_keys(mapping: Mapping[Any, Any]) -> None:
    if not set(map(type, mapping)) <= {str}:
        key = next(key for key in mapping if type(key) is not str)
        raise UnsupportedValueError(
            f"a state's keys must be str, not {type(key).__name__}: {key!r}"
        )


class Changes(NamedTuple):
    """The pending changes at one moment: packed values, removed keys, and each key's stamp.

    `revision` is the state's lineage and then a stamp, so it sorts after that of earlier changes.
    """

    updated: dict[str, bytes]
    removed: list[str]
    stamps: dict[str, int]
    revision: str

    def is_of_lineage(self, revision: str | None) -> bool:
        return revision is not None and revision[:_LINEAGE_SIZE] == self.revision[:_LINEAGE_SIZE]

    def are_part_of(self, revision: str | None) -> bool:
        """Whether that revision stored later changes, which take in all that was still pending."""
        return self.is_of_lineage(revision) and str(revision) > self.revision


class SessionState(MutableMapping[str, Any]):
    """A thread-safe mapping that records its changes, for `sessions.commit`. It needs no store.

    A list or other mutable value that was set or handed out may be changed in place: it is
    compared whenever the delta is read.

        state = SessionState()
        state["plan"] = ["read"]
        state["plan"].append("patch")
        state.flush_delta().updated  # {"plan": ["read", "patch"]}
    """

    def __init__(self, types: Types = ()) -> None:
        self._start(Codec(types) if types != () else _PLAIN_CODEC, {}, None)

    def _start(self, codec: Codec, values: dict[str, Any], revision: str | None) -> None:
        self._codec = codec
        self._values = values
        self._revision = revision
        self._pending: dict[str, int] = {}  # Each changed key, with a stamp of its last change.
        self._lent: dict[str, bytes] = {}  # What each handed-out mutable value last packed to.
        self._lock = fork_safe_lock()
        self._lineage = (0, "")  # A process, and what this object's revisions start with there.

    @classmethod
    def _adopt(cls, codec: Codec, values: dict[str, Any], revision: str | None) -> SessionState:
        state = cls.__new__(cls)
        state._start(codec, values, revision)
        return state

    @classmethod
    def with_data(cls, mapping: Mapping[str, Any], *, types: Types = ()) -> SessionState:
        """Return a state that holds a copy of `mapping`, with no change pending."""
        state = cls(types)
        state._values = state._detach(as_dict(mapping, "state"))
        return state

    @classmethod
    def restore_from_snapshot(
        cls, mapping: Mapping[str, Any], *, types: Types = ()
    ) -> SessionState:
        """Return the state that `snapshot` was taken from, with no change pending."""
        return cls.with_data(mapping, types=types)

    @property
    def revision(self) -> str | None:
        """The stored revision that this state last matched, for `expect=`."""
        return self._revision

    def _pack(self, key: str, value: Any) -> bytes:
        return self._codec.pack(value, f"state[{key!r}]")

    def _detach(self, values: dict[str, Any]) -> dict[str, Any]:
        check_keys(values)
        detached: dict[str, Any] = self._codec.unpack(self._codec.pack_fields(values, "state"))
        return detached

    def _record(self, key: str, value: Any, packed: bytes) -> None:
        self._values[key] = value
        self._pending[key] = next(_stamps)
        if type(value) in _IMMUTABLE:
            self._lent.pop(key, None)
        else:
            self._lent[key] = packed

    def set(self, key: str, value: Any) -> None:
        """Set a key, or raise and change nothing if the value cannot be stored."""
        self.update({key: value})

    def __setitem__(self, key: str, value: Any) -> None:
        self.set(key, value)

    def __getitem__(self, key: str) -> Any:
        with self._lock:
            value = self._values[key]
            if type(value) not in _IMMUTABLE and key not in self._lent:
                self._lent[key] = self._pack(key, value)
            return value

    def get(self, key: str, default: Any = None, *, as_type: Any = None) -> Any:
        """Return a key's value, as an `as_type` if given; or `default` if missing or unfit.

        A value that had to be converted is a new object: `set` it to keep changes to it.
        """
        value = super().get(key, _MISSING)
        if value is _MISSING or as_type is None:
            return default if value is _MISSING else value
        try:
            return convert(value, as_type)
        except (TypeError, ValueError, OverflowError):
            return default

    def get_raw(self, key: str) -> Any:
        """Return a key's value unconverted, or None."""
        return self.get(key)

    def remove(self, key: str) -> None:
        """Remove a key, if it is there."""
        self.pop(key, None)

    def __delitem__(self, key: str) -> None:
        self.pop(key)

    def pop(self, key: str, default: Any = _MISSING) -> Any:
        with self._lock:
            if key not in self._values and default is not _MISSING:
                return default
            value = self._values.pop(key)
            self._lent.pop(key, None)
            self._pending[key] = next(_stamps)
            return value

    def popitem(self) -> tuple[str, Any]:
        with self._lock:
            return super().popitem()

    def setdefault(self, key: str, default: Any = None) -> Any:
        with self._lock:
            return super().setdefault(key, default)

    def update(self, other: Any = (), /, **more: Any) -> None:
        """Set several keys, all together or not at all."""
        values = dict(other, **more)
        check_keys(values)
        packed = {key: self._pack(key, value) for key, value in values.items()}
        with self._lock:
            for key, value in values.items():
                self._record(key, value, packed[key])

    def clear(self) -> None:
        with self._lock:
            for key in list(self._values):
                self.pop(key)

    def contains(self, key: str) -> bool:
        return key in self._values

    def __contains__(self, key: object) -> bool:
        return key in self._values

    def is_empty(self) -> bool:
        return not self._values

    def __len__(self) -> int:
        return len(self._values)

    def __iter__(self) -> Iterator[str]:
        with self._lock:
            return iter(list(self._values))

    def _lend_all(self) -> dict[str, Any]:
        with self._lock:
            return {key: self[key] for key in self._values}

    def items(self) -> ItemsView[str, Any]:
        return self._lend_all().items()

    def values(self) -> ValuesView[Any]:
        return self._lend_all().values()

    def _shallow(self) -> dict[str, Any]:
        with self._lock:
            return dict(self._values)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Mapping):
            return NotImplemented
        return self._shallow() == (other._shallow() if isinstance(other, SessionState) else other)

    def __repr__(self) -> str:
        return f"SessionState({self._shallow()!r})"

    def snapshot(self) -> dict[str, Any]:
        """Return the contents as a dict that shares nothing with the state."""
        with self._lock:
            return self._detach(self._values)

    def _notice_edits(self) -> None:
        for key, before in self._lent.items():
            if (packed := self._pack(key, self._values[key])) != before:
                self._lent[key] = packed
                self._pending[key] = next(_stamps)

    def _changes(self) -> Changes:
        with self._lock:
            self._notice_edits()
            updated = {
                key: self._lent.get(key) or self._pack(key, self._values[key])
                for key in self._pending
                if key in self._values
            }
            removed = [key for key in self._pending if key not in updated]
            if self._lineage[0] != os.getpid():
                self._lineage = os.getpid(), os.urandom(_LINEAGE_SIZE // 2).hex()
            revision = f"{self._lineage[1]}{next(_stamps):016x}"
            return Changes(updated, removed, dict(self._pending), revision)

    def _delta_of(self, changes: Changes) -> StateDelta:
        updated = {key: self._codec.unpack(packed) for key, packed in changes.updated.items()}
        return StateDelta(updated, frozenset(changes.removed))

    def _settle(self, changes: Changes, is_current: bool) -> list[str]:
        """Take committed changes off the delta, and move to their revision if it is current.

        Return the keys whose later changes were committed first.
        """
        with self._lock:
            overtaken = []
            for key, stamp in changes.stamps.items():
                if self._pending.get(key) == stamp:
                    del self._pending[key]
                elif key not in self._pending and not self._still_holds(key, changes):
                    overtaken.append(key)
            if is_current and not changes.are_part_of(self._revision):
                self._revision = changes.revision
            return overtaken

    def _record_again(self, keys: list[str]) -> None:
        with self._lock:
            self._pending.update(zip(keys, _stamps, strict=False))

    def _still_holds(self, key: str, changes: Changes) -> bool:
        if key not in self._values:
            return key not in changes.updated
        return changes.updated.get(key) == (
            self._lent.get(key) or self._pack(key, self._values[key])
        )

    @property
    def delta(self) -> StateDelta:
        """The pending changes, detached from the state."""
        return self._delta_of(self._changes())

    def flush_delta(self) -> StateDelta:
        """Return the pending changes, and forget them."""
        with self._lock:
            delta = self.delta
            self._pending.clear()
            self._lineage = (0, "")  # Later changes no longer take in those of a commit in flight.
            return delta

    def apply(self, delta: StateDelta) -> None:
        """Make a delta's changes, all together or not at all. They become pending here."""
        if not isinstance(delta, StateDelta):
            raise InvalidArgumentError(f"delta must be a StateDelta, not {type(delta).__name__}")
        updated = self._detach(dict(delta.updated))
        with self._lock:
            self.update(updated)
            for key in delta.removed:
                self.remove(key)

    def copy(self) -> SessionState:
        """Return a detached state with the same contents, delta and revision."""
        with self._lock:
            self._notice_edits()
            twin = self._adopt(self._codec, self.snapshot(), self._revision)
            twin._pending = dict(self._pending)
            return twin

    __copy__ = copy

    def __deepcopy__(self, memo: dict[int, Any]) -> SessionState:
        return self.copy()

    def __getstate__(self) -> tuple[Any, ...]:
        twin = self.copy()
        return twin._codec, twin._values, twin._revision, list(twin._pending)

    def __setstate__(self, pickled: tuple[Any, ...]) -> None:
        *start, pending = pickled
        self._start(*start)
        self._pending = {key: next(_stamps) for key in pending}


Codec.own_classes["lmstore.SessionState"] = (
    SessionState,
    SessionState._shallow,
    lambda codec, values: SessionState._adopt(codec, values, None),
)
_PLAIN_CODEC = Codec()

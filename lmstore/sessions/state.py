"""A mapping that knows what has changed in it."""

from __future__ import annotations

from collections.abc import ItemsView, Iterator, Mapping, MutableMapping, ValuesView
from typing import Any

from lmstore.codec.classes import Types
from lmstore.codec.public_names import publish
from lmstore.codec.values import Codec, as_dict, codec_for
from lmstore.errors import InvalidArgumentError
from lmstore.sessions.delta import StateDelta
from lmstore.sessions.tracker import Tracker

_MISSING: Any = object()


class SessionState(MutableMapping[str, Any]):
    """A thread-safe mapping that records its changes, for `sessions.commit`. It needs no store.

    `types` lists the classes that its values may hold, as for `lmstore.open`. A list or other
    mutable value that was set or handed out may be changed in place: it is compared whenever
    the delta is read.

        state = SessionState()
        state["plan"] = ["read"]
        state["plan"].append("patch")
        state.flush_delta().updated  # {"plan": ["read", "patch"]}
    """

    def __init__(self, types: Types = ()) -> None:
        try:
            self._tracker = Tracker(codec_for(types), {})
        except InvalidArgumentError as error:
            hint = "to start with contents, use SessionState.with_data(mapping)"
            raise InvalidArgumentError(f"{error}; {hint}") from None

    @classmethod
    def _around(cls, tracker: Tracker) -> SessionState:
        state = cls.__new__(cls)
        state._tracker = tracker
        return state

    @classmethod
    def with_data(cls, mapping: Mapping[str, Any], *, types: Types = ()) -> SessionState:
        """Return a state that holds a copy of `mapping`, with no change pending."""
        state = cls(types)
        state._tracker.values = state._tracker.detach(values_of(mapping))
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
        return self._tracker.revision

    @property
    def delta(self) -> StateDelta:
        """The pending changes, detached from the state."""
        return self._tracker.delta()

    def flush_delta(self) -> StateDelta:
        """Return the pending changes, and forget them."""
        return self._tracker.flush()

    def apply(self, delta: StateDelta) -> None:
        """Make a delta's changes, all together or not at all. They become pending here."""
        if not isinstance(delta, StateDelta):
            raise InvalidArgumentError(f"delta must be a StateDelta, not {type(delta).__name__}")
        updated = self._tracker.detach(dict(delta.updated))
        with self._tracker.lock:
            self.update(updated)
            for key in delta.removed:
                self.remove(key)

    def get(self, key: str, default: Any = None, *, as_type: Any = None) -> Any:
        """Return a key's value, as an `as_type` if given; or `default` if missing or unfit.

        A value that had to be converted is a new object: `set` it to keep changes to it.
        """
        value = super().get(key, _MISSING)
        if value is _MISSING or as_type is None:
            return default if value is _MISSING else value
        from lmstore.sessions.conversion import convert

        try:
            return convert(value, as_type)
        except (TypeError, ValueError, OverflowError):
            return default

    def get_raw(self, key: str) -> Any:
        """Return a key's value unconverted, or None."""
        return self.get(key)

    def contains(self, key: str) -> bool:
        """Return whether the key is there, as `in` does."""
        return key in self

    def is_empty(self) -> bool:
        """Return whether there are no keys."""
        return not self

    def _expose_all(self) -> dict[str, Any]:
        with self._tracker.lock:
            return {key: self[key] for key in self}

    def items(self) -> ItemsView[str, Any]:
        """Return the keys and values of this moment. Changing a value in place is a change."""
        return self._expose_all().items()

    def values(self) -> ValuesView[Any]:
        """Return the values of this moment. Changing one in place is a change."""
        return self._expose_all().values()

    def snapshot(self) -> dict[str, Any]:
        """Return the contents as a dict that shares nothing with the state."""
        with self._tracker.lock:
            self._tracker.detect_edits()
            return self._tracker.detach(self._tracker.values)

    def copy(self) -> SessionState:
        """Return a detached state with the same contents, delta and revision."""
        return self._around(self._tracker.copy())

    def set(self, key: str, value: Any) -> None:
        """Set a key, or raise and change nothing if the value cannot be stored."""
        self._tracker.update({key: value})

    def update(self, other: Any = (), /, **more: Any) -> None:
        """Set several keys, all together or not at all."""
        self._tracker.update(dict(other, **more))

    def setdefault(self, key: str, default: Any = None) -> Any:
        """Return a key's value, first setting it to `default` if it is missing, in one step."""
        with self._tracker.lock:
            return super().setdefault(key, default)

    def remove(self, key: str) -> None:
        """Remove a key, if it is there."""
        self.pop(key, None)

    def pop(self, key: str, default: Any = _MISSING) -> Any:
        """Remove a key and return its value; if it is missing, `default` or else a KeyError."""
        with self._tracker.lock:
            return self._tracker.pop(key) if key in self or default is _MISSING else default

    def popitem(self) -> tuple[str, Any]:
        """Remove the first key, and return it with its value."""
        with self._tracker.lock:
            return super().popitem()

    def clear(self) -> None:
        """Remove every key, and record each as removed."""
        with self._tracker.lock:
            for key in self:
                del self[key]

    def __getitem__(self, key: str) -> Any:
        return self._tracker.expose(key)

    def __setitem__(self, key: str, value: Any) -> None:
        self.set(key, value)

    def __delitem__(self, key: str) -> None:
        self._tracker.pop(key)

    def __contains__(self, key: object) -> bool:
        return key in self._tracker.values

    def __len__(self) -> int:
        return len(self._tracker.values)

    def __iter__(self) -> Iterator[str]:
        self._tracker.detect_edits()  # `dict(state)` starts here.
        return iter(self._tracker.peek())

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Mapping):
            return NotImplemented
        return self._tracker.peek() == values_of(other)

    def __repr__(self) -> str:
        return f"SessionState({self._tracker.peek()!r})"

    __copy__ = copy

    def __deepcopy__(self, memo: dict[int, Any]) -> SessionState:
        return self.copy()

    def __getstate__(self) -> tuple[Any, ...]:
        """A pickle names no private class, so that it still loads after one is renamed."""
        copy = self._tracker.copy()
        return copy.codec.types, copy.values, copy.revision, list(copy.pending), copy.matched

    def __setstate__(self, pickled: tuple[Any, ...]) -> None:
        types, values, revision, pending, *matched = pickled  # Version 0.1 pickled no `matched`.
        self._tracker = Tracker(codec_for(types), values, revision)
        self._tracker.mark(pending)
        if matched:
            self._tracker.matched = matched[0]


def values_of(state: Mapping[str, Any]) -> dict[str, Any]:
    """Return a mapping as a dict that is only read, so a SessionState does not trace its values."""
    return state._tracker.peek() if isinstance(state, SessionState) else as_dict(state, "state")


def own_types(codec: Codec) -> Types:
    """Return the entry of `types=` with which every codec stores a `SessionState`."""

    def from_value(values: Any) -> SessionState:
        return SessionState._around(Tracker(codec, as_dict(values, "state")))

    return {"lmstore.SessionState": (SessionState, values_of, from_value)}


publish("lmstore", SessionState)

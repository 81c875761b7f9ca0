"""What a `SessionState` holds, and which of it has changed since it was last committed."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from itertools import count
from typing import Any

from lmstore.codec.values import Codec
from lmstore.errors import UnsupportedValueError
from lmstore.forking import fork_safe_lock
from lmstore.sessions.delta import StateDelta

_IMMUTABLE = frozenset({str, bytes, int, float, bool, type(None)})
_LINEAGE_SIZE = 16
_NO_LINEAGE = (0, "")
_stamps = count(1)


def check_keys(mapping: Mapping[Any, Any]) -> None:
    for key in mapping:
        if type(key) is not str:
            raise UnsupportedValueError(
                f"a state's keys must be str, not {type(key).__name__}: {key!r}"
            )


class Changes:
    """The pending changes at one moment: packed values, removed keys, and each key's stamp.

    `revision` is the state's lineage and then a stamp, so it sorts after that of earlier changes.
    """

    def __init__(self, updated: dict[str, bytes], stamps: dict[str, int], revision: str) -> None:
        self.updated = updated
        self.removed = [key for key in stamps if key not in updated]
        self.stamps = stamps
        self.revision = revision

    def is_of_lineage(self, revision: str | None) -> bool:
        return revision is not None and revision[:_LINEAGE_SIZE] == self.revision[:_LINEAGE_SIZE]

    def are_part_of(self, revision: str | None) -> bool:
        """Whether that revision stored later changes, which take in all that was still pending."""
        return self.is_of_lineage(revision) and str(revision) > self.revision


class Tracker:
    """Each method is atomic. Hold `lock` to make several so, or to walk `values`."""

    def __init__(self, codec: Codec, values: dict[str, Any], revision: str | None = None) -> None:
        self.codec = codec
        self.values = values
        self.revision = revision
        self.lock = fork_safe_lock()
        self.pending: dict[str, int] = {}  # Each changed key, with a stamp of its last change.
        self._lent: dict[str, bytes] = {}  # What each handed-out mutable value last packed to.
        self._lineage = _NO_LINEAGE  # A process, and what this state's revisions start with there.

    def _pack(self, key: str, value: Any) -> bytes:
        return self.codec.pack(value, f"state[{key!r}]")

    def _packed(self, key: str) -> bytes:
        return self._lent.get(key) or self._pack(key, self.values[key])

    def detach(self, values: dict[str, Any]) -> dict[str, Any]:
        """Return a copy that shares nothing, or raise if it could not be stored."""
        check_keys(values)
        detached: dict[str, Any] = self.codec.unpack(self.codec.pack_fields(values, "state"))
        return detached

    def peek(self) -> dict[str, Any]:
        """Return the values, to a caller that will neither change them nor hand them out."""
        with self.lock:
            return dict(self.values)

    def lend(self, key: str) -> Any:
        """Return a value that the caller may change in place."""
        with self.lock:
            value = self.values[key]
            if type(value) not in _IMMUTABLE:
                self._lent[key] = self._packed(key)
            return value

    def update(self, values: dict[str, Any]) -> None:
        check_keys(values)
        packed = {key: self._pack(key, value) for key, value in values.items()}
        with self.lock:
            for key, value in values.items():
                self.values[key] = value
                self.pending[key] = next(_stamps)
                if type(value) in _IMMUTABLE:
                    self._lent.pop(key, None)
                else:
                    self._lent[key] = packed[key]

    def pop(self, key: str) -> Any:
        with self.lock:
            value = self.values.pop(key)
            self._lent.pop(key, None)
            self.pending[key] = next(_stamps)
            return value

    def mark(self, keys: Iterable[str]) -> None:
        """Make keys pending, as they now stand."""
        with self.lock:
            self.pending.update(zip(keys, _stamps, strict=False))

    def _notice_edits(self) -> None:
        for key, before in self._lent.items():
            if (packed := self._pack(key, self.values[key])) != before:
                self._lent[key] = packed
                self.pending[key] = next(_stamps)

    def copy(self) -> Tracker:
        with self.lock:
            self._notice_edits()
            twin = Tracker(self.codec, self.detach(self.values), self.revision)
            twin.mark(self.pending)
            return twin

    def changes(self) -> Changes:
        with self.lock:
            self._notice_edits()
            updated = {key: self._packed(key) for key in self.pending if key in self.values}
            if self._lineage[0] != os.getpid():
                self._lineage = os.getpid(), os.urandom(_LINEAGE_SIZE // 2).hex()
            return Changes(updated, dict(self.pending), f"{self._lineage[1]}{next(_stamps):016x}")

    def delta_of(self, changes: Changes) -> StateDelta:
        updated = {key: self.codec.unpack(packed) for key, packed in changes.updated.items()}
        return StateDelta(updated=updated, removed=changes.removed)

    def flush(self) -> StateDelta:
        with self.lock:
            delta = self.delta_of(self.changes())
            self.pending.clear()
            self._lineage = _NO_LINEAGE  # Later changes no longer take in a commit's in flight.
            return delta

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
            if is_current and not changes.are_part_of(self.revision):
                self.revision = changes.revision
            return overtaken

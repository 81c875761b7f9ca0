"""The session cache: what a store remembers of the sessions that it wrote lately.

It spares a write from reading and packing what has not changed. Nothing in it is trusted as the
state of the store: another process, or an import, may have replaced that. Forgetting an entry
only costs time.
"""

import threading
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol, TypeVar

from lmstore.codec.native import Buffer
from lmstore.util.forking import ForkAware
from lmstore.util.locks import needed_by_commits

_MAX_BYTES = 64 * 2**20
_ENTRY_SIZE = 2048  # Roughly an entry's own objects.


class StoredValues(NamedTuple):
    """Values as one commit stored them. They are valid only while that commit is still stored.

    `version` names the commit: a checkpoint's record or a state's revision. A ref alone would
    prove nothing, because after a restore of older rows the same ref can name other bytes.
    """

    object_id: bytes
    version: Any
    values: Mapping[Any, Buffer]  # By ref.


NOTHING_STORED = StoredValues(b"", None, {})


class CaptureState(Protocol):
    """What a collection or adapter keeps from one write's capture to the next."""

    def __init__(self, name: bytes) -> None: ...


C = TypeVar("C", bound=CaptureState)


class _Entry:
    __slots__ = ("capture_size", "capture_state", "size", "stored")

    def __init__(self) -> None:
        self.stored = NOTHING_STORED
        self.capture_state: CaptureState | None = None
        self.capture_size = 0
        self.size = 0


class SessionCache(ForkAware):
    """Keeps the most recently written entries, up to 64 MiB. The latest stays whatever its size.

    Lookups take no lock: each is one dict operation, and what it finds is validated before use.
    """

    def __init__(self) -> None:
        self.clear()
        self.watch_forks()

    def clear(self) -> None:
        self._entries: OrderedDict[bytes, _Entry] = OrderedDict()
        self.size = 0
        self._lock = needed_by_commits(threading.RLock())

    def after_fork_in_child(self) -> None:
        self.clear()  # Capture states hold id counters, which the parent goes on using.

    def stored(self, name: bytes) -> StoredValues:
        """Return the remembered values. The caller must check their object id and version."""
        entry = self._entries.get(name)
        return entry.stored if entry else NOTHING_STORED

    def remember(self, name: bytes, stored: StoredValues) -> None:
        """`stored.version` must be one that the store has only if these values were committed."""
        with self._lock:
            entry = self._entries.setdefault(name, _Entry())
            entry.stored = stored
            self._resize(name, entry)

    def capture_state(self, name: bytes, kind: type[C]) -> C:
        """Return the session's capture state, or a new one made as `kind(name)`."""
        entry = self._entries.get(name)
        if entry and isinstance(state := entry.capture_state, kind):
            return state
        with self._lock:
            entry = self._entries.setdefault(name, _Entry())
            if not isinstance(state := entry.capture_state, kind):
                entry.capture_state = state = kind(name)
                self._resize(name, entry)
            return state

    def find_capture_state(self, name: bytes) -> CaptureState | None:
        entry = self._entries.get(name)
        return entry.capture_state if entry else None

    def set_capture_size(self, name: bytes, size: int) -> None:
        """Say how many bytes the session's capture state keeps alive."""
        with self._lock:
            if entry := self._entries.get(name):
                entry.capture_size = size
                self._resize(name, entry)

    def forget(self, name: bytes) -> None:
        with self._lock:
            if entry := self._entries.pop(name, None):
                self.size -= entry.size

    def _resize(self, name: bytes, entry: _Entry) -> None:
        """Count the entry's size anew, make it the most recent, and evict the oldest."""
        entries = self._entries  # Closing the store may replace the dict at any moment.
        if entries.get(name) is entry:
            size = _ENTRY_SIZE + entry.capture_size + sum(map(len, entry.stored.values.values()))
            self.size += size - entry.size
            entry.size = size
            entries.move_to_end(name)
            while self.size > _MAX_BYTES and len(entries) > 1:
                self.size -= entries.popitem(last=False)[1].size

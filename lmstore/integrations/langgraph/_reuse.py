"""Spares serializing again what has not changed since a thread's last checkpoint.

A value is known by a fingerprint of all its content and types, taken anew at every write, so
an edit made in place is always seen. The fingerprint is a pickle, which is exact and several
times as fast as LangGraph's serializer. It is only compared: never stored, never loaded.
"""

from __future__ import annotations

import sys
import threading
from collections import OrderedDict
from collections.abc import Callable
from operator import attrgetter
from pickle import Pickler
from types import SimpleNamespace
from typing import Any

from lmstore.codec.shapes import is_model
from lmstore.forking import ForkAware

MAX_BYTES = 32 * 2**20
_ENTRY_SIZE = 250
_RUN_LENGTH = 24
# A thread's live values weigh three times their size. Past this, it has gathered dead ones.
_MAX_WEIGHT_RATIO = 6
_WEIGHT_SLACK = 256 * 1024

_state_of_model = attrgetter("__dict__", "__pydantic_extra__", "__pydantic_private__")


class Fingerprinter:
    """For one caller at a time."""

    def __init__(self) -> None:
        self._frames: list[bytes] = []
        self._pickler = Pickler(SimpleNamespace(write=self._frames.append), 4)
        self._pickler.fast = True  # No memo, so that equal content gives equal bytes.

    def take(self, values: list[Any], are_models: bool) -> bytes | None:
        """Return None for what cannot be pickled. Models' own classes are left to the caller."""
        self._frames.clear()
        try:
            self._pickler.dump(list(map(_state_of_model, values)) if are_models else values)
        except Exception:
            return None
        return b"".join(self._frames)


class Reuse:
    """The serialized values of one thread. Any entry is true whoever made it, so none is locked."""

    def __init__(self, serde: object) -> None:
        self.serde = serde
        self.weight = 0
        self._peak = 0
        self._pieces: dict[tuple[type, bytes], bytes] = {}
        self._runs: dict[tuple[int, int], tuple[list[type], bytes, list[bytes]]] = {}

    def piece(self, value: Any, prints: Fingerprinter, serialize: Callable[[Any], bytes]) -> bytes:
        cls = type(value)
        is_a_model = _are_models({cls})
        fingerprint = prints.take([value], is_a_model)
        if fingerprint is None:
            return serialize(value)
        piece = self._pieces.get((cls, fingerprint))
        if piece is None:
            piece = serialize(value)
            # The graph runs on while a checkpoint is saved, and may have just edited the value.
            if prints.take([value], is_a_model) == fingerprint:
                self._pieces[cls, fingerprint] = piece
                self.weight += _ENTRY_SIZE + len(fingerprint) + len(piece)
        return piece

    def pieces(
        self, values: list[Any], prints: Fingerprinter, serialize: Callable[[Any], bytes]
    ) -> list[bytes]:
        """Like `piece` for each value. An unchanged run of them takes only one fingerprint."""
        classes = list(map(type, values))
        are_models = _are_models(set(classes))
        pieces: list[bytes] = []
        for start in range(0, len(values), _RUN_LENGTH):
            run, run_classes = (whole[start : start + _RUN_LENGTH] for whole in (values, classes))
            fingerprint = prints.take(run, are_models)
            key = start, len(fingerprint or b"")
            known = self._runs.get(key)
            if known and known[0] == run_classes and known[1] == fingerprint:
                pieces += known[2]
                continue
            made = [self.piece(value, prints, serialize) for value in run]
            pieces += made
            is_full = len(run) == _RUN_LENGTH
            if is_full and fingerprint and prints.take(run, are_models) == fingerprint:
                self._runs[key] = run_classes, fingerprint, made
                # The pieces are counted already, unless they could not be kept.
                self.weight += 2 * _ENTRY_SIZE + len(fingerprint)
        return pieces

    def is_stale(self, size: int, pieces: int) -> bool:
        """Return whether most of what is held is dead, given what a write just used."""
        self._peak = max(self._peak, size + pieces * _ENTRY_SIZE)
        return self.weight > _MAX_WEIGHT_RATIO * self._peak + _WEIGHT_SLACK


def _are_models(classes: set[type]) -> bool:
    return "pydantic" in sys.modules and all(map(is_model, classes))


class Reuses(ForkAware):
    """By thread. Bounded in bytes, except that the latest thread stays whatever its size."""

    def __init__(self) -> None:
        self.clear()
        self.watch_forks()

    def clear(self) -> None:
        self._held: OrderedDict[str, tuple[Reuse, int]] = OrderedDict()
        self._lock = threading.Lock()
        self.weight = 0

    def after_fork_in_child(self) -> None:
        self.clear()

    def get(self, thread_id: str, serde: object) -> Reuse:
        held = self._held.get(thread_id)
        return held[0] if held and held[0].serde is serde else Reuse(serde)

    def keep(self, thread_id: str, reuse: Reuse) -> None:
        weight = reuse.weight + 4 * _ENTRY_SIZE + len(thread_id)
        with self._lock:
            self.weight += weight - self._held.pop(thread_id, (None, 0))[1]
            self._held[thread_id] = reuse, weight
            while self.weight > MAX_BYTES and len(self._held) > 1:
                self.weight -= self._held.popitem(last=False)[1][1]

    def forget(self, thread_id: str) -> None:
        with self._lock:
            self.weight -= self._held.pop(thread_id, (None, 0))[1]

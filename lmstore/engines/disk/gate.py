"""Lets threads use LMDB side by side, and one at a time shut all the others out."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from weakref import WeakSet


class _Passes(threading.local):
    def __init__(self, issued: WeakSet[threading.RLock], issuing: threading.RLock) -> None:
        self.lock = threading.RLock()
        with issuing:
            issued.add(self.lock)


class Gate:
    """A thread is inside while it holds `passes.lock`, which is its own.

    Entering is then one uncontended `with`, which no KeyboardInterrupt can leave half done.
    """

    def __init__(self) -> None:
        self._issued: WeakSet[threading.RLock] = WeakSet()
        self._issuing = threading.RLock()
        self.passes = _Passes(self._issued, self._issuing)

    @contextmanager
    def shut(self) -> Iterator[None]:
        """Wait for every other thread to leave. The caller must not be inside."""
        with self._issuing, ExitStack() as held:
            for lock in list(self._issued):
                held.enter_context(lock)
            yield

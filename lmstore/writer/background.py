"""The life of a writer's thread, which starts when there is work and ends when there is none.

It is not a daemon, so the interpreter waits for it at exit, as does `multiprocessing`.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue
from time import monotonic

_NAME = "lmstore-writer"


def is_exiting() -> bool:
    """Whether the program has ended, but for its daemon threads and exit handlers."""
    return not threading.main_thread().is_alive() and all(
        thread.daemon or thread.name == _NAME or not thread.is_alive()
        for thread in threading.enumerate()
    )


class Background:
    """`thread` is set and cleared under `lock`, and no other thread gets to work."""

    def __init__(self, lock: threading.RLock) -> None:
        self._lock = lock
        self.thread: threading.Thread | None = None
        self._rings: SimpleQueue[bool] = SimpleQueue()
        self.ring = self._rings.put  # True means that someone is waiting.

    def start(self, work: Callable[[], None]) -> bool:
        """Make sure that `work` is running, and return False if no thread can be had for it."""
        with self._lock:
            if self.thread is None and not is_exiting():
                thread = threading.Thread(target=self._run, args=(work,), name=_NAME, daemon=False)
                try:
                    thread.start()
                except RuntimeError:
                    return False  # The process is out of threads or of address space.
                self.thread = thread
            return self.thread is not None

    def _run(self, work: Callable[[], None]) -> None:
        with self._lock:
            if not self.is_current():
                return  # Its start was interrupted.
        work()

    def is_current(self) -> bool:
        return threading.current_thread() is self.thread

    def pause(self, seconds: float, until_any: bool = False) -> bool:
        """Sleep until a waiter rings, or anyone if `until_any`. Return whether a waiter rang."""
        deadline = monotonic() + seconds
        try:
            while not self._rings.get(timeout=max(0, deadline - monotonic())):
                if until_any:
                    return False
        except Empty:
            return False
        return True

    def forget_rings(self) -> None:
        try:
            while not self._rings.empty():
                self._rings.get_nowait()
        except Empty:
            pass

"""The thread that `LMStoreStore.start_ttl_sweeper` starts."""

from __future__ import annotations

import asyncio
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from operator import methodcaller

from lmstore import ClosedError
from lmstore.extension.toolkit import Job, logger
from lmstore.integrations.langgraph._sync_async import Done


class Sweeper(Done, Future[None]):
    """A future that completes when the thread ends. Cancelling it stops the thread.

    `SqliteStore.start_ttl_sweeper` returns such a future, and `AsyncSqliteStore`'s gives a task
    when it is awaited. So awaiting this gives, at once, an asyncio future that acts the same way.
    """

    def __init__(self, sweep: Callable[[], object], seconds: float) -> None:
        super().__init__()
        self._sweep = weakref.WeakMethod(sweep)  # The thread must not keep a dropped store open.
        self._seconds = seconds
        self._is_first_step, self._is_stopping = True, False
        self._job = Job("ttl", self._step, retry_seconds=seconds)
        if not self._job.start():
            raise RuntimeError("can't start a thread for the TTL sweeper")
        self._thread = self._job.thread  # A stopped job forgets its thread, which `stop` joins.
        self.add_done_callback(methodcaller("stop", 0))

    def _step(self) -> float:
        try:
            if not self._is_stopping and (sweep := self._sweep()):
                if not self._is_first_step:  # The first sweep comes after a whole interval.
                    sweep()
                self._is_first_step = False
                return self._seconds
        except ClosedError:
            pass
        except BaseException as error:
            logger().warning("expired items are left for the next sweep: %r", error)
            return self._seconds
        self._job.stop()
        with suppress(InvalidStateError):  # The future was cancelled.
            self.set_result(None)
        return 0

    def stop(self, timeout: float | None) -> bool:
        """Return whether the thread ended within `timeout` seconds."""
        self._is_stopping = True
        self._job.notify()
        thread = self._thread
        if thread and thread is not threading.current_thread():  # A done callback runs on it.
            thread.join(timeout)
        return not (thread and thread.is_alive())

    def _awaited(self) -> asyncio.Future[None]:
        # `asyncio.wrap_future` would log an error if the thread ended after its loop had closed.
        loop = asyncio.get_running_loop()
        ended: asyncio.Future[None] = loop.create_future()

        def complete() -> None:
            if not ended.done():
                ended.set_result(None)

        def notify_loop(_: object) -> None:
            with suppress(RuntimeError):
                loop.call_soon_threadsafe(complete)

        ended.add_done_callback(lambda _: self.cancel())
        self.add_done_callback(notify_loop)
        return ended

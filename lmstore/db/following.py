"""Runs a follower, sync or async: it reads what is new, and waits on the change notice."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Iterator
from contextlib import closing, suppress
from functools import partial
from itertools import chain, islice
from time import monotonic
from typing import Generic, TypeVar

from lmstore.db.api import in_thread
from lmstore.db.database import Database
from lmstore.db.notice import Seen, Watch
from lmstore.errors import ClosedError, InvalidArgumentError

T = TypeVar("T")

_FOR_EVER = 1e9  # Seconds.

# What one read found. With no items, it may say what must change before there are any.
Found = tuple[list[T], Seen | None]


def drain(items: list[T]) -> Iterator[T]:
    """Yield the items and empty the list, so that a paused follower keeps no history alive."""
    items.reverse()
    while items:
        yield items.pop()


class Following(Generic[T]):
    """The items of `reads`, until those end, the store closes, or `timeout` passes with none."""

    def __init__(self, db: Database, reads: Iterator[Found[T]], timeout: float | None) -> None:
        is_number = isinstance(timeout, int | float) and not isinstance(timeout, bool)
        if timeout is not None and not (is_number and timeout >= 0):
            raise InvalidArgumentError(
                f"timeout must be None or a number of seconds of at least 0, not {timeout!r}"
            )
        self._watch = Watch(db)
        self._reads = reads
        self._timeout = _FOR_EVER if timeout is None else min(timeout, _FOR_EVER)

    def __iter__(self) -> Iterator[T]:
        """Make the first read now, so that it fixes the starting point and raises its errors."""
        first: list[Found[T]] = [(items, None) for items, _ in islice(self._reads, 1)]
        return self._items(chain(first, self._reads))

    def _items(self, reads: Iterator[Found[T]]) -> Iterator[T]:
        deadline = monotonic() + self._timeout
        with closing(self._watch), suppress(ClosedError):
            for items, seen in reads:
                if items:
                    yield from drain(items)
                    deadline = monotonic() + self._timeout
                elif seen:
                    if (left := deadline - monotonic()) <= 0:
                        return
                    self._watch.wait(left, seen)

    async def __aiter__(self) -> AsyncGenerator[T, None]:
        deadline = monotonic() + self._timeout
        with closing(self._watch), suppress(ClosedError):
            while found := await in_thread(lambda: next(self._reads, None)):
                items, seen = found
                if items:
                    for item in drain(items):
                        yield item
                    deadline = monotonic() + self._timeout
                elif seen:
                    if (left := deadline - monotonic()) <= 0:
                        return
                    await self._wait(left, seen)

    async def _wait(self, seconds: float, seen: Seen) -> None:
        import asyncio  # Slow to import, and loaded by now.

        loop, woken = asyncio.get_running_loop(), asyncio.Event()
        self._watch.arm(partial(loop.call_soon_threadsafe, woken.set), seen)
        timer = loop.call_later(seconds, woken.set)
        try:
            await woken.wait()
        finally:
            timer.cancel()
            self._watch.disarm()

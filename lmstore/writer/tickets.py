"""A queued write, and how whoever waits for it is woken."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from lmstore.writer.group import Failed
from lmstore.writer.write import Write

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Future


class Ticket:
    """`write` is None for a flush. Nobody waits for a write that was promised."""

    __slots__ = ("future", "latch", "outcome", "write")

    def __init__(self, write: Write[Any] | None) -> None:
        self.write = write
        self.outcome: Any = None
        self.latch: threading.Lock | None = None
        self.future: Future[None] | None = None

    @property
    def is_promised(self) -> bool:
        return self.latch is None and self.future is None


def unwrap(outcome: Any) -> Any:
    if type(outcome) is Failed:
        raise outcome.error
    return outcome


def _resolve(futures: list[Future[None]]) -> None:
    for future in futures:
        if not future.done():
            future.set_result(None)


def wake(tickets: Iterable[Ticket]) -> None:
    """Wake the waiters, with one call to each event loop."""
    by_loop: dict[AbstractEventLoop, list[Future[None]]] = {}
    for ticket in tickets:
        if ticket.latch is not None:
            ticket.latch.release()
        elif ticket.future is not None:
            by_loop.setdefault(ticket.future.get_loop(), []).append(ticket.future)
    for loop, futures in by_loop.items():
        try:
            loop.call_soon_threadsafe(_resolve, futures)
        except RuntimeError:
            pass  # The loop has closed, so nobody is waiting.

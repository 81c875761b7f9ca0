"""Decides who commits, and when.

A lone caller commits on its own thread. Any other write is queued for one background thread,
which takes all that gathered during the last flush. A caller never commits another's write,
so an interrupt in the caller cannot harm one.
"""

from __future__ import annotations

import threading
from collections import deque
from copy import copy
from itertools import islice
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any, TypeVar, cast

from lmstore.engines.base import Engine
from lmstore.errors import ClosedError, LMStoreError
from lmstore.forking import ForkAware
from lmstore.log import logger
from lmstore.writer.group import Failed, commit_group
from lmstore.writer.tickets import Ticket, unwrap, wake
from lmstore.writer.trash import sweep_step
from lmstore.writer.write import QUEUED_WRITE_SIZE, UNSET, Write

T = TypeVar("T")

MAX_QUEUED_BYTES = 32 * 2**20
_MAX_GROUP = 1024
_LINGER = 0.004  # With the GIL's 5 ms switch interval, a commit starts within 10 ms.
_RETRY_PAUSE = 0.25
_SWEEP_PAUSE = 0.001  # Lets other processes take the write lock.
_IDLE_LIFE = 0.05


class Writer(ForkAware):
    """A ticket stays in the queue until its commit has ended, so an empty queue means flushed.

    The thread is not a daemon and ends when idle, so the interpreter drains it at exit.
    """

    fork_floor = 2

    def __init__(self, engine: Engine, *, is_buffered: bool) -> None:
        self._engine = engine
        self.is_buffered = is_buffered
        self.is_closed = False
        self.commits = 0
        self._reset()
        self.watch_forks()

    def _reset(self) -> None:
        self.queue: deque[Ticket] = deque()
        self._queued_bytes = 0
        self._lock = threading.RLock()  # Guards the queue and the flags. Never held for long.
        self._turn = threading.Lock()  # Held while committing.
        self._signals: SimpleQueue[bool] = SimpleQueue()  # True means that someone is waiting.
        self._is_running = False
        self._has_trash = False
        self._stall: BaseException | None = None  # Why the first promised write will not commit.
        self._loss: BaseException | None = None  # Why a promised write had to be dropped.

    def write(self, write: Write[T]) -> T:
        if self.is_buffered and self._promise(write):
            return cast(T, write.promised)
        if not self.queue and not self._turn.locked():
            with self._turn:
                self._check_open()
                (outcome,) = self._commit([write])
            if self._has_trash:
                self.sweep()
            result: T = unwrap(outcome)
            write.acknowledge(result)
            return result
        return cast(T, self._wait_for(write))

    async def write_async(self, write: Write[T]) -> T:
        if self.is_buffered and self._promise(write):
            return cast(T, write.promised)
        from asyncio import get_running_loop

        ticket = Ticket(write)
        ticket.future = get_running_loop().create_future()
        self._enqueue(ticket, True)
        await ticket.future
        return cast(T, unwrap(ticket.outcome))

    def flush(self) -> None:
        self._check_open()
        if self.queue:
            self._wait_for(None)
        loss, self._loss = self._loss, None
        if loss is not None:
            raise loss

    def catch_up(self) -> None:
        """Wait for the promised writes, unless they are stalled: a read shows what is committed."""
        if self.is_buffered and self.queue and self._stall is None:
            try:
                self._wait_for(None)
            except LMStoreError:
                pass

    def sweep(self) -> None:
        with self._lock:
            self._has_trash = True
        self._ensure_running()

    def close(self) -> bool:
        """Drain the queue and refuse further writes. Return whether this call closed it."""
        while not self.is_closed:
            try:
                self.flush()
            except ClosedError:
                break
            with self._turn, self._lock:
                if not self.queue and not self.is_closed:
                    self.is_closed = True
                    self._signals.put(True)
                    return True
        return False

    def _check_open(self) -> None:
        if self.is_closed:
            raise ClosedError("the store is closed")

    def _promise(self, write: Write[Any]) -> bool:
        """Queue a write without waiting, if it cannot be refused and the queue has room."""
        if write.promised is UNSET or self._queued_bytes > MAX_QUEUED_BYTES or self._stall:
            return False
        self._enqueue(Ticket(write), False)
        write.acknowledge(write.promised)
        return True

    def _wait_for(self, write: Write[Any] | None) -> Any:
        ticket = Ticket(write)
        ticket.latch = threading.Lock()
        ticket.latch.acquire()
        self._enqueue(ticket, True)
        ticket.latch.acquire()
        return unwrap(ticket.outcome)

    def _enqueue(self, ticket: Ticket, is_awaited: bool) -> None:
        with self._lock:
            self._check_open()
            if is_awaited or not self.queue:
                self._signals.put(is_awaited)
            self._queued_bytes += _weight(ticket)
            self.queue.append(ticket)
        if not self._is_running:
            self._ensure_running()

    def _ensure_running(self) -> None:
        with self._lock:
            if self._is_running:
                return
            self._is_running = True
        if _is_exiting():
            self._run()  # The interpreter would not wait for a new thread.
        else:
            threading.Thread(target=self._run, name="lmstore-writer", daemon=False).start()

    def _run(self) -> None:
        while self._await_work():
            with self._turn:
                if self.queue:
                    self._commit_queued()
                if self._has_trash and not self.is_closed:
                    self._sweep_once()

    def _await_work(self) -> bool:
        """Return True when it is time to commit, or False when the thread should end."""
        patience = _SWEEP_PAUSE if self._has_trash else _IDLE_LIFE
        if not self.queue and not _is_exiting() and self._pause(patience, until_any=True):
            return True
        with self._lock:
            is_given_up = _is_exiting() and self._stall is not None and not self._has_waiter()
            if is_given_up:
                logger().error(
                    "exiting with %d writes not stored: %s", len(self.queue), self._stall
                )
            must_sweep = self._has_trash and not self.is_closed and not _is_exiting()
            if is_given_up or not (self.queue or must_sweep):
                self._is_running = False
                return False
            must_linger = bool(self.queue) and not self._has_waiter() and not _is_exiting()
        if must_linger and (self._stall or len(self.queue) < _MAX_GROUP):
            self._pause(_RETRY_PAUSE if self._stall else _LINGER)
        return True

    def _has_waiter(self) -> bool:
        return not all(ticket.is_promised for ticket in reversed(self.queue))

    def _pause(self, seconds: float, until_any: bool = False) -> bool:
        """Sleep until a waiter comes, or any write if `until_any`. Return whether a waiter came."""
        deadline = monotonic() + seconds
        try:
            while not self._signals.get(timeout=max(0, deadline - monotonic())):
                if until_any:
                    return False
        except Empty:
            return False
        return bool(self.queue)

    def _commit(self, writes: list[Write[Any]]) -> list[Any]:
        outcomes, has_trash = commit_group(self._engine, writes)
        self.commits += 1
        if has_trash:
            self._has_trash = True
        return outcomes

    def _commit_queued(self) -> None:
        with self._lock:
            tickets = list(islice(self.queue, _MAX_GROUP))
            while not self._signals.empty():
                self._signals.get()
        if len(tickets) > 1 and self._try(tickets) is None:
            return
        # One write may be the cause, such as a large one on a nearly full disk.
        for ticket in tickets:
            if error := self._try([ticket]):
                if ticket.is_promised:
                    self._stall_on(error)
                    return
                self._finish([ticket], [Failed(error)])

    def _try(self, tickets: list[Ticket]) -> Exception | None:
        """Commit and finish the tickets, or return why the commit failed."""
        writes = [ticket.write for ticket in tickets if ticket.write is not None]
        try:
            outcomes = iter(self._commit(writes) if writes else ())
        except Exception as error:
            return error
        if tickets[0] is self.queue[0]:
            self._stall = None
        self._finish(tickets, [next(outcomes) if ticket.write else None for ticket in tickets])
        return None

    def _finish(self, tickets: list[Ticket], outcomes: list[Any]) -> None:
        for ticket, outcome in zip(tickets, outcomes, strict=True):
            ticket.outcome = outcome
            if type(outcome) is not Failed:
                if ticket.write is not None and not ticket.is_promised:
                    ticket.write.acknowledge(outcome)
            elif ticket.is_promised:
                # Its session is damaged, which no retry would mend.
                logger().error("a buffered write was dropped: %s", outcome.error)
                self._loss = outcome.error
        with self._lock:
            for ticket in tickets:
                self.queue.remove(ticket)
                self._queued_bytes -= _weight(ticket)
        wake(tickets)

    def _stall_on(self, error: Exception) -> None:
        """Keep the promised writes in order. Only deletes of other ids may pass them."""
        if self._stall is None:
            logger().error("a background commit failed, and will be retried: %s", error)
        self._stall = error
        with self._lock:
            tickets = list(self.queue)
        kept: set[bytes] = set()
        for ticket in tickets:
            write = ticket.write
            may_pass = write is not None and write.is_delete and kept.isdisjoint(write.touched())
            failure = self._try([ticket]) if may_pass else copy(error)
            if failure is None:
                continue
            if not ticket.is_promised:
                self._finish([ticket], [Failed(failure)])
            elif write is not None:
                kept.update(write.touched())

    def _sweep_once(self) -> None:
        self._has_trash = False
        try:
            unwrap(self._commit([sweep_step()])[0])
        except Exception as error:
            logger().warning("deleted rows are left for the next delete or opening: %s", error)

    def before_fork(self) -> None:
        self.catch_up()  # So that the child can read what was written before it.

    def after_fork_in_child(self) -> None:
        self._reset()  # What is still queued is the parent's to commit.


def _weight(ticket: Ticket) -> int:
    return QUEUED_WRITE_SIZE + ticket.write.size if ticket.write else 0


def _is_exiting() -> bool:
    return not threading.main_thread().is_alive()

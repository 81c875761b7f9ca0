"""The contenders and the workload that this suite adds to those of `lmstore bench`."""

from __future__ import annotations

import asyncio
import random
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing
from pathlib import Path

import msgpack

from lmstore.bench import peers
from lmstore.bench.savers import OurAppend, OurPut, Saver, State
from lmstore.bench.workloads import Conversation, Message, Step

AsyncPut = Callable[[Step], Awaitable[object]]

EDITED_WINDOW = 200
SQLITE_UNFLUSHED = "SQLite rows, synchronous=NORMAL"


class OurBufferedAppend(OurAppend):
    durability = "buffered"


class UnflushedSqliteMessages(peers.SqliteMessages):
    """Like a buffered write, each of these survives a kill but not a power cut."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.db.execute("PRAGMA synchronous=NORMAL")


class BareLmdbMessages(peers.BareLmdb):
    appends_only = True

    def put(self, step: Step) -> None:
        self.commit(step.session_id, step.messages[-1])

    def get(self, session_id: str) -> State:
        prefix = peers.StepKeys.bounds(session_id)[0]
        with self.env.begin() as txn:
            cursor = txn.cursor()
            cursor.set_range(prefix)
            return [msgpack.unpackb(value) for key, value in cursor if key.startswith(prefix)], None


@asynccontextmanager
async def open_async(kind: type[Saver], folder: Path) -> AsyncIterator[AsyncPut]:
    """Open a saver through its async API.

    One that has none runs on threads, enough of them to share flushes if it can. The async saver
    of langgraph-checkpoint-lmdb does just that, so it needs no case of its own.
    """
    if open_own := getattr(kind, "open_async", None):
        async with open_own(folder) as own_put:
            yield own_put
    elif issubclass(kind, OurPut):
        async with kind(folder).store as store:
            put = store.aio.checkpoints.put
            yield lambda step: put(step.session_id, step.messages, data=step.data)
    elif kind is peers.LangGraphSqlite:
        import aiosqlite
        from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

        calls = peers.LangGraphCalls()
        async with aiosqlite.connect(folder / "db.sqlite", timeout=peers.BUSY_SECONDS) as db:
            await db.executescript(peers.FLUSH_EVERY_COMMIT)
            async_saver = AsyncSqliteSaver(db)
            await async_saver.setup()
            yield lambda step: async_saver.aput(*calls.put_arguments(step))
    else:
        loop = asyncio.get_running_loop()
        with closing(kind(folder)) as saver, ThreadPoolExecutor(16) as pool:
            yield lambda step: loop.run_in_executor(pool, saver.put, step)


def edited_steps(messages: Iterable[Message]) -> Iterator[Step]:
    """A sliding window with a counter in `data`. Every tenth step rewrites an earlier message."""
    rng = random.Random(0)
    history: Conversation = []
    for number, message in enumerate(messages, 1):
        history.append(dict(message))
        del history[:-EDITED_WINDOW]
        if number % 10 == 0:
            earlier = history[rng.randrange(len(history) - 1)]
            earlier["content"] = f"Revised at step {number}: {earlier.get('content')}"
        yield Step("edited", history, {"step": number})

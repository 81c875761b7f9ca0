"""What the collections of one store share: an engine, a codec, the commit queue and the cache."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from lmstore.codec.keys import check_limit, id_range, into_ids
from lmstore.codec.native import Buffer
from lmstore.codec.values import Codec
from lmstore.db.cache import SessionCache
from lmstore.db.commit_queue import CommitQueue
from lmstore.db.transaction import Snapshot
from lmstore.db.trash import has_trash
from lmstore.db.write import Write
from lmstore.engines.base import Engine
from lmstore.errors import ClosedError, CorruptError, InvalidArgumentError, ReadOnlyError

if TYPE_CHECKING:
    from lmstore.db.notice import ChangeNotice

T = TypeVar("T")

_MICROSECONDS_A_DAY = 86_400 * 10**6


class Database:
    def __init__(
        self,
        engine: Engine,
        codec: Codec,
        *,
        is_buffered: bool,
        is_readonly: bool,
        max_size: int | None = None,
    ) -> None:
        self.engine = engine
        self.codec = codec
        self.is_readonly = is_readonly
        self.commit_queue = CommitQueue(
            engine, is_buffered=is_buffered and not is_readonly, max_size=max_size
        )
        self.cache = SessionCache()
        self.notice: ChangeNotice | None = None  # The first `Watch` makes it.
        if not is_readonly and self.read(has_trash):
            self.commit_queue.sweep()

    def check_open(self) -> None:
        if self.commit_queue.is_closed:
            raise ClosedError("the store is closed")

    def check_writable(self) -> None:
        if self.is_readonly or self.commit_queue.is_closed:
            self.check_open()
            raise ReadOnlyError("the store was opened with readonly=True")

    def write(self, write: Write[T]) -> T:
        if self.is_readonly:
            self.check_writable()
        return self.commit_queue.write(write)  # The queue checks that the store is open.

    def write_async(self, write: Write[T]) -> Coroutine[Any, Any, T]:
        if self.is_readonly:
            self.check_writable()
        return self.commit_queue.write_async(write)

    def wait_for_buffered(self) -> None:
        """Wait until this store's buffered writes are committed, so that a read sees them."""
        self.check_open()
        self.commit_queue.wait_for_buffered()

    def read(self, reading: Callable[[Snapshot], T], id: str | None = None) -> T:
        """Run `reading` on one snapshot. `id` is named if what it reads is damaged.

        `reading` must run no user code, so it returns packed values for `unpack`.
        """
        self.wait_for_buffered()
        try:
            return self.engine.read(lambda rows: reading(Snapshot(rows)))
        except CorruptError as error:
            error.id = error.id or id
            raise

    def unpack(self, packed: Buffer, id: str) -> Any:
        try:
            return self.codec.unpack(packed)
        except CorruptError as error:
            error.id = id
            raise

    def list_ids(
        self,
        table: str,
        space: bytes,
        prefix: str,
        after: str | None,
        limit: int | None,
        reverse: bool = False,
    ) -> list[str]:
        check_limit(limit)
        start, stop = id_range(space, prefix, after, reverse)
        self.wait_for_buffered()
        keys = self.engine.read(lambda rows: rows.keys(table, start, stop, limit, reverse))
        return into_ids(keys)

    def key_pages(self, table: str, start: bytes, stop: bytes, size: int) -> Iterator[list[bytes]]:
        """Yield a range's keys, each page from a snapshot of its own."""
        while page := self.read(
            partial(Snapshot.keys, table=table, start=start, stop=stop, limit=size)
        ):
            yield page
            start = page[-1] + b"\0"

    def cutoff(self, days: float) -> int:
        """Return the time `days` ago, on the clock that writes are stamped with."""
        if isinstance(days, bool) or not isinstance(days, int | float) or not days >= 0:
            raise InvalidArgumentError(f"days must be a number of at least 0, not {days!r}")
        self.wait_for_buffered()  # A buffered write is stamped when it commits.
        return self.engine.now() - int(min(days, 10**6) * _MICROSECONDS_A_DAY)

    def close(self) -> None:
        self.commit_queue.close()
        if self.commit_queue.is_closed:  # It stays open if the interpreter is finalizing.
            if self.notice:
                self.notice.close()
            self.cache.clear()
            self.engine.close()

"""The interface of every engine. Keys sort by their bytes, and a range is [start, stop)."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Final, Protocol, TypeVar

from lmstore.codec.framing import Journal, Row
from lmstore.errors import EngineError

if TYPE_CHECKING:
    from lmstore.codec.cipher import Cipher
    from lmstore.engines.feed import ChangeFeed
    from lmstore.engines.usage import Usage


class Staged(Protocol):
    """What a write returns once it has put its rows straight into the journal."""

    last_sequence: int


T = TypeVar("T")
S = TypeVar("S", bound=Staged)


class Table:
    CHECKPOINT_SESSIONS: Final = "checkpoint_sessions"
    CHECKPOINT_HEADERS: Final = "checkpoint_headers"  # Checkpoint and session records.
    CHECKPOINT_INDEX: Final = "checkpoint_index"
    CHECKPOINT_ATTACHMENTS: Final = "checkpoint_attachments"
    SESSIONS: Final = "sessions"
    ENTRIES: Final = "entries"
    PAYLOADS: Final = "payloads"
    TRASH: Final = "trash"


# A journal numbers the tables in this order, so a new one goes last.
TABLES: tuple[str, ...] = tuple(name for key, name in vars(Table).items() if key.isupper())

# The lock key of a write that must not run beside any other.
WHOLE_STORE = b""

# Changes to one table: each key's new record, or None to delete the row.
RowChanges = dict[bytes, bytes | None]


class UnavailableError(EngineError):
    """The engine ran out of time for retries, for a reason that is no particular write's fault."""


def lock_timeout_error(location: str, seconds: float) -> UnavailableError:
    return UnavailableError(
        f"nothing was stored: another process held the lock of {location} for longer than "
        f"lock_timeout={seconds:g}"
    )


class InDoubtError(UnavailableError):
    """A commit was sent, and no answer came. `writing` had returned `result`.

    `has_landed` asks again, and raises `UnavailableError` while it still cannot tell.
    """

    result: Any
    has_landed: Callable[[], bool]


class RowReader(Protocol):
    """One snapshot, valid only during the call that it was handed to."""

    def get(self, table: str, key: bytes) -> bytes | None: ...

    def prefetch(self, table: str, keys: Iterable[bytes]) -> None:
        """Hint at the rows that `get` will read next, so that a server can send them together."""

    def keys(
        self, table: str, start: bytes, stop: bytes, limit: int | None, reverse: bool
    ) -> list[bytes]: ...

    def rows(
        self, table: str, start: bytes, stop: bytes, limit: int | None, reverse: bool
    ) -> list[Row]: ...

    def count(self, table: str, start: bytes, stop: bytes) -> int: ...

    def last_sequence(self) -> int:
        """Return a sequence number no less than that of any committed write."""


class RowWriter(RowReader, Protocol):
    """One transaction, which reads its own writes."""

    def apply(self, table: str, changes: RowChanges) -> None: ...

    def next_sequence(self, above: int = 0) -> int:
        """Return a unique sequence number greater than `above` and than any committed one.

        Writes that share no lock key may commit out of the order of their sequence numbers.
        """

    def lock(self, lock_key: bytes) -> bool:
        """Hold one more lock until the commit. Return whether others may have written meanwhile."""

    def now(self) -> int:
        """Return the engine's clock, in microseconds since the Unix epoch."""


class WritePlan(Protocol):
    """What a write tells the engine before it runs."""

    @property
    def lock_keys(self) -> Collection[bytes]:
        """Names of the objects that it changes. Writes that share one run one at a time."""

    @property
    def reads(self) -> Collection[tuple[str, bytes]]:
        """Rows that it is likely to read, which a server engine fetches along with its locks.

        Listing the start of a range that is likely to be empty saves a query for that range.
        """

    @property
    def is_delete(self) -> bool:
        """Whether it may use the room that is kept spare below `max_size`."""

    @property
    def is_bulk(self) -> bool:
        """Whether it is a step of a long removal, which a journal would only slow down."""


class Engine(Protocol):
    @property
    def format_version(self) -> int:
        """The store's format when it was opened, or after `upgrade`."""

    @property
    def directory(self) -> str | None:
        """The store's directory, or None if the engine has no local files."""

    @property
    def cipher(self) -> Cipher | None:
        """The keys of an encrypted store. `engines/encryption.py` applies them to its rows."""

    def replace_wrapped_key(self, old: bytes, new: bytes) -> None:
        """Replace it atomically. Raise `WrongKeyError` unless the store still has `old`."""

    @property
    def is_remote(self) -> bool:
        """Whether its calls take round trips, which a write's `reads` can save."""

    @property
    def journaling(self) -> JournalingEngine | None:
        """The engine itself, if it can commit to a journal."""

    def read(self, reading: Callable[[RowReader], T]) -> T:
        """Run `reading` on one snapshot. It may be run more than once."""

    def read_long(self, reading: Callable[[RowReader], T]) -> T:
        """Like `read`, but `reading` may take minutes and is run only once."""

    def usage(self) -> Usage: ...

    def write(self, writing: Callable[[RowWriter], T], plans: Sequence[WritePlan]) -> T:
        """Commit all that `writing` does, durably, or nothing. It may be run more than once."""

    def open_feed(self, wake: Callable[[], None]) -> ChangeFeed:
        """Return a new feed, without blocking. The engine may call `wake` when it has a commit."""

    def now(self) -> int: ...

    def upgrade(self) -> None:
        """Take the store to the present format, if it has an older one."""

    def close(self) -> None: ...


class JournalingEngine(Protocol):
    def write(
        self, writing: Callable[[RowWriter], T], plans: Sequence[WritePlan], flush: bool = True
    ) -> T:
        """Without `flush`, the commit is visible and survives a kill, but not yet a power cut."""

    def append(self, stage: Callable[[Journal], S | None], flush: bool) -> S | None:
        """Commit what `stage` puts into the journal. None means that `write` must do the work."""

    def flush(self) -> None:
        """Make every commit so far durable."""

    def should_apply(self) -> bool: ...

    def apply_journal(self) -> None:
        """Move the journal's rows into the tables, unless another process has just done so."""


def has_every_lock(lock_key: bytes) -> bool:
    """The `lock` of an engine that runs one write at a time."""
    return False


def local_now() -> int:
    return time.time_ns() // 1000

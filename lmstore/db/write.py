"""A write that has been captured, and is ready to run in any transaction."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from enum import Enum
from typing import Any, Final, Generic, TypeAlias, TypeVar

from lmstore.codec.framing import Journal
from lmstore.db.transaction import CommitEffects, Transaction
from lmstore.errors import ConflictError

T = TypeVar("T")

# Roughly the memory that a queued write's own objects take, beside its value.
QUEUED_WRITE_SIZE = 1024


class Unset(Enum):
    """The type of `UNSET`, the default of an argument for which None has a meaning."""

    UNSET = "UNSET"

    def __repr__(self) -> str:
        return "UNSET"


UNSET: Final = Unset.UNSET
Expect: TypeAlias = "str | Unset | None"


class Failed:
    """The outcome of a write that was not stored. Any other outcome is the write's result."""

    __slots__ = ("error",)

    def __init__(self, error: BaseException) -> None:
        self.error = error


class Attempt:
    """One transaction's try at a commit.

    Each write points to its last attempt. An error can come after the commit, or in place of the
    server's answer, and the writes are then retried: the attempt tells which are stored already.
    """

    is_committed = False
    ask_server: Callable[[], bool] | None = None  # Set if the server never answered the commit.
    callbacks: list[Callable[[], None]]  # The transaction's `on_commit`.

    def has_committed(self) -> bool:
        if self.ask_server and self.ask_server():
            self.is_committed = True
        return self.is_committed

    def run_callbacks(self) -> None:
        """Run them all, then raise the first error: it may be from the caller's signal handler."""
        errors = []
        while self.callbacks:
            try:
                self.callbacks.pop()()
            except Exception as error:
                errors.append(error)
        if errors:
            raise errors[0]


COMMITTED = Attempt()
COMMITTED.is_committed, COMMITTED.callbacks = True, []


class Write(Generic[T]):
    """One call's change to the store, with the caller's values already packed.

    - `apply` makes the change and returns the call's result. It runs again if its transaction is
      retried, and it makes its checks before it changes anything.
    - `id` is the session or entry to name if stored data turns out to be damaged.
    - `early_result` is the result of a write that cannot be refused. Buffered mode returns it
      before the commit.
    - `size` is the memory that the write holds while it is queued.
    - `lock_keys`, `reads`, `is_delete` and `is_bulk` are for the engine: see `WritePlan`.
    - `stage`, if set, may do the work of `apply` straight in a journal. `outcome` is then preset.
    """

    __slots__ = (
        "apply",
        "attempt",
        "early_result",
        "id",
        "is_delete",
        "lock_keys",
        "outcome",
        "reads",
        "size",
        "stage",
    )

    outcome: Any  # Set by `commit_group`: the result of `apply`, or its error as a `Failed`.
    # True if `apply` can be refused after it has changed rows, which needs a rollback.
    may_fail_midway = False
    is_bulk = False

    def __init__(
        self,
        apply: Callable[[Transaction], T],
        lock_keys: Collection[bytes],
        id: str | None = None,
        early_result: T | Unset = UNSET,
        size: int = 0,
        reads: Collection[tuple[str, bytes]] = (),
        is_delete: bool = False,
    ) -> None:
        self.apply = apply
        self.lock_keys = lock_keys
        self.id = id
        self.early_result = early_result
        self.size = size
        self.reads = reads
        self.is_delete = is_delete
        self.attempt: Attempt | None = None
        self.stage: Callable[[Journal], CommitEffects | None] | None = None

    def touched(self) -> Collection[bytes]:
        """Return keys that this write shares with any delete of the same ids.

        On a full disk, a delete may overtake the queued writes that share none of its keys.
        """
        return self.lock_keys

    def must_flush(self) -> bool:
        """Return whether the caller waits for the flush in buffered mode too."""
        return self.early_result is UNSET

    def return_early(self) -> T:
        """Return `early_result` to a caller whose write has been buffered."""
        return self.early_result  # type: ignore[return-value]


class RemovalStep(Write[T]):
    """One of the short transactions of a long removal."""

    __slots__ = ()
    is_bulk = True


class AtomicWrites(Write[list[Any]]):
    """Several writes that are stored in order and together, or not at all."""

    __slots__ = ("_writes",)
    may_fail_midway = True

    def __init__(self, writes: Sequence[Write[Any]]) -> None:
        early_results = [write.early_result for write in writes]
        super().__init__(
            lambda txn: [write.apply(txn) for write in writes],
            {key for write in writes for key in write.lock_keys},
            writes[0].id if len({write.id for write in writes}) == 1 else None,
            UNSET if any(result is UNSET for result in early_results) else early_results,
            sum(write.size + QUEUED_WRITE_SIZE for write in writes),
            {row for write in writes for row in write.reads},
            all(write.is_delete for write in writes),
        )
        self._writes = writes

    def touched(self) -> Collection[bytes]:
        return [key for write in self._writes for key in write.touched()]

    def must_flush(self) -> bool:
        return any(write.must_flush() for write in self._writes)

    def return_early(self) -> list[Any]:
        return [write.return_early() for write in self._writes]


def check_expected(what: str, session_id: str, expected: str | None, found: str | None) -> None:
    if expected != found:
        raise ConflictError(
            f"session {session_id!r}: expected its {what} to be {expected!r}, found {found!r}"
        )

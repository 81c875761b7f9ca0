"""What the maintenance calls return. `dataclasses.asdict` makes each ready for JSON."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, TypeAlias

from lmstore.codec.keys import decode_id, unnamed_space
from lmstore.codec.public_names import publish

if TYPE_CHECKING:
    from lmstore.bundles.mirrors import MirrorStatus
    from lmstore.replication.state import ReplicaStatus

Kind: TypeAlias = Literal["checkpoints", "sessions", "entries", "store"]

_NOUNS = {"checkpoints": "checkpoint session", "sessions": "session state", "entries": "entry"}


@dataclass(frozen=True, kw_only=True)
class Counts:
    """How many objects of each kind. An adapter's are counted by the records that it keeps.

    `checkpoint_sessions` is the number of sessions in `store.checkpoints`, and `sessions` the
    number of states in `store.sessions`.
    """

    checkpoint_sessions: int = 0
    checkpoints: int = 0
    sessions: int = 0
    entries: int = 0


@dataclass(frozen=True, kw_only=True)
class Problem:
    """One damaged object. `str(problem)` describes it in a line.

    `kind` is its collection, or "store". `space` says whose it is: "user", or an adapter's name
    as in `Stats.spaces`. `id` names the session or entry. Both are None where the damage hides
    them. `checkpoint_id` is set if one checkpoint is meant. `detail` is for people to read, and
    its wording may change.
    """

    kind: Kind
    space: str | None = None
    id: str | None = None
    detail: str
    checkpoint_id: str | None = None

    def __str__(self) -> str:
        if self.id is None:
            return self.detail
        place = "" if self.space == "user" else f" in {self.space}"
        checkpoint = "" if self.checkpoint_id is None else f", checkpoint {self.checkpoint_id!r}"
        return f"{_NOUNS[self.kind]} {self.id!r}{place}{checkpoint}: {self.detail}"


def problem_in(
    kind: Kind, name: bytes, cause: Exception | str, checkpoint_id: str | None = None
) -> Problem:
    detail = cause if isinstance(cause, str) else str(cause.args[0])
    space, id = unnamed_space(name), decode_id(name)
    return Problem(kind=kind, space=space, id=id, detail=detail, checkpoint_id=checkpoint_id)


@dataclass(frozen=True, kw_only=True)
class VerifyReport:
    """What `verify` found: the `problems`, and in `checked` the counts of what could be read.

    `unreachable_rows` were left by deleting an object that was too damaged to lead to them.
    They only take room, until a compaction.
    """

    problems: tuple[Problem, ...]
    checked: Counts
    unreachable_rows: int = 0

    @property
    def ok(self) -> bool:
        """Whether nothing is damaged."""
        return not self.problems


@dataclass(frozen=True, kw_only=True)
class SalvageReport:
    """What `salvage` did: `saved` counts what the new store holds, and `lost` names the damage."""

    saved: Counts
    lost: tuple[Problem, ...]

    @property
    def ok(self) -> bool:
        """Whether nothing was lost."""
        return not self.lost


@dataclass(frozen=True, kw_only=True)
class BackupReport:
    """What a backup holds, and the size of its data file."""

    saved: Counts
    file_bytes: int


@dataclass(frozen=True, kw_only=True)
class CompactReport:
    """The size of the data file before and after `compact`."""

    bytes_before: int
    bytes_after: int


@dataclass(frozen=True, kw_only=True)
class SessionSize:
    """One checkpoint session. `size` estimates the bytes of its history, before compression."""

    space: str
    id: str
    checkpoints: int
    size: int


@dataclass(frozen=True, kw_only=True)
class Latency:
    """How long recent commits took, in seconds, with their waits for the lock."""

    median: float
    p99: float
    max: float


@dataclass(frozen=True, kw_only=True)
class Stats:
    """What `Store.stats` returns.

    - `engine`: "lmdb", "memory" or "postgresql".
    - `counts`, `spaces`: the objects in all, and in each key space that is in use: "user",
      "langgraph", "langgraph-store", "openai-agents", "adk" or "bundles".
    - `live_bytes`, `file_bytes`: the room in use, and the room taken on disk.
    - `largest_sessions`: the ten largest checkpoint sessions, largest first.
    - `queue_depth`, `queued_bytes`: this `Store`'s writes that were not yet committed.
    - `commits`, `commit_latency`: this `Store`'s commits, but for retention's, and the latency
      of the last 1,024, or None before the first.
    - `readers`, `reader_lag`: reads that are open in any process, and the commits since the
      oldest began. Room freed since then is not reused until it ends.
    - `mirrors`: how far behind each bundle mirror is.
    - `replica`: how far behind the replica is, or None if the store has none.
    """

    engine: str
    counts: Counts
    spaces: dict[str, Counts]
    live_bytes: int
    file_bytes: int
    largest_sessions: tuple[SessionSize, ...]
    queue_depth: int
    queued_bytes: int
    commits: int
    commit_latency: Latency | None
    readers: int
    reader_lag: int
    mirrors: tuple[MirrorStatus, ...]
    replica: ReplicaStatus | None = None


publish("lmstore", BackupReport, CompactReport, SalvageReport, VerifyReport)
publish("lmstore", Counts, Latency, Problem, SessionSize, Stats)

"""What the maintenance calls return. `dataclasses.asdict` makes each ready for JSON."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, TypeAlias

from lmstore.codec.keys import Space, decode_id

if TYPE_CHECKING:
    from lmstore.bundles.mirrors import MirrorStatus

Kind: TypeAlias = Literal["checkpoints", "sessions", "entries", "store"]

_SPACE_NAMES = {
    Space.USER: "user",
    Space.LANGGRAPH_CHECKPOINTS: "langgraph",
    Space.LANGGRAPH_STORE: "langgraph_store",
    Space.OPENAI_AGENTS: "openai_agents",
    Space.ADK: "adk",
    Space.BUNDLES: "bundles",
}
_NOUNS = {"checkpoints": "checkpoint session", "sessions": "session state", "entries": "entry"}


def space_name(key: bytes) -> str:
    return _SPACE_NAMES.get(key[:1]) or f"space_{key[:1].hex()}"


@dataclass(frozen=True)
class Counts:
    """`sessions` counts the states in `store.sessions`."""

    checkpoint_sessions: int = 0
    checkpoints: int = 0
    sessions: int = 0
    entries: int = 0


@dataclass(frozen=True)
class Problem:
    """One damaged object. `space` and `id` are None where the damage hides them."""

    kind: Kind
    space: str | None
    id: str | None
    detail: str
    checkpoint_id: str | None = None

    def __str__(self) -> str:
        if self.id is None:
            return self.detail
        place = "" if self.space == "user" else f" in {self.space}"
        checkpoint = "" if self.checkpoint_id is None else f", checkpoint {self.checkpoint_id!r}"
        return f"{_NOUNS[self.kind]} {self.id!r}{place}{checkpoint}: {self.detail}"


def problem_in(
    kind: Kind, name: bytes | None, cause: Exception | str, checkpoint_id: str | None = None
) -> Problem:
    detail = cause if isinstance(cause, str) else str(cause.args[0])
    if name is None:
        return Problem(kind, None, None, detail)
    return Problem(kind, space_name(name), decode_id(name), detail, checkpoint_id)


@dataclass(frozen=True)
class VerifyReport:
    """`checked` counts what is sound. `unreachable_rows` only take room, until a compaction."""

    problems: tuple[Problem, ...]
    checked: Counts
    unreachable_rows: int = 0

    @property
    def ok(self) -> bool:
        return not self.problems


@dataclass(frozen=True)
class SalvageReport:
    saved: Counts
    lost: tuple[Problem, ...]

    @property
    def ok(self) -> bool:
        return not self.lost


@dataclass(frozen=True)
class BackupReport:
    saved: Counts
    file_bytes: int


@dataclass(frozen=True)
class CompactReport:
    bytes_before: int
    bytes_after: int


@dataclass(frozen=True)
class SessionSize:
    """`size` estimates the bytes of a checkpoint session's whole history, before compression."""

    space: str
    id: str
    checkpoints: int
    size: int


@dataclass(frozen=True)
class Latency:
    """In seconds."""

    median: float
    p99: float
    max: float


@dataclass(frozen=True)
class Stats:
    """docs/upkeep.md explains each field."""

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
    mirrors: list[MirrorStatus]

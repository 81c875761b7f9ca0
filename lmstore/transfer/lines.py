"""What the writer and the reader of an export share. docs/export.md has the format."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta

from lmstore.codec.diagnosis import MAX_DEPTH
from lmstore.codec.keys import Space
from lmstore.codec.times import EPOCH, time_of

FORMAT, VERSION = "lmstore-export", 1
SPACES = {
    "user": Space.USER,
    "langgraph": Space.LANGGRAPH_CHECKPOINTS,
    "langgraph-store": Space.LANGGRAPH_STORE,
    "openai-agents": Space.OPENAI_AGENTS,
    "adk": Space.ADK,
}
SPACE_NAMES = {space: name for name, space in SPACES.items()}
# A checkpoint's parts after its messages.
OTHER_PARTS = ("data", "summary", "metadata")

_MICROSECOND = timedelta(microseconds=1)


def show_time(microseconds: int) -> str:
    return time_of(microseconds).isoformat(timespec="microseconds")[:-6] + "Z"


def parse_time(text: str) -> int:
    moment = datetime.fromisoformat(text.replace("Z", "+00:00"))
    if moment.tzinfo is None or moment < EPOCH:
        raise ValueError(f"the time {text!r} has no offset from UTC, or is before 1970")
    return (moment - EPOCH) // _MICROSECOND


@contextmanager
def room_to_recurse() -> Iterator[None]:
    """One level of a value can be three of JSON, and each of those a few calls."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + 12 * MAX_DEPTH)
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)

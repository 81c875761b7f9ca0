"""How much room an engine's rows take, and who is holding on to old ones."""

from __future__ import annotations

from typing import NamedTuple


class Usage(NamedTuple):
    engine: str
    live_bytes: int
    file_bytes: int
    readers: int = 0  # Reads that are open now, in any process, but for the one that asks.
    reader_lag: int = 0  # Commits since the oldest of those began.

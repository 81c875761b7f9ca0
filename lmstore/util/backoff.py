"""Pauses between retries of something that other threads or processes contend for."""

from __future__ import annotations

import os
from collections.abc import Iterator

_FIRST_SECONDS, _LONGEST_SECONDS = 0.001, 0.05


def pauses() -> Iterator[float]:
    """Yield pauses in seconds, without end: an exponential backoff with full jitter."""
    bound = _FIRST_SECONDS
    while True:
        yield bound * os.urandom(1)[0] / 255  # `random` may be seeded alike in every worker.
        bound = min(2 * bound, _LONGEST_SECONDS)

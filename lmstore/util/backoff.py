"""Pauses between tries at something that others are trying too."""

from __future__ import annotations

import os
from collections.abc import Iterator

_FIRST_SECONDS, _LONGEST_SECONDS = 0.001, 0.05


def pauses() -> Iterator[float]:
    """Yield seconds without end: random, so that rivals part, and under a bound that doubles."""
    bound = _FIRST_SECONDS
    while True:
        yield bound * os.urandom(1)[0] / 255  # `random` may be seeded alike in every worker.
        bound = min(2 * bound, _LONGEST_SECONDS)

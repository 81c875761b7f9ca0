"""A view of a backend whose reads do not wait for its buffered writes."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from lmstore.backend import Backend
from lmstore.transaction import Snapshot

T = TypeVar("T")


class Committed(Backend):
    """A job of many reads would wait at each one, and fall behind a busy queue."""

    def __init__(self, backend: Backend) -> None:
        vars(self).update(vars(backend))

    def read(self, reading: Callable[[Snapshot], T], id: str | None = None) -> T:
        self.check_open()
        return self.engine.read(lambda rows: reading(Snapshot(rows)))

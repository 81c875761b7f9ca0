"""A dict of bounded length, for what an adapter remembers between its calls."""

from __future__ import annotations

from collections import OrderedDict
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


class BoundedCache(OrderedDict[K, V]):
    """Keeps the `size` values that were `put` last.

    Each dict operation is atomic, so threads share the cache without a lock.
    """

    def __init__(self, size: int) -> None:
        super().__init__()
        self._size = size

    def put(self, key: K, value: V) -> None:
        self.pop(key, None)
        self[key] = value
        if len(self) > self._size:
            self.popitem(last=False)

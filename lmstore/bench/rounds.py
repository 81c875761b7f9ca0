"""Timing one run of one contender, in a folder of its own."""

from __future__ import annotations

import gc
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from lmstore.util.platform import flush_file, sync_directory

T = TypeVar("T")


@dataclass
class Lap:
    """The timings of one contender in one round. `folder` starts empty and is removed after."""

    number: int
    folder: Path
    seconds: float = 0.0
    operations: float = 0.0
    disk_bytes: int = 0
    latencies: list[float] = field(default_factory=list)  # Of single writes, in seconds.
    stall: float | None = None  # The longest that an event loop was kept from its timers.

    @contextmanager
    def timed(self, operations: float = 1) -> Iterator[None]:
        """Count the block's time. Several blocks in one lap add up."""
        start = time.perf_counter()
        yield
        self.add(time.perf_counter() - start, operations)

    def each(self, writes: Iterable[T]) -> Iterator[T]:
        """Note how long the loop's body takes for each write. Tasks and threads may share a lap."""
        for write in writes:
            start = time.perf_counter()
            yield write
            self.latencies.append(time.perf_counter() - start)

    def add(self, seconds: float, operations: float = 1) -> None:
        """Count time that was measured elsewhere, such as in another process."""
        self.seconds += seconds
        self.operations += operations


Trial = Callable[[Lap], None]


def run_lap(trial: Trial, number: int, parent: Path) -> Lap:
    with scratch_folder(parent) as folder:
        lap = Lap(number, folder)
        gc.collect()
        trial(lap)
        lap.disk_bytes = disk_bytes(folder)
    return lap


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    try:
        with tempfile.TemporaryDirectory(prefix="lmstore-bench-", dir=parent) as name:
            yield Path(name)
    finally:
        # Otherwise the next contender's first flush pays for freeing these files.
        sync_directory(str(parent))


def disk_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def flush_seconds(folder: Path) -> float:
    """The median time to overwrite one page and flush it."""
    times = []
    with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
        for _ in range(25):
            page = os.urandom(4096)
            file.seek(0)
            start = time.perf_counter()
            file.write(page)
            flush_file(file.fileno(), is_data_only=True)
            times.append(time.perf_counter() - start)
    return statistics.median(times)

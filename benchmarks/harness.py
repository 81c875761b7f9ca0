"""The `bench` fixture: it runs rows and files their results."""

from __future__ import annotations

import gc
import shutil
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from pytest_benchmark.fixture import BenchmarkFixture

from benchmarks.report import Report
from benchmarks.results import Latency, Result, Target, at_most
from lmstore.bench.rounds import Lap, Trial, flush_seconds, run_lap
from lmstore.util.platform import sync_directory


class Row:
    def __init__(self, name: str, ours: Trial, *targets: Target | None) -> None:
        self.name, self.ours, self.targets = name, ours, targets


def copy_store(closed_store: Path, destination: Path) -> Path:
    """Copy a store, leaving no dirty page for a timed flush to write."""
    shutil.copytree(closed_store, destination, dirs_exist_ok=True)
    for path in [*destination.rglob("*"), destination]:
        sync_directory(str(path))  # It flushes a file just as well.
    return destination


def in_new_process(function: Callable[..., Any], *arguments: object) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


class OurClock:
    """pytest-benchmark's timer. It advances only by the timed blocks of a test's first row."""

    def __init__(self) -> None:
        self.seconds = 0.0

    def read(self) -> float:
        return self.seconds


@dataclass
class Bench:
    benchmark: BenchmarkFixture
    clock: OurClock
    report: Report
    topic: str
    scratch: Path
    rounds: int | None
    required_only: bool

    def compare(
        self, *rows: Row, peers: Mapping[str, Trial], rounds: int = 5, unit: str = "seconds"
    ) -> dict[str, list[Lap]]:
        """Time the rows and the peers in turn, and record every row beside every peer.

        Returns the laps of each, by name. A test may call this once.
        """
        named = {target.against for row in rows for target in row.targets if target}
        assert named <= peers.keys(), f"a target names no peer: {named - peers.keys()}"
        peers = {name: peers[name] for name in peers if name in named or not self.required_only}
        laps = self._race({row.name: row.ours for row in rows}, peers, self.rounds or rounds)
        times = {name: [lap.seconds / lap.operations for lap in laps[name]] for name in laps}
        peer_times = {name: times[name] for name in peers if name in times}
        latencies = {name: Latency.of(laps[name]) for name in laps}
        for row in rows:
            ours = times[row.name]
            self.record(row.name, ours, peer_times, *row.targets, unit=unit, latencies=latencies)
        return laps

    def compare_growth(
        self,
        row: str,
        trial: Callable[[int, Lap], None],
        sizes: tuple[int, int],
        noun: str,
        rounds: int = 15,
    ) -> None:
        """Time `trial` at a small size and a large one, which may cost 1.5 times as much."""
        small, large = sizes
        target = at_most(f"with {small:,} {noun}", 1.5)
        ours = Row(f"{row}, {large:,} {noun}", partial(trial, large), target)
        self.compare(ours, peers={target.against: partial(trial, small)}, rounds=rounds)

    def record(
        self,
        row: str,
        ours: float | Sequence[float],
        peers: Mapping[str, float | Sequence[float]],
        *targets: Target | None,
        unit: str = "bytes",
        latencies: Mapping[str, Latency | None] = {},
    ) -> None:
        """Record a cost that the test measured itself: one figure, or one for each round."""
        our_samples = list(ours) if isinstance(ours, Sequence) else [ours]
        for name, cost in peers.items():
            samples = list(cost) if isinstance(cost, Sequence) else [cost] * len(our_samples)
            its_target = next((each for each in targets if each and each.against == name), None)
            if its_target or not self.required_only:
                both = latencies.get(row), latencies.get(name)
                self.report.results.append(
                    Result(self.topic, row, name, unit, our_samples, samples, its_target, *both)
                )
        self.report.flush_seconds.append(flush_seconds(self.scratch))

    def _race(
        self, ours: Mapping[str, Trial], peers: Mapping[str, Trial], rounds: int
    ) -> dict[str, list[Lap]]:
        trials = {**ours, **peers}
        laps: dict[str, list[Lap]] = {name: [] for name in trials}
        first = laps[next(iter(ours))]

        def run_round() -> None:
            number = len(first)
            # Every other round runs backwards, so that no contender always follows the same one.
            for name in list(laps)[:: -1 if number % 2 else 1]:
                try:
                    laps[name].append(run_lap(trials[name], number, self.scratch))
                except ModuleNotFoundError as error:
                    if name in ours:
                        raise
                    self.report.missing_modules.add(str(error.name))
                    del laps[name]
            self.clock.seconds += first[-1].seconds / first[-1].operations

        # The collector still runs, but does not charge a contender for pytest's own objects.
        gc.freeze()
        try:
            self.benchmark.pedantic(run_round, rounds=rounds)
        finally:
            gc.unfreeze()
        return laps

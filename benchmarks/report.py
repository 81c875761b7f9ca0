"""The results of a run, for the terminal and as JSON."""

from __future__ import annotations

import json
import os
import platform
import sqlite3
import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timezone
from importlib import metadata
from pathlib import Path

from benchmarks.results import Result, figure, quantity

_PACKAGES = (
    *("lmstore", "lmdb", "msgpack", "cffi", "zstandard", "psycopg", "openai-agents", "google-adk"),
    *("langgraph", *(f"langgraph-checkpoint-{saver}" for saver in ("sqlite", "lmdb", "postgres"))),
    *("pydantic-ai-slim", "pydantic-ai-harness", "strands-agents", "agent-framework-core"),
    *("aiosqlite", "diskcache", "rocksdict", "google-crc32c", "detect-secrets"),
)


@dataclass
class Report:
    source: str
    results: list[Result] = field(default_factory=list)
    flush_seconds: list[float] = field(default_factory=list)
    missing_modules: set[str] = field(default_factory=set)

    def lines(self) -> Iterator[str]:
        yield from _aligned(_ratio_rows(self.results), "<><>><<<<")
        if any(result.our_latency for result in self.results):
            yield ""
            yield from _aligned(_latency_rows(self.results), "<<>>>>")

        verdicts = [result.verdict for result in self.results if result.verdict]
        met = len(verdicts) - verdicts.count("missed")
        lost = sum(result.lost for result in self.results)
        yield ""
        yield f"Required met: {met} of {len(verdicts)}. Lost to a peer: {lost}."
        yield "Times are per operation. A ratio is the median of the rounds' own ratios."
        yield f"Messages: {self.source}."
        typical, least, most = (
            quantity(pick(self.flush_seconds), "seconds") for pick in (statistics.median, min, max)
        )
        yield f"One flush of this disk: {typical} (from {least} to {most} during the run)."
        if self.missing_modules:
            yield f"Not installed, so left out: {', '.join(sorted(self.missing_modules))}."

    def save(self, path: Path) -> None:
        installed = {package.name: package.version for package in metadata.distributions()}
        document = {
            "created_at": datetime.now(timezone.utc).isoformat(timespec="seconds"),
            "machine": {
                "platform": platform.platform(),
                "cores": os.cpu_count(),
                "flush_seconds": statistics.median(self.flush_seconds),
            },
            "versions": {
                "python": platform.python_version(),
                "sqlite": sqlite3.sqlite_version,
                **{name: installed[name] for name in _PACKAGES if name in installed},
            },
            "messages": self.source,
            "not_installed": sorted(self.missing_modules),
            "results": [result.as_json() for result in self.results],
        }
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(document, indent=2) + "\n", encoding="utf-8")


def _ratio_rows(results: Sequence[Result]) -> Iterator[list[str]]:
    yield ["row", "ours", "peer", "", "ratio", "", "Required", "Aim", ""]
    previous_row = None
    for result in results:
        marks = filter(None, [result.verdict, "lost" if result.lost else None])
        yield [
            *(["", ""] if result.row == previous_row else [result.row, result.our_cost]),
            result.peer,
            result.peer_cost,
            figure(result.ratio),
            result.ratio_of,
            *(result.target.bounds() if result.target else ["", ""]),
            ", ".join(marks).replace("missed", "MISSED"),
        ]
        previous_row = result.row


def _latency_rows(results: Sequence[Result]) -> Iterator[list[str]]:
    """lmstore and the row's first peer. The JSON has the others."""
    yield ["row", "", "p50", "p99", "worst", "loop's stall"]
    for result in first_of_each_row(result for result in results if result.our_latency):
        sides = (result.row, "ours", result.our_latency), ("", result.peer, result.peer_latency)
        for row, name, latency in sides:
            stall = "" if latency.stall is None else quantity(latency.stall, "seconds")
            yield [row, name, *latency.cells(), stall]


def first_of_each_row(results: Iterable[Result]) -> list[Result]:
    first: dict[str, Result] = {}
    for result in results:
        first.setdefault(result.row, result)
    return list(first.values())


def _aligned(rows: Iterable[list[str]], sides: str) -> Iterator[str]:
    table = list(rows)
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for cells in table:
        columns = zip(cells, sides, widths, strict=True)
        yield "  ".join(f"{cell:{side}{width}}" for cell, side, width in columns).rstrip()

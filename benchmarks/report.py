"""Rows of results, as one table and as JSON."""

from __future__ import annotations

import json
import os
import platform
import sqlite3
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from datetime import datetime, timezone
from importlib import metadata
from pathlib import Path
from typing import Any

_PACKAGE_PREFIXES = (
    *("lmstore", "lmdb", "msgpack", "cffi", "zstandard", "psycopg"),
    *("aiosqlite", "diskcache", "rocksdict", "langgraph", "openai-agents", "google-adk"),
)
_SCALES = {
    "seconds": ((1.0, "s"), (1e-3, "ms"), (1e-6, "us")),
    "bytes": ((2**30, "GiB"), (2**20, "MiB"), (2**10, "KiB"), (1, "B")),
}


@dataclass(frozen=True)
class Target:
    """A bound on the ratio to the peer named `against`. See `at_least` and `at_most`."""

    against: str
    required: float
    aim: float | None
    is_ceiling: bool

    def reaches(self, ratio: float, bound: float) -> bool:
        return ratio <= bound if self.is_ceiling else ratio >= bound


def at_least(against: str, required: float, aim: float | None = None) -> Target:
    """The peer's cost divided by ours is to reach `required`."""
    return Target(against, required, aim, is_ceiling=False)


def at_most(against: str, required: float, aim: float | None = None) -> Target:
    """Our cost divided by a yardstick's is to stay within `required`."""
    return Target(against, required, aim, is_ceiling=True)


@dataclass(frozen=True)
class Result:
    """One row beside one peer. The samples are costs, one for each round: less is better."""

    row: str
    peer: str
    unit: str
    our_samples: Sequence[float]
    peer_samples: Sequence[float]
    target: Target | None

    @property
    def is_ceiling(self) -> bool:
        return self.target is not None and self.target.is_ceiling

    @property
    def ratio(self) -> float:
        """The median of each round's own ratio, which cancels the disk's drift between rounds."""
        pairs = zip(self.our_samples, self.peer_samples, strict=True)
        return statistics.median(a / b if self.is_ceiling else b / a for a, b in pairs)

    @property
    def ratio_of(self) -> str:
        return "ours/peer" if self.is_ceiling else "peer/ours"

    @property
    def lost(self) -> bool:
        """A yardstick under a ceiling is no rival, so it is never lost to."""
        return not self.is_ceiling and self.ratio < 1

    @property
    def verdict(self) -> str | None:
        if self.target is None:
            return None
        if self.target.aim is not None and self.target.reaches(self.ratio, self.target.aim):
            return "met aim"
        return "met" if self.target.reaches(self.ratio, self.target.required) else "missed"

    def cells(self) -> list[str]:
        sign = "<=" if self.is_ceiling else ">="
        bounds = (self.target.required, self.target.aim) if self.target else (None, None)
        marks = filter(None, [self.verdict, "lost" if self.lost else None])
        return [
            self.row,
            _quantity(statistics.median(self.our_samples), self.unit),
            self.peer,
            _quantity(statistics.median(self.peer_samples), self.unit),
            _figure(self.ratio),
            self.ratio_of,
            *("" if bound is None else f"{sign} {bound:g}" for bound in bounds),
            ", ".join(marks).replace("missed", "MISSED"),
        ]

    def as_json(self) -> dict[str, Any]:
        return {
            **asdict(self),
            "our_median": statistics.median(self.our_samples),
            "peer_median": statistics.median(self.peer_samples),
            "ratio": self.ratio,
            "ratio_of": self.ratio_of,
            "verdict": self.verdict,
            "lost": self.lost,
        }


@dataclass
class Report:
    source: str
    results: list[Result] = field(default_factory=list)
    flush_seconds: list[float] = field(default_factory=list)
    missing_modules: set[str] = field(default_factory=set)

    def lines(self) -> Iterator[str]:
        table = [["row", "ours", "peer", "", "ratio", "", "Required", "Aim", ""]]
        previous_row = None
        for result in self.results:
            cells = result.cells()
            table.append(["", "", *cells[2:]] if result.row == previous_row else cells)
            previous_row = result.row
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        for cells in table:
            columns = zip(cells, "<><>><<<<", widths, strict=True)
            yield "  ".join(f"{cell:{side}{width}}" for cell, side, width in columns).rstrip()

        verdicts = [result.verdict for result in self.results if result.verdict]
        met = len(verdicts) - verdicts.count("missed")
        lost = sum(result.lost for result in self.results)
        yield ""
        yield f"Required met: {met} of {len(verdicts)}. Lost to a peer: {lost}."
        yield "Times are per operation. A ratio is the median of the rounds' own ratios."
        yield f"Messages: {self.source}."
        typical, least, most = (
            _quantity(pick(self.flush_seconds), "seconds") for pick in (statistics.median, min, max)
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
                **{n: v for n, v in sorted(installed.items()) if n.startswith(_PACKAGE_PREFIXES)},
            },
            "messages": self.source,
            "not_installed": sorted(self.missing_modules),
            "results": [result.as_json() for result in self.results],
        }
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(document, indent=2) + "\n", encoding="utf-8")


def _quantity(value: float, unit: str) -> str:
    scales = _SCALES.get(unit, ((1, unit),))
    size, name = next((scale for scale in scales if value >= scale[0]), scales[-1])
    return f"{_figure(value / size)} {name}"


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"

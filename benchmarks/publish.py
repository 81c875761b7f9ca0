"""Write the tables of docs/benchmarks.md, and docs/benchmarks.svg, from saved results.

A run may be made in parts. Where two files have the same row and peer, the later file counts.
"""

from __future__ import annotations

import argparse
import json
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks import chart
from benchmarks.results import Result, quantity
from benchmarks.tables import fill, make_tables

ROOT = Path(__file__).parent.parent


def merge(runs: Sequence[dict[str, Any]]) -> list[Result]:
    if len(sources := {run["messages"] for run in runs}) > 1:
        raise ValueError(f"the runs used different messages: {'; '.join(sorted(sources))}")
    rows: dict[str, dict[str, Result]] = {}
    for run in runs:
        for result in map(Result.from_json, run["results"]):
            rows.setdefault(result.row, {})[result.peer] = result
    return [result for by_peer in rows.values() for result in by_peer.values()]


def describe(runs: Sequence[dict[str, Any]]) -> str:
    flush = statistics.median(run["machine"]["flush_seconds"] for run in runs)
    versions = ", ".join(f"{name} {version}" for name, version in runs[-1]["versions"].items())
    return f"**One flush of its disk takes {quantity(flush, 'seconds')}.** Versions: {versions}."


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.publish", description=__doc__)
    parser.add_argument(
        "files", nargs="*", type=Path, default=[ROOT / "build/benchmarks.json"], metavar="JSON"
    )
    parser.add_argument("--page", type=Path, default=ROOT / "docs/benchmarks.md")
    options = parser.parse_args(arguments)
    try:
        runs = [json.loads(path.read_bytes()) for path in options.files]
        results = merge(runs)
        tables = {"machine": describe(runs), **make_tables(results)}
        page = fill(options.page.read_text("utf-8"), tables)
    except KeyError as error:
        parser.error(f"expected the JSON that the benchmarks save, but a file has no {error}")
    except (OSError, ValueError) as error:
        parser.error(str(error))
    options.page.write_text(page, "utf-8")
    unchanged = [name for name in tables if not tables[name]]
    if bars := chart.bars_of(results):
        chart.draw(bars, options.page.with_suffix(".svg"))
    else:
        unchanged.append("the chart")
    if unchanged:
        print(f"Not measured, so left as they were: {', '.join(unchanged)}.")


if __name__ == "__main__":
    main()

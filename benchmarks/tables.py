"""The tables of docs/benchmarks.md. Each stands between `<!-- name -->` and `<!-- end -->`."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence

from benchmarks.report import first_of_each_row
from benchmarks.results import Result, figure, quantity

Results = Sequence[Result]

_MARKED = re.compile(r"^<!-- (?!end )([\w ]+) -->\n.*?^<!-- end -->$", re.MULTILINE | re.DOTALL)
_WRITES = "checkpoints", "swarm"


def _markdown(header: Sequence[str], sides: str, rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in rows]
    rule = "".join("|--:" if side == ">" else "|---" for side in sides)
    return "\n".join([f"| {' | '.join(header)} |", f"{rule}|", *lines]) if lines else ""


def _ratio(result: Result) -> str:
    return f"**{figure(result.ratio)}**" if result.lost else figure(result.ratio)


def _bounds(result: Result) -> list[str]:
    bounds = result.target.bounds() if result.target else ["", ""]
    if result.verdict == "missed":
        bounds[0] += ", **missed**"
    elif result.verdict == "met aim":
        bounds[1] += ", met"
    return bounds


def ratios(results: Results) -> str:
    """A line for each row and peer. A column of bounds is left out if no row has one."""
    rows, previous = [], None
    for result in results:
        ours = ["", ""] if result.row == previous else [result.row, result.our_cost]
        rows.append([*ours, result.peer, result.peer_cost, _ratio(result), *_bounds(result)])
        previous = result.row
    header = ["Row", "lmstore", "Against", "Its figure", "Ratio", "Required", "Aim"]
    width = len(header) - sum(not any(row[column] for row in rows) for column in (-2, -1))
    return _markdown(header[:width], "<><>>>>"[:width], (row[:width] for row in rows))


def _grid(
    results: Results, cell: Callable[[Result], str], ours: Callable[[Result], str] | None = None
) -> str:
    """A line for each row, and a column for each peer."""
    peers = list(dict.fromkeys(result.peer for result in results))
    cells = {(result.row, result.peer): cell(result) for result in results}
    rows = (
        [
            first.row,
            *([ours(first)] if ours else []),
            *(cells.get((first.row, p), "") for p in peers),
        ]
        for first in first_of_each_row(results)
    )
    header = ["Row", *(["lmstore"] if ours else []), *peers]
    return _markdown(header, "<".ljust(len(header), ">"), rows)


def every_peer(results: Results) -> str:
    """A rival whose ratio has a target is in that table instead."""
    rivals = [result for result in results if not result.is_ceiling]
    untargeted = {result.peer for result in rivals if not result.target}
    shown = [result for result in rivals if result.peer in untargeted]
    return _grid(shown, lambda result: "above" if result.target else _ratio(result))


def latencies(results: Results) -> str:
    rows = (
        [result.row, *result.our_latency.cells(), result.peer, *result.peer_latency.cells()]
        for result in first_of_each_row(result for result in results if result.our_latency)
    )
    spread = ["p50", "p99", "Worst"]
    return _markdown(["Row", *spread, "Against", *spread], "<>>><>>>", rows)


def stalls(results: Results) -> str:
    return _grid(
        [r for r in results if r.our_latency and r.our_latency.stall is not None],
        lambda result: quantity(result.peer_latency.stall, "seconds"),
        ours=lambda result: quantity(result.our_latency.stall, "seconds"),
    )


def make_tables(results: Results) -> dict[str, str]:
    """By name. The tables of redaction and of the server's costs are not generated."""

    def of(*topics: str, growth: bool = False) -> list[Result]:
        return [
            result
            for topic in topics
            for result in results
            if result.topic == topic
            and growth == (result.is_ceiling and result.peer.startswith("with "))
        ]

    return {
        "agents": ratios(of("agent")),
        "sharing": ratios(
            of("sharing", "values", "cliffs") + of("sharing", "values", "cliffs", growth=True)
        ),
        "serving": ratios(of("finding", "following") + of("finding", "following", growth=True)),
        "search": ratios(of("search")),
        "viewer": ratios(of("viewer")),
        "deploying": ratios(of("encryption", "replication")),
        "slow disk": ratios(of("slow_disk")),
        "checkpoints": ratios([result for result in of(*_WRITES) if result.target]),
        "every peer": every_peer(of(*_WRITES)),
        "busy": ratios(of("busy")),
        "latency": latencies(
            of(
                *_WRITES,
                "busy",
                "agent",
                "graph",
                "session_backends",
                "sessions",
                "bundles",
                "postgres",
            )
        ),
        "stalls": stalls(of("swarm", "busy")),
        "frameworks": ratios(of("graph", "session_backends")),
        "more frameworks": ratios(of("frameworks")),
        "entries": ratios(of("entries", "command", "sessions")),
        "growth": ratios(of("growth", "entries", "sessions", growth=True)),
        "footprint": ratios(of("footprint", "transfer")),
        "removal": ratios(of("upkeep")),
        "bundles": ratios(of("bundles")),
        "postgres": ratios([result for result in of("postgres") if "a step" not in result.row]),
        "kernels": _grid(of("kernels"), lambda r: r.peer_cost, ours=lambda r: r.our_cost),
    }


def fill(page: str, tables: dict[str, str]) -> str:
    """Put each table between its markers. Where a table is empty, the page keeps what it has."""
    if unmatched := tables.keys() ^ set(_MARKED.findall(page)):
        raise ValueError(
            f"the page's markers and the tables differ: {', '.join(sorted(unmatched))}"
        )

    def replace(marked: re.Match[str]) -> str:
        name = marked[1]
        return f"<!-- {name} -->\n\n{tables[name]}\n\n<!-- end -->" if tables[name] else marked[0]

    return _MARKED.sub(replace, page)

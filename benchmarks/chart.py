"""The chart of docs/benchmarks.md: a few rows won and lost, each as a ratio of times."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from benchmarks.results import Result

# A row, its peer, and what a reader of the chart would call the work.
BARS = [
    ("agent, a turn", "SqliteSaver", "A turn of LangChain's stock agent"),
    ("long, buffered append", "SqliteSaver", "Buffered append, flushed later"),
    ("long, durable put", "SqliteSaver", "Durable checkpoint, 1,000 messages"),
    ("swarm, 64 tasks", "AsyncSqliteSaver", "64 agents checkpointing at once"),
    ("graph, a step", "SqliteSaver", "A LangGraph step, in a run of 500"),
    ("listing, a page of 100", "SQLite, indexed range", "A page of a million entries"),
    ("short, durable put", "SqliteSaver", "Durable checkpoint, short runs"),
    ("long, durable append", "SQLite, row per message", "A lone durable append"),
    ("long, first get after puts", "SqliteSaver", "Resuming 1,000 messages"),
]
# Middle tones on no background, so that one file serves light pages and dark.
INK, WON, LOST = "#757d87", "#2f81d6", "#d1651f"


def bars_of(results: Sequence[Result]) -> list[tuple[str, Result]]:
    """Best first. Empty unless all were measured, since a part could hide the rows lost."""
    found = {(result.row, result.peer): result for result in results}
    if any((row, peer) not in found for row, peer, _ in BARS):
        return []
    bars = [(label, found[row, peer]) for row, peer, label in BARS]
    return sorted(bars, key=lambda bar: -bar[1].ratio)


def draw(bars: Sequence[tuple[str, Result]], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    ratios = [result.ratio for _, result in bars]
    chart = Figure(figsize=(8, 0.5 * len(bars) + 0.5))
    axes = chart.add_axes((0.45, 0.1, 0.54, 0.89), xscale="log", frameon=False)
    axes.set(xlim=(min(*ratios, 1) / 1.2, max(*ratios, 1) * 11), ylim=(len(bars) - 0.5, -0.5))
    axes.set_yticks([])
    axes.minorticks_off()
    axes.set_xticks([1, 10, 100], ["as fast", "10×", "100×, log scale"], color=INK)
    axes.tick_params(color=INK)
    axes.axvline(1, color=INK, linewidth=1)
    for line, (label, result) in enumerate(bars):
        times = max(result.ratio, 1 / result.ratio)
        colour, word = (LOST, "slow") if result.lost else (WON, "fast")
        axes.barh(line, result.ratio - 1, height=0.6, left=1, color=colour)
        verdict = f"{times:.{0 if times >= 10 else 1}f}× as {word}"
        axes.text(
            max(result.ratio, 1) * 1.12, line, verdict, color=colour, weight="bold", va="center"
        )
        margin = {"transform": axes.get_yaxis_transform(), "color": INK, "ha": "right"}
        axes.text(-0.02, line - 0.04, label, weight="bold", **margin)
        against = f"{result.our_cost} vs {result.peer_cost} for {result.peer}"
        axes.text(-0.02, line + 0.32, against, size=9.5, **margin)
    # No date and no random ids, so that the same figures give the same file.
    with matplotlib.rc_context({"svg.hashsalt": "lmstore"}):
        chart.savefig(path, transparent=True, metadata={"Date": None, "Creator": None})

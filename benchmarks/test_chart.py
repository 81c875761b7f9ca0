"""Drawing needs matplotlib, which comes with the peers, so it is checked here and not in tests/."""

from __future__ import annotations

from pathlib import Path

from benchmarks import chart
from benchmarks.results import Result


def test_the_chart_shows_wins_and_losses(tmp_path: Path) -> None:
    won, lost = (Result("", "row", "peer", "seconds", [2], [cost]) for cost in (60, 1))

    chart.draw([("Won", won), ("Lost", lost)], tmp_path / "chart.svg")

    drawn = (tmp_path / "chart.svg").read_text("utf-8")
    assert "30× as fast" in drawn and "2.0× as slow" in drawn

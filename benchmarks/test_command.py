"""The `lmstore` command as a user meets it: from starting the process to its end."""

from __future__ import annotations

import subprocess
import sys
import time
from pathlib import Path

import lmstore
from benchmarks.harness import Bench
from benchmarks.listers import PREFIXES, fill
from benchmarks.results import at_most


def test_first_page_of_ls(bench: Bench, folder: Path) -> None:
    with lmstore.open(folder) as store:
        fill(store, 1_000_000)
        first_page = store.entries.list(PREFIXES[0], limit=50)
    seconds = []
    for _ in range(bench.rounds or 9):
        start = time.perf_counter()
        done = subprocess.run(
            [sys.executable, "-m", "lmstore", "ls", folder], capture_output=True, check=True
        )
        seconds.append(time.perf_counter() - start)
        assert [line.split("\t")[0] for line in done.stdout.decode().splitlines()] == first_page
    target = at_most("half a second", 1)
    row = "lmstore ls, first page of 1,000,000 entries"
    bench.record(row, seconds, {target.against: 0.5}, target, unit="seconds")

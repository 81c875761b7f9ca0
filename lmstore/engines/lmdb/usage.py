"""A directory's `Usage`, from LMDB's own counts."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

from lmstore.engines.lmdb.directory import DATA_FILE, JOURNAL_FILE
from lmstore.engines.lmdb.overlay import OverlayReader
from lmstore.engines.usage import Usage


def used_bytes(tables: Iterable[dict[str, int]]) -> int:
    kinds = "branch_pages", "leaf_pages", "overflow_pages"
    return sum(stat[kind] * stat["psize"] for stat in tables for kind in kinds)


def measure(env: Any, rows: Any) -> Usage:
    """`rows` is a read that is open on `env`. The journal counts as a part of the store."""
    journal = rows.journal.end if isinstance(rows, OverlayReader) else 0
    rows = rows.base if journal else rows
    files = [os.path.join(env.path(), name) for name in (DATA_FILE, JOURNAL_FILE)]
    # Under a heading, each slot is a process, a thread and the commit that it reads, or "-".
    slots = [line.split()[-1] for line in env.readers().splitlines()[1:]]
    commits = [int(slot) for slot in slots if slot.isdigit()]
    if rows.txn.id() in commits:  # Files that cannot be written have no table of readers.
        commits.remove(rows.txn.id())
    return Usage(
        "lmdb",
        live_bytes=used_bytes([env.stat(), *map(rows.txn.stat, rows.databases.values())]) + journal,
        file_bytes=sum(map(os.path.getsize, filter(os.path.exists, files))),
        readers=len(commits),
        reader_lag=env.info()["last_txnid"] - min(commits) if commits else 0,
    )

"""Laps, which the `bench` command shares, and preparing a store for one."""

from __future__ import annotations

import shutil
from pathlib import Path

from lmstore.engines.disk.directory import sync_directory
from lmstore.measuring.rounds import Lap, Trial, disk_bytes, flush_seconds, run_lap, scratch_folder

__all__ = [
    "Lap",
    "Trial",
    "copy_store",
    "disk_bytes",
    "flush_seconds",
    "run_lap",
    "scratch_folder",
]


def copy_store(closed_store: Path, destination: Path) -> Path:
    """Copy a store, leaving no dirty page for a timed flush to write."""
    shutil.copytree(closed_store, destination, dirs_exist_ok=True)
    for path in [*destination.rglob("*"), destination]:
        sync_directory(str(path))  # It flushes a file just as well.
    return destination

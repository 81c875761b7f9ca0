"""Laps, which the `bench` command shares, and preparing a store for one."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from lmstore.measuring.rounds import Lap, Trial, disk_bytes, flush_seconds, run_lap, scratch_folder

__all__ = [
    "Lap",
    "Trial",
    "copy_store",
    "disk_bytes",
    "flush_path",
    "flush_seconds",
    "run_lap",
    "scratch_folder",
]


def copy_store(closed_store: Path, destination: Path) -> Path:
    """Copy a store, leaving no dirty page for a timed flush to write."""
    shutil.copytree(closed_store, destination, dirs_exist_ok=True)
    for path in [*destination.rglob("*"), destination]:
        flush_path(path)
    return destination


def flush_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)

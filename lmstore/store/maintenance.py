"""Calls into `maintenance`, and gives it what the registry knows of each key space."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import replace

from lmstore.codec.keys import unnamed_space
from lmstore.engines import open_engine
from lmstore.engines.base import Engine
from lmstore.engines.encryption import checked_key
from lmstore.errors import WrongKeyError
from lmstore.maintenance import compaction, rebuild, verification
from lmstore.maintenance.reports import (
    BackupReport,
    CompactReport,
    Problem,
    SalvageReport,
    VerifyReport,
)
from lmstore.store.kinds import SPACE_NAMES, indexers


def _with_space_names(problems: Iterable[Problem]) -> tuple[Problem, ...]:
    """Name each problem's key space, which `lmstore.maintenance` knows only by its byte."""
    names = {unnamed_space(space): name for space, name in SPACE_NAMES.items()}
    return tuple(replace(it, space=names.get(it.space or "", it.space)) for it in problems)


def verify(location: str | os.PathLike[str], *, key: bytes | str | None = None) -> VerifyReport:
    """Check the store in a directory or at a URL, as `Store.verify` does.

    It may be in use, or too damaged to open. Nothing is changed.
    """
    report = verification.verify(location, indexers(), checked_key(key))
    return replace(report, problems=_with_space_names(report.problems))


def verify_engine(engine: Engine) -> VerifyReport:
    report = verification.verify_engine(engine, indexers())
    return replace(report, problems=_with_space_names(report.problems))


def backup(engine: Engine, destination: str | os.PathLike[str]) -> BackupReport:
    return rebuild.backup(engine, destination, indexers())


def compact(location: str | os.PathLike[str], *, key: bytes | str | None = None) -> CompactReport:
    """Rewrite the store in a directory without its free pages and deleted content.

    Other processes carry on meanwhile. It needs room for the new file beside the old one, and may
    be killed at any point.
    """
    return compaction.compact(location, indexers(), checked_key(key))


def compact_engine(engine: Engine) -> CompactReport:
    if engine.directory is None:
        raise compaction.no_file_error(is_remote=engine.is_remote)
    return compaction.compact(engine.directory, indexers(), engine.cipher)


def upgrade(location: str | os.PathLike[str]) -> None:
    """Take a store to the newest format, which older versions of lmstore cannot open.

    It is atomic, and quick at any size. Running it again does nothing. A directory must not be
    open elsewhere, or this raises `ConflictError`; `open` upgrades it too, when it can.
    """
    # A store that needs a key has the newest format already.
    with (
        suppress(WrongKeyError),
        closing(open_engine(location, create=False, max_size=None)) as engine,
    ):
        engine.upgrade()


def salvage(
    source: str | os.PathLike[str],
    destination: str | os.PathLike[str],
    *,
    key: bytes | str | None = None,
) -> SalvageReport:
    """Copy all that is readable into a new store, and report what was lost.

    The source is never changed. It may be in use, or too damaged to open.

        for problem in lmstore.salvage("agent.lmstore", "rescued.lmstore").lost:
            print(problem)
    """
    report = rebuild.salvage(source, destination, indexers(), checked_key(key))
    return replace(report, lost=_with_space_names(report.lost))

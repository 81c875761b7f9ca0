"""The package's logger. `logging` is slow to import, so that waits until there is news."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from logging import Logger


def logger() -> Logger:
    import logging

    return logging.getLogger("lmstore")

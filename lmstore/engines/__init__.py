"""Named ordered tables with transactions. Only this package imports a database library."""

from __future__ import annotations

import os

from lmstore.engines.base import Engine
from lmstore.engines.disk.engine import DiskEngine
from lmstore.engines.memory import MemoryEngine
from lmstore.errors import InvalidArgumentError, NotFoundError

MEMORY = ":memory:"


def is_url(location: object) -> bool:
    return isinstance(location, str) and "://" in location


def shown(location: str | os.PathLike[str]) -> str:
    """Return a location as messages name it, which is without any password."""
    text = os.fsdecode(location)
    if not is_url(text):
        return text
    from lmstore.engines.postgres.url import shown_url

    return shown_url(text)


def open_engine(location: str | os.PathLike[str], *, create: bool, max_size: int | None) -> Engine:
    if location == MEMORY:
        if not create:
            raise NotFoundError("a :memory: store does not exist until it is created")
        return MemoryEngine(max_size)
    if not isinstance(location, str | os.PathLike):
        raise InvalidArgumentError(f"location must be a str or path, not {type(location).__name__}")
    path = os.fsdecode(location)
    if not path or "\0" in path:
        raise InvalidArgumentError(f"location must name a directory, not {path!r}")
    if "://" in path:
        # Only the scheme is shown, since a URL may hold a password.
        raise InvalidArgumentError(f"no engine serves {path.partition('://')[0]}:// locations")
    return DiskEngine(path, create=create, max_size=max_size)

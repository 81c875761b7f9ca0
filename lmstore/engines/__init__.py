"""Named ordered tables with transactions. Only this package imports a database library."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial

from lmstore.engines.base import Engine
from lmstore.engines.encryption import Key, encrypted
from lmstore.engines.lmdb.engine import LmdbEngine
from lmstore.engines.paths import expand_home
from lmstore.errors import EngineError, InvalidArgumentError, NotFoundError

MEMORY = ":memory:"
SERVER_SCHEMES = ("postgresql", "postgres")

_MANGLED_URLS = tuple(f"{scheme}:/" for scheme in SERVER_SCHEMES)


def is_url(location: object) -> bool:
    return isinstance(location, str) and "://" in location


def _is_meant_for_a_server(path: str) -> bool:
    """Detect a URL mangled by `Path`, or libpq keywords. Either may hold a password."""
    words = " " + path
    return path.startswith(_MANGLED_URLS) or " dbname=" in words or " password=" in words


def shown(location: str | os.PathLike[str]) -> str:
    """Return a location as messages name it, which is without any password."""
    text = os.fsdecode(location)
    if not is_url(text):
        return "(not a valid URL)" if _is_meant_for_a_server(text) else text
    from lmstore.engines.postgres.url import shown_url

    return shown_url(text)


def open_engine(
    location: str | os.PathLike[str],
    *,
    create: bool,
    max_size: int | None,
    will_write: bool = False,
    key: Key = None,
    lock_timeout: float | None = None,
) -> Engine:
    """Only if it `will_write` may an engine change the store's files as it opens and closes."""
    return encrypted(_open_plain(location, create, max_size, will_write, key, lock_timeout))


def _open_plain(
    location: str | os.PathLike[str],
    create: bool,
    max_size: int | None,
    will_write: bool,
    key: Key,
    lock_timeout: float | None,
) -> Engine:
    if location == MEMORY:
        if not create:
            raise NotFoundError("a :memory: store does not exist until it is created")
        from lmstore.engines.memory import MemoryEngine

        return MemoryEngine(max_size, key)
    if not isinstance(location, str | os.PathLike):
        raise InvalidArgumentError(f"location must be a str or path, not {type(location).__name__}")
    path = os.fsdecode(location)
    if is_url(path):
        return _open_server(
            path, create=create, max_size=max_size, key=key, lock_timeout=lock_timeout
        )
    if _is_meant_for_a_server(path):
        raise InvalidArgumentError("a server is named by a str that starts with postgresql://")
    if not path or "\0" in path:
        raise InvalidArgumentError(f"location must name a directory, not {path!r}")
    engine_class: Callable[..., Engine] = LmdbEngine
    if lock_timeout is not None:
        from lmstore.engines.lmdb.lock_timeout import TimedEngine

        engine_class = partial(TimedEngine, lock_timeout)
    return engine_class(
        expand_home(path),
        create=create,
        max_size=max_size,
        will_write=create or will_write,
        key=key,
    )


def _open_server(
    text: str, *, create: bool, max_size: int | None, key: Key, lock_timeout: float | None
) -> Engine:
    from lmstore.engines.postgres.url import parse_url

    if text.partition("://")[0] not in SERVER_SCHEMES:
        raise InvalidArgumentError(
            f"no engine serves {shown(text)}: a URL must start with postgresql://"
        )
    url = parse_url(text)
    if max_size is not None:
        raise InvalidArgumentError("max_size does not apply to a store on PostgreSQL")
    try:
        from lmstore.engines.postgres.engine import PostgresEngine
    except ImportError as error:
        raise EngineError(
            f"a postgresql:// URL needs the extra lmstore[postgres]: {error}"
        ) from error
    return PostgresEngine(url, create=create, key=key, lock_timeout=lock_timeout)

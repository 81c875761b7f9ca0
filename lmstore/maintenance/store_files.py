"""Finds a store's directory without opening the store, and describes damage to its pages."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from lmstore.codec.keys import decode_id
from lmstore.engines import MEMORY, is_url, shown
from lmstore.engines.base import Table
from lmstore.engines.encryption import Key, unlock
from lmstore.engines.lmdb.directory import DATA_FILE, read_wrapped_key
from lmstore.engines.lmdb.failures import translate
from lmstore.engines.lmdb.pages.survey import JOURNAL, Damage
from lmstore.engines.paths import expand_home
from lmstore.errors import InvalidArgumentError, LMStoreError, NotFoundError
from lmstore.maintenance.reports import Kind, Problem

if TYPE_CHECKING:
    from lmstore.codec.cipher import Cipher

_KEYED_BY_ID: dict[str, Kind] = {
    Table.CHECKPOINT_SESSIONS: "checkpoints",
    Table.SESSIONS: "sessions",
    Table.ENTRIES: "entries",
}


def as_directory(location: str | os.PathLike[str], what: str) -> str:
    if not isinstance(location, str | os.PathLike):
        raise InvalidArgumentError(f"{what} must be a str or path, not {type(location).__name__}")
    path = os.fsdecode(location)
    is_for_a_server = is_url(path) or shown(path) != path  # `shown` hides a mistyped URL too.
    if not path or "\0" in path or location == MEMORY or is_for_a_server:
        raise InvalidArgumentError(f"{what} must name a directory, not {shown(path)!r}")
    return os.path.realpath(expand_home(path))


def cipher_of(path: str, key: Key) -> Cipher | None:
    """Check the key of a directory whose files are to be read without opening the store."""
    with translating_errors(path):
        return unlock(read_wrapped_key(path), key, path)


def existing_store(location: str | os.PathLike[str], what: str) -> str:
    path = as_directory(location, what)
    with translating_errors(path):
        try:
            os.stat(os.path.join(path, DATA_FILE))
        except (FileNotFoundError, NotADirectoryError):
            raise NotFoundError(f"there is no store at {path!r}") from None
    return path


@contextmanager
def translating_errors(path: str) -> Iterator[None]:
    try:
        yield
    except LMStoreError:
        raise
    except OSError as error:
        raise translate(error, path) from None


def page_problem(damage: Damage) -> Problem:
    """Describe damage. A lost page's ids are unknown, so give the ids on either side."""
    if damage.table == JOURNAL:
        return Problem(kind="store", detail=damage.detail)
    detail = f"LMDB's table {damage.table!r}: {damage.detail}"
    if damage.table in _KEYED_BY_ID and damage.is_loss:
        low = repr(decode_id(damage.low)) if damage.low else "the first"
        high = "the last" if damage.high is None else repr(decode_id(damage.high))
        detail += f"; ids from {low} to {high} may be lost"
    return Problem(kind=_KEYED_BY_ID.get(damage.table, "store"), detail=detail)

"""Writes an export's file atomically, and over nothing but an earlier export."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from lmstore.errors import AlreadyExistsError, NotFoundError
from lmstore.util.platform import flush_file, sync_directory


@contextmanager
def replacing(name: str, is_first_line: Callable[[bytes], bool]) -> Iterator[IO[bytes]]:
    """Yield a file that takes the place of `name` once it is whole and on stable storage.

    `is_first_line` tells an earlier export of the same sort, which alone may be replaced.
    """
    if os.path.exists(name) and not os.path.isfile(name):
        with open(name, "wb") as device:
            yield device
        return
    path = Path(os.path.realpath(name))
    if not os.path.isdir(folder := os.path.dirname(name) or os.curdir):
        raise NotFoundError(f"there is no folder {folder!r} to write in")
    with suppress(FileNotFoundError), path.open("rb") as old:
        if (first := old.readline(4096)) and not is_first_line(first):
            raise AlreadyExistsError(
                f"{name!r} exists and is not an export of this sort, so it is left alone"
            )
    descriptor, draft = tempfile.mkstemp(".partial", ".lmstore-export-", path.parent)
    try:
        with open(descriptor, "wb") as file:
            yield file
            file.flush()
            flush_file(descriptor)
        os.replace(draft, path)
    except BaseException:
        os.unlink(draft)
        raise
    sync_directory(str(path.parent))

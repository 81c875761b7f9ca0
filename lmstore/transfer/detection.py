"""Tells whether an import's source is a database, a folder or a text file, and opens it."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from lmstore.engines import is_url, shown
from lmstore.errors import NotFoundError
from lmstore.extension.import_run import SourceError
from lmstore.extension.sqlite_file import MAGIC, open_sqlite
from lmstore.transfer.from_database import database_source, open_postgres
from lmstore.transfer.from_folder import folder_source
from lmstore.transfer.from_text import import_text
from lmstore.transfer.json_text import STANDARD_STREAM, open_rereadable
from lmstore.transfer.source import IMPORTERS, ImportOptions, ImportSource


@contextmanager
def open_source(name: str, options: ImportOptions) -> Iterator[ImportSource]:
    if is_url(name):
        options.refuse_session("a database")
        with open_postgres(name) as database:
            yield database_source(database, options.format)
        return
    if name != STANDARD_STREAM and not os.path.exists(name):
        if shown(name) != name:  # It has the form of libpq's keywords, and may hold a password.
            raise SourceError("a server is named by a URL that starts with postgresql://")
        raise NotFoundError(f"there is no file or folder {name!r}")
    if name != STANDARD_STREAM and os.path.isdir(name):
        yield folder_source(Path(name), options)
        return
    is_file = name != STANDARD_STREAM and os.path.isfile(name)
    label = "standard input" if name == STANDARD_STREAM else name
    with open_rereadable(name) as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(0)
        if file.read(len(MAGIC)) == MAGIC:
            if not is_file:
                raise SourceError(f"{label} is a SQLite database: give its path instead")
            options.refuse_session("a database")
            with open_sqlite(name) as sqlite:
                yield database_source(sqlite, options.format)
        elif options.format in IMPORTERS:
            raise SourceError(f"{label} is not a SQLite database")
        else:
            stem = Path(name).stem if is_file else None
            session_id = stem if options.session is None else options.session
            read = partial(import_text, label, file, session_id, options)
            yield ImportSource(read, size, "bytes")

"""Telling what a file, folder or URL holds, and handing it to the code for that source."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple

from lmstore.bundles import Bundle
from lmstore.bundles.layouts import find_bundles, parse_document, read_bundle
from lmstore.bundles.redactor import redacted_bundle
from lmstore.engines import is_url, shown
from lmstore.engines.lmdb.directory import DATA_FILE
from lmstore.errors import CorruptError, NotFoundError
from lmstore.extension.import_run import ImportRun, SourceError, UnreadableError
from lmstore.extension.sqlite_file import MAGIC, open_sqlite
from lmstore.transfer.from_database import database_source, open_postgres
from lmstore.transfer.from_dataset import import_dataset, looks_like_dataset
from lmstore.transfer.from_export import looks_like_export, read_export
from lmstore.transfer.from_session import import_conversation, import_state
from lmstore.transfer.json_text import STANDARD_STREAM, JsonText, open_rereadable
from lmstore.transfer.store_items import (
    IMPORTERS,
    ImportSource,
    import_bundle,
    import_records,
)

FORMATS = "export", "conversation", "dataset", "state", *IMPORTERS, "bundles"
_LINES_SUFFIXES = (".jsonl", ".ndjson")
_VALUES_SAMPLED = 20


class ImportOptions(NamedTuple):
    format: str | None = None
    session: str | None = None
    redact: bool = True

    def refuse_session(self, what: str) -> None:
        if self.session is not None:
            raise SourceError(f"--session is for one conversation or state, not for {what}")


def _looks_like_bundle(document: Any) -> bool:
    summary = document.get("summary") if isinstance(document, dict) else None
    return isinstance(summary, dict) and "checkpoint_id" in summary and "sessions" in document


def _import_bundle_file(
    run: ImportRun, name: str, read: Callable[[], Bundle], *, redact: bool
) -> None:
    try:
        bundle = read()
    except CorruptError as error:
        raise UnreadableError(str(error)) from None  # The file is broken, not the store.
    run.check_unique("bundle", bundle.bundle_id, name)
    if redact and (redacted := redacted_bundle(bundle)) != bundle:
        run.note(f"{name}: the bundle's secrets are redacted (--no-redact keeps them)")
        bundle = redacted
    import_bundle(run, bundle)


def _format_of(text: JsonText, options: ImportOptions) -> str:
    values = text.values("record", lambda error: None, is_counted=False)
    sample = [value for _, _, value in islice(values, 1)]
    is_one_value = not text.is_json_lines and not isinstance(text.whole, list)
    if (is_one_value or text.is_json_lines) and any(map(looks_like_export, sample)):
        return "export"  # Before more is sampled, since a later line may be a whole conversation.
    sample += (value for _, _, value in islice(values, _VALUES_SAMPLED - 1))
    if is_one_value:
        if _looks_like_bundle(text.whole):
            return "bundles"
        suffix = Path(text.name).suffix.lower()
        is_indented = len([*islice(text.lines(is_counted=False), 2)]) > 1
        if suffix == ".json" or (is_indented and suffix not in _LINES_SUFFIXES):
            return "state"
    return "dataset" if options.session is None and looks_like_dataset(sample) else "conversation"


def _import_text(
    name: str, file: IO[bytes], session_id: str | None, options: ImportOptions, run: ImportRun
) -> None:
    text = JsonText(name, file, run)
    with run.skipping("file"):
        if not text.start():
            raise UnreadableError(f"{name} is empty")
        format = options.format or _format_of(text, options)
        if format == "export":
            options.refuse_session("an export")
            if run.is_in_folder:
                raise UnreadableError(f"{name} is an export, which must be imported by itself")
            import_records(run, read_export(run, text))
        elif format == "bundles":
            options.refuse_session("a bundle")
            read = partial(parse_document, text.content(is_counted=False), Path(name), run.note)
            _import_bundle_file(run, name, read, redact=options.redact)
        elif session_id is None:
            advice = "give its session's id with --session"
            if format == "dataset":
                advice = "give --format dataset, and the start of its sessions' ids with --session"
            raise SourceError(f"{name} holds a {format}: {advice}")
        elif format == "dataset":
            import_dataset(run, text, session_id)
        else:
            run.check_unique(format, session_id, name)
            if format == "state":
                import_state(run, text.whole, name, session_id)
            else:
                import_conversation(run, text, session_id)


def _files_in(folder: Path, errors: list[OSError]) -> Iterator[Path]:
    """A hidden folder or a link to one is not entered, and is yielded so that it can be named."""
    for parent, folders, names in os.walk(folder, onerror=errors.append):
        paths = [Path(parent, name) for name in sorted(folders)]
        closed = [path for path in paths if path.name.startswith(".") or path.is_symlink()]
        folders[:] = [path.name for path in paths if path not in closed]
        found = [*(Path(parent, name) for name in sorted(names)), *closed]
        yield from (path for path in found if path.name != ".git")


def _skip_file(run: ImportRun, error: OSError) -> None:
    run.skip("file", UnreadableError(f"{error.filename}: {error.strerror}"))


def _import_files(folder: Path, files: list[Path], options: ImportOptions, run: ImportRun) -> None:
    run.is_in_folder = True
    for path in files:
        try:
            file = path.open("rb")
        except OSError as error:
            _skip_file(run, error)
            continue
        with file:
            session_id = path.relative_to(folder).with_suffix("").as_posix()
            _import_text(str(path), file, session_id, options, run)


def _import_checkout(files: list[Path], options: ImportOptions, run: ImportRun) -> None:
    for file in files:
        with run.skipping("bundle"):
            read = partial(read_bundle, file, run.note)
            _import_bundle_file(run, str(file), read, redact=options.redact)
        run.advance(1)


def _why_unread(path: Path, suffixes: tuple[str, ...]) -> str | None:
    if path.name.startswith("."):
        return "it is hidden"
    if not path.is_file():
        return "it is a link to a folder" if path.is_dir() else "it is not a regular file"
    if path.suffix.lower() not in suffixes:
        return f"its name does not end in {' or '.join(suffixes)}"
    return None


def _folder_source(folder: Path, options: ImportOptions) -> ImportSource:
    options.refuse_session("a folder, where each file's name is its session's id")
    if (folder / DATA_FILE).exists():
        raise SourceError(f"{folder} is a store: use `lmstore copy`")
    if options.format == "export" or options.format in IMPORTERS:
        raise SourceError(f"{folder} is a folder, and --format {options.format} reads a file")
    errors: list[OSError] = []
    bundles, found = find_bundles(folder), list(_files_in(folder, errors))
    if options.format in (None, "bundles") and any(file.parent != folder for file in bundles):
        taken = {file if file.parent == folder else file.parent for file in bundles}
        others = (path for path in found if taken.isdisjoint([path, *path.parents]))
        left = dict.fromkeys(others, "no bundle of the checkout includes it")
        source = ImportSource(partial(_import_checkout, bundles, options), len(bundles))
    else:
        has_lines = options.format in (None, "conversation", "dataset")
        suffixes = (".json", *(_LINES_SUFFIXES if has_lines else ()))
        left = {path: why for path in found if (why := _why_unread(path, suffixes))}
        files = [path for path in found if path not in left]
        if not files:
            raise next(iter(errors), None) or SourceError(
                f"{folder} has no file that ends in {' or '.join(suffixes)}"
            )
        size = sum(path.stat().st_size for path in files)
        source = ImportSource(partial(_import_files, folder, files, options), size, "bytes")

    def read(run: ImportRun) -> None:
        for error in errors:
            _skip_file(run, error)
        for path, why in left.items():
            run.leave_out(str(path), why)
        source.read(run)

    return source._replace(read=read)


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
        yield _folder_source(Path(name), options)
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
            read = partial(_import_text, label, file, session_id, options)
            yield ImportSource(read, size, "bytes")

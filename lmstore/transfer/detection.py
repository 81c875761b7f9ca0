"""Telling what a file or folder holds, and handing it to the code for that source."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, NamedTuple

from lmstore.bundles.layouts import find_bundles, parse_document, read_bundle
from lmstore.engines import is_url, shown
from lmstore.engines.disk.directory import DATA_FILE
from lmstore.errors import NotFoundError
from lmstore.transfer import from_adk, from_agents, from_langgraph, sqlite
from lmstore.transfer.from_bundles import import_bundle_file, looks_like_bundle
from lmstore.transfer.from_conversation import import_conversation
from lmstore.transfer.from_export import looks_like_export, read_export
from lmstore.transfer.from_state import import_state
from lmstore.transfer.job import Job, Source
from lmstore.transfer.records import import_records
from lmstore.transfer.sources import STANDARD_STREAM, SourceError, Text, open_rereadable

_DATABASES = {"langgraph": from_langgraph, "openai-agents": from_agents, "adk": from_adk}
FORMATS = "export", "conversation", "state", *_DATABASES, "bundles"
_LINES_SUFFIXES = (".jsonl", ".ndjson")
_PROBLEMS_NAMED = 10
_PASSED_OVER_NAMED = 3


class Options(NamedTuple):
    format: str | None = None
    session: str | None = None
    redact: bool = True

    def refuse_session(self, what: str) -> None:
        if self.session is not None:
            raise SourceError(f"--session is for one conversation or state, not for {what}")


def _format_of(text: Text) -> str:
    suffix = Path(text.name).suffix.lower()
    if text.start().startswith(b"["):
        return "conversation"
    first, *more = islice(text.lines(is_counted=False), 2)
    try:
        value = text.parse(first.text, first.number)
    except SourceError:
        if suffix in _LINES_SUFFIXES:
            raise
        value, more, suffix = text.whole(is_counted=False), [], ".json"
    if looks_like_export(value):
        return "export"
    if not more and looks_like_bundle(value):
        return "bundles"
    return "state" if not more and suffix == ".json" else "conversation"


def _import_text(
    name: str, file: IO[bytes], session_id: str | None, options: Options, job: Job
) -> None:
    text = Text(name, file, job.advance)
    if not text.start():
        raise SourceError(f"{name} is empty")
    format = options.format or _format_of(text)
    if format == "export":
        options.refuse_session("an export")
        if job.is_in_folder:
            raise SourceError(f"{name} is an export, which must be imported by itself")
        import_records(job, read_export(text))
    elif format == "bundles":
        options.refuse_session("a bundle")
        read = partial(parse_document, text.content(), Path(name))
        import_bundle_file(job, name, read, redact=options.redact)
    elif session_id is None:
        raise SourceError(f"{name} holds a {format}: give its session's id with --session")
    else:
        job.check_unique(format, session_id, name)
        if format == "state":
            import_state(job, text.whole(), name, session_id)
        else:
            import_conversation(job, text, session_id)


def _raise(error: OSError) -> None:
    raise error


def _files_in(folder: Path) -> Iterator[Path]:
    """A link to a folder is not followed, and is yielded so that it can be reported."""
    for parent, folders, names in os.walk(folder, onerror=_raise):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (Path(parent, name) for name in sorted(names) if not name.startswith("."))
        yield from filter(Path.is_symlink, (Path(parent, name) for name in folders))


def _passed_over(paths: list[Path]) -> str:
    others = len(paths) - _PASSED_OVER_NAMED
    named = ", ".join(map(str, paths[:_PASSED_OVER_NAMED]))
    return named + (f" and {others:,} more" if others > 0 else "")


def _import_files(folder: Path, files: list[Path], options: Options, job: Job) -> None:
    """The trial goes on past a broken file, so that they can all be mended at once."""
    problems, job.is_in_folder = [], True
    for path in files:
        try:
            with path.open("rb") as file:
                session_id = path.relative_to(folder).with_suffix("").as_posix()
                _import_text(str(path), file, session_id, options, job)
        except SourceError as error:
            if not job.is_trial:
                raise
            problems.append(str(error))
    if problems:
        others = len(problems) - _PROBLEMS_NAMED
        raise SourceError(
            "; ".join(problems[:_PROBLEMS_NAMED]) + (f"; and {others:,} more" if others > 0 else "")
        )


def _import_checkout(files: list[Path], options: Options, job: Job) -> None:
    for file in files:
        import_bundle_file(job, str(file), partial(read_bundle, file), redact=options.redact)
        job.advance(1)


def _folder_source(folder: Path, options: Options) -> Source:
    options.refuse_session("a folder, where each file's name is its session's id")
    if (folder / DATA_FILE).exists():
        raise SourceError(f"{folder} is a store: use `lmstore copy`")
    if options.format == "export" or options.format in _DATABASES:
        raise SourceError(f"{folder} is a folder, and --format {options.format} reads a file")
    bundles, found = find_bundles(folder), list(_files_in(folder))
    if options.format in (None, "bundles") and any(file.parent != folder for file in bundles):
        taken = {file if file.parent == folder else file.parent for file in bundles}
        left = [path for path in found if taken.isdisjoint([path, *path.parents])]
        run = partial(_import_checkout, bundles, options)
        return Source(run, len(bundles), passed_over=_passed_over(left))
    suffixes = (".json", *(_LINES_SUFFIXES if options.format in (None, "conversation") else ()))
    files = [path for path in found if path.suffix.lower() in suffixes and path.is_file()]
    if not files:
        raise SourceError(f"{folder} has no file that ends in {' or '.join(suffixes)}")
    size = sum(path.stat().st_size for path in files)
    run = partial(_import_files, folder, files, options)
    left = sorted(set(found).difference(files))
    return Source(run, size, "bytes", passed_over=_passed_over(left))


def _database_source(database: sqlite.Database, options: Options) -> Source:
    """One file can serve several frameworks, and then all of it is imported."""
    options.refuse_session("a database")
    wanted = [name for name in _DATABASES if options.format in (None, name)]
    if not wanted:
        raise SourceError(f"{database.name} is a SQLite database, not --format {options.format}")
    found = [_DATABASES[name] for name in wanted if _DATABASES[name].recognizes(database)]
    if not found:
        raise SourceError(f"{database.name} has none of the tables of {' or '.join(wanted)}")

    def run(job: Job) -> None:
        for framework in found:
            framework.run(job, database)

    has_store = database.has("store", "prefix", "key", "value")
    return Source(
        run,
        sum(framework.count(database) for framework in found),
        passed_over="the items of LangGraph's SqliteStore" if has_store else "",
    )


@contextmanager
def open_source(name: str, options: Options) -> Iterator[Source]:
    if is_url(name):
        raise SourceError(f"{shown(name)} is a store: use `lmstore copy`")
    if name != STANDARD_STREAM and not os.path.exists(name):
        raise NotFoundError(f"there is no file or folder {name!r}")
    if name != STANDARD_STREAM and os.path.isdir(name):
        yield _folder_source(Path(name), options)
        return
    is_file = name != STANDARD_STREAM and os.path.isfile(name)
    label = "standard input" if name == STANDARD_STREAM else name
    with open_rereadable(name) as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(0)
        if file.read(len(sqlite.MAGIC)) == sqlite.MAGIC:
            if not is_file:
                raise SourceError(f"{label} is a SQLite database: give its path instead")
            with sqlite.open_database(name) as database:
                yield _database_source(database, options)
        elif options.format in _DATABASES:
            raise SourceError(f"{label} is not a SQLite database")
        else:
            stem = Path(name).stem if is_file else None
            session_id = stem if options.session is None else options.session
            run = partial(_import_text, label, file, session_id, options)
            yield Source(run, size, "bytes")

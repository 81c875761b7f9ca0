"""Imports the JSON files in a folder, or a checkout of bundles, and names what is left out."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from lmstore.bundles.layouts import find_bundles, read_bundle
from lmstore.engines.lmdb.directory import DATA_FILE
from lmstore.extension.import_run import ImportRun, SourceError, UnreadableError
from lmstore.transfer.from_text import LINES_SUFFIXES, import_bundle_file, import_text
from lmstore.transfer.source import IMPORTERS, ImportOptions, ImportSource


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
            import_text(str(path), file, session_id, options, run)


def _import_checkout(files: list[Path], options: ImportOptions, run: ImportRun) -> None:
    for file in files:
        with run.skipping("bundle"):
            read = partial(read_bundle, file, run.note)
            import_bundle_file(run, str(file), read, redact=options.redact)
        run.advance(1)


def _why_unread(path: Path, suffixes: tuple[str, ...]) -> str | None:
    if path.name.startswith("."):
        return "it is hidden"
    if not path.is_file():
        return "it is a link to a folder" if path.is_dir() else "it is not a regular file"
    if path.suffix.lower() not in suffixes:
        return f"its name does not end in {' or '.join(suffixes)}"
    return None


def folder_source(folder: Path, options: ImportOptions) -> ImportSource:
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
        suffixes = (".json", *(LINES_SUFFIXES if has_lines else ()))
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

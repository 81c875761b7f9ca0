"""Reads bundles from files: one JSON document each, or the folders of a git checkout."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

from lmstore.bundles.bundle import Bundle, SessionContent, split_prompts
from lmstore.bundles.fields import read_record, wrong_type
from lmstore.bundles.ids import is_id
from lmstore.bundles.model import BundleSummary, SessionMetadata
from lmstore.errors import CorruptError, LMStoreError

# A callback for a line of text that says what was left out or changed.
Note: TypeAlias = Callable[[str], None]

_ROOT_FILE = "metadata.json"
# The names that each part of a session may have in its folder.
_FILE_NAMES = {
    "metadata": [_ROOT_FILE],
    "transcript": ["full.jsonl", "full.log"],
    "prompt": ["prompt.txt"],
}
_NOT_KEPT = "a bundle keeps only each session's metadata, transcript and prompts"
_CRLF_SEPARATOR = "\r\n\r\n---\r\n\r\n"
_NANOSECONDS = re.compile(rb'"(?:created|calculated)_at"\s*:\s*"[^".]*\.\d{6}0*[1-9]')


def _ignore(text: str) -> None:
    pass


def find_bundles(path: Path) -> list[Path]:
    """Return the document or the root summary's file of each bundle in a folder."""
    documents = [file for file in path.glob("*.json") if is_id(file.stem)]
    roots = [file for file in path.glob(f"??/*/{_ROOT_FILE}") if is_id(_id_of_root(file))]
    return sorted(documents + roots)


def read_bundle(file: Path, note: Note = _ignore) -> Bundle:
    """Read a bundle that `find_bundles` found. Any failure is a `CorruptError`."""
    with _as_corrupt(file):
        if file.name == _ROOT_FILE:
            return _read_checkout(file.absolute(), note)
        return parse_document(file.read_bytes(), file, note)


def parse_document(content: bytes, file: Path, note: Note = _ignore) -> Bundle:
    with _as_corrupt(file):
        bundle = Bundle.from_json(_parse(content, note))
        if is_id(file.stem):
            _check_id_matches(bundle.summary, file.stem)
        return bundle


def _parse(content: bytes, note: Note) -> Any:
    if note is not _ignore and _NANOSECONDS.search(content):
        note("Bundles' times are cut to whole microseconds, which is all that a datetime holds")
    return json.loads(content)


@contextmanager
def _as_corrupt(file: Path) -> Iterator[None]:
    try:
        yield
    except CorruptError:
        raise
    except (LMStoreError, OSError, ValueError, RecursionError) as error:
        # The cause is dropped, because a parser's error holds the unredacted document.
        raise CorruptError(f"cannot read {str(file)!r} as part of a bundle: {error}") from None


def _check_id_matches(summary: BundleSummary, bundle_id: str) -> None:
    if summary.checkpoint_id != bundle_id:
        raise ValueError(f"its checkpoint_id is not {bundle_id!r}, which its path gives")


def _id_of_root(file: Path) -> str:
    return file.parent.parent.name + file.parent.name


def _is_number(name: str) -> bool:
    return name.isascii() and name.isdigit()


def _read_checkout(root_file: Path, note: Note) -> Bundle:
    checkout = _Checkout(root_file.parent, note)
    summary = read_record(BundleSummary, _parse(checkout.read(root_file), note), "summary")
    _check_id_matches(summary, _id_of_root(root_file))
    listed = [_listed_paths(paths) for paths in summary.sessions]
    if listed:
        folders = _session_folders(listed)
    else:
        # The oldest bundles list no sessions, and have the last one beside the root summary.
        folders = sorted(filter(_is_number, os.listdir(root_file.parent)), key=int)
        folders += ["."] if "session_id" in summary.extra else []
        listed = [{}] * len(folders)
    sessions = list(map(checkout.session, folders, listed))
    checkout.note_unread_files(folders)
    return Bundle(summary=summary, sessions=sessions)


def _listed_paths(paths: dict[str, Any]) -> dict[str, str]:
    listed = {part: paths[part] for part in _FILE_NAMES if paths.get(part)}
    for part, text in listed.items():
        if not isinstance(text, str):
            raise wrong_type(f"the path of a session's {part}", "a str", text)
    return listed


def _session_folders(listed: list[dict[str, str]]) -> list[str]:
    """Return the numbered folder that each session's paths end in, or else its index."""
    parents = ((Path(text).parent.name for text in paths.values()) for paths in listed)
    # A bundle's own folder may be all digits too, but its name has at least ten.
    named = [next((n for n in names if _is_number(n) and len(n) < 10), "") for names in parents]
    return [name or ("" if str(at) in named else str(at)) for at, name in enumerate(named)]


class _Checkout:
    """One bundle's folder. Nothing outside it is read, whatever its paths and links say."""

    def __init__(self, folder: Path, note: Note) -> None:
        self._top = folder.parent.parent.resolve()
        self._own = Path(folder.parent.name, folder.name)
        self._folder = self._top / self._own
        self._note = note
        self._read: set[Path] = set()

    def read(self, file: Path) -> bytes:
        if not (real := Path(os.path.realpath(file))).is_relative_to(self._folder):
            raise ValueError(f"{str(file)!r} leads out of the bundle's folder")
        self._read.add(real)
        return real.read_bytes()

    def _files_of(self, part: str, folder: str, text: str | None) -> list[Path]:
        """Return the file of one part of a session, then those that continue a transcript.

        The session's folder comes before the listed path, as some summaries have wrong paths.
        """
        names = [Path(text).name, *_FILE_NAMES[part]] if text else _FILE_NAMES[part]
        candidates = [self._folder / folder / name for name in names] if folder else []
        if text:
            # A path starts at the top of the checkout, or else in the bundle's folder.
            path = Path(text.lstrip("/"))
            is_from_top = text.startswith("/") or path.is_relative_to(self._own)
            listed = self._top / path if is_from_top else self._folder / path
            candidates.insert(1 if Path(text).parent.name == folder else 0, listed)
        for file in candidates:
            chunks = file.parent.glob("*.[0-9][0-9][0-9]") if part == "transcript" else ()
            files = [file] if file.exists() else []
            if files := files + sorted(chunk for chunk in chunks if chunk.stem == file.name):
                return files
        if text:
            self._note(f"{self._folder}: the summary lists {text}, but there is no such file")
        return []

    def _prompts_in(self, file: Path) -> list[str]:
        content = self.read(file)
        text = content.decode("utf-8-sig", "replace")
        if not content.endswith(text.encode()):
            self._note(f"{file}: the bytes that are not UTF-8 are replaced by U+FFFD")
        if _CRLF_SEPARATOR in text and text.count("\n") == text.count("\r\n"):
            self._note(f"{file}: all its lines end in CRLF, so it is split at each --- line")
            return text.split(_CRLF_SEPARATOR)
        return split_prompts(text)

    def session(self, folder: str, paths: dict[str, str]) -> SessionContent:
        """A file that is absent reads as an empty one."""
        files = {part: self._files_of(part, folder, paths.get(part)) for part in _FILE_NAMES}
        metadata, prompts = SessionMetadata(), []
        for file in files["metadata"]:
            with _as_corrupt(file):
                document = _parse(self.read(file), self._note)
                metadata = read_record(SessionMetadata, document, "metadata")
        for file in files["prompt"]:
            prompts = self._prompts_in(file)
        transcript = b"\n".join(map(self.read, files["transcript"]))
        return SessionContent(metadata=metadata, transcript=transcript, prompts=prompts)

    def note_unread_files(self, session_folders: list[str]) -> None:
        unread: dict[str, list[str]] = {}
        for file in sorted(self._folder.rglob("*")):
            if (file.is_symlink() or not file.is_dir()) and file not in self._read:
                name = file.relative_to(self._folder)
                is_unlisted = _is_number(name.parts[0]) and name.parts[0] not in session_folders
                why = "the summary lists no such session" if is_unlisted else _NOT_KEPT
                unread.setdefault(why, []).append(str(name))
        for why, names in unread.items():
            self._note(f"Not imported: {', '.join(names)} in {self._folder}: {why}")

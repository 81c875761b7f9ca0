"""Reads bundles from files: one JSON document each, or the folders of a git checkout."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count, takewhile
from pathlib import Path
from typing import Any

from lmstore.bundles.bundle import Bundle, SessionContent, split_prompts
from lmstore.bundles.fields import misfit, read_record
from lmstore.bundles.ids import is_id
from lmstore.bundles.model import BundleSummary, SessionMetadata
from lmstore.errors import CorruptError, LMStoreError

_ROOT_FILE = "metadata.json"


def find_bundles(path: str | os.PathLike[str]) -> list[Path]:
    """Return the file that each bundle at `path` starts from, in either layout."""
    path = Path(path)
    if not path.is_dir():
        return [path] if path.suffix == ".json" and path.is_file() else []
    documents = [file for file in path.glob("*.json") if is_id(file.stem)]
    roots = [file for file in path.glob(f"??/*/{_ROOT_FILE}") if is_id(_id_of_root(file))]
    return sorted(documents + roots)


def read_bundle(file: Path) -> Bundle:
    """Read a bundle that `find_bundles` found. Any failure is a `CorruptError`."""
    with _naming(file):
        if file.name == _ROOT_FILE:
            return _read_checkout(file.absolute())
        return parse_document(file.read_bytes(), file)


def parse_document(content: bytes, file: Path) -> Bundle:
    with _naming(file):
        bundle = Bundle.from_json(json.loads(content))
        if is_id(file.stem):
            _check_named(bundle.summary, file.stem)
        return bundle


@contextmanager
def _naming(file: Path) -> Iterator[None]:
    try:
        yield
    except CorruptError:
        raise
    except (LMStoreError, OSError, ValueError, RecursionError) as error:
        # Not chained: a parser's error holds the document, secrets and all.
        raise CorruptError(f"cannot read {str(file)!r} as part of a bundle: {error}") from None


def _check_named(summary: BundleSummary, bundle_id: str) -> None:
    if summary.checkpoint_id != bundle_id:
        raise ValueError(f"its checkpoint_id is not {bundle_id!r}, which its path gives")


def _id_of_root(file: Path) -> str:
    return file.parent.parent.name + file.parent.name


def _read_checkout(root_file: Path) -> Bundle:
    checkout = _Checkout(root_file.parent)
    content = checkout.inside(root_file).read_bytes()
    summary = read_record(BundleSummary, json.loads(content), "summary")
    _check_named(summary, _id_of_root(root_file))
    sessions = [checkout.session(paths) for paths in summary.sessions]
    return Bundle(summary=summary, sessions=sessions)


class _Checkout:
    """One bundle's folder. Nothing outside it is read, whatever its paths and links say."""

    def __init__(self, folder: Path) -> None:
        self._top = folder.parent.parent.resolve()
        self._own = Path(folder.parent.name, folder.name)

    def inside(self, file: Path) -> Path:
        if not Path(os.path.realpath(file)).is_relative_to(self._top / self._own):
            raise ValueError(f"{str(file)!r} leads out of the bundle's folder")
        return file

    def _locate(self, paths: dict[str, Any], part: str) -> Path | None:
        if not (text := paths.get(part)):
            return None
        if not isinstance(text, str):
            raise misfit(f"the path of a session's {part}", "a str", text)
        # A path starts at the top of the checkout, or else in the bundle's folder.
        path = Path(text.lstrip("/"))
        is_from_top = text.startswith("/") or path.is_relative_to(self._own)
        return self.inside(self._top / (path if is_from_top else self._own / path))

    def session(self, paths: dict[str, Any]) -> SessionContent:
        """A file that is absent reads as an empty one."""
        metadata, prompts, parts = SessionMetadata(), "", []
        if (file := self._locate(paths, "metadata")) and file.exists():
            with _naming(file):
                metadata = read_record(SessionMetadata, json.loads(file.read_bytes()), "metadata")
        if (file := self._locate(paths, "prompt")) and file.exists():
            with _naming(file):
                prompts = file.read_text("utf-8-sig")
        if file := self._locate(paths, "transcript"):
            parts = [file] if file.exists() else []
            parts += takewhile(Path.exists, (Path(f"{file}.{number:03}") for number in count(1)))
        return SessionContent(
            metadata=metadata,
            transcript=b"\n".join(self.inside(part).read_bytes() for part in parts),
            prompts=split_prompts(prompts),
        )

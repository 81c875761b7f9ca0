"""The `json:<directory>` backend: one file a bundle, replaced atomically."""

from __future__ import annotations

import base64
import errno
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from lmstore.bundles.backends.protocol import BundleBackend
from lmstore.bundles.bundle import Bundle, checked_copy
from lmstore.bundles.ids import check_id, is_id
from lmstore.bundles.layouts import parse_document
from lmstore.engines.lmdb.directory import make_directory
from lmstore.errors import CorruptError, EngineError, LMStoreError, StoreFullError
from lmstore.util.platform import flush_file, path_lock, sync_directory

_ENCODED_AT_ONCE = 3 * 2**16  # A multiple of three, so that only the last piece is padded.


def _document_pieces(bundle: Bundle) -> Iterator[bytes]:
    """Yield `to_json()` in pieces, so that a long transcript does not hold the GIL for long."""
    bare = [replace(session, transcript=b"") for session in bundle.sessions]
    document = replace(bundle, sessions=bare).to_json()
    sessions = document.pop("sessions")
    yield json.dumps(document).encode()[:-1] + b', "sessions": ['
    for index, session in enumerate(bundle.sessions):
        yield (b", " if index else b"") + json.dumps(sessions[index]).encode()[:-1]
        if transcript := session.transcript:
            yield b', "transcript": "'
            for start in range(0, len(transcript), _ENCODED_AT_ONCE):
                yield base64.b64encode(transcript[start : start + _ENCODED_AT_ONCE])
            yield b'"'
        yield b"}"
    yield b"]}\n"


class JsonBackend(BundleBackend):
    """The directory is made, owner-only, by the first write."""

    def __init__(self, directory: str) -> None:
        self._directory = Path(directory)
        self._is_locked = False

    def _file(self, bundle_id: str) -> Path:
        return self._directory / f"{check_id(bundle_id)}.json"

    def _clear_temporary(self, bundle_id: str) -> Path:
        """Remove a temporary file that a killed process may have left, and return its path."""
        temporary = self._directory / f".{bundle_id}.tmp"
        temporary.unlink(missing_ok=True)
        return temporary

    def save(self, bundle: Bundle) -> None:
        bundle = checked_copy(bundle)
        with self.locked():
            temporary = self._clear_temporary(bundle.bundle_id)
            try:
                with open(temporary, "xb", opener=partial(os.open, mode=0o600)) as file:
                    file.writelines(_document_pieces(bundle))
                    file.flush()
                    flush_file(file.fileno())
                os.replace(temporary, self._file(bundle.bundle_id))
            except BaseException:
                temporary.unlink(missing_ok=True)
                raise
            sync_directory(str(self._directory))

    def load(self, bundle_id: str) -> Bundle | None:
        file = self._file(bundle_id)
        try:
            return parse_document(file.read_bytes(), file)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise CorruptError(str(error), bundle_id) from None

    def delete(self, bundle_id: str) -> None:
        file = self._file(bundle_id)
        with self.locked():
            self._clear_temporary(file.stem)
            file.unlink(missing_ok=True)
            sync_directory(str(self._directory))

    def ids(self) -> list[str]:
        with self._translating_errors():
            names = os.listdir(self._directory) if self._directory.exists() else []
        return [name[:-5] for name in names if name.endswith(".json") and is_id(name[:-5])]

    @contextmanager
    def locked(self) -> Iterator[None]:
        with super().locked(), self._translating_errors():
            make_directory(str(self._directory))
            if self._is_locked:
                yield
                return
            with path_lock(os.path.realpath(self._directory)):
                try:
                    self._is_locked = True
                    yield
                finally:
                    self._is_locked = False

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except LMStoreError:
            raise
        except OSError as error:
            is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
            kind = StoreFullError if is_full else EngineError
            raise kind(f"cannot use {str(self._directory)!r}: {error.strerror}") from error

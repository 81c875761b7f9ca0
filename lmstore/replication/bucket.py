"""A replica's numbered objects, through obstore. No error from here holds a credential."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote

from lmstore.engines.lmdb.directory import make_directory
from lmstore.errors import EngineError, InvalidArgumentError
from lmstore.util.platform import sync_directory

try:
    import obstore
    from obstore.exceptions import AlreadyExistsError, BaseError
    from obstore.store import LocalStore, from_url
except ImportError as error:
    # `from lmstore import *` loads this module, so only making a `Bucket` may fail.
    _import_error: ImportError | None = error
else:
    _import_error = None

T = TypeVar("T")

_CLOUD_URL = re.compile(r"(s3|gs|az)://[\w.-]+(/[^\s/@?#]+)*")
_FILE_URL = re.compile(r"file://(/[^?#\0]+)")
_NAME = re.compile(r"(\d{16})\.segment")
_RETRIES: Any = {"max_retries": 2, "retry_timeout": timedelta(seconds=10)}
_MAX_CAUSE = 300

_process_of_first_use = 0


def name_of(number: int) -> str:
    return f"{number:016}.segment"


def claim_obstore() -> None:
    """A fork does not copy obstore's threads, so a call in the child would wait for ever."""
    global _process_of_first_use
    _process_of_first_use = _process_of_first_use or os.getpid()
    if _process_of_first_use != os.getpid():
        raise EngineError(
            "obstore cannot run in a process that was forked after it was used: leave the "
            "replica to the parent, or start this process with 'spawn'"
        )


def _cause(error: Exception) -> str:
    """A server's answer may quote a key or a token, and so may the address of a request."""
    text = str(error)
    summary = re.sub(r"https?://\S+", "the server", re.split(r"[\n<{]", text)[0])
    code = re.search(r"<Code>(\w+)</Code>", text)
    return summary[:_MAX_CAUSE].rstrip(": ") + (f" ({code[1]})" if code else "")


class Bucket:
    """Making one only checks the URL. `folder` is the directory of a file:// URL."""

    def __init__(self, url: object) -> None:
        if _import_error:
            raise EngineError(f"a replica needs the extra lmstore[replication]: {_import_error}")
        self.url = url.rstrip("/") if isinstance(url, str) else ""
        local = _FILE_URL.fullmatch(self.url.replace("%00", "\0"))
        if not local and not _CLOUD_URL.fullmatch(self.url):
            raise InvalidArgumentError(
                "a replica is named by a str such as s3://bucket/prefix, gs://bucket/prefix, "
                "az://container/prefix or file:///directory, with no credentials or query: "
                "those are read from the environment"
            )
        self.folder = os.path.realpath(unquote(local[1])) if local else None
        self._client: Any = None

    def check_is_outside(self, path: str) -> None:
        if self.folder and Path(self.folder).is_relative_to(path):
            raise InvalidArgumentError(f"the replica must be outside the store, {path!r}")

    def _call(self, request: Callable[[Any], T], *expected: type[Exception]) -> T:
        claim_obstore()
        try:
            if self.folder:
                return request(LocalStore(self.folder) if self._has_folder(self.folder) else None)
            self._client = self._client or from_url(self.url, retry_config=_RETRIES)
            return request(self._client)
        except expected:
            raise
        except (BaseError, OSError, ValueError) as error:
            cause = _cause(error)
        raise EngineError(f"cannot use the replica {self.url}: {cause}")  # With no error chained.

    @staticmethod
    def _has_folder(folder: str) -> bool:
        """A missing folder is an empty replica. A missing parent may be a volume not mounted."""
        try:
            os.scandir(folder).close()
        except FileNotFoundError:
            if not os.path.isdir(parent := os.path.dirname(folder)):
                raise OSError(f"the directory {parent!r} does not exist") from None
            return False
        return True

    def numbers(self, after: int = 0) -> list[int]:
        def names(client: Any) -> list[str]:
            offset = name_of(after) if after else None
            pages = obstore.list(client, offset=offset, chunk_size=1000) if client else ()
            return [each["path"] for page in pages for each in page]

        return sorted(int(match[1]) for match in map(_NAME.fullmatch, self._call(names)) if match)

    def has(self, number: int) -> bool:
        with suppress(FileNotFoundError):
            return bool(self._call(lambda it: it and it.head(name_of(number)), FileNotFoundError))
        return False

    def get(self, number: int) -> bytes | None:
        def fetch(client: Any) -> bytes | None:
            return bytes(client.get(name_of(number)).bytes()) if client else None

        with suppress(FileNotFoundError):
            return self._call(fetch, FileNotFoundError)
        return None

    def create(self, number: int, content: bytes) -> bool:
        """Store an object durably, or return False if the number is taken."""

        def put(client: Any) -> None:
            if not self.folder:
                client.put(name_of(number), content, mode="create", use_multipart=False)
                return
            # obstore flushes no file, so a power cut could leave a name without its content.
            make_directory(self.folder)
            client, draft = LocalStore(self.folder), f"{number:016}.{os.urandom(8).hex()}.draft"
            try:
                client.put(draft, content, use_multipart=False)
                sync_directory(os.path.join(self.folder, draft))  # It flushes a file just as well.
                client.rename(draft, name_of(number), overwrite=False)
            finally:
                Path(self.folder, draft).unlink(missing_ok=True)
            sync_directory(self.folder)

        with suppress(AlreadyExistsError):
            self._call(put, AlreadyExistsError)
            return True
        return False

    def delete(self, numbers: range) -> None:
        """Any of them may be gone already, which only S3 takes for no error."""

        def remove(client: Any) -> None:
            if client is None:
                return
            try:
                client.delete(list(map(name_of, numbers)))
            except FileNotFoundError:
                for number in numbers:
                    with suppress(FileNotFoundError):
                        client.delete(name_of(number))
            for draft in Path(self.folder).glob("*.draft*") if self.folder else ():
                if draft.name < name_of(numbers.stop):  # A killed process left it.
                    draft.unlink(missing_ok=True)

        self._call(remove)

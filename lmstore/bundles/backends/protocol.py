"""`BundleBackend`: the four methods that a backend writes, and those that it inherits."""

from __future__ import annotations

import builtins
import threading
from abc import abstractmethod
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeVar, runtime_checkable

from lmstore.bundles.bundle import (
    Bundle,
    SessionContent,
    check_index,
    check_listing,
    describe,
    has_session,
    listing_key,
    no_bundle,
)
from lmstore.bundles.changes import applied, capture, redacted
from lmstore.bundles.ids import check_id
from lmstore.bundles.model import BundleInfo, BundleSummary, SessionMetadata
from lmstore.bundles.requests import WriteRequest
from lmstore.errors import CorruptError
from lmstore.util.log import logger

B = TypeVar("B", bound="BundleBackend")


@runtime_checkable
class BundleBackend(Protocol):
    """A place for bundles. A subclass writes `save`, `load`, `delete` and `ids`.

    It inherits the rest, which behave like the methods of `store.bundles`. A mirror is never
    read: it is asked to `save` or `delete`, within `locked`, and to `close`.
    """

    @abstractmethod
    def save(self, bundle: Bundle) -> None:
        """Replace a whole bundle, exactly as given, atomically and durably."""

    @abstractmethod
    def load(self, bundle_id: str) -> Bundle | None:
        """Return a whole bundle, or None. One that cannot be read is a `CorruptError`."""

    @abstractmethod
    def delete(self, bundle_id: str) -> None:
        """Delete a bundle, durably. It need not exist."""

    @abstractmethod
    def ids(self) -> Iterable[str]:
        """Return the id of every bundle, in any order."""

    def close(self) -> None:
        """Release what the backend holds."""
        return None

    def locked(self) -> AbstractContextManager[Any]:
        """Return the lock that `write`, and each delivery to a mirror, holds around its calls.

        The default excludes only other threads. Override it if processes share the backend.
        """
        lock: AbstractContextManager[Any] = vars(self).setdefault("_locked", threading.RLock())
        return lock

    def write(self, request: WriteRequest) -> None:
        """Redact a request, and apply it to the whole bundle by `load` and `save`."""
        change = redacted(capture(request))
        with self.locked():
            self.save(applied(change, self.load(change.bundle_id))[0])

    def list(
        self, *, session_prefix: str = "", after: str | None = None, limit: int | None = None
    ) -> builtins.list[BundleInfo]:
        """Describe the bundles, newest first. One that cannot be read is logged and left out."""
        check_listing(session_prefix, after, limit)
        infos = []
        for bundle_id in self.ids():
            try:
                infos += [describe(bundle)] if (bundle := self.load(bundle_id)) else []
            except CorruptError as error:
                logger().warning("a bundle is left out of the listing: %s", error)
        infos.sort(key=listing_key, reverse=True)
        if after is not None:
            ids = [info.bundle_id for info in infos]
            if after not in ids:
                raise no_bundle(after)
            del infos[: ids.index(after) + 1]
        return [info for info in infos if has_session(info, session_prefix)][:limit]

    def read(self, bundle_id: str) -> BundleSummary | None:
        """Return a bundle's root summary, or None if there is no such bundle."""
        bundle = self.load(check_id(bundle_id))
        return bundle.summary if bundle else None

    def read_session_content(self, bundle_id: str, index: int) -> SessionContent:
        """Return the metadata, transcript and prompts of the session in a slot, from 0."""
        if (bundle := self.load(check_id(bundle_id))) is None:
            raise no_bundle(bundle_id)
        check_index(bundle.summary, index)
        return bundle.sessions[index]

    def read_session_metadata(self, bundle_id: str, index: int) -> SessionMetadata:
        """Return a session's metadata."""
        return self.read_session_content(bundle_id, index).metadata

    def read_session_prompts(self, bundle_id: str, index: int) -> builtins.list[str]:
        """Return a session's prompts."""
        return self.read_session_content(bundle_id, index).prompts

    def read_session_metadata_and_prompts(
        self, bundle_id: str, index: int
    ) -> tuple[SessionMetadata, builtins.list[str]]:
        """Return both, from one `load`."""
        session = self.read_session_content(bundle_id, index)
        return session.metadata, session.prompts

    def __enter__(self: B) -> B:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

"""The base of an adapter that keeps its data in the store's own collections, under an id prefix."""

from __future__ import annotations

import re
import sys
from collections.abc import AsyncIterator, Mapping
from functools import lru_cache
from hashlib import sha256
from typing import TYPE_CHECKING, Any, cast
from urllib.parse import quote

from lmstore.codec.keys import encode_id
from lmstore.errors import InvalidIdError
from lmstore.extension.store_handle import Location, Open, StoreHandle

if TYPE_CHECKING:
    from lmstore import AsyncStore, CheckpointInfo, Store

# A prefix, a colon and a path fit in an id.
_MAX_PREFIX_BYTES, MAX_PATH_BYTES = 99, 300
_HASH_MARK, _HASH_DIGITS = "%~", 32  # Escaping never produces the mark.
_RESERVED = re.compile("[%:/\x00-\x1f\x7f\ud800-\udfff]")


def escape(name: str) -> str:
    """Percent-encode the separators of an id, and what a terminal or UTF-8 cannot carry."""
    if not isinstance(name, str):
        raise InvalidIdError(f"an id or a name must be a str, not {type(name).__name__}")
    return _RESERVED.sub(lambda found: quote(found[0], safe="", errors="surrogatepass"), name)


def kept_start(escaped: str, most: int) -> str:
    """Return the start of an escaped name that `shorten` always leaves as it is."""
    return escaped.encode()[: most - len(_HASH_MARK) - _HASH_DIGITS].decode(errors="ignore")


def shorten(escaped: str, most: int) -> str:
    """Fit an escaped name into `most` bytes, by replacing the end of a longer one with a hash."""
    if len(encoded := escaped.encode()) <= most:
        return escaped
    return kept_start(escaped, most) + _HASH_MARK + sha256(encoded).hexdigest()[:_HASH_DIGITS]


@lru_cache(1024)
def _join(*names: str) -> str:
    return "/".join(shorten(escape(name), MAX_PATH_BYTES // 3 - len("/")) for name in names)


class PrefixedAdapter:
    """Its ids are the prefix, a colon, and a path of up to three names that has no colon.

    So an id's last colon ends its prefix, and no two prefixes share an id. `open` is
    `lmstore.open`, which this layer cannot import.
    """

    def __init__(self, store: Store | Location, prefix: str, open: Open) -> None:
        encode_id(prefix, "prefix", most=_MAX_PREFIX_BYTES)
        self._root = prefix + ":"
        self._handle = StoreHandle(store, "checkpoints", open)
        self._aio = cast("Store", self._handle.store).aio

    def close(self) -> None:
        """Stop using the store. One that was handed in stays open. Calling this is optional."""
        self._handle.close()

    @property
    def _store(self) -> AsyncStore:
        self._handle.check_open()
        return self._aio

    def _id(self, *names: str) -> str:
        return self._root + _join(*names)

    async def _newest_under(
        self, start: str, where: Mapping[str, Any] | None = None, expected: int = sys.maxsize
    ) -> AsyncIterator[CheckpointInfo]:
        """Describe each session whose id has this start, the last written first.

        Those of a longer prefix are left out. A caller that may stop early says how many it
        expects to take. Each further read starts again at the top, where a write moves its session.
        """
        seen: set[str] = set()
        while True:
            found = await self._store.checkpoints.recent(expected, prefix=start, where=where)
            for info in found:
                if info.session_id not in seen and ":" not in info.session_id[len(self._root) :]:
                    seen.add(info.session_id)
                    yield info
            if len(found) < expected:
                return
            expected *= 8

    async def _newest(self, session_id: str) -> CheckpointInfo | None:
        return next(iter(await self._store.checkpoints.list(session_id, limit=1)), None)

    async def _newest_id(self, session_id: str) -> str | None:
        newest = await self._newest(session_id)
        return newest.id if newest else None

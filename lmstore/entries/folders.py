"""Lists ids as folders, by seeking past each folder instead of reading what it holds."""

from __future__ import annotations

from lmstore.codec.keys import END, encode_id, id_range
from lmstore.entries.live import LiveEntries
from lmstore.errors import InvalidArgumentError, InvalidIdError

_FIRST_READ = 8


class FolderListing:
    """A *folder* is a key, cut after the first delimiter that follows the prefix.

    Folders and the other keys form one sorted list, and `after` is a place in that list.
    """

    def __init__(
        self, space: bytes, prefix: str, delimiter: str, after: str | None, reverse: bool
    ) -> None:
        try:
            self._delimiter = encode_id(delimiter, "delimiter")
        except InvalidIdError as error:
            raise InvalidArgumentError(str(error)) from None
        self._prefix = id_range(space, prefix)[0]
        self._reverse = reverse
        start, stop = id_range(space, prefix, after, reverse)
        if after is not None and (folder := self._folder_of(bound := space + after.encode())):
            if not reverse:
                start = folder + END
            elif folder != bound:  # The folder sorts before `after`, whichever ids it holds.
                stop = folder + END
        self._bounds = start, stop

    def _folder_of(self, key: bytes) -> bytes | None:
        at = key.find(self._delimiter, len(self._prefix)) if key.startswith(self._prefix) else -1
        return None if at < 0 else key[: at + len(self._delimiter)]

    def page(self, entries: LiveEntries, limit: int | None) -> list[bytes]:
        (start, stop), size = self._bounds, _FIRST_READ
        found: list[bytes] = []
        while limit is None or len(found) < limit:
            keys = entries.keys(start, stop, size, self._reverse)
            names = dict.fromkeys(self._folder_of(key) or key for key in keys)
            found += names
            if len(keys) < size:
                break
            if self._reverse:
                stop = found[-1]
            else:
                start = found[-1] + (END if self._folder_of(found[-1]) else b"\0")
            # Most keys of a large folder are read in vain, so the size follows the names found.
            size = 2 * len(names)
        return found[:limit]

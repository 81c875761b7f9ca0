"""A thread's serialized values, kept in the session cache so that a write skips what is unchanged.

Every write compares all of a value with what was serialized, so an edit in place is always seen.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import cache
from typing import Any

from lmstore.extension.toolkit import Buffer, PackedList, PackedValue, TraceOptions, model_base
from lmstore.integrations.langgraph._layout import Typed

_ENTRY_SIZE = 700  # The memory that a ciphertext or a list takes beside its bytes.
_MIN_CACHED_LIST = 4  # A shorter list is usually a node's write, which does not recur.
# Past so many times the size of a write, most of what is cached is no longer in use.
_MAX_ENCRYPTED_RATIO, _MAX_LISTS_RATIO = 6, 16
_MAX_LARGEST_LISTS = 4  # Lists are kept while they total under so many times the largest.
_ENCRYPTED_SLACK, _LISTS_SLACK = 256 * 1024, 32 * 2**20


@cache
def _trace_options(models: type | None, dumped_in_full: type | None) -> TraceOptions:
    return TraceOptions(models, dumped_in_full).with_immutable_types()


class ValueCache:
    """Entries are validated before use, so threads share them without a lock.

    `serializer_key` identifies the serializer. Which of a model's fields were assigned counts as
    its content, except in the class `dumped_in_full`, whose every field is serialized anyway.
    """

    def __init__(
        self, serializer_key: tuple[object, ...], dumped_in_full: type | None = None
    ) -> None:
        self.serializer_key = serializer_key
        self._options = _trace_options(model_base(), dumped_in_full)
        self._recent: list[PackedValue] = []  # The items of the last short list.
        self._lists: dict[Hashable, PackedList] = {}
        self._encrypted: dict[bytes, Typed] = {}
        self._encrypted_size = 0
        self._largest_write = 0

    def encrypt(self, plaintext: bytes, encrypt: Callable[[bytes], Typed]) -> Typed:
        """Give equal content the same ciphertext, wherever in the thread it is."""
        plaintext = bytes(plaintext)
        if (encrypted := self._encrypted.get(plaintext)) is None:
            # Another thread may be storing the same value, and the two must agree.
            encrypted = self._encrypted.setdefault(plaintext, encrypt(plaintext))
            self._encrypted_size += _ENTRY_SIZE + 2 * len(plaintext)
        return encrypted

    def pack(self, items: list[Any], where: Hashable, serialize: Callable[[Any], bytes]) -> Buffer:
        """Return the items' pieces end to end, serializing just those that are new at `where`."""
        if len(items) < _MIN_CACHED_LIST:
            self._recent = recent = [
                self._find_recent(item) or PackedValue(item, self._options, serialize)
                for item in items
            ]
            return b"".join([each.packed for each in recent])

        def piece_of(item: Any) -> bytes:
            found = self._find_recent(item)
            return found.packed if found else serialize(item)

        cached = self._lists.pop(where, None) or PackedList()  # So no other thread updates it too.
        cached.update(items, self._options, lambda new: b"".join(map(piece_of, new)))
        packed, self._lists[where] = cached.packed, cached
        return packed

    def _find_recent(self, item: Any) -> PackedValue | None:
        """A new message comes first as a node's write, and then in the checkpoint's list."""
        for each in self._recent:
            if each.matches(item):
                return each
        return None

    def trim(self, size: int, pieces: int) -> int:
        """Note a write's size, drop what is mostly unused, and return the bytes that are left."""
        self._largest_write = largest = max(self._largest_write, size + pieces * _ENTRY_SIZE)
        if self._encrypted_size > _MAX_ENCRYPTED_RATIO * largest + _ENCRYPTED_SLACK:
            self._encrypted, self._encrypted_size, self._largest_write = {}, 0, 0
        sizes = [_ENTRY_SIZE + each.memory for each in self._lists.copy().values()]
        total = sum(sizes)
        if total > _LISTS_SLACK and total > max(
            _MAX_LISTS_RATIO * self._largest_write, _MAX_LARGEST_LISTS * max(sizes)
        ):
            self._lists, total = {}, 0
        return total + self._encrypted_size + sum([each.memory for each in self._recent])

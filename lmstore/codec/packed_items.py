"""Packed values that lie end to end, as a sequence that does not copy them."""

from __future__ import annotations

from array import array
from collections.abc import Iterator
from io import BytesIO

from msgpack import Unpacker


def sizes_from(packed: bytes, offset: int) -> Iterator[int]:
    """Yield the size of each value from `offset` on, reading no further than it is asked to."""
    (file := BytesIO(packed)).seek(offset)
    reader = Unpacker(file, read_size=min(4096, len(packed)), max_buffer_size=len(packed) + 1)
    while offset + (start := reader.tell()) < len(packed):
        reader.skip()
        yield reader.tell() - start


class PackedItems:
    def __init__(self, packed: bytes = b"") -> None:
        self._buffers: list[bytes] = []  # For each value, the bytes that it is a part of.
        self._starts, self._stops = array("I"), array("I")
        self.extend(packed)

    def extend(self, packed: bytes) -> None:
        reader = Unpacker(BytesIO(packed), max_buffer_size=len(packed) + 1)
        while (start := reader.tell()) < len(packed):
            reader.skip()
            self._buffers.append(packed)
            self._starts.append(start)
            self._stops.append(reader.tell())

    def __iter__(self) -> Iterator[bytes]:
        return map(self.__getitem__, range(len(self)))

    def __len__(self) -> int:
        return len(self._buffers)

    def __getitem__(self, at: int) -> bytes:
        return self._buffers[at][self._starts[at] : self._stops[at]]

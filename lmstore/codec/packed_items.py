"""Takes apart and joins packed values that lie end to end."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Iterator, Mapping
from io import BytesIO
from itertools import accumulate
from typing import Any

from msgpack import OutOfData, Packer, Unpacker

from lmstore.codec.native import Buffer
from lmstore.codec.values import array_header
from lmstore.errors import CorruptError

_CHUNK_SIZE = 32 * 1024


def unpack_each(packed: Buffer, count: int) -> Iterator[Any]:
    """Yield `count` values as `unpack_fields` would, but in chunks, so that memory is reused.

    A second copy of a long list costs more in page faults than it does to decode.
    """
    reader = Unpacker(use_list=False, max_buffer_size=0, read_size=_CHUNK_SIZE)
    for start in range(0, len(packed), _CHUNK_SIZE):
        reader.feed(packed[start : start + _CHUNK_SIZE])
        try:
            values = list(reader)
        except ValueError as error:
            raise CorruptError("a record is malformed") from error
        count -= len(values)
        yield from values
    if count:
        raise CorruptError("a list does not have as many values as its record counts")


def slice_values(packed: Buffer, skipped: int, count: int) -> Buffer:
    """Return `count` of the values, after the first `skipped`."""
    reader, offsets = Unpacker(max_buffer_size=len(packed) + 1), []
    reader.feed(packed)
    try:
        for values in skipped, count:
            for _ in range(values):
                reader.skip()
            offsets.append(reader.tell())
    except (OutOfData, ValueError):
        raise CorruptError("a list has fewer values than its record counts") from None
    return memoryview(packed)[offsets[0] : offsets[1]]


def group_values(chunks: Iterable[bytes], least: int) -> list[tuple[int, int]] | None:
    """Return the size and the count of each group of values, or None unless all are whole.

    A group ends once it has `least` bytes. A value that large is a group by itself.
    """
    reader, groups = Unpacker(max_buffer_size=0, read_size=least), []
    start = end = count = total = 0
    for chunk in chunks:
        reader.feed(chunk)
        total += len(chunk)
        try:
            while end < total:
                reader.skip()
                if count and max(end - start, reader.tell() - end) >= least:
                    groups.append((end - start, count))
                    start, count = end, 0
                end, count = reader.tell(), count + 1
        except OutOfData:
            pass  # The value goes on in the next chunk.
        except ValueError:
            return None
    if end != total:
        return None
    return [*groups, (end - start, count)] if count else groups


def sizes_from(packed: bytes, offset: int) -> Iterator[int]:
    """Yield the size of each value from `offset` on, reading no further than it is asked to."""
    (file := BytesIO(packed)).seek(offset)
    reader = Unpacker(file, read_size=min(4096, len(packed)), max_buffer_size=len(packed) + 1)
    while offset + (start := reader.tell()) < len(packed):
        reader.skip()
        yield reader.tell() - start


def holds_values(packed: bytes, count: int) -> bool:
    """Return whether the bytes are exactly `count` packed values, without decoding them."""
    header = array_header(count)
    size = len(header) + len(packed)
    reader = Unpacker(max_buffer_size=size, read_size=size)
    reader.feed(header)
    reader.feed(packed)
    try:
        reader.skip()
    except (OutOfData, ValueError):
        return False
    return bool(reader.tell() == size)


def split_maps(packed: Buffer) -> list[dict[bytes, bytes]]:
    """Return the packed keys and values of maps laid end to end, without decoding them."""
    content = bytes(packed)
    reader = Unpacker(max_buffer_size=len(content) + 1)
    reader.feed(content)

    def take() -> bytes:
        start = reader.tell()
        reader.skip()
        return content[start : reader.tell()]

    maps = []
    while reader.tell() < len(content):
        maps.append({take(): take() for _ in range(reader.read_map_header())})
    return maps


def join_map(pairs: Mapping[bytes, bytes]) -> bytes:
    header = Packer(buf_size=8).pack_map_header(len(pairs))
    return b"".join([header, *(part for pair in pairs.items() for part in pair)])


class PackedItems:
    """A growing sequence of packed values, which copies none until it is asked for."""

    def __init__(self, packed: bytes = b"") -> None:
        self._buffers: list[bytes] = []  # For each value, the bytes that it is a part of.
        self._starts, self._stops = array("I"), array("I")
        self.extend(packed)

    def extend(self, packed: bytes) -> None:
        bounds = array("I", accumulate(sizes_from(packed, 0), initial=0))
        self._starts += bounds[:-1]
        self._stops += bounds[1:]
        self._buffers += [packed] * (len(bounds) - 1)

    def __iter__(self) -> Iterator[bytes]:
        return map(self.__getitem__, range(len(self)))

    def __len__(self) -> int:
        return len(self._buffers)

    def __getitem__(self, at: int) -> bytes:
        return self._buffers[at][self._starts[at] : self._stops[at]]

"""Checks a data file with plain reads, since mapping a truncated one ends in SIGBUS."""

from __future__ import annotations

import os
from collections.abc import Iterator
from struct import Struct
from struct import error as StructError
from typing import BinaryIO, NamedTuple

from lmstore.errors import CorruptError, IncompatibleFormatError

# LMDB 0.9's layouts, in the machine's own byte order and word size.
_PAGE = Struct("NHHHH")  # Number, padding, flags, the end of the node offsets, upper bound.
_META = Struct(_PAGE.format + "IIPN" + 2 * "IHHNNNNN" + "NN")
_NODE = Struct("IHH")  # Size of the data or number of the child, flags, size of the key.
_WORD = Struct("N")
_SIGNATURE = (0xBEEFC0DE, 1)
_BRANCH = _BIG_DATA = 1
_PAGE_SIZES = [2**power for power in range(12, 16)]


class _Meta(NamedTuple):
    transaction: int
    page_size: int
    pages: int
    free_root: int
    free_depth: int


def _read(file: BinaryIO, offset: int, size: int) -> bytes:
    file.seek(offset)
    return file.read(size)


def _meta_at(file: BinaryIO, offset: int) -> _Meta | None:
    fields = _META.unpack(_read(file, offset, _META.size).ljust(_META.size, b"\0"))
    if fields[5:7] != _SIGNATURE:
        return None
    return _Meta(fields[-1], fields[9], fields[-2] + 1, fields[16], fields[11])


def _newest_meta(file: BinaryIO) -> _Meta:
    first = _meta_at(file, 0)
    if first is None and not any(_meta_at(file, size) for size in _PAGE_SIZES):
        raise IncompatibleFormatError(f"{file.name!r} is not an lmstore's data file")
    second = first and first.page_size in _PAGE_SIZES and _meta_at(file, first.page_size)
    if not first or not second or first.page_size != second.page_size:
        raise CorruptError(f"the header of {file.name!r} is truncated or damaged")
    return max(first, second)


def _free_pages(file: BinaryIO, page_size: int, number: int, depth: int) -> Iterator[int]:
    page = _read(file, number * page_size, page_size)
    _, _, flags, end, _ = _PAGE.unpack_from(page)
    for offset in memoryview(page)[_PAGE.size : end].cast("H") if depth else ():
        size, node_flags, key_size = _NODE.unpack_from(page, offset)
        start = offset + _NODE.size + key_size
        if flags & _BRANCH:
            yield from _free_pages(file, page_size, size, depth - 1)
            continue
        listed = page[start : start + size]
        if node_flags & _BIG_DATA:
            listed = _read(file, _WORD.unpack_from(page, start)[0] * page_size + _PAGE.size, size)
        count, *numbers = memoryview(listed).cast("N")
        yield from numbers[:count]


def _lacks_pages(file: BinaryIO, meta: _Meta) -> bool:
    """A sound file may end early, but only by free pages, which LMDB need never have written."""
    present = os.fstat(file.fileno()).st_size // meta.page_size
    if present >= meta.pages:
        return False
    try:
        free = _free_pages(file, meta.page_size, meta.free_root, min(meta.free_depth, 32))
        return len({number for number in free if number >= present}) < meta.pages - present
    except (StructError, TypeError, ValueError, OverflowError, OSError):
        return True  # The list of free pages is itself cut off.


def checked_extent(data_file: str) -> int:
    """Return how many bytes a map of the file must span, once sure that none in use is missing."""
    with open(data_file, "rb", buffering=0) as file:
        while _lacks_pages(file, meta := _newest_meta(file)):
            # Otherwise a writer has moved on, and may have reused the pages that were read.
            if meta == _newest_meta(file):
                raise CorruptError(
                    f"{data_file!r} is truncated: it has {file.seek(0, os.SEEK_END)} bytes "
                    f"of {meta.pages * meta.page_size}"
                )
    return meta.pages * meta.page_size

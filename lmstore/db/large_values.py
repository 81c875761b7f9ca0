"""Picks out the parts of new bytes that are stored once for the whole store."""

# Every `open` imports this module, and postponed annotations make a NamedTuple slow to define.

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from lmstore.codec import native
from lmstore.codec.framing import parse_revision
from lmstore.codec.native import Buffer

MIN_SHARED_SIZE = native.MAX_RAW_ROW  # The fast path takes nothing this large.
# A whole list of messages is shared in parts of this size, so that lists which start alike share
# their start. That is how forks still share their bytes after a backup or an import.
PART_SIZE = 32_700


class Shared(NamedTuple):
    """Stands for `size` bytes of a shared value, from `start` on."""

    value: memoryview
    start: int
    size: int

    @property
    def content(self) -> memoryview:
        return self.value[self.start : self.start + self.size]


Piece = bytes | memoryview | Shared


def parts_of(content: memoryview, least: int) -> list[Piece]:
    """Cut bytes at fixed offsets, and share each part that has at least that size."""
    parts = (content[at : at + PART_SIZE] for at in range(0, len(content), PART_SIZE))
    return [Shared(part, 0, len(part)) if len(part) >= least else part for part in parts]


def pieces_of(packed: Buffer, in_parts: bool = False) -> list[Piece]:
    """Cut packed values around their large texts and bytes. `in_parts` shares the rest too."""
    if len(packed) < MIN_SHARED_SIZE:
        return [packed]
    view, at, pieces = memoryview(packed), 0, list[Piece]()
    for start, end in [*native.find_large(packed, MIN_SHARED_SIZE), (len(view), len(view))]:
        if at < start:
            pieces += parts_of(view[at:start], MIN_SHARED_SIZE) if in_parts else [view[at:start]]
        if start < (at := end):
            pieces.append(Shared(view[start:end], 0, end - start))
    return pieces


def pieces_of_delta(delta: Buffer, value: Buffer) -> list[Piece]:
    """Cut a revision that makes `value` around what it inserts of the large texts and bytes.

    A diff often copies a text's first few bytes from another one, so a link may cover only most.
    """
    large = native.find_large(value, MIN_SHARED_SIZE) if len(delta) >= MIN_SHARED_SIZE else []
    view, at, pieces = memoryview(delta), 0, list[Piece]()
    if large:
        steps = parse_revision(lambda start, end: view[start:end], 0).steps
        for offset, shared in _overlaps(steps, large, memoryview(value)):
            pieces += view[at:offset], shared
            at = offset + shared.size
    return [*pieces, view[at:]]


def _overlaps(
    steps: Iterable[tuple[bool, int, int]], large: list[tuple[int, int]], value: memoryview
) -> Iterator[tuple[int, Shared]]:
    position, remaining = 0, large[::-1]
    for is_copy, offset, size in steps:
        while remaining and remaining[-1][0] < position + size:
            start, end = remaining[-1]
            low, high = max(start, position), min(end, position + size)
            if not is_copy and 2 * (high - low) > end - start:
                yield offset + low - position, Shared(value[start:end], low - start, high - low)
            if end > position + size:
                break
            remaining.pop()
        position += size

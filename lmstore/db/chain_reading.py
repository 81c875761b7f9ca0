"""Reads any stretch of a chain, through its links."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from itertools import groupby

from lmstore.codec.compression import expand_block, expand_blocks
from lmstore.codec.framing import Row, unpack_fields
from lmstore.codec.keys import decode_number, encode_number
from lmstore.codec.native import new_buffer
from lmstore.db.sharing import LINK, VALUES
from lmstore.db.transaction import Snapshot
from lmstore.engines.base import Table
from lmstore.errors import CorruptError

_PAGE = 256

# A chain's length, the offset where its loose rows start, their count, its refcount and its tail.
ChainState = tuple[int, int, int, int, bytes]
NEW_CHAIN: ChainState = (0, 0, 0, 0, b"")
# What to read of a link's target: its prefix, a start, an end, and the most that may be read.
_Stretch = tuple[bytes, int, int, int]


def split_row_key(prefix: bytes, key: bytes) -> tuple[int, bytes]:
    """Return a row's offset, and its target if it is a link."""
    end = len(prefix) + 1 + key[len(prefix)]
    return decode_number(key[len(prefix) : end]), key[end:]


def size_of_row(body: bytes) -> int:
    return int(unpack_fields(body[1:])[1]) if body[:1] == LINK else len(expand_block(body))


def source_of(snapshot: Snapshot, prefix: bytes) -> tuple[bytes, int] | None:
    """Return the chain that this one was forked from, and how many bytes the two share."""
    for key, body in snapshot.items(Table.PAYLOADS, prefix, prefix + encode_number(1), 1):
        if (target := split_row_key(prefix, key)[1]) and target[:1] != VALUES:
            return target, size_of_row(body)
    return None


def read_rows(
    snapshot: Snapshot, prefix: bytes, start: int, end: int, state: ChainState = NEW_CHAIN
) -> Iterator[bytes]:
    """Yield the bytes from `start` to the end of the block or tail that reaches `end`.

    A missing row is noticed only at the end of its page, so use none until the iteration has ended.
    """
    # A stack and not recursion, since forks of forks may go to any depth.
    stack = [_read_own_rows(snapshot, (prefix, start, end, sys.maxsize), state)]
    while stack:
        for found in stack[-1]:
            if isinstance(found, tuple):
                stack.append(_read_own_rows(snapshot, found, NEW_CHAIN))
                break
            yield found
        else:
            stack.pop()


def _read_own_rows(
    snapshot: Snapshot, stretch: _Stretch, state: ChainState
) -> Iterator[bytes | _Stretch]:
    prefix, start, end, limit = stretch
    length, *_, tail = state
    offset, stop, tail_start = start, prefix + encode_number(end), length - len(tail)
    is_full_page = not length or start < tail_start
    while offset < end and is_full_page:
        first = prefix + encode_number(offset)
        rows = snapshot.items(Table.PAYLOADS, first, stop, _PAGE)
        is_full_page = len(rows) == _PAGE
        if start and offset == start and not (rows and rows[0][0].startswith(first)):
            rows[:0] = snapshot.items(Table.PAYLOADS, prefix, first, 1, True)
            offset = min(start, split_row_key(prefix, rows[0][0])[0]) if rows else start
        for key, content in _contents(rows):
            if key and split_row_key(prefix, key)[0] != offset:
                raise CorruptError(f"a payload record is missing, by offset {offset} of {end}")
            skipped = max(0, start - offset)
            if isinstance(content, bytes):
                size = len(content)
                yield content[skipped : limit - offset]
            else:
                shift, size = content
                bounds = skipped, min(size, end - offset), min(size, limit - offset)
                low, high, most = (shift + bound for bound in bounds)
                yield split_row_key(prefix, key)[1], low, high, most
            if not size:
                raise CorruptError("a payload record is empty")
            offset += size
    if offset < end:
        if length < end or offset < tail_start or (start < offset != tail_start):
            raise CorruptError(f"a payload ends early, at offset {offset} of {end}")
        yield tail[max(start, offset) - tail_start :]


def _contents(rows: Sequence[Row]) -> Iterator[tuple[bytes, bytes | tuple[int, int]]]:
    """Yield blocks' contents, and links' starts and sizes. Only those to check have their keys."""
    for are_links, run in groupby(rows, _is_link):
        if are_links:
            yield from ((key, unpack_fields(body[1:])) for key, body in run)
        else:
            blocks = list(run)
            for content in expand_blocks([body for _, body in blocks[:-1]]):
                yield b"", content
            yield blocks[-1][0], expand_block(blocks[-1][1])


def _is_link(row: Row) -> bool:
    return row[1][:1] == LINK


def read_chain(
    snapshot: Snapshot, prefix: bytes, end: int, lead: bytes, state: ChainState
) -> memoryview:
    """Return `lead`, then the chain's first `end` bytes, in a new buffer."""
    filled, size = len(lead), len(lead) + end
    content = new_buffer(size)
    content[:filled] = lead
    for block in read_rows(snapshot, prefix, 0, end, state):
        wanted = block[: size - filled]
        content[filled : filled + len(wanted)] = wanted
        filled += len(wanted)
    return content

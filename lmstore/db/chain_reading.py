"""Reads any stretch of a chain, through its links."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence

from lmstore.codec.compression import MAX_BLOCK_SIZE, RAW, expand_block
from lmstore.codec.framing import Row, unpack_fields
from lmstore.codec.keys import decode_number, encode_number
from lmstore.codec.native import new_buffer
from lmstore.db.sharing import LINK, VALUES
from lmstore.db.transaction import Snapshot
from lmstore.engines.base import Table
from lmstore.errors import CorruptError

_PAGE = 256
_FIRST_ROW = encode_number(0)

# A chain's length, the offset where its loose rows start, their count, its refcount and its tail.
ChainState = tuple[int, int, int, int, bytes]
NEW_CHAIN: ChainState = (0, 0, 0, 0, b"")
# What to read of a link's target: its prefix, a start, an end, and the most that may be read.
_Stretch = tuple[bytes, int, int, int]


def split_row_key(prefix: bytes, key: bytes) -> tuple[int, bytes]:
    """Return a row's offset, and its target if it is a link."""
    end = len(prefix) + 1 + key[len(prefix)]
    return decode_number(key[len(prefix) : end]), key[end:]


def _span_of_link(body: bytes) -> tuple[int, int]:
    match unpack_fields(body[1:]):
        case int(start), int(size) if start >= 0 and size >= 0:
            return start, size
    raise CorruptError("a link is malformed")


def size_of_row(body: bytes) -> int:
    return _span_of_link(body)[1] if body[:1] == LINK else len(expand_block(body))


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
            row_offset, target = split_row_key(prefix, key) if key else (offset, b"")
            if row_offset != offset:
                raise CorruptError(f"a payload record is missing, by offset {offset} of {end}")
            skipped = start - offset if start > offset else 0
            if isinstance(content, bytes):
                size = len(content)
                yield content[skipped : limit - offset]
            else:
                shift, size = content
                high, most = min(size, end - offset), min(size, limit - offset)
                if block := _first_block(snapshot, target, shift + size):
                    yield block[shift + skipped : shift + most]
                else:
                    yield target, shift + skipped, shift + high, shift + most
            if not size:
                raise CorruptError("a payload record is empty")
            offset += size
    if offset < end:
        if length < end or offset < tail_start or (start < offset != tail_start):
            raise CorruptError(f"a payload ends early, at offset {offset} of {end}")
        yield tail[max(start, offset) - tail_start :]


def _first_block(snapshot: Snapshot, target: bytes, end: int) -> bytes | None:
    """Return a shared value's first block if it reaches `end`, which spares most links a scan."""
    if target[:1] == VALUES and end <= MAX_BLOCK_SIZE:
        body = snapshot.get(Table.PAYLOADS, target + _FIRST_ROW)
        if body and len(block := expand_block(body)) >= end:
            return block
    return None


def _contents(rows: Sequence[Row]) -> Iterator[tuple[bytes, bytes | tuple[int, int]]]:
    """Yield blocks' contents, and links' starts and sizes. Only those to check have their keys."""
    raw: list[bytes] = []  # Loose rows are many and small, so a run of them is yielded as one.
    for row in rows:
        key, body = row
        encoding, is_last = body[:1], row is rows[-1]
        if encoding == RAW and not is_last:
            raw.append(body[1:])
            continue
        if raw:
            yield b"", b"".join(raw)
            raw.clear()
        if encoding == LINK:
            yield key, _span_of_link(body)
        else:
            yield key if is_last else b"", expand_block(body)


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

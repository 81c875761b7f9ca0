"""A chain: an append-only run of bytes, kept as rows that are keyed by their offset.

New bytes go through three forms. They start as the chain's tail, which is kept in the record of
the object that owns the chain, if that has room. They then become a small loose row. Once enough
loose rows have gathered, they are sealed: replaced by compressed blocks, which take less disk and
are faster to read.
"""

# Every `open` imports this module, and postponed annotations make a NamedTuple slow to define.

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from lmstore.codec.compression import MAX_BLOCK_SIZE, compress_block, expand_block, expand_blocks
from lmstore.codec.keys import decode_number, encode_number
from lmstore.codec.native import (
    MAX_LOOSE_BYTES,
    MAX_LOOSE_ROWS,
    MAX_RAW_ROW,
    SEAL_BYTES,
    SEAL_ROWS,
    Buffer,
    new_buffer,
)
from lmstore.db.transaction import Snapshot, Transaction
from lmstore.engines.base import Table
from lmstore.errors import CorruptError

_WORTH_SEALING = 4096
_PAGE = 256

# A chain's length, the offset where its loose rows start, their count, its refcount and its tail.
ChainState = tuple[int, int, int, int, bytes]
NEW_CHAIN: ChainState = (0, 0, 0, 0, b"")


def read_rows(
    snapshot: Snapshot, prefix: bytes, start: int, end: int, state: ChainState = NEW_CHAIN
) -> Iterator[tuple[Sequence[bytes], bytes]]:
    """Yield keys and contents, from the row at `start` to the row or tail that reaches `end`.

    The keys of a page of rows all come with that page's last content. A missing row is noticed
    only at the end of its page, so use no content until the iteration has ended.
    """
    offset, stop = start, prefix + encode_number(end)
    while offset < end:
        rows = snapshot.items(Table.PAYLOADS, prefix + encode_number(offset), stop, _PAGE)
        if rows:
            page, bodies = zip(*rows, strict=True)
            for content in expand_blocks(bodies[:-1]):
                offset += len(content)
                yield (), content
            last = expand_block(bodies[-1])
            if not last or decode_number(page[-1][len(prefix) :]) != offset:
                raise CorruptError(f"a payload record is missing, by offset {offset} of {end}")
            offset += len(last)
            yield page, last
        if offset < end and len(rows) < _PAGE:
            length, *_, tail = state
            if offset + len(tail) != length or length < end:
                raise CorruptError(f"a payload ends early, at offset {offset} of {end}")
            yield (), tail
            return


def read_chain(
    snapshot: Snapshot, prefix: bytes, end: int, lead: bytes, state: ChainState
) -> memoryview:
    """Return `lead`, then the chain's first `end` bytes, in a new buffer."""
    filled, size = len(lead), len(lead) + end
    content = new_buffer(size)
    content[:filled] = lead
    for _, block in read_rows(snapshot, prefix, 0, end, state):
        wanted = block[: size - filled]
        content[filled : filled + len(wanted)] = wanted
        filled += len(wanted)
    return content


def _cut_into_blocks(pieces: Iterable[Buffer]) -> Iterator[bytes]:
    """Join the pieces one block at a time, so that a large value is never copied whole."""
    parts: list[Buffer] = []
    room = MAX_BLOCK_SIZE
    for piece in pieces:
        while len(piece) >= room:
            piece = memoryview(piece)
            yield b"".join([*parts, piece[:room]])
            piece, parts, room = piece[room:], [], MAX_BLOCK_SIZE
        parts.append(piece)
        room -= len(piece)
    if room < MAX_BLOCK_SIZE:
        yield b"".join(parts)


def is_due_to_seal(loose_bytes: int, loose_rows: int) -> bool:
    return loose_bytes >= SEAL_BYTES or loose_rows >= SEAL_ROWS


class LooseRows(NamedTuple):
    """A chain's loose rows from `start` on: their keys, and their bytes in pieces or in blocks."""

    prefix: bytes
    start: int
    keys: Sequence[bytes]
    pieces: Sequence[Buffer]
    blocks: Sequence[tuple[int, bytes]] = ()  # Each with its size before compression.

    def compressed(self) -> "LooseRows":
        blocks = [(len(block), compress_block(block)) for block in _cut_into_blocks(self.pieces)]
        return self._replace(pieces=(), blocks=blocks)


def read_loose_rows(snapshot: Snapshot, prefix: bytes, start: int, end: int) -> LooseRows:
    found = list(read_rows(snapshot, prefix, start, end))
    keys = [key for page, _ in found for key in page]
    return LooseRows(prefix, start, keys, [content for _, content in found])


class Chain:
    """A chain being written. `refcount` counts the references that keep it alive."""

    __slots__ = (
        "_loose_rows",
        "_sealed",
        "_stored",
        "_txn",
        "_unstored",
        "end",
        "prefix",
        "refcount",
    )

    def __init__(self, txn: Transaction, prefix: bytes, state: ChainState = NEW_CHAIN) -> None:
        self._txn = txn
        self.prefix = prefix
        self.end, self._sealed, self._loose_rows, self.refcount, tail = state
        self._stored = self.end - len(tail)
        self._unstored: list[Buffer] = [tail] if tail else []

    @property
    def tail_size(self) -> int:
        return self.end - self._stored

    def is_due_to_seal(self, added: int = 0) -> bool:
        return is_due_to_seal(self.end + added - self._sealed, self._loose_rows)

    def append(self, pieces: Sequence[Buffer], seals_later: bool) -> None:
        size = sum(map(len, pieces))
        may_wait = (
            seals_later
            and size < SEAL_BYTES  # So much at once would be compressed as a loose row anyway.
            and self.end + size - self._sealed < MAX_LOOSE_BYTES
            and self._loose_rows < MAX_LOOSE_ROWS
        )
        if may_wait or not self.is_due_to_seal(size):
            self._unstored += pieces
            self.end += size
        else:
            self._seal(pieces)

    def _seal(self, addition: Iterable[Buffer] = ()) -> None:
        rows = read_loose_rows(self._txn, self.prefix, self._sealed, self._stored)
        pieces = [*rows.pieces, *self._unstored, *addition]
        self.replace_loose_rows(rows._replace(pieces=pieces).compressed())
        self.end = self._stored = self._sealed
        self._loose_rows = 0
        self._unstored = []

    def replace_loose_rows(self, rows: LooseRows) -> None:
        """Put blocks in the rows' place, if those are still this chain's first loose rows."""
        if (rows.prefix, rows.start) == (self.prefix, self._sealed):
            self._txn.delete(Table.PAYLOADS, *rows.keys)
            self._loose_rows -= len(rows.keys)
            for size, block in rows.blocks:
                self._put_row(self._sealed, block)
                self._sealed += size

    def _put_row(self, offset: int, block: bytes) -> None:
        self._txn.put(Table.PAYLOADS, self.prefix + encode_number(offset), block)

    def store(self) -> None:
        """Make a loose row of the tail."""
        if self._unstored:
            self._put_row(self._stored, compress_block(b"".join(self._unstored), MAX_RAW_ROW))
            self._stored = self.end
            self._loose_rows += 1
            self._unstored = []

    def retire(self) -> None:
        """Like `store`, for a chain that may never grow again, so it is sealed if that pays."""
        if self.end - self._sealed >= _WORTH_SEALING:
            try:
                self._seal()
            except CorruptError:
                pass  # This write does not need the chain. A read of it reports the damage.
        self.store()

    def state(self) -> ChainState:
        return self.end, self._sealed, self._loose_rows, self.refcount, b"".join(self._unstored)

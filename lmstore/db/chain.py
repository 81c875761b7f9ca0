"""A chain: an append-only run of bytes, kept as rows that are keyed by their offset.

New bytes go through three forms. They start as the chain's tail, which is kept in the record of
the object that owns the chain, if that has room. They then become a small loose row. Once enough
loose rows have gathered, they are sealed: replaced by compressed blocks, which take less disk and
are faster to read. A link is sealed from the start, along with all that comes before it.
"""

# Every `open` imports this module, and postponed annotations make a NamedTuple slow to define.

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from lmstore.codec.compression import (
    MAX_BLOCK_SIZE,
    compress_block,
    compress_tightly,
    expand_block,
)
from lmstore.codec.keys import encode_number
from lmstore.codec.native import (
    MAX_LOOSE_BYTES,
    MAX_LOOSE_ROWS,
    MAX_RAW_ROW,
    SEAL_BYTES,
    SEAL_ROWS,
    TAIL_ROOM,
    Buffer,
)
from lmstore.db import sharing
from lmstore.db.chain_reading import NEW_CHAIN, ChainState, split_row_key
from lmstore.db.follow_ups import NEVER, SOON, WHEN_QUIET
from lmstore.db.large_values import Piece, Shared, parts_of
from lmstore.db.transaction import Snapshot, Transaction
from lmstore.engines.base import Table
from lmstore.errors import CorruptError

_WORTH_SEALING = 4096
_WORTH_COMPRESSING = 512


def is_due_to_seal(loose_bytes: int, loose_rows: int) -> bool:
    return loose_bytes >= SEAL_BYTES or loose_rows >= SEAL_ROWS


def when_to_seal(loose_bytes: int, loose_rows: int, added: int) -> int:
    """Return when a chain that has just grown by `added` bytes needs a follow-up."""
    if is_due_to_seal(loose_bytes, loose_rows):
        return SOON
    if loose_bytes < _WORTH_COMPRESSING:
        return NEVER
    # Compress again only when the size's top three bits change, at a growth of about a fifth.
    low_bits = loose_bytes.bit_length() - 3
    return NEVER if loose_bytes >> low_bits == (loose_bytes - added) >> low_bits else WHEN_QUIET


def as_rows(txn: Transaction, pieces: Iterable[Piece]) -> Iterator[tuple[bytes, int, bytes]]:
    """Yield the rows that hold the pieces: each one's target, if any, its size and its body."""
    unshared: list[Buffer] = []
    for piece in pieces:
        if not isinstance(piece, Shared):
            unshared.append(piece)
        elif target := sharing.share_value(txn, piece.value):
            yield from _blocks(unshared)
            yield target, piece.size, sharing.link_body(piece.start, piece.size)
            unshared = []
        else:
            unshared.append(piece.content)
    yield from _blocks(unshared)


def _blocks(pieces: Iterable[Buffer]) -> Iterator[tuple[bytes, int, bytes]]:
    """Join the pieces one block at a time, so that a large value is never copied whole."""
    parts: list[Buffer] = []
    room = MAX_BLOCK_SIZE
    for piece in pieces:
        while len(piece) >= room:
            piece = memoryview(piece)
            yield b"", MAX_BLOCK_SIZE, compress_block(b"".join([*parts, piece[:room]]))
            piece, parts, room = piece[room:], [], MAX_BLOCK_SIZE
        parts.append(piece)
        room -= len(piece)
    if room < MAX_BLOCK_SIZE:
        yield b"", MAX_BLOCK_SIZE - room, compress_block(b"".join(parts), _WORTH_COMPRESSING)


def _read_blocks(
    snapshot: Snapshot, prefix: bytes, start: int, end: int
) -> tuple[list[bytes], bytes]:
    bounds = prefix + encode_number(start), prefix + encode_number(end)
    rows = snapshot.items(Table.PAYLOADS, *bounds) if start < end else []
    content = b"".join(expand_block(body) for _, body in rows)
    if len(content) != end - start:
        raise CorruptError(f"a payload record is missing, between offsets {start} and {end}")
    return [key for key, _ in rows], content


class LooseRows(NamedTuple):
    """A chain's loose rows between two offsets, and one row to take their place.

    `content` may go on into the chain's tail. `body` is that content as a block, less any spacer.
    """

    prefix: bytes
    start: int
    end: int
    keys: list[bytes]
    content: bytes
    body: bytes = b""

    @property
    def spacer(self) -> bytes:
        """The chain's first byte, which gets a row of its own.

        When LMDB splits a full page to append a row, it moves the page's last row along. A short
        session's block takes a third of a page, so a tiny row before it keeps the pages full.
        """
        return b"" if self.start else self.content[:1]

    def compressed(self) -> "LooseRows":
        return self._replace(body=compress_tightly(self.content[len(self.spacer) :]))


def read_due_rows(
    snapshot: Snapshot, prefix: bytes, state: ChainState, is_quiet: bool
) -> LooseRows | None:
    """Return the loose rows of a chain that is due to be sealed, or all that a quiet one has."""
    length, sealed, loose_rows, _, tail = state
    is_worth_it = length - sealed >= _WORTH_COMPRESSING and (tail or loose_rows)
    if not (is_worth_it if is_quiet else is_due_to_seal(length - sealed, loose_rows)):
        return None
    end = length - len(tail)
    keys, content = _read_blocks(snapshot, prefix, sealed, end)
    return LooseRows(prefix, sealed, end, keys, content + tail if is_quiet else content)


class Chain:
    """A chain being written. `refcount` counts the references that keep it alive."""

    __slots__ = (
        "_added",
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
        self._added = 0  # The bytes that this transaction has appended.

    @property
    def tail_size(self) -> int:
        return self.end - self._stored

    def when_to_follow_up(self) -> int:
        """Return when the chain should be sealed, or indexed if this transaction has sealed it."""
        loose_bytes = self.end - self._sealed
        if self._added > loose_bytes:
            return SOON if self.end >= SEAL_BYTES else WHEN_QUIET
        return when_to_seal(loose_bytes, self._loose_rows, self._added) if self._added else NEVER

    def append(self, pieces: Sequence[Piece], seals_later: bool) -> None:
        end = self.end
        plain = [piece for piece in pieces if not isinstance(piece, Shared)]
        size = sum(map(len, plain))
        loose_bytes = end + size - self._sealed
        may_wait = (
            seals_later
            and size < SEAL_BYTES  # So much at once would be compressed as a loose row anyway.
            and loose_bytes < MAX_LOOSE_BYTES
            and self._loose_rows < MAX_LOOSE_ROWS
        )
        is_due = not may_wait and is_due_to_seal(loose_bytes, self._loose_rows)
        if is_due or len(plain) < len(pieces):
            self._seal(pieces)
        else:
            self._unstored += plain
            self.end += size
        self._added += self.end - end

    def link_to(self, source: "Chain", size: int) -> None:
        """Make this new chain start with the first `size` bytes of another session's."""
        source.store()
        sharing.add_link(self._txn, source.prefix)
        self._put_row(0, sharing.link_body(0, size), source.prefix)
        self.end = self._stored = self._sealed = size

    def share(self, least: int) -> None:
        """Replace the blocks with links to shared parts, which an equal chain will have too."""
        self.store()
        txn, prefix = self._txn, self.prefix
        keys = txn.keys(Table.PAYLOADS, prefix, prefix + encode_number(self.end))
        rows = (split_row_key(prefix, key) for key in keys)
        runs = [next(run) for _, run in groupby(rows, lambda row: not row[1])]
        for (start, link), (end, _) in pairwise([*runs, (self.end, b"")]):
            if not link:
                replaced, content = _read_blocks(txn, prefix, start, end)
                txn.delete(Table.PAYLOADS, *replaced)
                for target, size, body in as_rows(txn, parts_of(memoryview(content), least)):
                    self._put_row(start, body, target)
                    start += size
        self._sealed, self._loose_rows = self.end, 0

    def _seal(self, addition: Iterable[Piece] = ()) -> None:
        keys, loose = _read_blocks(self._txn, self.prefix, self._sealed, self._stored)
        self._txn.delete(Table.PAYLOADS, *keys)
        for target, size, body in as_rows(self._txn, [loose, *self._unstored, *addition]):
            self._put_row(self._sealed, body, target)
            self._sealed += size
        self.end = self._stored = self._sealed
        self._loose_rows = 0
        self._unstored = []

    def replace_loose_rows(self, rows: LooseRows) -> None:
        """Put the one row in the place of the others, unless a write has changed those since."""
        if (rows.prefix, rows.start) != (self.prefix, self._sealed) or not rows.content:
            return
        end = rows.start + len(rows.content)
        from_tail = end - rows.end
        first, following = (self.prefix + encode_number(at) for at in (rows.start, rows.end))
        expected = rows.keys if self._stored == rows.end else [*rows.keys, following]
        is_same = self._txn.keys(Table.PAYLOADS, first, following + b"\0") == expected
        if not is_same or (from_tail and self._stored != rows.end):
            return
        self._txn.delete(Table.PAYLOADS, *rows.keys)
        if rows.spacer:
            self._put_row(0, compress_block(rows.spacer))
            self._sealed = len(rows.spacer)
        self._put_row(self._sealed, rows.body)
        if from_tail:
            rest = b"".join(self._unstored)[from_tail:]
            self._stored, self._unstored = end, [rest] if rest else []
        # A short row still counts as loose, so that it is compressed with those that follow it.
        is_sealed = is_due_to_seal(len(rows.content) + 2 * TAIL_ROOM, len(rows.keys))
        self._loose_rows -= len(rows.keys) - (not is_sealed)
        if is_sealed:
            self._sealed = end

    def _put_row(self, offset: int, body: bytes, target: bytes = b"") -> None:
        self._txn.put(Table.PAYLOADS, self.prefix + encode_number(offset) + target, body)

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

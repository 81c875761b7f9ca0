"""Reads some of a checkpoint's messages, at a cost that is set by those.

An index says where one revision's bytes lie in its chain, and where its messages start. It also
serves the earlier revisions of its *run*, in which each only appends to the one before. For any
other revision, the nearest index is carried forward through the revisions in between.

Indexes are made in the background, and a read is right without one. docs/format.md has the bytes.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import accumulate
from operator import itemgetter
from typing import Any, NamedTuple, TypeAlias

from lmstore.codec.framing import (
    Revision,
    Row,
    leading_appends,
    pack_fields,
    parse_revision,
    unpack_fields,
)
from lmstore.codec.keys import END, encode_number
from lmstore.codec.native import Buffer
from lmstore.codec.packed_items import group_values, slice_values
from lmstore.db.chain_reading import read_rows, source_of
from lmstore.db.revisions import Ref, RevisionsState, Span, chain_state, read_revision
from lmstore.db.transaction import Snapshot
from lmstore.engines.base import Table
from lmstore.errors import CorruptError

_MIN_INDEXED_SIZE = 2**20  # A shorter value is read whole in less time than it takes to index.
_SEGMENT_SIZE = 32 * 1024
_MAX_SEGMENTS = 1024  # Beyond about so many, segments grow instead.
_READ_AHEAD = 4096
_REVISIONS_AT_ONCE = 256
# What a damaged or malformed index raises. Checking its every number first would slow each read.
INDEX_FAULTS = CorruptError, AttributeError, LookupError, OverflowError, TypeError, ValueError

# A size, how many bytes of its source to skip, and that source: the start and the end of some
# revisions in the chain, and how many bytes they insert. With an end of 0, the source is the chain
# itself from that start on.
_Piece = tuple[int, int, int, int, int]
_INDEXED = -1  # As a start: the source is the value that the older index describes.


class _Columns:
    """Rows of numbers, as an index stores them. Making only the rows in use keeps a read quick."""

    def __init__(self, columns: Sequence[Sequence[int]]) -> None:
        self.columns = columns

    def __getitem__(self, rows: slice) -> list[Any]:
        return list(zip(*[column[rows] for column in self.columns], strict=True))


_Rows: TypeAlias = "list[Any] | _Columns"


class _Index(NamedTuple):
    run_start: int
    start: int  # Of its revision, as is the end.
    end: int
    pieces: _Rows  # They join to the revision's value.
    segments: _Rows  # Whole messages: their size and their count.


_NO_INDEX = _Index(0, -1, 0, [], [])


def _bounds(rows: _Rows, column: int = 0) -> list[int]:
    sizes = map(itemgetter(column), rows) if isinstance(rows, list) else rows.columns[column]
    return list(accumulate(sizes, initial=0))


def _cut(pieces: _Rows, bounds: list[int], start: int, end: int) -> list[_Piece]:
    """Return the pieces that hold the bytes from `start` to `end`."""
    if not start < end <= bounds[-1]:
        if start == end:
            return []
        raise CorruptError("a revision copies bytes that its base does not have")
    first, stop = bisect_right(bounds, start) - 1, bisect_left(bounds, end)
    cut: list[_Piece] = pieces[first:stop]
    size, skip, its_start, its_end, total = cut[-1]
    cut[-1] = size - (bounds[stop] - end), skip, its_start, its_end, total
    size, skip, its_start, its_end, total = cut[0]
    dropped = start - bounds[first]
    cut[0] = size - dropped, skip + dropped, its_start, its_end, total
    return cut


def _apply(pieces: list[_Piece], size: int, revision: Revision) -> list[_Piece]:
    """Return a revision's pieces, given those of its base, which has `size` bytes."""
    start, end, _, steps = revision
    result, bounds, inserted = pieces, [], 0
    if steps[:1] == [(True, 0, size)]:
        steps = steps[1:]
    else:
        result, bounds = [], _bounds(pieces)
    total = sum([length for is_copy, _, length in steps if not is_copy])
    for is_copy, offset, length in steps:
        if is_copy:
            result += _cut(pieces, bounds or _bounds(pieces), offset, offset + length)
        elif end - start > _SEGMENT_SIZE:
            result.append((length, 0, offset, 0, 0))
        else:
            last_size, skip, first, last_end, its_total = result[-1] if result else (0,) * 5
            goes_on = last_end == start > 0 and skip + last_size == its_total and not inserted
            if goes_on and end - first <= _SEGMENT_SIZE:
                result[-1] = last_size + length, skip, first, end, its_total + total
            else:
                result.append((length, inserted, start, end, total))
            inserted += length
    return result


class IndexedChain:
    """One chain, up to the end of the revision `ref`."""

    def __init__(
        self, snapshot: Snapshot, object_id: bytes, ref: Span, state: RevisionsState
    ) -> None:
        self._snapshot = snapshot
        self.prefix = object_id + encode_number(ref[0])
        self._state = chain_state(state, ref[0])
        _, self._start, self._end, self._size = ref
        self._windows: deque[tuple[int, bytes]] = deque(maxlen=4)
        self._parsed: dict[int, Revision] = {}

    def parse(self, start: int) -> Revision:
        if (revision := self._parsed.get(start)) is None:
            revision = self._parsed[start] = parse_revision(self._read, start)
        return revision

    def _read(self, start: int, end: int) -> bytes:
        """Keep the last few stretches that were read, so that a block is seldom expanded twice."""
        end, first, kept = min(end, self._end), start - start % _SEGMENT_SIZE, b""
        for offset, window in self._windows:
            if offset <= start <= offset + len(window):
                if end <= offset + len(window):
                    return window[start - offset : end - offset]
                first, kept = start, window[start - offset :]
        bounds = first + len(kept), min(max(end, start + _READ_AHEAD), self._end)
        rows = read_rows(self._snapshot, self.prefix, *bounds, self._state)
        self._windows.appendleft((first, window := b"".join([kept, *rows])))
        return window[start - first : end - first]

    def _revisions(self, start: int, stop: int) -> Iterator[Revision]:
        while start < stop:
            yield (revision := self.parse(start))
            start = revision.end

    def find_index(self, start: int) -> tuple[_Index, int]:
        """Return the last index whose run starts by `start`, and the size of its row."""
        prefix, shared = self.prefix, self._end
        while True:
            bounds = prefix + END + b"\0", prefix + END + encode_number(min(start + 1, shared))
            for _, body in self._snapshot.items(Table.PAYLOADS, *bounds, 1, True):
                run_start, first, end, pieces, segments = unpack_fields(body)
                index = _Index(run_start, first, end, _Columns(pieces), _Columns(segments))
                if index.end > shared:  # A source's run goes on past the fork, or past `ref`.
                    index = index._replace(start=shared - 1, end=shared)
                return index, len(body)
            if not (source := source_of(self._snapshot, prefix)):
                return _NO_INDEX, 0
            prefix, shared = source[0], min(shared, source[1])

    def index(self, nearest: _Index) -> _Index:
        """Return the index of `ref` itself."""
        path: list[Revision] = []  # Newest first.
        if nearest is _NO_INDEX:
            nearest = self._advance(nearest, [self.parse(0)], True)
        index, at = self._follow_appends(nearest), self._start
        while at > index.start:
            parsed = {each.start: each for each in self._revisions(index.end, at + 1)}
            if at not in parsed:
                raise CorruptError("a revision lies outside its chain")
            while at in parsed:
                path.append(revision := parsed[at])
                at = at - revision.distance if revision.distance else -1
            if at < index.run_start:
                index = self.find_index(at)[0] if at >= 0 else _NO_INDEX
        if not path and self._start == index.start:
            return index
        is_its_base = at == index.start
        path.reverse()
        for first in range(0, len(path) or 1, _REVISIONS_AT_ONCE):
            revisions = path[first : first + _REVISIONS_AT_ONCE]
            index, is_its_base = self._advance(index, revisions, is_its_base), True
        return index

    def _follow_appends(self, index: _Index) -> _Index:
        """Carry an index along its run of small appends, ten times as fast as `_advance`."""
        while index.start < self._start:
            run_start, start, end, pieces, _ = index
            if self.parse(end).end - end > _SEGMENT_SIZE:
                break
            offset, first, added, size = end, end, 0, _bounds(pieces)[-1]
            recent: list[_Piece] = [(size, 0, _INDEXED, 0, 0)]
            content = self._read(offset, offset + 8 * _SEGMENT_SIZE)
            for distance, base_size, at, stop in leading_appends(content):
                is_large = offset + stop - end > _SEGMENT_SIZE
                if distance != end - start or base_size != size or is_large:
                    break
                if offset + stop - first > _SEGMENT_SIZE:
                    recent.append((added, 0, first, end, added))
                    first, added = end, 0
                start, end, added, size = end, offset + stop, added + stop - at, size + stop - at
            if not added:
                break
            recent.append((added, 0, first, end, added))
            pieces = pieces[:] + recent[1:]
            index = _Index(run_start, start, end, pieces, self._segments(index, recent, pieces))
        return index

    def _advance(self, index: _Index, revisions: list[Revision], is_its_base: bool) -> _Index:
        run_start, start, end = index.run_start, index.start if is_its_base else -1, index.end
        bounds = _bounds(index.pieces)
        size = bounds[-1] if revisions else self._size
        recent: list[_Piece] = [(size, 0, _INDEXED, 0, 0)]
        for revision in revisions:
            follows = revision.start == end and revision.distance == end - start
            if not follows or revision.steps[:1] != [(True, 0, size)]:
                run_start = revision.start
            recent = _apply(recent, size, revision)
            start, end, size = revision.start, revision.end, revision.size
        pieces: list[_Piece] = []
        for piece in recent:
            length, skip, source = piece[:3]
            pieces += (
                _cut(index.pieces, bounds, skip, skip + length) if source == _INDEXED else [piece]
            )
        return _Index(run_start, start, end, pieces, self._segments(index, recent, pieces))

    def _segments(
        self, older: _Index, recent: list[_Piece], pieces: list[_Piece]
    ) -> list[tuple[int, int]]:
        """Keep the segments that were copied whole, and count the messages in between anew."""
        old_bounds, bounds = _bounds(older.segments), _bounds(pieces)
        least = max(_SEGMENT_SIZE, bounds[-1] // _MAX_SEGMENTS)
        if len(old_bounds) > 1 and old_bounds[-1] - old_bounds[-2] < least // 2:
            old_bounds.pop()  # A short last segment takes in what follows it.
        segments: list[tuple[int, int]] = []
        counted = position = 0
        for size, skip, source, _, _ in recent:
            first, stop = bisect_left(old_bounds, skip), bisect_right(old_bounds, skip + size) - 1
            if source == _INDEXED and first < stop:
                between = _cut(pieces, bounds, counted, position + old_bounds[first] - skip)
                # Copied messages may have become part of another, which then does not end here.
                if (found := group_values(self.contents(between), least)) is not None:
                    segments += [*found, *older.segments[first:stop]]
                    counted = position + old_bounds[stop] - skip
            position += size
        rest = group_values(self.contents(_cut(pieces, bounds, counted, position)), least)
        if rest is None:
            raise CorruptError("its messages are not whole values")
        return segments + rest

    def contents(self, pieces: list[_Piece]) -> Iterator[bytes]:
        for size, skip, start, end, _ in pieces:
            if end:
                yield self._inserted(start, end, skip + size)[skip:]
                continue
            stop = min(start + skip + size, self._end)
            for at in range(start + skip, stop, 32 * _SEGMENT_SIZE):
                yield self._read(at, min(stop, at + 32 * _SEGMENT_SIZE))

    def _inserted(self, start: int, end: int, size: int) -> bytes:
        """Return the first bytes that some revisions insert. A fork may not have the later ones."""
        content = self._read(start, end)
        spans = [(at, stop) for _, _, at, stop in leading_appends(content)]
        inserted = b"".join([content[at:stop] for at, stop in spans])
        offset = start + (spans[-1][1] if spans else 0)
        while len(inserted) < size and offset < end:
            _, offset, _, steps = self.parse(offset)
            inserted += b"".join([self._read(at, at + n) for copy, at, n in steps if not copy])
        return inserted[:size]


def read_slice(
    snapshot: Snapshot, object_id: bytes, ref: Ref, state: RevisionsState, wanted: range
) -> Buffer:
    """Return the packed messages whose numbers are in `wanted`, end to end."""

    def slice_of_whole() -> Buffer:
        whole = read_revision(snapshot, object_id, ref, state=state)
        return slice_values(whole, wanted.start, len(wanted))

    if not wanted:
        return b""
    if isinstance(ref, bytes) or ref[3] < _MIN_INDEXED_SIZE:
        return slice_of_whole()
    chain = IndexedChain(snapshot, object_id, ref, state)
    try:
        nearest, _ = chain.find_index(ref[1])
        if nearest is _NO_INDEX:
            return slice_of_whole()
        _, _, _, pieces, segments = chain.index(nearest)
        numbers, bounds = _bounds(segments, 1), _bounds(segments)
        first, stop = bisect_right(numbers, wanted.start) - 1, bisect_left(numbers, wanted.stop)
        found = _cut(pieces, _bounds(pieces), bounds[first], bounds[min(stop, len(bounds) - 1)])
        packed = b"".join(chain.contents(found))
        return slice_values(packed, wanted.start - numbers[first], len(wanted))
    except INDEX_FAULTS:
        return slice_of_whole()  # The damage may be in the index alone.


def new_index(
    snapshot: Snapshot, object_id: bytes, ref: Ref, state: RevisionsState, least_growth: int
) -> Row | None:
    """Return a revision's index as a row, if the chain has grown enough since the last one."""
    if isinstance(ref, bytes) or ref[3] < _MIN_INDEXED_SIZE:
        return None
    chain = IndexedChain(snapshot, object_id, ref, state)
    nearest, row_size = chain.find_index(ref[1])
    if ref[2] - nearest.end < max(least_growth, 2 * row_size):
        return None
    index = chain.index(nearest)
    columns = [list(zip(*rows[:], strict=True)) for rows in (index.pieces, index.segments)]
    return chain.prefix + END + encode_number(index.run_start), pack_fields([*index[:3], *columns])

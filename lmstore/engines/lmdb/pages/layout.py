"""The bytes of LMDB 0.9's pages, which are in this machine's byte order and word size."""

# Every `open` imports this module, and postponed annotations make a NamedTuple slow to define.

from struct import Struct
from typing import BinaryIO, NamedTuple

from lmstore.errors import CorruptError

BRANCH, LEAF, _OVERFLOW, _META = 1, 2, 4, 8
FIRST_TREE_PAGE = 2
MAX_DEPTH = 32
WORD = Struct("N")

_HEADER = Struct("NHHHH")  # Its number, unused, its kind, and the bounds of its free space.
_OVERFLOW_HEADER = Struct("NHHI")  # Likewise, with the length of its run of pages.
_NODE = Struct("IHH")  # The value's size or a child's number, flags, and the key's size.
_TREE = Struct("IHHNNNNN")
_META_START = Struct("IIPN")
_META_END = Struct("NN")
_META_SIZE = _HEADER.size + _META_START.size + 2 * _TREE.size + _META_END.size
_MAGIC_AND_VERSION = (0xBEEFC0DE, 1)
_PAGE_SIZES = [2**power for power in range(9, 17)]
_IS_OVERFLOW, _IS_TABLE = 1, 2


class Tree(NamedTuple):
    page_size: int  # Only the free list's record has it.
    flags: int
    depth: int
    branch_pages: int
    leaf_pages: int
    overflow_pages: int
    rows: int
    root: int


class Meta(NamedTuple):
    """Each of the first two pages describes one of the last two commits."""

    free: Tree
    main: Tree
    last_page: int
    commit: int


class Overflow(NamedTuple):
    """A value that lies in overflow pages."""

    page: int
    size: int


class Page(NamedTuple):
    """A branch or a leaf, without its malformed nodes. A branch's values are page numbers."""

    kind: int
    keys: list[bytes]
    values: list[bytes | Overflow | Tree | int]
    is_sound: bool


class PageFile:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.metas = self.read_metas()
        if not self.metas:
            raise CorruptError("the data file's first two pages are damaged or missing")
        self.page_size = self.metas[0].free.page_size
        self.page_count = file.seek(0, 2) // self.page_size

    def _read(self, offset: int, size: int) -> bytes:
        try:
            self._file.seek(offset)
            return self._file.read(size)
        except OSError:
            return b""  # A bad sector is damage like any other.

    def read_metas(self) -> list[Meta]:
        """Return the readable meta pages, newest first."""
        # A commit may be writing one at this moment.
        while (found := self._read_meta_pair()) != self._read_meta_pair():
            pass
        return sorted(filter(None, found), key=lambda meta: -meta.commit)

    def _read_meta_pair(self) -> tuple[Meta | None, Meta | None]:
        """The second is one page in. The first says how far that is, unless it is damaged."""
        first = _parse_meta(self._read(0, _META_SIZE))
        stated = [first.free.page_size] if first else []
        for size in *stated, *_PAGE_SIZES:
            if (
                second := _parse_meta(self._read(size, _META_SIZE))
            ) and second.free.page_size == size:
                return first if size in stated else None, second
        return first, None

    def _bytes_of(self, number: int, size: int) -> bytes:
        is_inside = FIRST_TREE_PAGE <= number <= self.page_count - size / self.page_size
        content = self._read(number * self.page_size, size) if is_inside else b""
        if len(content) != size:
            raise CorruptError(f"page {number} cannot be read, or lies outside the data file")
        return content

    def page(self, number: int) -> Page:
        content = self._bytes_of(number, self.page_size)
        own_number, _, kind, lower, upper = _HEADER.unpack_from(content)
        if kind not in (BRANCH, LEAF) or not _HEADER.size < lower <= self.page_size:
            raise CorruptError(f"page {number} is damaged")
        offsets = memoryview(content)[_HEADER.size : lower & ~1].cast("H")
        keys: list[bytes] = []
        values: list[bytes | Overflow | Tree | int] = []
        # If the count of nodes is damaged, offsets may point at deleted nodes in the free space.
        floor = upper if upper in offsets else lower
        for offset in offsets:
            if not floor <= offset <= len(content) - _NODE.size:
                continue
            size, flags, key_size = _NODE.unpack_from(content, offset)
            start = offset + _NODE.size + key_size
            if kind == BRANCH and start <= len(content):
                values.append(size | flags << 32)
            elif not flags and start + size <= len(content):
                values.append(content[start : start + size])
            elif flags == _IS_OVERFLOW and start + WORD.size <= len(content):
                values.append(Overflow(WORD.unpack_from(content, start)[0], size))
            elif flags == _IS_TABLE and size == _TREE.size and start + size <= len(content):
                values.append(Tree._make(_TREE.unpack_from(content, start)))
            else:
                continue
            keys.append(content[offset + _NODE.size : start])
        is_whole = own_number == number and len(keys) == len(offsets)
        return Page(kind, keys, values, is_whole and upper == min(offsets, default=0))

    def extent(self, overflow: Overflow) -> range:
        """Return the pages that a value takes."""
        header = self._bytes_of(overflow.page, _HEADER.size)
        number, _, kind, count = _OVERFLOW_HEADER.unpack(header)
        fits = _HEADER.size + overflow.size <= count * self.page_size
        if (
            (number, kind) != (overflow.page, _OVERFLOW)
            or not fits
            or number + count > self.page_count
        ):
            raise CorruptError(f"page {overflow.page}, where a large record starts, is damaged")
        return range(number, number + count)

    def value(self, stored: bytes | Overflow | Tree | int) -> bytes:
        if isinstance(stored, Overflow):
            return self._bytes_of(stored.page, _HEADER.size + stored.size)[_HEADER.size :]
        if not isinstance(stored, bytes):
            raise CorruptError("a record is malformed")
        return stored


def parse_tree(record: bytes) -> Tree:
    """`record` is what LMDB's main database holds under a table's name."""
    return Tree._make(_TREE.unpack(record))


def _parse_meta(content: bytes) -> Meta | None:
    if len(content) < _META_SIZE or _HEADER.unpack_from(content)[2] != _META:
        return None
    trees = _HEADER.size + _META_START.size
    free, main = (Tree._make(_TREE.unpack_from(content, trees + n * _TREE.size)) for n in (0, 1))
    is_lmdb = _META_START.unpack_from(content, _HEADER.size)[:2] == _MAGIC_AND_VERSION
    if not is_lmdb or free.page_size not in _PAGE_SIZES:
        return None
    return Meta(free, main, *_META_END.unpack_from(content, trees + 2 * _TREE.size))

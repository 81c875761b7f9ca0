"""The store's own records: plain msgpack bodies, framed with a checksum."""

# Every `open` imports this module, and postponed annotations make a NamedTuple slow to define.

from collections.abc import Callable, Iterator
from struct import Struct
from typing import Any, NamedTuple

from msgpack import Packer, unpackb

from lmstore.codec import native
from lmstore.codec._objects import Journal as Journal
from lmstore.codec._objects import check_record as check_record
from lmstore.codec._objects import encode_append as encode_append
from lmstore.codec._objects import frame as frame
from lmstore.codec._objects import stage_append as stage_append
from lmstore.errors import CorruptError

Row = tuple[bytes, bytes]

# Fixed-width forms of the msgpack arrays [0, bin] and [distance, 0, size, bin].
_WHOLE = Struct(">BBBI")
_APPEND = Struct(">BBQBBQBI")
_APPEND_TAGS = 0x94, 0xCF, 0, 0xCF, 0xC6
# The bytes that follow the tag of a msgpack bin, uint or array, for its length or its value.
_WIDTHS = {0xC4: 1, 0xC5: 2, 0xC6: 4, 0xCC: 1, 0xCD: 2, 0xCE: 4, 0xCF: 8, 0xDC: 2, 0xDD: 4}

# Making a packer costs more than using it. `list.pop()` is atomic, so threads never share one.
_idle_packers: list[Any] = []
_MAX_IDLE_PACKER = 2**18


def pack_fields(fields: object) -> bytes:
    try:
        packer = _idle_packers.pop()
    except IndexError:
        packer = Packer(buf_size=4096)
    body: bytes = packer.pack(fields)
    if len(body) <= _MAX_IDLE_PACKER:
        _idle_packers.append(packer)
    return body


def unpack_fields(body: native.Buffer) -> Any:
    """Decode a body that has passed its checksum. Arrays come back as tuples."""
    try:
        return unpackb(body, use_list=False)
    except ValueError as error:
        raise CorruptError("a record is malformed") from error


def unframe(key: bytes, record: bytes) -> bytes:
    """Return a record's body, once it has passed its checksum."""
    if status := check_record(key, record):
        raise native.error_of(status)
    return record[1:-4]


def append_header(distance: int, base_size: int, added: int) -> bytes:
    """Return the start of a revision: all of its base, if it has one, then `added` bytes."""
    if distance:
        return _APPEND.pack(0x94, 0xCF, distance, 0, 0xCF, base_size, 0xC6, added)
    return _WHOLE.pack(0x92, 0, 0xC6, added)


class Revision(NamedTuple):
    """A step says whether it copies, where its bytes are in the base or the chain, and how many."""

    start: int
    end: int
    distance: int
    steps: list[tuple[bool, int, int]]

    @property
    def size(self) -> int:
        return sum([size for _, _, size in self.steps])


def leading_appends(content: bytes) -> Iterator[tuple[int, int, int, int]]:
    """Yield the appends that start some revisions: distance, base's size, and the added span."""
    end, last_header = 0, len(content) - _APPEND.size
    while end <= last_header:
        array, first, distance, zero, second, size, tag, added = _APPEND.unpack_from(content, end)
        end += _APPEND.size + added
        if (array, first, zero, second, tag) != _APPEND_TAGS or end > len(content):
            return
        yield distance, size, end - added, end


def parse_revision(read: Callable[[int, int], native.Buffer], start: int) -> Revision:
    """Parse a revision without reading what it inserts. `read` gives the bytes between offsets."""
    head = read(start, at := start + _APPEND.size)
    if len(head) == _APPEND.size:
        array, first, distance, zero, second, base_size, bin_tag, added = _APPEND.unpack(head)
        if (array, first, zero, second, bin_tag) == _APPEND_TAGS:
            return Revision(start, at + added, distance, [(True, 0, base_size), (False, at, added)])
    at, steps = start, []

    def read_header() -> tuple[bool, int]:
        """Return whether the next item is a `bin`, and its number or length."""
        nonlocal at
        item = read(at, at + 9)
        if not item or (item[0] >= 0xA0 and item[0] not in _WIDTHS):
            raise CorruptError("a revision is malformed")
        tag, width = item[0], _WIDTHS.get(item[0], 0)
        at += 1 + width
        short = tag if tag < 0x80 else tag & 0x0F
        return 0xC4 <= tag <= 0xC6, int.from_bytes(item[1 : 1 + width], "big") if width else short

    items, distance = read_header()[1] - 1, read_header()[1]
    while items > 0:
        is_insert, number = read_header()
        steps.append((False, at, number) if is_insert else (True, number, read_header()[1]))
        at, items = at + is_insert * number, items - 2 + is_insert
    return Revision(start, at, distance, steps)


def is_whole_copy(revision: native.Buffer, size: int) -> bool:
    return len(revision) < 32 and unpack_fields(revision)[1:] == (0, size)

"""The store's own records: plain msgpack bodies, framed with a checksum."""

from __future__ import annotations

from struct import Struct
from typing import Any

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


def is_whole_copy(revision: native.Buffer, size: int) -> bool:
    return len(revision) < 32 and unpack_fields(revision)[1:] == (0, size)

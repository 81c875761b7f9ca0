"""The store's own records: plain msgpack bodies, framed with a checksum."""

from __future__ import annotations

from collections.abc import Sequence
from struct import Struct
from typing import Any

from msgpack import Packer, unpackb

from lmstore._native import ffi, lib
from lmstore.codec import native
from lmstore.errors import CorruptError

Row = tuple[bytes, bytes]

# Fixed-width forms of the msgpack arrays [0, bin] and [distance, 0, size, bin].
_SNAPSHOT = Struct(">BBBI")
_APPEND = Struct(">BBQBBQBI")

_ROOM: int = lib.LMS_STEP_ROOM
_ROW_SLACK: int = lib.LMS_ROW_SLACK
_MAX_IDLE_PACKER = 2**18

# Making one of these costs more than using it. Whoever pops one has it alone.
_idle_packers: list[Any] = []
_idle_buffers: list[tuple[Any, memoryview]] = []


def _new_buffer() -> tuple[Any, memoryview]:
    view = memoryview(bytearray(_ROOM))
    return ffi.from_buffer("uint8_t[]", view), view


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


def frame_all(bodies: dict[bytes, bytes]) -> Sequence[Row]:
    """Turn bodies into rows, in one call to C however many there are."""
    packed = pack_fields(bodies)
    rows: Sequence[Row]
    if len(packed) + (len(bodies) + 1) * _ROW_SLACK > _ROOM:
        rows = unpackb(native.frame_rows(packed, len(bodies)), use_list=False)
        return rows
    try:
        out, view = buffer = _idle_buffers.pop()
    except IndexError:
        out, view = buffer = _new_buffer()
    rows = unpackb(view[: lib.lms_frame_rows(packed, len(packed), out, _ROOM)], use_list=False)
    _idle_buffers.append(buffer)
    return rows


def unframe_all(rows: Sequence[Row]) -> list[Row]:
    """Return the keys with their bodies, once every row has passed its checksum."""
    native.check_rows(pack_fields(rows))
    return [(key, record[1:-4]) for key, record in rows]


def step_rows(
    key: bytes,
    head: bytes,
    id: bytes,
    count: int,
    added: bytes,
    others: tuple[bytes, bytes, bytes],
    now: int,
    rank: int,
    new_rank: int,
) -> tuple[Sequence[Row], Sequence[Row], Sequence[bytes], Sequence[Row]] | None:
    """Return what `lms_step` makes of a step, or None if it declines."""
    try:
        out, view = buffer = _idle_buffers.pop()
    except IndexError:
        out, view = buffer = _new_buffer()
    data, summary, metadata = others
    size = lib.lms_step(
        key, len(key), head, len(head), id, len(id), count, added, len(added),
        data, len(data), summary, len(summary), metadata, len(metadata),
        now, rank, new_rank, out, _ROOM,
    )  # fmt: skip
    rows = unpackb(view[:size], use_list=False) if size > 0 else None
    _idle_buffers.append(buffer)
    return rows


def append_header(distance: int, base_size: int, added: int) -> bytes:
    """Return the start of a revision: all of its base, if it has one, then `added` bytes."""
    if distance:
        return _APPEND.pack(0x94, 0xCF, distance, 0, 0xCF, base_size, 0xC6, added)
    return _SNAPSHOT.pack(0x92, 0, 0xC6, added)


def is_whole_copy(revision: native.Buffer, size: int) -> bool:
    return len(revision) < 32 and unpack_fields(revision)[1:] == (0, size)

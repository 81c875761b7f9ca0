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

_STEP_ROOM: int = lib.LMS_STEP_ROOM
_idle_buffers: list[tuple[Any, memoryview]] = []


def pack_fields(fields: object) -> bytes:
    body: bytes = Packer(buf_size=2048).pack(fields)
    return body


def unpack_fields(body: native.Buffer) -> Any:
    """Decode a body that has passed its checksum. Arrays come back as tuples."""
    try:
        return unpackb(body, use_list=False)
    except ValueError as error:
        raise CorruptError("a record is malformed") from error


def frame_all(bodies: dict[bytes, bytes]) -> Sequence[Row]:
    """Turn bodies into rows, in one call to C however many there are."""
    rows: Sequence[Row] = unpackb(
        native.frame_rows(pack_fields(bodies), len(bodies)), use_list=False
    )
    return rows


def unframe_all(rows: Sequence[Row]) -> list[bytes]:
    """Return the rows' bodies, once every one has passed its checksum."""
    packer = Packer(autoreset=False, buf_size=2048)
    packer.pack(rows)
    bodies: list[bytes] = unpackb(native.unframe_rows(memoryview(packer)))
    return bodies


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
) -> tuple[Sequence[Row], Sequence[Row]] | None:
    """Return a step's payload and header rows, or None if `lms_step` declines it."""
    try:
        out, view = buffer = _idle_buffers.pop()
    except IndexError:
        view = memoryview(bytearray(_STEP_ROOM))
        out, view = buffer = ffi.from_buffer("uint8_t[]", view), view
    data, summary, metadata = others
    size = lib.lms_step(
        key, len(key), head, len(head), id, len(id), count, added, len(added),
        data, len(data), summary, len(summary), metadata, len(metadata),
        now, rank, new_rank, out, _STEP_ROOM,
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

"""The cffi extension, with its status codes turned into errors. Every call releases the GIL."""

from __future__ import annotations

from typing import Any, TypeAlias

from lmstore.codec._core import ffi, lib
from lmstore.codec._objects import unpack_plain
from lmstore.errors import CorruptError, IncompatibleFormatError

Buffer: TypeAlias = "bytes | memoryview"

lib.lms_init()

INLINE_SIZE: int = lib.LMS_INLINE_SIZE
INLINE_METADATA_SIZE: int = lib.LMS_INLINE_METADATA_SIZE
INLINE_EXTERNAL_DATA_SIZE: int = lib.LMS_INLINE_EXTERNAL_DATA_SIZE
SHORT_SESSION: int = lib.LMS_SHORT_SESSION
CHAIN_SLACK: int = lib.LMS_CHAIN_SLACK
MAX_LOOSE_BYTES: int = lib.LMS_MAX_LOOSE_BYTES
MAX_LOOSE_ROWS: int = lib.LMS_MAX_LOOSE_ROWS
MAX_RAW_ROW: int = lib.LMS_MAX_RAW_ROW
TAIL_ROOM: int = lib.LMS_TAIL_ROOM
SEAL_BYTES: int = lib.LMS_SEAL_BYTES
SEAL_ROWS: int = lib.LMS_SEAL_ROWS

_view = ffi.from_buffer
_BYTES = ffi.typeof("uint8_t[]")
_allocate = ffi.new_allocator(should_clear_after_alloc=False)


def error_of(status: int) -> Exception:
    if status == lib.LMS_NO_MEMORY:
        return MemoryError()
    if status == lib.LMS_UNKNOWN_VERSION:
        return IncompatibleFormatError("a record was written by a newer version of lmstore")
    if status == lib.LMS_BAD_CHECKSUM:
        return CorruptError("a record does not match its checksum")
    return CorruptError("a record is malformed")


def _written(out: object, size: int) -> memoryview:
    if size < 0:
        raise error_of(size)
    return memoryview(ffi.buffer(out, size))


def new_buffer(size: int) -> memoryview:
    """Return memory that has not been cleared."""
    return _written(_allocate(_BYTES, size), size)


def diff(base: Buffer, target: Buffer, distance: int) -> memoryview:
    """Return the revision that makes `target` from a base `distance` bytes before it."""
    room = len(target) + lib.LMS_DELTA_SLACK
    out = _allocate(_BYTES, room)
    size = lib.lms_diff(_view(base), len(base), _view(target), len(target), distance, out, room)
    return _written(out, size)


def patch(chain: Buffer, start: int, size: int) -> memoryview:
    """Return the `size` bytes of the revision at `start`."""
    return patch_in_place(memoryview(bytearray(chain)), 0, start, size)


def patch_in_place(whole: memoryview, lead_size: int, start: int, size: int) -> memoryview:
    """Like `patch`, for a chain that follows a lead in one buffer. The result keeps the lead."""
    # Release the view before raising. A traceback would keep it, and on older Pythons the
    # garbage collector crashes on a memoryview that is still exported.
    with _view(_BYTES, whole[lead_size:]) as chain:
        if not (0 <= size <= len(chain) and 0 <= start < len(chain)):
            raise CorruptError("a revision lies outside its chain")
        if status := lib.lms_patch(chain, len(chain), start, chain, size):
            raise error_of(status)
    return whole[: lead_size + size]


def unpack_view(packed: Buffer) -> Any:
    """Call `unpack_plain`. Python 3.10's stable ABI can read a cffi buffer, but no memoryview."""
    with _view(packed) as data:
        return unpack_plain(ffi.buffer(data))


def survey(packed: Buffer) -> tuple[int, int]:
    """Return how many extensions the packed values hold, and how deep they nest."""
    found: int = lib.lms_survey(packed if type(packed) is bytes else _view(packed), len(packed))
    if found < 0:
        raise error_of(found)
    return found >> 16, found & 0xFFFF


def find_large(packed: Buffer, least: int) -> list[tuple[int, int]]:
    """Return the start and the end of each text or bytes of `least` bytes or more, in order."""
    bounds = _allocate("size_t[]", 2 * (len(packed) // least) + 1)
    found = ffi.unpack(bounds, lib.lms_find_large(_view(packed), len(packed), least, bounds))
    return list(zip(found[::2], found[1::2], strict=True))


def contains(data: bytes, part: bytes, ignored: int = 0) -> bool:
    """Return `part in data`, without regard to the bits `ignored` of each byte."""
    return bool(lib.lms_contains(data, len(data), part, len(part), ignored))


def crc32c(data: bytes) -> int:
    crc: int = lib.lms_crc32c(0, data, len(data))
    return crc

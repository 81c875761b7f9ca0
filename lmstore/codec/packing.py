"""Runs msgpack's packer within the limits, on values that other threads may be changing."""

from __future__ import annotations

from typing import Any

from msgpack import Packer

from lmstore.codec import native
from lmstore.codec._objects import detach, estimate_size
from lmstore.codec.diagnosis import MAX_VALUE_BYTES, diagnose, too_large
from lmstore.codec.tags import MARKERS, Encoder
from lmstore.errors import LMStoreError, UnsupportedValueError

# A packer keeps its largest buffer, so one that has grown past this is not reused.
_MAX_IDLE_BUFFER = 16 * 2**20
_MAX_IDLE_PACKERS = 2
# Plain values may still hold a very large int or a lone surrogate.
_NOT_PLAIN_ERRORS = (TypeError, ValueError, OverflowError)


class _OutOfRoom(Exception):
    """A value will pass the limit on size."""


def _plain_packer() -> Any:
    """This packer calls no Python code, so no other thread runs while it packs a value."""
    return Packer(strict_types=True, buf_size=4096)


def pack_each_plain(values: list[Any]) -> list[bytes] | None:
    """Pack each value by itself, if all are plain and together they are small."""
    try:
        is_plain = estimate_size(values, _MAX_IDLE_BUFFER)[1]
        return list(map(_plain_packer().pack, values)) if is_plain else None
    except _NOT_PLAIN_ERRORS:
        return None


def _room_after(parts: list[Any], room: int) -> int:
    room, is_plain = estimate_size(parts, room)
    if is_plain is None:
        raise _OutOfRoom if room < 0 else ValueError("it nests too deep")
    return room


class Packing:
    def __init__(self, encode: Encoder) -> None:
        self._encode = encode
        self._idle: list[Any] = []

    def pack(
        self, parts: list[Any], whole: Any, path: str, part_depth: int, whole_depth: int
    ) -> bytes:
        """Pack `parts` end to end. A fault is named by its place in `whole`."""
        if estimate_size(parts, MAX_VALUE_BYTES)[1]:
            try:
                packer = self._idle.pop()
            except IndexError:
                packer = _plain_packer()
            try:
                pack = packer.pack
                packed: bytes = pack(parts[0]) if len(parts) == 1 else b"".join(map(pack, parts))
            except _NOT_PLAIN_ERRORS:
                pass
            else:
                if len(packed) <= _MAX_IDLE_BUFFER and len(self._idle) < _MAX_IDLE_PACKERS:
                    self._idle.append(packer)
                elif len(packed) > MAX_VALUE_BYTES:
                    raise too_large(path)
                return packed
            del packer, pack
        try:
            try:
                packed, tags = self._pack_tagged(parts, None)
            except UnicodeEncodeError:
                # `surrogatepass` halves the speed, so it is used only for text that needs it.
                packed, tags = self._pack_tagged(parts, "surrogatepass")
        except Exception as error:
            fault = self._explain(error.with_traceback(None), whole, path, whole_depth)
            raise fault from fault.__cause__
        extensions, depth = native.survey(packed)
        # An extension that is not ours is the caller's ExtType or Timestamp.
        if depth > part_depth or extensions != tags:
            # An object takes two of msgpack's levels and one of ours, so this may find no fault.
            diagnose(whole, path, self._encode, whole_depth)
        return packed

    def _pack_tagged(self, parts: list[Any], unicode_errors: str | None) -> tuple[bytes, int]:
        """Return the packed parts, and the number of tags in them.

        Other threads run during a conversion, so msgpack is given only copies of containers.
        """
        room, tags = _room_after(parts, MAX_VALUE_BYTES + 1), 0

        def tagged(value: Any) -> list[Any]:
            nonlocal room, tags
            own = self._encode(value)
            tags += 1
            if type(value) is not tuple:  # estimate_size has counted a tuple already.
                room = _room_after(own, room)
            own[0] = MARKERS[own[0]]
            detached: list[Any] = detach(own)
            return detached

        packer = Packer(
            default=tagged,
            strict_types=True,
            autoreset=False,
            unicode_errors=unicode_errors,
            buf_size=4096,
        )
        for part in detach(parts):
            packer.pack(part)
        if len(packer.getbuffer()) > MAX_VALUE_BYTES:
            raise _OutOfRoom
        return packer.bytes(), tags

    def _explain(self, error: Exception, value: Any, path: str, max_depth: int) -> Exception:
        if isinstance(error, _OutOfRoom):
            return too_large(path)
        try:
            diagnose(value, path, self._encode, max_depth)
        except LMStoreError as fault:
            return fault
        if isinstance(error, MemoryError):
            return error
        return UnsupportedValueError(f"cannot store {path}: {error}")

"""Keeps successive values of a growing history in one buffer.

A queued `put` then holds only what it added, and is known to be an append without a diff.
"""

from __future__ import annotations

from lmstore.codec.native import Buffer

_WORTH_SHARING = 16 * 1024


def keep(previous: Buffer, packed: memoryview) -> Buffer:
    """Return a lasting copy of `packed`. Nobody else may be growing `previous`."""
    shared, size = len(previous), len(packed)
    if not _WORTH_SHARING <= shared <= size:
        return bytes(packed)
    buffer = previous.obj if isinstance(previous, memoryview) else previous
    assert isinstance(buffer, bytes | bytearray)
    if not buffer.startswith(packed[:shared]):
        return bytes(packed)
    if isinstance(buffer, bytes) or len(buffer) < size:
        buffer, shared = bytearray(size + size // 4), 0
    view = memoryview(buffer)[:size]
    view[shared:] = packed[shared:]
    return view


def added_to(old: Buffer, new: Buffer) -> memoryview | None:
    """Return what `new` adds to `old`, if `keep` grew one from the other."""
    if isinstance(old, memoryview) and isinstance(new, memoryview) and old.obj is new.obj:
        return new[len(old) :] if len(old) <= len(new) else None
    return None

"""msgpack of any origin, read as plain data. Nothing that it names is imported."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from msgpack import unpackb

# Each level takes about 40 KiB of the C stack, which overflows before Python's recursion limit.
_MAX_NESTING = 64


def unpack_foreign(packed: bytes, simplify: Callable[[int, Any], Any], depth: int = 0) -> Any:
    """Each extension holds msgpack too, and becomes `simplify(code, content)`.

    Raises ValueError or TypeError for any other bytes.
    """
    if depth > _MAX_NESTING:
        raise ValueError("extensions are nested too deeply")
    return unpackb(
        packed,
        ext_hook=lambda code, data: simplify(code, unpack_foreign(data, simplify, depth + 1)),
        strict_map_key=False,
        unicode_errors="replace",
    )


def peek(packed: bytes | memoryview) -> Any:
    """Return a value with its extensions left undecoded, or None if it is not such msgpack."""
    try:
        return unpackb(packed, use_list=False, strict_map_key=False, unicode_errors="surrogatepass")
    except (ValueError, TypeError):
        return None

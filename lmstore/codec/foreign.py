"""msgpack of any origin, read as plain data. Nothing that it names is imported."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from msgpack import unpackb


def unpack_foreign(packed: bytes, simplify: Callable[[int, Any], Any]) -> Any:
    """Each extension holds msgpack too, and becomes `simplify(code, content)`.

    Raises ValueError or TypeError for any other bytes.
    """
    return unpackb(
        packed,
        ext_hook=lambda code, data: simplify(code, unpack_foreign(data, simplify)),
        strict_map_key=False,
        unicode_errors="replace",
    )


def peek(packed: bytes | memoryview) -> Any:
    """Return a value with its extensions left undecoded, or None if it is not such msgpack."""
    try:
        return unpackb(packed, use_list=False, strict_map_key=False, unicode_errors="surrogatepass")
    except (ValueError, TypeError):
        return None

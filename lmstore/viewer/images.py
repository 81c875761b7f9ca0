"""Recognizes stored raster images by their bytes, whatever type they claim to be."""

from __future__ import annotations

import re
from base64 import urlsafe_b64decode

from lmstore.errors import InvalidArgumentError

# No SVG: it is a document, which can hold scripts and links.
_SIGNATURES = {
    "image/png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
}
_SIGNATURE_SIZE = 16


def raster_type(data: bytes | str) -> str | None:
    """Return the media type of bytes or of base64 text, if they start as a raster image does."""
    try:
        start = decoded(data[:_SIGNATURE_SIZE])
    except InvalidArgumentError:
        return None
    return next((name for name, signature in _SIGNATURES.items() if signature.match(start)), None)


def decoded(data: bytes | str) -> bytes:
    """Either alphabet of base64 is read, with or without padding."""
    try:
        return data if isinstance(data, bytes) else urlsafe_b64decode(data + "==")
    except ValueError:
        raise InvalidArgumentError("the image's text is not valid base64") from None

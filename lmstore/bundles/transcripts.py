"""Redacts a transcript in segments, so that one that has only grown is not searched again.

No built-in rule looks across the start of a JSON line, so the result is that of `redact`.
"""

from __future__ import annotations

import codecs
from collections.abc import Iterator
from hashlib import sha256

from lmstore.redaction import redact

_SEGMENT_SIZE = 32 * 1024
_MOST_REMEMBERED = 16 * 2**20
_ENTRY_SIZE = 128


class _Memory:
    """Maps a segment's digest to its redacted form, or to None if it was clean.

    It holds no secret. A race between threads only costs a search.
    """

    def __init__(self) -> None:
        self._known: dict[bytes, bytes | None] = {}
        self._size = 0

    def redacted(self, segment: memoryview) -> bytes | None:
        digest = sha256(segment).digest()
        try:
            return self._known[digest]
        except KeyError:
            pass
        raw = bytes(segment)
        result = None if (clean := redact(raw)) == raw else clean
        size = _ENTRY_SIZE + len(result or b"")
        if size <= _MOST_REMEMBERED:
            if self._size + size > _MOST_REMEMBERED:
                self._known, self._size = {}, 0
            self._known[digest] = result
            self._size += size
        return result


_memory = _Memory()


def _segments(transcript: bytes) -> Iterator[memoryview]:
    view, start = memoryview(transcript), 0
    while end := transcript.find(b"\n{", start + _SEGMENT_SIZE) + 1:
        yield view[start:end]
        start = end
    yield view[start:]


def redact_transcript(transcript: bytes) -> bytes:
    if transcript.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return redact(transcript)  # Only its first segment would say how to read it.
    segments = list(_segments(transcript))
    results = [_memory.redacted(segment) for segment in segments]
    if not any(results):
        return transcript
    return b"".join(result or segment for result, segment in zip(results, segments, strict=True))

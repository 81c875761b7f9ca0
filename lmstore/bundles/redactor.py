"""Which parts of a bundle are redacted, and a cache for the transcripts that only grow."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from hashlib import sha256
from typing import Any, TypeVar

from lmstore.bundles.bundle import Bundle, SessionContent
from lmstore.bundles.fields import JsonRecord
from lmstore.bundles.model import Summary
from lmstore.redaction import redact

T = TypeVar("T")

# These fields may quote a prompt. A record's other fields are names, paths and counts.
_FREE_FORM = {"extra", "skill_events", "session_metrics", "sessions"}
SEGMENT_SIZE = 32 * 1024
MAX_CACHE_SIZE = 16 * 2**20
_ENTRY_SIZE = 128  # What a cache entry takes, besides its redacted segment.


@dataclass(frozen=True)
class Redactor:
    patterns: tuple[str | re.Pattern[str], ...] = field(default=(), repr=False)
    exempt_fields: tuple[str, ...] = ()

    def value(self, value: T) -> T:
        return redact(value, patterns=self.patterns, exempt_fields=self.exempt_fields)

    def record(self, record: Any) -> Any:
        """Redact a record's prose and free-form fields. Anything else is returned as it is."""
        if isinstance(record, Summary):
            clean = self.value(record)
            pairs = zip(clean.learnings.code, record.learnings.code, strict=True)
            code = [replace(learning, path=original.path) for learning, original in pairs]
            return replace(clean, learnings=replace(clean.learnings, code=code))
        if not isinstance(record, JsonRecord):
            return record
        fields: dict[str, Any] = {
            name: self.value(value) if value and name in _FREE_FORM else self.record(value)
            for name, value in vars(record).items()
        }
        return type(record)(**fields)

    def transcript(self, transcript: bytes) -> bytes:
        """Redact in cached segments. No built-in rule matches across the start of a JSON line."""
        # UTF-16 is not split, because only its first segment would have the byte order mark.
        is_wide = transcript.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        if is_wide or self.patterns or self.exempt_fields:
            return self.value(transcript)
        searched = [
            (segment, _segment_cache.redacted(segment)) for segment in _segments(transcript)
        ]
        if not any(clean for _, clean in searched):
            return transcript
        return b"".join(clean or segment for segment, clean in searched)


class _SegmentCache:
    """Maps a segment's digest to its redacted form, or to None if it was clean.

    The cache holds no secrets. It needs no lock, because a race only repeats a search.
    """

    def __init__(self) -> None:
        self._known: dict[bytes, bytes | None] = {}
        self._size = 0

    def redacted(self, segment: memoryview) -> bytes | None:
        digest = sha256(segment).digest()
        if digest in (known := self._known):
            return known[digest]
        raw = bytes(segment)
        result = None if (clean := redact(raw)) == raw else clean
        size = _ENTRY_SIZE + len(result or b"")
        if size <= MAX_CACHE_SIZE:
            if self._size + size > MAX_CACHE_SIZE:
                self._known, self._size = {}, 0
            self._known[digest] = result
            self._size += size
        return result


_segment_cache = _SegmentCache()


def _segments(transcript: bytes) -> Iterator[memoryview]:
    view, start = memoryview(transcript), 0
    while end := transcript.find(b"\n{", start + SEGMENT_SIZE) + 1:
        yield view[start:end]
        start = end
    yield view[start:]


def redacted_bundle(bundle: Bundle) -> Bundle:
    """Redact a bundle from elsewhere, as a write of each of its sessions would."""
    redactor = Redactor()
    sessions = [
        SessionContent(
            metadata=redactor.record(session.metadata),
            transcript=redactor.transcript(session.transcript),
            prompts=redactor.value(session.prompts),
            extra=redactor.value(session.extra),
        )
        for session in bundle.sessions
    ]
    summary = redactor.record(bundle.summary)
    return Bundle(summary=summary, sessions=sessions, extra=redactor.value(bundle.extra))

"""Tells from packed bytes alone that a phrase is in none of their strings."""

from __future__ import annotations

import json
import re
from itertools import repeat

from lmstore.codec.native import contains

# The characters that may be stored as other bytes: JSON has short escapes for the first four
# classes, and a reader of UTF-8 drops or replaces lone surrogates.
_NOT_LITERAL = re.compile(r'["\\/\x00-\x1f\ud800-\udfff\ufffd]')
_ESCAPE = re.compile(rb"\\u[0-9a-fA-F]{4}")
# JSON inside JSON may spell an escape's own characters as escapes.
_ESCAPE_CHARACTERS = "\\u0123456789abcdefABCDEF"
_ASCII = bytes(range(128))
_BACKSLASH = ord("\\")
_CASE_BIT = 0x20
# These bound the cost of a long phrase in bytes that nearly match it.
_MAX_RUNS, _MAX_RUN_LENGTH = 4, 48


class PhraseFilter:
    """msgpack stores a string as its UTF-8, also inside an extension or another msgpack value.

    So each *run* of the phrase, which is a stretch of characters that are stored literally, is in
    the bytes of a value that holds the phrase. The exceptions are a character that JSON has escaped
    by its number and, with `ignore_case`, one outside ASCII that folds to a run's.
    """

    def __init__(self, text: str, ignore_case: bool) -> None:
        """With `ignore_case`, the text must be casefolded."""
        runs = sorted(_NOT_LITERAL.split(text), key=len, reverse=True)[:_MAX_RUNS]
        runs = [run[:_MAX_RUN_LENGTH] for run in runs]
        self._runs = [run.encode() for run in runs]
        self._characters = frozenset("".join(runs))
        self._escaped = self._characters.union(_ESCAPE_CHARACTERS)
        self._ignore_case = ignore_case

    def may_match(self, packed: bytes) -> bool:
        """Return False only if no text of the packed values, by `texts_in`, holds the phrase."""
        if self._has_runs(packed):
            return True
        if _BACKSLASH in packed and contains(packed, b"\\u"):
            escaped: str = json.loads(b'"%b"' % b"".join(_ESCAPE.findall(packed)))
            if not self._escaped.isdisjoint(escaped.casefold() if self._ignore_case else escaped):
                return True
        if not self._ignore_case:
            return False
        # Folding all the bytes costs more than decoding them, so look first at those outside ASCII.
        if self._characters.isdisjoint(_folded(packed.translate(None, _ASCII))):
            return False
        return self._has_runs(_folded(packed).encode())

    def _has_runs(self, packed: bytes) -> bool:
        ignored = _CASE_BIT if self._ignore_case else 0
        return all(map(contains, repeat(packed), self._runs, repeat(ignored)))


def _folded(packed: bytes) -> str:
    """What lies between the strings is no UTF-8, but cannot take a byte from the next character."""
    return packed.decode(errors="ignore").casefold()

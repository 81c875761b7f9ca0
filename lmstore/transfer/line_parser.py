"""Parses the lines of an export. A long line's messages are packed one by one as they are read.

A whole conversation may be on one line. As text and then as objects, it would take several times
its packed size.
"""

from __future__ import annotations

import json
import re
from codecs import iterdecode
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from typing import Any

from lmstore.codec.json_form import from_form, read_bytes
from lmstore.transfer.edits import PackedMessages, slices_of
from lmstore.transfer.json_text import PIECE_SIZE, JsonText

_DECODER = json.JSONDecoder(object_hook=read_bytes)
_NOT_BLANK = re.compile(r"[^ \t\r\n]")
# Where a line has arrays of messages. A path has an object's key, or None for an array's item.
_Path = tuple[str | None, ...]
_MESSAGES: set[_Path] = {("messages",), ("messages", "$edit", None, "add")}
_ABOVE_MESSAGES = {path[:length] for path in _MESSAGES for length in range(len(path))}
_LONGEST_CUT = len("e+")  # What a number that goes on in the next piece can leave unparsed.


def parse_line(text: JsonText, number: int, offset: int, start: bytes | None = None) -> Any:
    """Return the value of the line at `offset`. `start` is its first piece, if that is at hand."""
    start = start or next(text.pieces_at(offset), b"")
    if len(start) == PIECE_SIZE:
        # A faulty line is parsed again whole, which says what is wrong and where.
        with suppress(ValueError, TypeError, RecursionError):
            return _LongLine(text.pieces_at(offset)).parse()
        start = b"".join(text.pieces_at(offset))
    return text.parse(start, number, _DECODER.decode)


class _LongLine:
    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces = iterdecode(pieces, "utf-8-sig")
        self._window = ""
        self._at = 0

    def parse(self) -> Any:
        value = self._value(())
        if self._peek():
            raise ValueError("text follows the value")
        return value

    def _read_on(self) -> bool:
        """At least double the unread text, so that parsing a long value again stays linear."""
        pieces = [self._window[self._at :]]
        missing = len(pieces[0])
        while missing >= 0 and (piece := next(self._pieces, "")):
            pieces.append(piece)
            missing -= len(piece)
        if len(pieces) > 1:
            self._window, self._at = "".join(pieces), 0
        return len(pieces) > 1

    def _peek(self) -> str:
        """Move to the next character that is not blank, and return it, or "" at the end."""
        while not (found := _NOT_BLANK.search(self._window, self._at)):
            if not self._read_on():
                return ""
        self._at = found.start()
        return found[0]

    def _take(self, expected: str) -> str:
        if not (found := self._peek()) or found not in expected:
            raise ValueError(f"expected one of {expected!r}")
        self._at += 1
        return found

    def _members(self, opening: str, closing: str) -> Iterator[None]:
        """Yield before each member of an array or object, for the caller to read it."""
        self._take(opening)
        if is_over := self._peek() == closing:
            self._take(closing)
        while not is_over:
            yield
            is_over = self._take("," + closing) == closing

    def _whole(self) -> Any:
        self._peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._window, self._at)
            except json.JSONDecodeError:
                if not self._read_on():
                    raise
            else:
                if end + _LONGEST_CUT < len(self._window) or not self._read_on():
                    self._at = end
                    return value

    def _messages(self) -> PackedMessages:
        """Pack into one buffer, since malloc keeps the memory of many small ones once freed."""
        joined = BytesIO()
        forms = (self._whole() for _ in self._members("[", "]"))
        sizes = [joined.write(from_form(form, "a message")) for form in forms]
        return PackedMessages(slices_of(joined.getvalue(), sizes))

    def _value(self, path: _Path) -> Any:
        opening = self._peek()
        if opening == "[" and path in _MESSAGES:
            return self._messages()
        if opening == "[" and path in _ABOVE_MESSAGES:
            return [self._value((*path, None)) for _ in self._members("[", "]")]
        if opening != "{" or path not in _ABOVE_MESSAGES:
            return self._whole()
        members = {}
        for _ in self._members("{", "}"):
            if type(key := self._whole()) is not str:
                raise ValueError("a key is not a string")
            self._take(":")
            members[key] = self._value((*path, key))
        return read_bytes(members)

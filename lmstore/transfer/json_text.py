"""Reading files of JSON, with errors that name the file and line."""

from __future__ import annotations

import json
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import IO, Any

from lmstore.extension.import_run import ImportRun, UnreadableError, errors_at

STANDARD_STREAM = "-"
PIECE_SIZE = 2**20
_BLANK = b" \t\r\n\xef\xbb\xbf"  # With the bytes of a BOM.
_LINES_SAMPLED = 100


def _fault_in(error: json.JSONDecodeError) -> str:
    found = error.doc[error.pos : error.pos + 1]
    if error.msg == "Extra data" and error.doc.endswith("\r", 0, error.pos):
        return "lines must end with LF or CRLF, not with CR alone"
    if error.msg.startswith(("Expecting", "Extra")):
        return f"{error.msg}, found {repr(found) if found else 'the end'}"
    return error.msg.removesuffix(" at")


def _is_json(text: bytes) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


class JsonText:
    """An open file of JSON or JSON Lines, which `run` may read more than once."""

    def __init__(self, name: str, file: IO[bytes], run: ImportRun) -> None:
        self.name = name
        self._file = file
        self._run = run
        self._furthest_read = 0
        self._repeated_keys: list[str] = []
        self._loads = json.JSONDecoder(object_pairs_hook=self._object_of).decode

    def _object_of(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(members := dict(pairs)) < len(pairs):
            counts = Counter(key for key, _ in pairs)
            self._repeated_keys += (key for key in counts if counts[key] > 1)
        return members

    def where(self, number: int) -> str:
        return f"{self.name}, line {number}"

    def _advance_to(self, offset: int) -> None:
        """Move the progress bar, on which a byte counts once however often it is read."""
        if offset > self._furthest_read:
            self._run.advance(offset - self._furthest_read)
            self._furthest_read = offset

    def has_lines(self, count: int) -> bool:
        """Return whether at least `count` lines are not blank."""
        return any(islice(self.lines(is_cut=True), count - 1, count))

    def lines(self, *, is_cut: bool = False) -> Iterator[tuple[int, int, bytes]]:
        """Yield the number, offset and text of each line that is not blank.

        With `is_cut`, the text is only the line's first piece.
        """
        offset, limit = self._file.seek(0), PIECE_SIZE if is_cut else -1
        for number, text in enumerate(iter(partial(self._file.readline, limit), b""), 1):
            piece, size, has_text = text, len(text), bool(text.lstrip(_BLANK))
            while len(piece) == limit and not piece.endswith(b"\n"):
                piece = self._file.readline(limit)
                size += len(piece)
                has_text = has_text or bool(piece.lstrip(_BLANK))
            if has_text:
                yield number, offset, text
            offset += size
            self._advance_to(offset)

    def pieces_at(self, offset: int) -> Iterator[bytes]:
        """Read a line again in pieces of `PIECE_SIZE`, without disturbing `lines`."""
        piece = b""
        while not piece.endswith(b"\n"):
            position = self._file.tell()
            self._file.seek(offset)
            piece = self._file.readline(PIECE_SIZE)
            self._file.seek(position)
            if not piece:
                return
            yield piece
            offset += len(piece)

    def content(self) -> bytes:
        self._file.seek(0)
        content = self._file.read()
        self._advance_to(len(content))
        return content

    @cached_property
    def is_json_lines(self) -> bool:
        """Whether the file has several values, one to a line. Any of them may be broken."""
        if not self.has_lines(2):
            return False
        _, _, first = next(self.lines())
        if first.strip(_BLANK) == b"[":
            return False
        if _is_json(first):
            return True
        # The first line is broken, or starts one value that goes on over several lines.
        later = islice(self.lines(), 1, _LINES_SAMPLED)
        has_value = any(not text[:1].isspace() and _is_json(text) for _, _, text in later)
        return has_value and not _is_json(self.content())

    @cached_property
    def whole(self) -> Any:
        """The file as one value."""
        return self.parse(self.content(), 1)

    def values(
        self, noun: str, skip: Callable[[UnreadableError], None]
    ) -> Iterator[tuple[int, str, Any]]:
        """Yield each line, or each item of one array, as its position from 1, place and value."""
        if not self.is_json_lines:
            items = self.whole if isinstance(self.whole, list) else [self.whole]
            yield from ((at, f"{self.name}, {noun} {at}", item) for at, item in enumerate(items, 1))
            return
        for position, (number, _, line) in enumerate(self.lines(), 1):
            try:
                value = self.parse(line, number)
            except UnreadableError as error:
                skip(error)
            else:
                yield position, self.where(number), value

    def parse(self, text: bytes, number: int, loads: Callable[[str], Any] | None = None) -> Any:
        """Return the value of text that starts on line `number`."""
        self._repeated_keys.clear()
        try:
            value = (loads or self._loads)(text.rstrip(b" \t\r\n").decode("utf-8-sig"))
        except UnicodeDecodeError as error:
            where = self.where(number + error.object.count(b"\n", 0, error.start))
            raise UnreadableError(f"{where}: the text is not UTF-8; save it as UTF-8") from None
        except json.JSONDecodeError as error:
            where = f"{self.where(number + error.lineno - 1)}, column {error.colno}"
            raise UnreadableError(f"{where}: not JSON: {_fault_in(error)}") from None
        except (ValueError, TypeError, RecursionError):
            with errors_at(self.where(number)):
                raise
        for key in self._repeated_keys:
            where = self.where(number) if self.is_json_lines else self.name
            self._run.note(
                f"{where}: an object repeats the key {key!r}, and its last value is kept"
            )
        return value


@contextmanager
def open_rereadable(source: str) -> Iterator[IO[bytes]]:
    """Open a file. What comes through a pipe is first kept in a temporary file with no name."""
    with nullcontext(sys.stdin.buffer) if source == STANDARD_STREAM else open(source, "rb") as file:
        if source != STANDARD_STREAM and Path(source).is_file():
            yield file
            return
        with tempfile.TemporaryFile() as spool:
            shutil.copyfileobj(file, spool)
            spool.flush()
            yield spool

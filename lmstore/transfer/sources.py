"""Reading files of JSON, with errors that name the file and line."""

from __future__ import annotations

import json
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

from lmstore.errors import (
    InvalidIdError,
    LMStoreError,
    TooLargeError,
    UnsupportedValueError,
)

STANDARD_STREAM = "-"
_BLANK = b" \t\r\n\xef\xbb\xbf"  # With the bytes of a BOM.


class SourceError(LMStoreError, ValueError):
    """What was to be imported is broken, or is not what it was taken for."""


@contextmanager
def blaming(where: str) -> Iterator[None]:
    """Turn a fault in what the block reads into an error that says where it is."""
    try:
        yield
    except (InvalidIdError, TooLargeError, UnsupportedValueError) as error:
        raise SourceError(f"{where}: {error}") from None
    except LMStoreError:
        raise
    except RecursionError:
        raise SourceError(f"{where}: a value is nested too deeply") from None
    except (ValueError, TypeError, OverflowError) as error:
        raise SourceError(f"{where}: {error}") from None


def _fault_in(error: json.JSONDecodeError) -> str:
    found = error.doc[error.pos : error.pos + 1]
    if error.msg == "Extra data" and error.doc.endswith("\r", 0, error.pos):
        return "lines must end with LF or CRLF, not with CR alone"
    if error.msg.startswith(("Expecting", "Extra")):
        return f"{error.msg}, found {repr(found) if found else 'the end'}"
    return error.msg.removesuffix(" at")


class Line(NamedTuple):
    number: int
    offset: int
    text: bytes


class Text:
    """An open file that can be read again. `advance` is told how many bytes were read."""

    def __init__(self, name: str, file: IO[bytes], advance: Callable[[int], None]) -> None:
        self.name = name
        self.file = file
        self.advance = advance

    def where(self, number: int) -> str:
        return f"{self.name}, line {number}"

    def lines(self, *, is_counted: bool = True) -> Iterator[Line]:
        """Yield the lines that are not blank."""
        offset = self.file.seek(0)
        for number, text in enumerate(self.file, 1):
            if text.lstrip(_BLANK):
                yield Line(number, offset, text)
            offset += len(text)
            self.advance(is_counted * len(text))

    def line_at(self, offset: int) -> bytes:
        """Read an earlier line again, without disturbing `lines`."""
        position = self.file.tell()
        self.file.seek(offset)
        text = self.file.readline()
        self.file.seek(position)
        return text

    def start(self) -> bytes:
        """Return the first bytes that are not blank."""
        self.file.seek(0)
        while (block := self.file.read(4096)) and not block.lstrip(_BLANK):
            pass
        return block.lstrip(_BLANK)

    def content(self, *, is_counted: bool = True) -> bytes:
        self.file.seek(0)
        content = self.file.read()
        self.advance(is_counted * len(content))
        return content

    def whole(self, *, is_counted: bool = True) -> Any:
        """Return the file as one value."""
        return self.parse(self.content(is_counted=is_counted), 1)

    def parse(self, text: bytes, number: int, loads: Callable[[str], Any] = json.loads) -> Any:
        """Return the value of text that starts on line `number`."""
        try:
            return loads(text.rstrip(b" \t\r\n").decode("utf-8-sig"))
        except UnicodeDecodeError as error:
            where = self.where(number + error.object.count(b"\n", 0, error.start))
            raise SourceError(f"{where}: the text is not UTF-8; save it as UTF-8") from None
        except json.JSONDecodeError as error:
            where = f"{self.where(number + error.lineno - 1)}, column {error.colno}"
            raise SourceError(f"{where}: not JSON: {_fault_in(error)}") from None
        except (ValueError, TypeError, RecursionError):
            with blaming(self.where(number)):
                raise


@contextmanager
def open_rereadable(source: str) -> Iterator[IO[bytes]]:
    """Open a file. What comes through a pipe is first kept in a temporary file with no name."""
    if source != STANDARD_STREAM and Path(source).is_file():
        with open(source, "rb") as file:
            yield file
        return
    with tempfile.TemporaryFile() as spool:
        if source == STANDARD_STREAM:
            shutil.copyfileobj(sys.stdin.buffer, spool)
        else:
            with open(source, "rb") as pipe:
                shutil.copyfileobj(pipe, spool)
        spool.flush()
        yield spool

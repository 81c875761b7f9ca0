"""What the writer and the reader of an export share. docs/export.md has the format."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import IO, Any, TypeAlias

from lmstore.codec.json_form import Form, is_tag, spell_bytes
from lmstore.codec.keys import Space
from lmstore.codec.times import EPOCH, microseconds_of, time_of
from lmstore.store.kinds import SPACE_NAMES
from lmstore.util.limits import MAX_DEPTH

Line: TypeAlias = dict[str, Any]

FORMAT, VERSION = "lmstore-export", 1
# A bundle moves whole, since its space also holds the bookkeeping of this store's mirrors.
SPACES = {name: space for space, name in SPACE_NAMES.items() if space != Space.BUNDLES}
# A checkpoint's parts after its messages.
OTHER_PARTS = ("data", "summary", "metadata")

_KIND_NAMES = {
    str: "a string",
    bool: "true or false",
    int: "a whole number",
    list: "an array",
    dict: "an object",
    bytes: "bytes",
}
# JSON allows these as they are, but terminals and some line readers act on them.
_ACTIVE = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_encode = json.JSONEncoder(
    ensure_ascii=False,
    allow_nan=False,
    check_circular=False,
    separators=(",", ":"),
    default=spell_bytes,
).encode


class Streamed(dict[str, Any]):
    """An object that is written a member at a time, and whose arrays may be iterators."""


def write_line(file: IO[bytes], line: Line) -> int:
    """Return how many bytes were written."""
    return sum(map(file.write, _encoded(line))) + file.write(b"\n")


def _encoded(value: Any) -> Iterator[bytes]:
    """Yield a value's JSON in pieces, so that a long conversation is never held as text."""
    if isinstance(value, Streamed):
        for at, (name, member) in enumerate(value.items()):
            yield f'{"," if at else "{"}"{name}":'.encode()
            yield from _encoded(member)
        yield b"}"
    elif isinstance(value, Iterator):
        yield b"["
        for at, item in enumerate(value):
            yield b"," if at else b""
            yield from _encoded(item)
        yield b"]"
    else:
        text = _encode(value)
        if not text.isascii() or "\x7f" in text:
            text = _ACTIVE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
        yield text.encode()


def show_time(microseconds: int) -> str:
    return time_of(microseconds).isoformat(timespec="microseconds")[:-6] + "Z"


def field(line: Line, name: str, kind: type | None = None) -> Any:
    if name not in line:
        raise ValueError(f"{name!r} is missing")
    if kind and type(line[name]) is not kind:
        raise ValueError(f"{name!r} must be {_KIND_NAMES[kind]}")
    return line[name]


def check_is_dict(form: Form, what: str) -> None:
    if type(form) is not dict or (is_tag(form) and "$dict" not in form):
        raise ValueError(f"{what} must be an object")


def time_in(line: Line, name: str = "time") -> int:
    text = field(line, name, str)
    moment = datetime.fromisoformat(text.replace("Z", "+00:00"))
    if moment.tzinfo is None or moment < EPOCH:
        raise ValueError(f"the time {text!r} has no offset from UTC, or is before 1970")
    return microseconds_of(moment)


@contextmanager
def room_to_recurse() -> Iterator[None]:
    """Raise the recursion limit, since each level of a value is up to three levels of its JSON."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + 12 * MAX_DEPTH)
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)

"""Ids, numbers and ranges as keys that sort by their bytes."""

from __future__ import annotations

from lmstore.codec._objects import count_up as count_up
from lmstore.codec._objects import into_ids as into_ids
from lmstore.errors import InvalidArgumentError, InvalidIdError

MAX_ID_BYTES = 400

# Sorts after every UTF-8 byte and every number, so `prefix + END` bounds all keys under a prefix.
END = b"\xff"


class Space:
    """The first byte of every key. The integrations' bytes are in `store/kinds.py`."""

    USER = b"\0"
    BUNDLES = b"\5"


def unnamed_space(key: bytes) -> str:
    """Return what a report calls a key's space if it does not know the name."""
    return f"space-{key[:1].hex()}"


def encode_id(text: str, what: str = "id", least: int = 1, most: int = MAX_ID_BYTES) -> bytes:
    try:
        encoded = str.encode(text)
    except TypeError:
        raise InvalidIdError(f"{what} must be a str, not {type(text).__name__}") from None
    except UnicodeEncodeError as error:
        raise InvalidIdError(f"{what} has a lone surrogate at index {error.start}") from None
    if not least <= len(encoded) <= most:
        raise InvalidIdError(f"{what} must be {least} to {most} UTF-8 bytes, not {len(encoded)}")
    return encoded


def decode_id(key: bytes) -> str:
    """Return the id in a key. A damaged key is still named, so that it can be reported."""
    return key[1:].decode(errors="replace")


def id_range(
    space: bytes, prefix: str, after: str | None = None, reverse: bool = False
) -> tuple[bytes, bytes]:
    """Return [start, stop) for the ids under `prefix` that follow `after` in reading order."""
    start = space + encode_id(prefix, "prefix", 0)
    stop = start + END
    if after is None:
        return start, stop
    bound = space + encode_id(after, "after", 0)
    return (start, min(stop, bound)) if reverse else (max(start, bound + b"\0"), stop)


def deletion_range(space: bytes, prefix: str) -> tuple[bytes, bytes]:
    if prefix == "":
        raise InvalidIdError("an empty prefix would delete everything, and is refused")
    return id_range(space, prefix)


def encode_number(number: int) -> bytes:
    """Return a length byte and the big-endian digits: short, and in numeric order."""
    size = (number.bit_length() + 7) >> 3
    return (size << 8 * size | number).to_bytes(size + 1, "big")


def decode_number(encoded: bytes) -> int:
    return int.from_bytes(encoded[1:], "big")


def split_object_id(joined: bytes) -> tuple[bytes, bytes]:
    """Split bytes that start with an object id (a key space and a number) into it and the rest."""
    size = 2 + joined[1]
    return joined[:size], joined[size:]


def check_count(name: str, count: object, least: int = 0) -> None:
    if not isinstance(count, int) or isinstance(count, bool) or count < least:
        raise InvalidArgumentError(f"{name} must be an int of at least {least}, not {count!r}")


def check_limit(limit: int | None) -> None:
    if limit is not None:
        check_count("limit", limit)


def as_slice(start: object, stop: object) -> slice:
    for name, bound in ("start", start), ("stop", stop):
        if bound is not None and not hasattr(bound, "__index__"):
            raise InvalidArgumentError(f"{name} must be an int or None, not {type(bound).__name__}")
    return slice(start, stop)


def check_expect(expect: object) -> None:
    if expect is not None and not isinstance(expect, str):
        raise InvalidArgumentError(f"expect must be a str or None, not {type(expect).__name__}")

"""A value that msgpack lacks is an array: a tag, then its parts.

A tag is an empty msgpack extension. Keeping the parts outside it means that nothing is
packed twice, and that a delta can see into tuples and objects.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum
from typing import Any

from msgpack import ExtType

from lmstore.errors import IncompatibleFormatError


class Tag(IntEnum):
    BIG_INT = 0
    DATETIME = 1
    DATE = 2
    TIME = 3
    TIMEDELTA = 4
    FIXED_ZONE = 5
    NAMED_ZONE = 6
    UUID = 7
    DECIMAL = 8
    PATH = 9
    NUMPY_ARRAY = 10
    NUMPY_SCALAR = 11
    COMPLEX = 12
    TUPLE = 32
    SET = 33
    FROZENSET = 34
    ORDERED_DICT = 35
    DEQUE = 36
    OBJECT = 37


FIRST_CONTAINER_TAG = Tag.TUPLE
MARKERS = {tag: ExtType(tag.value, b"") for tag in Tag}
_TAGS = {tag.value: tag for tag in Tag}

# Returns the tag followed by the parts, in a new list.
Encoder = Callable[[Any], list[Any]]


def read_tag(code: int, _data: bytes) -> Tag:
    """The record has passed its checksum, so an unknown tag means a newer writer, not damage."""
    try:
        return _TAGS[code]
    except KeyError:
        raise IncompatibleFormatError(
            f"a value has the tag {code}, which a newer version wrote: upgrade lmstore"
        ) from None


# Ends the kind of an object whose last part is a map of the attributes beside its fields.
WITH_ATTRIBUTES = "+attributes"


class Attributes(dict[str, Any]):
    """An encoder's last part: attributes that are stored if they can be, and else left out."""


def add_attributes(parts: list[Any], attributes: dict[str, Any]) -> None:
    """Add to an object's parts: its tag, name, fields, kind and what that kind keeps."""
    if parts[3] == "dataclass":  # This kind has a map of attributes already, or room for one.
        attributes = (parts.pop() if len(parts) > 4 else {}) | attributes
    else:
        parts[3] += WITH_ATTRIBUTES
    parts.append(attributes)


class Refused(Exception):
    """A value cannot be stored. The codec adds its path."""


class Misfit(Exception):
    """Stored parts cannot be rebuilt in this process, so a placeholder stands in."""


class Placeholder:
    """Stands in for a stored object whose class is not in `types=`, or no longer fits.

    `name` is the stored name and `fields` a dict of what was stored. Writing it back
    stores the same object again, so a reader that lists the class still gets it. One also
    stands in for a built-in value that this machine cannot make, such as an array without NumPy.
    """

    __slots__ = ("_rest", "_tag", "fields", "name")

    def __init__(self, name: str, fields: dict[str, Any]) -> None:
        self.name = name
        self.fields = fields
        self._tag = Tag.OBJECT
        self._rest: list[Any] = [None]  # No class is of this kind, so it stays a placeholder.

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Placeholder):
            return NotImplemented
        return encode_placeholder(self) == encode_placeholder(other)

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return f"Placeholder({self.name!r}, {self.fields!r})"


def decode_placeholder(tag: Tag, parts: list[Any]) -> Placeholder:
    if tag is Tag.OBJECT:
        if type(parts[0]) is not str or type(parts[1]) is not dict:
            raise ValueError("an object lacks its class's name or its fields")
        placeholder = Placeholder(parts[0], parts[1])
        placeholder._rest = parts[2:]
    else:
        placeholder = Placeholder(tag.name.lower(), {"parts": parts})
        placeholder._tag = tag
    return placeholder


def encode_placeholder(placeholder: Placeholder) -> list[Any]:
    if placeholder._tag is Tag.OBJECT:
        return [Tag.OBJECT, placeholder.name, placeholder.fields, *placeholder._rest]
    return [placeholder._tag, *placeholder.fields["parts"]]


def qualified_name(cls: type) -> str:
    # multiprocessing renames the main module in its children.
    module = "__main__" if cls.__module__ == "__mp_main__" else cls.__module__
    return cls.__qualname__ if module == "builtins" else f"{module}.{cls.__qualname__}"

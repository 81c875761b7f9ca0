"""docs/format.md, "Values"."""

import collections
import datetime
import decimal
import pathlib
import uuid
import zoneinfo

import msgpack

# What cannot be built without NumPy, a program's classes or a certain operating system.
Array = collections.namedtuple("Array", "dtype content shape")
Scalar = collections.namedtuple("Scalar", "dtype content")
Path = collections.namedtuple("Path", "kind path")


class Instance(collections.namedtuple("Instance", "name fields kind added")):
    def __hash__(self):  # It may be a key, or in a set.
        return hash(self.name)


PATH_KINDS = ["PurePosixPath", "PureWindowsPath", "PosixPath", "WindowsPath"]


def path(kind, text):
    pure = pathlib.PureWindowsPath if "Windows" in kind else pathlib.PurePosixPath
    return Path(kind, pure(text))


TAGS = {
    0: lambda digits: int.from_bytes(digits, "big", signed=True),
    1: lambda *parts: datetime.datetime(*parts[:-1], fold=parts[-1]),
    2: datetime.date,
    3: lambda *parts: datetime.time(*parts[:-1], fold=parts[-1]),
    4: datetime.timedelta,
    5: lambda offset, *name: datetime.timezone(datetime.timedelta(microseconds=offset), *name),
    6: zoneinfo.ZoneInfo,
    7: lambda content: uuid.UUID(bytes=content),
    8: decimal.Decimal,
    9: lambda kind, text: path(PATH_KINDS[kind], text),
    10: lambda dtype, content, *shape: Array(dtype, content, shape),
    11: Scalar,
    12: complex,
    32: lambda *items: items,
    33: lambda *items: set(items),
    34: lambda *items: frozenset(items),
    35: lambda *parts: collections.OrderedDict(zip(parts[::2], parts[1::2], strict=True)),
    36: lambda maxlen, *items: collections.deque(items, maxlen),
    37: lambda name, fields, kind, *added: Instance(name, fields, kind, added),
}


def _untag(items):
    if items and isinstance(items[0], msgpack.ExtType):
        assert items[0].data == b""
        return TAGS[items[0].code](*items[1:])
    return items


def _unpacker(content):
    unpacker = msgpack.Unpacker(
        list_hook=_untag, strict_map_key=False, unicode_errors="surrogatepass"
    )
    unpacker.feed(content)
    return unpacker


def unpack_first(content):
    """Return the first of some values that lie end to end, and how many bytes it takes."""
    unpacker = _unpacker(content)
    return unpacker.unpack(), unpacker.tell()


def unpack_all(content):
    return list(_unpacker(content))


def unpack(content):
    value, size = unpack_first(content)
    assert size == len(content)
    return value

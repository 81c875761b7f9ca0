"""The standard library's types. A module is imported only when one of its values is met."""

from __future__ import annotations

import os
from collections import OrderedDict, deque
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from itertools import chain
from typing import Any

from lmstore.codec.tags import Attributes, Encoder, Misfit, Refused, Tag

MICROSECOND = timedelta(microseconds=1)
# The stored name of an `OrderedDict` that has attributes, for which its own tag has no room.
ORDERED_DICT_NAME = "lmstore.OrderedDict"
PATH_CLASSES = ("PurePosixPath", "PureWindowsPath", "PosixPath", "WindowsPath")
# Other libraries' classes for a fixed offset, which come back as `datetime.timezone`.
_FOREIGN_FIXED_ZONES = (
    ("pydantic_core", "TzInfo"),
    ("dateutil", "tzutc"),
    ("dateutil", "tzoffset"),
    ("pytz", "UTC"),
    ("pytz", "_FixedOffset"),
)


def _encode_big_int(number: int) -> list[Any]:
    return [Tag.BIG_INT, number.to_bytes(number.bit_length() // 8 + 1, "big", signed=True)]


def _clock_parts(moment: datetime | time) -> tuple[Any, ...]:
    return moment.hour, moment.minute, moment.second, moment.microsecond, moment.tzinfo, moment.fold


def _encode_offset(zone: Any) -> list[Any]:
    return [Tag.FIXED_ZONE, zone.utcoffset(None) // MICROSECOND]


def _encode_fixed_zone(zone: timezone) -> list[Any]:
    parts, name = _encode_offset(zone), zone.tzname(None)
    is_named = name != timezone(zone.utcoffset(None)).tzname(None)
    return [*parts, name] if is_named else parts


def _encode_named_zone(zone: Any) -> list[Any]:
    try:
        zone.__reduce__()  # The one way to tell, since `from_file` takes any key.
    except Exception:
        raise Refused("its ZoneInfo was read from a file, so no key is sure to name it") from None
    return [Tag.NAMED_ZONE, zone.key]


def _encode_path(path: Any) -> list[Any]:
    cls = type(path)
    for text in (str(path), f"./{path}"):  # Without the dot, the name "c:a" reads as a drive.
        if cls(text) == path:
            return [Tag.PATH, PATH_CLASSES.index(cls.__name__), text]
    raise Refused(f"the text of {path!r} reads as another path")


def _encode_ordered_dict(mapping: OrderedDict[Any, Any]) -> list[Any]:
    attributes = Attributes(vars(mapping))
    attributes.pop("__orig_class__", None)
    if attributes:
        plain = {"value": OrderedDict(mapping)}
        return [Tag.OBJECT, ORDERED_DICT_NAME, plain, "converted", attributes]
    return [Tag.ORDERED_DICT, *chain.from_iterable(mapping.items())]


ENCODERS: dict[type, Encoder] = {
    int: _encode_big_int,
    complex: lambda number: [Tag.COMPLEX, number.real, number.imag],
    tuple: lambda items: [Tag.TUPLE, *items],
    set: lambda items: [Tag.SET, *items],
    frozenset: lambda items: [Tag.FROZENSET, *items],
    OrderedDict: _encode_ordered_dict,
    deque: lambda items: [Tag.DEQUE, items.maxlen, *items],
    datetime: lambda at: [Tag.DATETIME, at.year, at.month, at.day, *_clock_parts(at)],
    date: lambda day: [Tag.DATE, day.year, day.month, day.day],
    time: lambda at: [Tag.TIME, *_clock_parts(at)],
    timedelta: lambda span: [Tag.TIMEDELTA, span.days, span.seconds, span.microseconds],
    timezone: _encode_fixed_zone,
}

# Each class here must be immutable: the change detector takes the same object as unchanged.
_ENCODERS_BY_NAME: dict[tuple[str, str], Encoder] = {
    ("uuid", "UUID"): lambda uuid: [Tag.UUID, uuid.bytes],
    # The case of the exponent's letter depends on the thread's decimal context.
    ("decimal", "Decimal"): lambda number: [Tag.DECIMAL, str(number).replace("e", "E")],
    ("zoneinfo", "ZoneInfo"): _encode_named_zone,
    **dict.fromkeys(_FOREIGN_FIXED_ZONES, _encode_offset),
    **{("pathlib", name): _encode_path for name in PATH_CLASSES},
}


def find_encoder(cls: type) -> Encoder | None:
    """Return the encoder of a class that ENCODERS leaves out to avoid its import."""
    return _ENCODERS_BY_NAME.get((cls.__module__.partition(".")[0], cls.__qualname__))


def _decode_moment(cls: Callable[..., Any], parts: list[Any]) -> Any:
    *fields, zone, fold = parts
    if zone is not None and not isinstance(zone, tzinfo):
        raise Misfit
    return cls(*fields, zone, fold=fold)


def _decode_named_zone(parts: list[Any]) -> Any:
    from zoneinfo import ZoneInfo

    try:
        return ZoneInfo(*parts)
    except (LookupError, OSError):
        raise Misfit from None


def _decode_path(parts: list[Any]) -> Any:
    import pathlib

    name = PATH_CLASSES[parts[0]]
    if name == ("PosixPath" if os.name == "nt" else "WindowsPath"):
        raise Misfit
    return getattr(pathlib, name)(parts[1])


DECODERS: dict[Tag, Callable[[list[Any]], Any]] = {
    Tag.BIG_INT: lambda parts: int.from_bytes(parts[0], "big", signed=True),
    Tag.COMPLEX: lambda parts: complex(*parts),
    Tag.TUPLE: tuple,
    Tag.SET: set,
    Tag.FROZENSET: frozenset,
    Tag.ORDERED_DICT: lambda parts: OrderedDict(zip(parts[::2], parts[1::2], strict=True)),
    Tag.DEQUE: lambda parts: deque(parts[1:], parts[0]),
    Tag.DATETIME: lambda parts: _decode_moment(datetime, parts),
    Tag.DATE: lambda parts: date(*parts),
    Tag.TIME: lambda parts: _decode_moment(time, parts),
    Tag.TIMEDELTA: lambda parts: timedelta(*parts),
    Tag.FIXED_ZONE: lambda parts: timezone(parts[0] * MICROSECOND, *parts[1:]),
    Tag.NAMED_ZONE: _decode_named_zone,
    Tag.UUID: lambda parts: __import__("uuid").UUID(bytes=parts[0]),
    Tag.DECIMAL: lambda parts: __import__("decimal").Decimal(parts[0]),
    Tag.PATH: _decode_path,
}

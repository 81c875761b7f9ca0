"""Packed values as strict JSON, and back, without their classes. docs/export.md has the form.

A value's *form* is the tree that `json` writes, except that bytes are still bytes: `spell_bytes`
and `read_bytes` are the hooks that turn those into JSON and back.
"""

from __future__ import annotations

import math
import re
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable
from datetime import date, datetime, time, timedelta, timezone
from functools import partial
from itertools import chain
from typing import Any, TypeAlias
from uuid import UUID

from msgpack import Packer, unpackb

from lmstore.codec import native
from lmstore.codec.diagnosis import MAX_VALUE_BYTES, too_large
from lmstore.codec.native import Buffer
from lmstore.codec.standard_types import DECODERS, ENCODERS, MICROSECOND, PATH_CLASSES
from lmstore.codec.tags import MARKERS, WITH_ATTRIBUTES, Tag, read_tag
from lmstore.codec.values import codec_for
from lmstore.errors import CorruptError, IncompatibleFormatError, LMStoreError
from lmstore.util.limits import MAX_DEPTH

Form: TypeAlias = Any

_EXACT_IN_A_DOUBLE = 2**53
_SURROGATE = re.compile("([\ud800-\udfff])")
_CONTROL = re.compile(rb"[\0-\x08\x0b\x0c\x0e-\x1a]")
_SEQUENCES = (Tag.TUPLE, Tag.SET, Tag.FROZENSET, Tag.TIMEDELTA, Tag.COMPLEX)
_CONTAINERS = (*_SEQUENCES, Tag.ORDERED_DICT, Tag.DEQUE, Tag.OBJECT)
# What follows an object's class, fields and kind.
_KEPT_BY_KIND = {
    "dataclass": ("attributes",),
    "model": ("fields_set", "extra", "private"),
    "model" + WITH_ATTRIBUTES: ("fields_set", "extra", "private", "attributes"),
    "namedtuple" + WITH_ATTRIBUTES: ("attributes",),
    "converted" + WITH_ATTRIBUTES: ("attributes",),
}
_PLAIN = codec_for(())


class _Pairs(list[tuple[Any, Any]]):
    """A map, whose keys need not be hashable."""


class _Key:
    """Lets an unhashable value be a key of a dict that is about to be packed."""

    def __init__(self, value: Any) -> None:
        self.value = value


def spell_bytes(content: bytes) -> dict[str, str]:
    try:
        if not _CONTROL.search(content):
            return {"$utf8": content.decode()}
    except UnicodeDecodeError:
        pass
    return {"$base64": b64encode(content).decode()}


def read_bytes(found: dict[str, Any]) -> Any:
    if len(found) == 1:
        if "$utf8" in found:
            return str.encode(found["$utf8"])
        if "$base64" in found:
            return b64decode(found["$base64"], validate=True)
    return found


def fingerprint(form: Form) -> bytes:
    """Return bytes that, unlike `==`, tell 1 from 1.0 and one key order from another."""
    packed: bytes = Packer(buf_size=256).pack(form)
    return packed


def fingerprints(forms: list[Form]) -> list[bytes]:
    return [*map(Packer(buf_size=256).pack, forms)]


def to_form(packed: Buffer) -> Form:
    try:
        raw = unpackb(
            packed,
            ext_hook=read_tag,
            object_pairs_hook=_Pairs,
            strict_map_key=False,
            unicode_errors="surrogatepass",
        )
        return _form(raw)
    except LMStoreError:
        raise
    except (ValueError, TypeError, LookupError, OverflowError) as error:
        raise CorruptError(f"a value does not decode ({type(error).__name__})") from error


def join_forms(items: list[Form], is_map: bool) -> Form | None:
    """Return a packed array's or map's form from those of its items, or None if it needs more.

    A map's items are its keys and values in turn. A tagged value's first item is its `Tag`.
    """
    if is_map:
        keys, values = items[::2], items[1::2]
        if {*map(type, keys)} <= {str} and not is_tag(
            plain := dict(zip(keys, values, strict=True))
        ):
            return plain
        return {"$dict": [*map(list, zip(keys, values, strict=True))]}
    if items and type(items[0]) is Tag:
        return _tagged_form(items[0], items[1:]) if items[0] in _CONTAINERS else None
    return items


def _is_text(value: Any) -> bool:
    return type(value) is str and (value.isascii() or not _SURROGATE.search(value))


def is_tag(keys: Any) -> bool:
    return len(keys) == 1 and next(iter(keys)).startswith("$")


def _form(raw: Any) -> Form:
    kind = type(raw)
    if kind is str:
        if _is_text(raw):
            return raw
        parts = _SURROGATE.split(raw)
        return {"$str": [ord(part) if at % 2 else part for at, part in enumerate(parts) if part]}
    if kind is _Pairs:
        if all(_is_text(key) for key, _ in raw) and not is_tag(plain := dict(raw)):
            return {key: _form(value) for key, value in plain.items()}
        return {"$dict": [[_form(key), _form(value)] for key, value in raw]}
    if kind is list:
        if raw and type(raw[0]) is Tag:
            return _tagged_form(raw[0], raw[1:])
        return [_form(item) for item in raw]
    if kind is int and abs(raw) >= _EXACT_IN_A_DOUBLE:
        # Decimal digits take quadratic time, and Python refuses too many.
        return {"$int": str(raw) if raw.bit_length() <= 1024 else hex(raw)}
    if kind is float and not math.isfinite(raw):
        return {"$float": "-" * (math.copysign(1, raw) < 0) + repr(abs(raw))}
    return raw


def _tagged_form(tag: Tag, raw: list[Any]) -> Form:
    if tag is Tag.BIG_INT:
        return _form(DECODERS[tag](raw))
    if tag is Tag.DATETIME or tag is Tag.TIME:
        return {f"${tag.name.lower()}": _moment_form(tag, raw)}
    parts = [_form(part) for part in raw]
    match tag:
        case Tag.DATE | Tag.UUID:
            return {f"${tag.name.lower()}": str(DECODERS[tag](parts))}
        case Tag.FIXED_ZONE:
            parts[0] = _form(ENCODERS[timedelta](raw[0] * MICROSECOND))
            return {"$timezone": dict(zip(("offset", "name"), parts, strict=False))}
        case Tag.NAMED_ZONE:
            return {"$zoneinfo": parts[0]}
        case Tag.DECIMAL:
            return {"$decimal": parts[0]}
        case Tag.PATH:
            return {"$path": {"class": PATH_CLASSES[parts[0]], "text": parts[1]}}
        case Tag.NUMPY_ARRAY:
            return {"$ndarray": {"dtype": parts[0], "shape": parts[2:], "data": parts[1]}}
        case Tag.NUMPY_SCALAR:
            return {"$npscalar": {"dtype": parts[0], "data": parts[1]}}
        case Tag.ORDERED_DICT:
            return {"$ordereddict": [parts[at : at + 2] for at in range(0, len(parts), 2)]}
        case Tag.DEQUE:
            return {"$deque": {"maxlen": parts[0], "items": parts[1:]}}
        case Tag.OBJECT:
            names = _object_parts(parts[2] if len(parts) > 2 else None)
            if len(parts) > len(names):
                raise IncompatibleFormatError(
                    f"an object is of the kind {parts[2]!r}, as a newer version wrote it: "
                    "upgrade lmstore"
                )
            return {"$object": dict(zip(names, parts, strict=False))}
    return {f"${tag.name.lower()}": parts}  # One of _SEQUENCES.


def _object_parts(kind: Any) -> tuple[str, ...]:
    return "class", "fields", "kind", *_KEPT_BY_KIND.get(kind, ())


def _moment_form(tag: Tag, raw: list[Any]) -> Form:
    *fields, zone, fold = raw
    local = DECODERS[tag]([*fields, None, 0])
    if zone is None and not fold:
        return local.isoformat()
    if not fold and zone[0] is Tag.FIXED_ZONE and len(zone) == 2:
        offset = zone[1] * MICROSECOND
        if not offset % timedelta(minutes=1):
            return local.replace(tzinfo=timezone(offset)).isoformat()
    return {"local": local.isoformat(), "zone": _form(zone), "fold": fold}


def from_form(form: Form, path: str, max_depth: int = MAX_DEPTH) -> bytes:
    """Pack a value that is sure to load and to export, or raise ValueError."""
    packer = Packer(default=lambda key: key.value, unicode_errors="surrogatepass", buf_size=1024)
    packed: bytes = packer.pack(_raw(form))
    if len(packed) > MAX_VALUE_BYTES:
        raise too_large(path)
    tags, depth = native.survey(packed)
    if tags or depth > max_depth:
        try:
            value = _PLAIN.unpack(packed)
            if tags and depth <= max_depth:
                to_form(packed)  # The codec leaves a Placeholder's parts unchecked.
        except CorruptError as error:
            raise ValueError(f"{path} is not a possible value: {error.__cause__}") from None
        if depth > max_depth:
            (_PLAIN.pack if max_depth == MAX_DEPTH else _PLAIN.pack_fields)(value, path)
    return packed


def _raw(form: Form) -> Any:
    kind = type(form)
    if kind is dict:
        if not is_tag(form):
            return {key: _raw(value) for key, value in form.items()}
        [(name, content)] = form.items()
        if name not in _READERS:
            raise ValueError(f"{name!r} is not a known tag")
        kinds, reader = _READERS[name]
        try:
            if isinstance(content, kinds):
                return reader(content)
        except (TypeError, LookupError, OverflowError):
            pass
        raise ValueError(f"the content of a {name} has the wrong shape")
    if kind is list:
        return [_raw(item) for item in form]
    if kind is int and not -(2**63) <= form < 2**64:
        return _encoded(form)
    return form


def _tagged(tag: Tag, parts: Iterable[Form]) -> list[Any]:
    return [MARKERS[tag], *[_raw(part) for part in parts]]


def _encoded(value: Any) -> Any:
    """Return a value of one of the standard types as the codec would lay it out."""
    tag, *parts = ENCODERS[type(value)](value)
    return [MARKERS[tag], *(_encoded(p) if isinstance(p, timezone) else p for p in parts)]


def _read_moment(cls: type[datetime] | type[time], content: Any) -> Any:
    if isinstance(content, str):
        return _encoded(cls.fromisoformat(content))
    local = _encoded(cls.fromisoformat(content["local"]))
    return [*local[:-2], _raw(content["zone"]), _raw(content["fold"])]


def _read_fixed_zone(content: dict[str, Any]) -> Any:
    offset = timedelta(*content["offset"]["$timedelta"]) // MICROSECOND
    return _tagged(Tag.FIXED_ZONE, [offset, content["name"]] if "name" in content else [offset])


def _read_dict(pairs: list[Any]) -> Any:
    if any(type(key) is list or (type(key) is dict and not is_tag(key)) for key, _ in pairs):
        raise ValueError("a key of a $dict is a list or a dict")
    return {_Key(_raw(key)): _raw(value) for key, value in pairs}


def _read_object(content: dict[str, Any]) -> Any:
    names = _object_parts(content.get("kind"))[: max(len(content), 2)]
    if len(names) != len(content):
        raise KeyError
    return _tagged(Tag.OBJECT, [content[name] for name in names])


_READERS: dict[str, tuple[Any, Callable[[Any], Any]]] = {
    "$str": (list, lambda parts: "".join(chr(p) if type(p) is int else p for p in parts)),
    "$int": (str, lambda digits: _raw(int(digits, 0))),
    "$float": (str, float),
    "$dict": (list, _read_dict),
    "$datetime": (str | dict, lambda content: _read_moment(datetime, content)),
    "$time": (str | dict, lambda content: _read_moment(time, content)),
    "$date": (str, lambda text: _encoded(date.fromisoformat(text))),
    "$timezone": (dict, _read_fixed_zone),
    "$zoneinfo": (str, lambda key: _tagged(Tag.NAMED_ZONE, [key])),
    "$uuid": (str, lambda text: _tagged(Tag.UUID, [UUID(text).bytes])),
    "$decimal": (str, lambda text: _tagged(Tag.DECIMAL, [text])),
    "$path": (dict, lambda c: _tagged(Tag.PATH, [PATH_CLASSES.index(c["class"]), c["text"]])),
    "$ndarray": (dict, lambda c: _tagged(Tag.NUMPY_ARRAY, [c["dtype"], c["data"], *c["shape"]])),
    "$npscalar": (dict, lambda c: _tagged(Tag.NUMPY_SCALAR, [c["dtype"], c["data"]])),
    "$ordereddict": (list, lambda pairs: _tagged(Tag.ORDERED_DICT, chain.from_iterable(pairs))),
    "$deque": (dict, lambda c: _tagged(Tag.DEQUE, [c["maxlen"], *c["items"]])),
    "$object": (dict, _read_object),
    **{f"${tag.name.lower()}": (list, partial(_tagged, tag)) for tag in _SEQUENCES},
}

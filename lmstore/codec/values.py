"""Users' values as msgpack: each comes back equal and of the same type, or is refused."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any, ClassVar

from msgpack import ExtType, Timestamp, unpackb

from lmstore.codec import native, numpy_types, standard_types, tags
from lmstore.codec._objects import unpack_plain
from lmstore.codec.changes import STANDARD_RULES, TraceOptions, rule_of_immutable
from lmstore.codec.classes import Classes, Types
from lmstore.codec.diagnosis import diagnose
from lmstore.codec.native import Buffer
from lmstore.codec.packing import Packing, pack_each_plain
from lmstore.codec.tags import Attributes, Encoder, Misfit, Refused, Tag, qualified_name, read_tag
from lmstore.errors import CorruptError, LMStoreError, TooLargeError, UnsupportedValueError
from lmstore.util.limits import MAX_DEPTH
from lmstore.util.log import logger

NIL = b"\xc0"
EMPTY_MAP = b"\x80"


def array_header(count: int) -> bytes:
    """Return what turns `count` packed items, end to end, into one packed list."""
    return b"\xdd" + count.to_bytes(4, "big")


def as_list(items: Any, path: str) -> list[Any]:
    """Return a sequence of values as a list, refusing what is surely a single value."""
    if type(items) is list:
        return items
    is_single = isinstance(items, str | bytes | bytearray | memoryview) or hasattr(items, "_fields")
    if is_single or not isinstance(items, Sequence):
        raise UnsupportedValueError(
            f"{path} must be a list or other sequence, not {qualified_name(type(items))}"
        )
    return list(items)


def as_dict(mapping: Any, path: str) -> dict[Any, Any]:
    if type(mapping) is dict:
        return mapping
    if not isinstance(mapping, Mapping):
        raise UnsupportedValueError(
            f"{path} must be a mapping, not {qualified_name(type(mapping))}"
        )
    return dict(mapping)


class Codec:
    """Packs and unpacks values. Safe on any thread, and inside a conversion function."""

    # Returns lmstore's own storable classes, which a higher layer defines. `lmstore` sets it.
    own_types: ClassVar[Callable[[Codec], Types]]

    def __init__(self, types: Types = ()) -> None:
        self.types = list(types) if isinstance(types, Iterator) else types
        self._left_out: set[tuple[str, str]] = set()
        self._classes = classes = Classes(self.types, self.own_types)
        self._encoders = {
            **standard_types.ENCODERS,
            tags.Placeholder: tags.encode_placeholder,
            **classes.encoders,
            **dict.fromkeys((ExtType, Timestamp), _refuse_extension),
        }
        self._decoders = {
            **standard_types.DECODERS,
            **numpy_types.DECODERS,
            Tag.OBJECT: classes.decode,
        }
        # A conversion function may read anything, so a class that has one is never traced. The
        # detector needs no rule for an int or a tuple, so converting those turns it off.
        for cls in STANDARD_RULES.keys() - classes.encoders.keys():
            classes.rules[cls] = STANDARD_RULES[cls]
        rules = classes.rules if classes.encoders.keys().isdisjoint((int, tuple)) else None
        self.trace_options = TraceOptions(None, packs_copies=True, rules=rules)
        self._pack = Packing(self._encode).pack

    def pack(self, value: Any, path: str) -> bytes:
        """Pack one value. `path` names it in an error."""
        return NIL if value is None else self._pack([value], value, path, MAX_DEPTH, MAX_DEPTH)

    def pack_fields(self, mapping: dict[Any, Any], path: str) -> bytes:
        """Pack a dict in which each value, not the whole, is held to the limit on nesting."""
        return self._pack([mapping], mapping, path, MAX_DEPTH + 1, MAX_DEPTH + 1)

    def pack_items(self, items: list[Any], path: str, whole: list[Any] | None = None) -> bytes:
        """Pack the items end to end. No other thread may have the list itself.

        If they were taken from the list `whole`, an error gives an item's index in that list.
        """
        return self._pack(items, whole or items, path, MAX_DEPTH, MAX_DEPTH + 1)

    def pack_each(self, values: list[Any], path: str) -> list[bytes]:
        """Pack each value by itself."""
        return pack_each_plain(values) or [
            self.pack(value, f"{path}[{index}]") for index, value in enumerate(values)
        ]

    def _encode(self, value: Any, is_trial: bool = False) -> list[Any]:
        """A trial keeps every attribute, so that `diagnose` sees one that makes a cycle."""
        cls = type(value)
        encoder = self._encoders.get(cls)
        if encoder is None:
            encoder = self._encoders[cls] = self._find_encoder(cls)
        try:
            parts = encoder(value)
        except (Refused, TooLargeError, MemoryError):
            raise
        except Exception as error:
            raise Refused(f"converting a {qualified_name(cls)} raised {error!r}") from error
        if type(parts[-1]) is Attributes:
            attributes = parts.pop()
            if kept := dict(attributes) if is_trial else self._storable(parts[1], attributes):
                tags.add_attributes(parts, kept)
        return parts

    def _storable(self, class_name: str, attributes: Attributes) -> dict[str, Any]:
        """Return the attributes that can be stored, and warn once of each that cannot."""
        kept, encode = {}, partial(self._encode, is_trial=True)
        for name, attribute in attributes.items():
            try:
                if type(attribute) is not str:
                    diagnose(attribute, f"{class_name}.{name}", encode, MAX_DEPTH)
                kept[name] = attribute
            except (UnsupportedValueError, TooLargeError) as error:
                if (class_name, name) not in self._left_out:
                    self._left_out.add((class_name, name))
                    logger().warning("an object is stored without an attribute: %s", error)
        return kept

    def _find_encoder(self, cls: type) -> Encoder:
        if encoder := standard_types.find_encoder(cls):
            self._classes.rules.setdefault(cls, rule_of_immutable(cls))
            return encoder
        if encoder := numpy_types.find_encoder(cls) or self._classes.find_encoder(cls):
            return encoder
        raise Refused(f"{qualified_name(cls)} is not a built-in type, and is not listed in types=")

    def unpack(self, packed: Buffer) -> Any:
        if packed is NIL:
            return None
        value = unpack_plain(packed) if type(packed) is bytes else native.unpack_view(packed)
        if value is not NotImplemented:
            return value
        shapes = self._classes.shapes
        known = len(shapes)
        try:
            try:
                value = _unpack(packed, self._decode)
            except TypeError:
                # A key or a member of a set may be of a class that is no longer hashable.
                value = _unpack(packed, self._decode_hashable)
        except (MemoryError, LMStoreError):
            raise
        except Exception as error:
            raise CorruptError(f"a value does not decode ({type(error).__name__})") from error
        self._classes.unknown_names.clear()  # The program may define them before its next read.
        # Fields are decoded before their object. If a subclass was found just now, the classes of
        # its fields were still unknown, so decode once more.
        return value if len(shapes) == known else self.unpack(packed)

    def _decode_hashable(self, items: list[Any]) -> Any:
        is_object = bool(items) and items[0] is Tag.OBJECT
        value = self._decode(items)
        try:
            if is_object:
                hash(value)
        except TypeError:
            return tags.decode_placeholder(Tag.OBJECT, items)
        return value

    def _decode(self, items: list[Any]) -> Any:
        if not items or type(items[0]) is not Tag:
            return items
        tag = items.pop(0)
        try:
            return self._decoders[tag](items)
        except Misfit:
            return tags.decode_placeholder(tag, items)


def codec_for(types: Types) -> Codec:
    """Return a codec. Callers that list no types share one, since making it is slow."""
    return _plain_codec() if isinstance(types, tuple) and not types else Codec(types)


_plain_codec = cache(Codec)


def _refuse_extension(value: Any) -> list[Any]:
    """msgpack packs an ExtType or a Timestamp itself, so listing it in `types=` would not help."""
    raise Refused(f"a {qualified_name(type(value))} would be taken for one of lmstore's own tags")


def _unpack(packed: Buffer, decode: Callable[[list[Any]], Any]) -> Any:
    return unpackb(
        packed,
        ext_hook=read_tag,
        list_hook=decode,
        strict_map_key=False,
        unicode_errors="surrogatepass",
    )

"""A codec for callers that list no types: it takes any class that needs no conversion functions.

A stored name is looked up among the classes that this process has loaded. It is never imported.
"""

from __future__ import annotations

from contextlib import suppress
from functools import lru_cache
from typing import Any
from weakref import WeakValueDictionary

from lmstore.codec.class_names import find_loaded, parametrize
from lmstore.codec.classes import Classes
from lmstore.codec.public_names import public_name
from lmstore.codec.shapes import shape_of
from lmstore.codec.tags import Encoder, Misfit, Tag, qualified_name
from lmstore.codec.values import Codec

# A class that no module holds, such as one defined in a function, is known once it is written.
_written: WeakValueDictionary[str, type] = WeakValueDictionary()


@lru_cache(256)
def _classes_of(cls: type) -> Classes:
    return Classes([cls])


class LoadedClassesCodec(Codec):
    """The classes that `base` lists take precedence."""

    def __init__(self, base: Codec) -> None:
        super().__init__(base.types)
        self._decoders[Tag.OBJECT] = self._decode_object

    def _find_encoder(self, cls: type) -> Encoder:
        if not shape_of(cls):
            return super()._find_encoder(cls)
        _written[qualified_name(cls)] = cls
        return _classes_of(cls).encoders[cls]

    def _decode_object(self, parts: list[Any]) -> Any:
        name = public_name(parts[0])
        if name in self._classes.shapes or parts[0] in self._classes.shapes:
            with suppress(Misfit):
                return self._classes.decode(parts)
        cls = find_loaded(name) or _written.get(name) or parametrize(name)
        has_shape = isinstance(cls, type) and shape_of(cls)
        return (_classes_of(cls) if has_shape else self._classes).decode(parts)

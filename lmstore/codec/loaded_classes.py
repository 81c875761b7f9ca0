"""A codec for callers that list no types: it takes any class that needs no conversion functions.

A stored name is looked up among the classes that this process has loaded. It is never imported.
"""

from __future__ import annotations

import sys
from functools import lru_cache
from typing import Any
from weakref import WeakValueDictionary

from lmstore.codec.classes import Classes
from lmstore.codec.shapes import shape_of
from lmstore.codec.tags import Encoder, Misfit, Tag, qualified_name
from lmstore.codec.values import Codec

# Those that no module holds, such as a function's own, are known once they have been written.
_written: WeakValueDictionary[str, type] = WeakValueDictionary()


def _loaded(name: str) -> object:
    """It reads `__dict__`, since a module's `__getattr__` may import."""
    owner, _, last = name.rpartition(".")
    holder = owner and (sys.modules.get(owner) or _loaded(owner))
    return getattr(holder, "__dict__", {}).get(last)


@lru_cache(256)
def _classes_of(cls: type) -> Classes:
    return Classes([cls], ())


class LoadedClassesCodec(Codec):
    """What `base` lists comes first."""

    def __init__(self, base: Codec) -> None:
        super().__init__(base.types)
        self._decode_listed = self._decoders[Tag.OBJECT]
        self._decoders[Tag.OBJECT] = self._decode_object

    def _find_encoder(self, cls: type) -> Encoder:
        if not shape_of(cls):
            return super()._find_encoder(cls)
        _written[qualified_name(cls)] = cls
        return _classes_of(cls).encoders[cls]

    def _decode_object(self, parts: list[Any]) -> Any:
        try:
            return self._decode_listed(parts)
        except Misfit:
            cls = _loaded(parts[0]) or _written.get(parts[0])
            if not (isinstance(cls, type) and shape_of(cls)):
                raise
            return _classes_of(cls).decode(parts)

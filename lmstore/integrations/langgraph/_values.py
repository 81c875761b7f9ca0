"""Serializes a channel's value as pieces, and joins the pieces again.

Each item of a list is a piece, so that unchanged items keep their bytes, even under a serializer
that encrypts.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import chain, islice
from typing import Any, Protocol

from lmstore.extension.toolkit import model_base, pack_fields, unpack_each
from lmstore.integrations.langgraph._layout import DICT, SNAPSHOT, Shape, Typed, Value
from lmstore.integrations.langgraph._value_cache import ValueCache

# A subgraph's input is a dict that holds lists. Larger and deeper dicts are data, and stay whole.
_MAX_DICT_DEPTH = 3
_MAX_DICT_LENGTH = 64
# Each piece is one call to the cipher, which is too slow for a table of many small rows.
_MAX_LIST_LENGTH = 5000


class Serializer(Protocol):
    def dumps_typed(self, obj: Any) -> Typed: ...


class Encoder:
    """Serializes the values of one write. It is not thread-safe.

    `is_stock` says that the serializer is LangGraph's own, which gives equal bytes for equal
    values and is slow only on models. `piece_serde`, if given, serializes the pieces in place of
    `serde`. `size` and `pieces` are the totals so far.
    """

    def __init__(
        self,
        serde: Serializer,
        snapshot_class: type,
        value_cache: ValueCache | None = None,
        piece_serde: Serializer | None = None,
        is_stock: bool = False,
    ) -> None:
        self.serde = serde
        self.size = self.pieces = 0
        self._value_cache = value_cache
        self._piece_serde = piece_serde or serde
        self._is_stock = is_stock
        self._snapshot_class: Any = snapshot_class

    def encode(self, value: Any, where: Hashable, depth: int = 0) -> Value:
        """`where`, such as a channel's name, is the key under which a list's pieces are cached."""
        if type(value) is self._snapshot_class:
            shape, count, packed = self.encode(value.value, where, depth)
            return Value((SNAPSHOT, shape), count, packed)
        if value is None or not self._is_worth_cutting(value, depth):
            shape, count, packed = None, 1, self._serialize(value)
        elif type(value) is dict:
            return self._encode_dict(value.copy(), where, depth + 1)
        else:
            items = value.copy()  # The graph runs on while a checkpoint is saved.
            shape = count = len(items)
            if self._value_cache:
                packed = self._value_cache.pack(items, where, self._serialize)
            else:
                packed = b"".join(map(self._serialize, items))
        self.size += len(packed)
        self.pieces += count
        return Value(shape, count, packed)

    def _encode_dict(self, value: dict[str, Any], where: Hashable, depth: int) -> Value:
        members = chain.from_iterable(value.items())  # Keys may need encrypting too.
        parts = [self.encode(member, (where, at), depth) for at, member in enumerate(members)]
        return Value(
            (DICT, *(part.shape for part in parts)),
            sum(part.pieces for part in parts),
            b"".join(part.packed for part in parts),
        )

    def _serialize(self, value: Any) -> bytes:
        return pack_fields(self._piece_serde.dumps_typed(value))

    def _is_worth_cutting(self, value: Any, depth: int) -> bool:
        if type(value) is list and value:
            is_short = len(value) <= _MAX_LIST_LENGTH and not isinstance(value[0], int | float)
            return model_base() in type(value[0]).__mro__ or (is_short and not self._is_stock)
        if type(value) is dict and depth < _MAX_DICT_DEPTH and len(value) <= _MAX_DICT_LENGTH:
            members = value.copy()
            return all(type(key) is str for key in members) and any(
                self._is_worth_cutting(member, depth + 1) for member in members.values()
            )
        return False


def pieces_of(value: Value) -> Iterator[Any]:
    return unpack_each(value.packed, value.pieces)


def decode(
    value: Value,
    load_all: Callable[[Iterable[Typed]], Iterable[Any]],
    make_snapshot: Callable[[Any], Any],
) -> Any:
    def join(shape: Shape, members: Iterator[Any]) -> Any:
        if shape is None:
            return next(members)
        if isinstance(shape, int):
            return list(islice(members, shape))
        if shape[0] == SNAPSHOT:
            return make_snapshot(join(shape[1], members))
        parts = [join(inner, members) for inner in shape[1:]]
        return dict(zip(parts[::2], parts[1::2], strict=True))

    return join(value.shape, iter(load_all(pieces_of(value))))

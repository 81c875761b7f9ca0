"""A channel's value as pieces, each made by the serializer, and back.

A list is cut into its items, so that those which did not change keep their bytes, even under a
serializer that encrypts.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, NamedTuple, Protocol

from lmstore.codec.records import pack_fields, unpack_fields
from lmstore.codec.values import array_header
from lmstore.integrations.langgraph._records import DICT, SNAPSHOT, Shape, Typed, Value
from lmstore.integrations.langgraph._reuse import Reuse, Traced, is_model

# A subgraph's input is a dict that holds lists. Larger and deeper dicts are data, and stay whole.
_MAX_DICT_DEPTH = 3
_MAX_DICT_LENGTH = 64
# A cipher costs by the call, which a table of many small rows would not earn back.
_MAX_LIST_LENGTH = 5000


class Serializer(Protocol):
    def dumps_typed(self, obj: Any) -> Typed: ...


class _Cuts(NamedTuple):
    """One value on its way into pieces. `earlier` has the lists that it held the last time."""

    earlier: Iterator[Traced]
    lists: list[Traced]
    pieces: list[bytes]


class Encoder:
    """For one caller at a time.

    `is_stock` says that the serializer is LangGraph's own, which gives equal bytes for equal
    values and is slow only on models. `piece_serde` takes its place for channels' values.
    `size` and `pieces` add up what was encoded.
    """

    def __init__(
        self,
        serde: Serializer,
        reuse: Reuse | None = None,
        *,
        is_stock: bool = False,
        snapshot_class: type | None = None,
        piece_serde: Serializer | None = None,
    ) -> None:
        self.serde = serde
        self.reuse = reuse
        self.size = self.pieces = 0
        self._piece_serde = piece_serde or serde
        self._is_stock = is_stock
        self._snapshot_class: Any = snapshot_class

    def encode(self, value: Any, where: object) -> Value:
        """`where` names the value's place, such as its channel, from one write to the next."""
        reuse = self.reuse
        if value is None:  # As are the channels that only trigger a node.
            return Value(None, 1, self._serialize(None))
        cuts = _Cuts(iter(reuse.lists_at(where) if reuse else ()), [], [])
        shape = self._cut(value, cuts, 0)
        packed = reuse.join(where, cuts.lists, cuts.pieces) if reuse else b"".join(cuts.pieces)
        self.size += len(packed)
        self.pieces += len(cuts.pieces)
        return Value(shape, len(cuts.pieces), packed)

    def _serialize(self, value: Any) -> bytes:
        return pack_fields(self._piece_serde.dumps_typed(value))

    def _is_worth_cutting(self, value: Any, depth: int) -> bool:
        if type(value) is list and value:
            is_short = len(value) <= _MAX_LIST_LENGTH and not isinstance(value[0], int | float)
            return is_model(value[0]) or (is_short and not self._is_stock)
        if type(value) is dict and depth < _MAX_DICT_DEPTH and len(value) <= _MAX_DICT_LENGTH:
            members = value.copy()
            return all(type(key) is str for key in members) and any(
                self._is_worth_cutting(member, depth + 1) for member in members.values()
            )
        return False

    def _cut(self, value: Any, cuts: _Cuts, depth: int) -> Shape:
        if type(value) is self._snapshot_class:
            return SNAPSHOT, self._cut(value.value, cuts, depth)
        if not self._is_worth_cutting(value, depth):
            cuts.pieces.append(self._serialize(value))
            return None
        value = value.copy()  # The graph runs on while a checkpoint is saved.
        if type(value) is dict:
            parts = [part for pair in value.items() for part in pair]  # Keys are data too.
            return DICT, *(self._cut(part, cuts, depth + 1) for part in parts)
        if self.reuse is None:
            cuts.pieces.extend(map(self._serialize, value))
        else:
            earlier = next(cuts.earlier, None)
            cuts.lists.append(self.reuse.serialize_changes(value, earlier, self._serialize))
            cuts.pieces.extend(cuts.lists[-1].pieces)
        return len(value)


def pieces_of(value: Value) -> tuple[Any, ...]:
    pieces: tuple[Any, ...] = unpack_fields(b"".join((array_header(value.pieces), value.packed)))
    return pieces


def decode(value: Value, loads: Callable[[Typed], Any], make_snapshot: Callable[[Any], Any]) -> Any:
    def join(shape: Shape, members: Iterator[Any]) -> Any:
        if shape is None:
            return next(members)
        if isinstance(shape, int):
            return list(islice(members, shape))
        if shape[0] == SNAPSHOT:
            return make_snapshot(join(shape[1], members))
        parts = [join(inner, members) for inner in shape[1:]]
        return dict(zip(parts[::2], parts[1::2], strict=True))

    return join(value.shape, map(loads, pieces_of(value)))

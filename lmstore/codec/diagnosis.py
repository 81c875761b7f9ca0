"""The slow, exact walk that names what is wrong with a value once packing has failed."""

from __future__ import annotations

import reprlib
from collections.abc import Iterator
from itertools import chain
from typing import Any

from lmstore.codec.tags import FIRST_CONTAINER_TAG, Encoder, Refused, Tag
from lmstore.errors import TooLargeError, UnsupportedValueError
from lmstore.util.limits import MAX_DEPTH

MAX_VALUE_BYTES = 512 * 2**20

_LEAVES = (str, bytes, bytearray, memoryview, bool, float)
_Children = Iterator[tuple[str, Any]]


def too_large(path: str) -> TooLargeError:
    return TooLargeError(f"{path} is past the limit of 512 MiB ({MAX_VALUE_BYTES} bytes) packed")


def _items(items: Any) -> _Children:
    return ((f"[{index}]", item) for index, item in enumerate(items))


def _entries(pairs: Any) -> _Children:
    for key, item in pairs:
        shown = reprlib.repr(key) if isinstance(key, str | bytes | float | int) else "<key>"
        yield f"[{shown}] (the key)", key
        yield f"[{shown}]", item


def _parts(tag: Tag, parts: list[Any]) -> _Children:
    if tag is Tag.ORDERED_DICT:
        return _entries(zip(parts[::2], parts[1::2], strict=True))
    if tag is Tag.OBJECT:
        fields = chain.from_iterable(part.items() for part in parts if isinstance(part, dict))
        return ((f".{name}", field) for name, field in fields)
    if tag < FIRST_CONTAINER_TAG:
        return (("", part) for part in parts)
    return _items(parts[1:] if tag is Tag.DEQUE else parts)


def _open(value: Any, encode: Encoder) -> tuple[_Children | None, int]:
    """Return a value's children and how many levels it adds, or raise `Refused`."""
    kind = type(value)
    if kind is list:
        return _items(value), 1
    if kind is dict:
        return _entries(value.items()), 1
    try:
        is_scattered = kind is memoryview and not value.c_contiguous
    except ValueError:
        raise Refused("the memoryview has been released") from None
    if is_scattered:
        raise Refused("a memoryview must be contiguous")
    if value is None or kind in _LEAVES or (kind is int and -(2**63) <= value < 2**64):
        return None, 0
    tag, *parts = encode(value)
    return _parts(tag, parts), tag >= FIRST_CONTAINER_TAG


def diagnose(value: Any, path: str, encode: Encoder, max_depth: int) -> None:
    """Raise the error that names the first fault in `value`, if it has one."""
    steps, ancestors, size = [path], set[int](), 0

    def where() -> str:
        return "".join(steps if len(steps) <= 24 else [*steps[:16], "...", *steps[-4:]])

    def visit(value: Any, depth: int) -> None:
        nonlocal size
        try:
            if id(value) in ancestors:
                raise Refused("it contains itself (a cycle)")
            children, levels = _open(value, encode)
        except Refused as refusal:
            raise UnsupportedValueError(f"cannot store {where()}: {refusal}") from refusal.__cause__
        if type(value) in (str, bytes, bytearray, memoryview):
            size += value.nbytes if type(value) is memoryview else len(value)
        if (size := size + 1) > MAX_VALUE_BYTES:
            raise too_large(path)
        if children is None:
            return
        if depth + levels > max_depth:
            raise TooLargeError(f"{where()} is past the limit of {MAX_DEPTH} levels of nesting")
        ancestors.add(id(value))
        for step, child in children:
            steps.append(step)
            visit(child, depth + levels)
            steps.pop()
        ancestors.remove(id(value))

    visit(value, 0)

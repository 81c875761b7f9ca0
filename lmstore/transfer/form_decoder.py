"""Turns successive versions of a packed value into forms, decoding only the parts that changed."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from itertools import accumulate
from operator import itemgetter
from typing import NamedTuple

from lmstore.codec.json_form import Form, join_forms, to_form
from lmstore.codec.packed_items import sizes_from
from lmstore.transfer.edits import shared_runs

_MIN_SPLIT = 2048  # A smaller value is decoded whole.
# By a container's first byte in msgpack: whether it is a map, and the size of its header.
_HEADERS = {
    **dict.fromkeys(range(0x80, 0x90), (True, 1)),
    **dict.fromkeys(range(0x90, 0xA0), (False, 1)),
    0xDC: (False, 3),
    0xDD: (False, 5),
    0xDE: (True, 3),
    0xDF: (True, 5),
}


class _Split(NamedTuple):
    """A large array or map, item by item. A map's keys are items too."""

    header_size: int
    sizes: list[int]
    forms: list[Form]
    splits: list[_Split | None]  # For each item that is itself a large array or map.


_NO_ITEMS = _Split(0, [], [], [])


class FormDecoder:
    """The forms that it returns share their unchanged parts, so no caller may change one."""

    def __init__(self) -> None:
        self._packed = b""
        self._form: Form = None
        self._split: _Split | None = None

    def form_of(self, packed: bytes) -> Form:
        """Return what `to_form` would."""
        if packed != self._packed:
            runs = [*shared_runs(self._packed, packed)] if self._split else []
            self._form, self._split = _decode(packed, runs, 0, len(packed), self._split, 0)
            self._packed = packed
        return self._form


def _decode(
    packed: bytes,
    runs: list[tuple[int, int, int]],
    start: int,
    stop: int,
    old: _Split | None,
    old_start: int,
) -> tuple[Form, _Split | None]:
    """Decode `packed[start:stop]`, with the items of `old` that lie within one of the shared runs.

    msgpack is self-delimiting, so the same bytes at the start of an item are the same item.
    """
    if stop - start < _MIN_SPLIT or packed[start] not in _HEADERS:
        return to_form(memoryview(packed)[start:stop]), None
    is_map, header_size = _HEADERS[packed[start]]
    old, new = old or _NO_ITEMS, _Split(header_size, [], [], [])
    bounds = [*accumulate(old.sizes, initial=old_start + old.header_size)]
    at, reader = start + header_size, None
    replaced = 0  # The old item that a changed item is taken to be a version of.
    while at < stop:
        if number := bisect_right(runs, at, key=itemgetter(0)):
            offset, source, size = runs[number - 1]
            shift = source - offset
            first = bisect_left(bounds, at + shift)
            last = bisect_right(bounds, min(offset + size, stop) + shift) - 1
            if first < last and bounds[first] == at + shift:
                new.sizes.extend(old.sizes[first:last])
                new.forms.extend(old.forms[first:last])
                new.splits.extend(old.splits[first:last])
                at, replaced, reader = bounds[last] - shift, last, None
                continue
        reader = reader or sizes_from(packed, at)
        if (size := next(reader)) >= _MIN_SPLIT:
            reader = None  # Its buffer may be as large as the item.
        base = (old.splits[replaced], bounds[replaced]) if replaced < len(old.splits) else (None, 0)
        form, split = _decode(packed, runs, at, at + size, *base)
        new.sizes.append(size)
        new.forms.append(form)
        new.splits.append(split)
        at, replaced = at + size, replaced + 1
    if (form := join_forms(new.forms, is_map)) is None:
        return to_form(memoryview(packed)[start:stop]), None
    return form, new

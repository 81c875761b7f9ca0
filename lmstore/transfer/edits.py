"""Diffing and patching values in their JSON form: the steps of an `$edit` in docs/export.md."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate, chain, compress, count, filterfalse, pairwise, repeat
from math import ceil
from operator import is_not, or_
from typing import Any, TypeAlias

from lmstore.codec import native
from lmstore.codec.framing import unpack_fields
from lmstore.codec.json_form import Form, fingerprint, fingerprints, from_form, to_form
from lmstore.codec.native import Buffer
from lmstore.codec.packed_items import PackedItems

EditStep: TypeAlias = dict[str, Any]
_Parts: TypeAlias = list[bytes] | PackedItems

# A shorter value is easier to read whole, and saves little as steps.
WORTH_EDITING = 128
_WORTH_COPYING = 24
_MAX_ADDED_BYTES = 2**20
_ABSENT = object()
_MISMATCH = "a step of an $edit does not fit the value in its base"


class PackedMessages(list[Buffer]):
    """Stands in a line for an array of messages that were packed as the line was read."""


def slices_of(joined: bytes, sizes: Iterable[int]) -> Iterator[memoryview]:
    """Yield the values that lie end to end in `joined`, without copying them."""
    view = memoryview(joined)
    return (view[start:stop] for start, stop in pairwise(accumulate(sizes, initial=0)))


def steps_between(old: Form, new: Form) -> list[EditStep] | None:
    """Return the steps from `old` to `new`, or None where `new` is better written whole."""
    kind = type(new)
    if kind is not type(old) or not _has_size(new, WORTH_EDITING):
        return None
    if kind is list:
        parts = fingerprints(old), fingerprints(new)
        steps = [*_list_steps(*parts, old.__getitem__, new.__getitem__)]
    else:
        steps = _object_steps(old, new) if kind is dict else _text_steps(old, new)
    # The steps must be a byte or more under three quarters of the value.
    return steps if _has_size(new, ceil((len(fingerprint(steps)) + 1) * 4 / 3)) else None


def _has_size(form: Form, size: int) -> bool:
    """Return whether a form's fingerprint has `size` bytes or more, without packing a large one."""
    waiting, least = [form], 0
    while waiting:
        if isinstance(part := waiting.pop(), dict | list | str | bytes):
            if (least := least + len(part)) >= size:
                return True
            if isinstance(part, dict | list):
                waiting += part.values() if isinstance(part, dict) else part
    return len(fingerprint(form)) >= size


def message_steps(old: PackedItems, new: PackedItems) -> Iterator[EditStep]:
    """Like `steps_between` for lists of packed values, of which only the changed are decoded."""
    return _list_steps(old, new, lambda at: to_form(old[at]), lambda at: to_form(new[at]))


def _runs(old: _Parts, new: _Parts) -> Iterator[tuple[int, int, int]]:
    """Yield (start in `new`, start in `old`, length) for each run of parts that both have.

    A new part has the length 0, and the position in `old` of the part that it may have replaced.
    """
    positions: dict[int, list[int]] = {}
    for position, part in enumerate(old):
        positions.setdefault(hash(part), []).append(position)
    at = expected = 0
    while at < len(new):
        start = length = size = 0
        if found := positions.get(hash(new[at])):
            start = found[bisect_left(found, expected) % len(found)]
            most = min(len(old) - start, len(new) - at)
            while length < most and old[start + length] == (part := new[at + length]):
                size += len(part)
                length += 1
        if size < _WORTH_COPYING:
            start, length = expected, 0
        yield at, start, length
        at += length or 1
        expected = start + (length or 1)


def _list_steps(
    old: _Parts, new: _Parts, old_at: Callable[[int], Form], new_at: Callable[[int], Form]
) -> Iterator[EditStep]:
    added: list[Form] = []
    size = 0
    for at, start, length in _runs(old, new):
        step: EditStep | None = None
        if length:
            step = {"copy": [start, start + length]}
        else:
            item = new_at(at)
            if start < len(old) and (inner := steps_between(old_at(start), item)):
                step = {"index": start, "edit": inner}
            else:
                added.append(item)
                size += len(new[at])
        if added and (step or size > _MAX_ADDED_BYTES):
            yield {"add": added}
            added, size = [], 0
        if step:
            yield step
    if added:
        yield {"add": added}


def _object_steps(old: dict[str, Form], new: dict[str, Form]) -> list[EditStep]:
    """Steps name members by key, not by position, since many JSON tools sort the keys."""
    keys, steps, moved = [*new], list[EditStep](), set[str]()
    last_unmoved = len(keys) - 1
    # A `FormDecoder` leaves unchanged members the same objects, so only the others are visited.
    may_differ = map(is_not, old.values(), new.values())
    if keys != [*old]:
        steps = [{"key": key, "remove": True} for key in filterfalse(new.__contains__, old)]
        may_differ = map(is_not, map(old.get, keys, repeat(_ABSENT)), new.values())
        if (shared := [*filter(old.__contains__, keys)]) != [*filter(new.__contains__, old)]:
            moved = {*shared} - _in_order(old, new)
            may_differ = map(or_, may_differ, map(moved.__contains__, keys))
        while last_unmoved >= 0 and ((key := keys[last_unmoved]) in moved or key not in old):
            last_unmoved -= 1
    for at in compress(count(), may_differ):
        key, value = keys[at], new[keys[at]]
        step: EditStep = {}
        if key not in old or old[key] != value or fingerprint(old[key]) != fingerprint(value):
            inner = key in old and steps_between(old[key], value)
            step = {"edit": inner} if inner else {"set": value}
        if key in moved or (key not in old and at < last_unmoved):
            step["at"] = at
        if step:
            steps.append({"key": key, **step})
    return steps


def _in_order(old: dict[str, Form], new: dict[str, Form]) -> set[str]:
    """Return keys that both have in the same order: nearly all, if only a few were moved."""
    positions = {key: position for position, key in enumerate(old)}
    shared = [(key, positions[key]) for key in new if key in positions]
    found, last = set(), -1
    for (key, position), (_, following) in pairwise([*shared, ("", len(old))]):
        if last < position < following:
            found.add(key)
            last = position
    return found


def shared_runs(old: bytes, new: bytes) -> Iterator[tuple[int, int, int]]:
    """Yield (start in `new`, start in `old`, length) for each run that the store's diff copies."""
    parts, offset = iter(unpack_fields(native.diff(old, new, 1))[1:]), 0
    for part in parts:
        size = len(part) if isinstance(part, bytes) else next(parts)
        if not isinstance(part, bytes):
            yield offset, part, size
        offset += size


def _text_steps(old: Any, new: Any) -> list[EditStep]:
    """Find the shared runs with the store's own diff, in an encoding of fixed width."""
    width, base, target = 1, old, new
    if isinstance(new, str):
        width, encoding = (1, "ascii") if old.isascii() and new.isascii() else (4, "utf-32-le")
        base, target = old.encode(encoding), new.encode(encoding)
    steps: list[EditStep] = []
    done = 0
    for offset, source, size in shared_runs(base, target):
        if (source - offset) % width == 0:
            shift = (source - offset) // width
            start, stop = -(-offset // width), (offset + size) // width
            if stop - start >= _WORTH_COPYING:
                steps += [{"add": new[done:start]}] if done < start else []
                steps.append({"copy": [start + shift, stop + shift]})
                done = stop
    return [*steps, {"add": new[done:]}] if done < len(new) else steps


def apply_steps(old: Form, steps: Any) -> Form:
    """Return the new form, which shares parts with `old`. A bad step is a ValueError."""
    if not isinstance(old, dict | list | str | bytes) or not isinstance(steps, list):
        raise ValueError(_MISMATCH)
    if isinstance(old, dict):
        return _apply_object_steps(old, steps)
    pieces: list[Any] = []
    for step in steps:
        match step:
            case {"copy": [int(start), int(stop)]} if 0 <= start <= stop <= len(old):
                pieces.append(old[start:stop])
            case {"add": added} if type(added) is type(old):
                pieces.append(added)
            case {"index": int(at), "edit": inner} if type(old) is list and 0 <= at < len(old):
                pieces.append([apply_steps(old[at], inner)])
            case _:
                raise ValueError(_MISMATCH)
    return list(chain.from_iterable(pieces)) if isinstance(old, list) else old[:0].join(pieces)


def _apply_object_steps(old: dict[str, Form], steps: list[Any]) -> Form:
    members, placed = dict(old), []
    for step in steps:
        match step:
            case {"key": str(key), "set": value}:
                members[key] = value
            case {"key": str(key), "edit": inner} if key in members:
                members[key] = apply_steps(members[key], inner)
            case {"key": str(key), "remove": True} if key in members:
                del members[key]
                continue
            case {"key": str(key), "at": _} if key in members:
                pass
            case _:
                raise ValueError(_MISMATCH)
        if "at" in step:
            placed.append((step["at"], (key, members.pop(key))))
    in_order = list(members.items())
    for at, member in placed:
        if type(at) is not int or not 0 <= at <= len(in_order):
            raise ValueError(_MISMATCH)
        in_order.insert(at, member)
    return dict(in_order)


def apply_message_steps(old: list[Buffer], steps: Any) -> list[Buffer]:
    """Like `apply_steps` for a list of packed values."""
    if not isinstance(steps, list):
        raise ValueError(_MISMATCH)
    new: list[Buffer] = []
    for step in steps:
        match step:
            case {"copy": _}:
                new += apply_steps(old, [step])
            case {"add": PackedMessages() as packed}:
                new += packed
            case {"add": list(added)}:
                new += [from_form(form, "a message") for form in added]
            case {"index": int(at), "edit": inner} if 0 <= at < len(old):
                new.append(from_form(apply_steps(to_form(old[at]), inner), "a message"))
            case _:
                raise ValueError(_MISMATCH)
    return new

"""Diffing and patching values in their JSON form: the steps of an `$edit` in docs/export.md."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterator
from itertools import chain, pairwise
from typing import Any, TypeAlias

from lmstore.codec import native
from lmstore.codec.framing import unpack_fields
from lmstore.codec.json_form import Form, fingerprint, from_form, to_form
from lmstore.codec.packed_items import PackedItems

EditStep: TypeAlias = dict[str, Any]
_Parts: TypeAlias = list[bytes] | PackedItems

# A shorter value is easier to read whole, and saves little as steps.
WORTH_EDITING = 128
_WORTH_COPYING = 24
_MAX_ADDED_BYTES = 2**20
_MISMATCH = "a step of an $edit does not fit the value in its base"


def steps_between(old: Form, new: Form) -> list[EditStep] | None:
    """Return the steps from `old` to `new`, or None where `new` is better written whole."""
    kind = type(new)
    if kind is not type(old) or (size := len(fingerprint(new))) < WORTH_EDITING:
        return None
    if kind is list:
        fingerprints = [*map(fingerprint, old)], [*map(fingerprint, new)]
        steps = [*_list_steps(*fingerprints, old.__getitem__, new.__getitem__)]
    else:
        steps = _object_steps(old, new) if kind is dict else _text_steps(old, new)
    return steps if len(fingerprint(steps)) < size * 3 // 4 else None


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
    steps: list[EditStep] = [{"key": key, "remove": True} for key in old if key not in new]
    unmoved = _in_order(old, new)
    last_unmoved = max((at for at, key in enumerate(new) if key in unmoved), default=-1)
    for at, (key, value) in enumerate(new.items()):
        step: EditStep = {}
        if key not in old or fingerprint(old[key]) != fingerprint(value):
            inner = key in old and steps_between(old[key], value)
            step = {"edit": inner} if inner else {"set": value}
        if key not in unmoved and (key in old or at < last_unmoved):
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


def _text_steps(old: Any, new: Any) -> list[EditStep]:
    """Find the shared runs with the store's own diff, in an encoding of fixed width."""
    width, base, target = 1, old, new
    if isinstance(new, str):
        width, encoding = (1, "ascii") if old.isascii() and new.isascii() else (4, "utf-32-le")
        base, target = old.encode(encoding), new.encode(encoding)
    steps: list[EditStep] = []
    parts = iter(unpack_fields(native.diff(base, target, 1))[1:])
    offset = done = 0
    for part in parts:
        size = len(part) if isinstance(part, bytes) else next(parts)
        if not isinstance(part, bytes) and (part - offset) % width == 0:
            shift = (part - offset) // width
            start, stop = -(-offset // width), (offset + size) // width
            if stop - start >= _WORTH_COPYING:
                steps += [{"add": new[done:start]}] if done < start else []
                steps.append({"copy": [start + shift, stop + shift]})
                done = stop
        offset += size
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


def apply_message_steps(old: list[bytes], steps: Any) -> list[bytes]:
    """Like `apply_steps` for a list of packed values."""
    if not isinstance(steps, list):
        raise ValueError(_MISMATCH)
    new: list[bytes] = []
    for step in steps:
        match step:
            case {"copy": _}:
                new += apply_steps(old, [step])
            case {"add": list(added)}:
                new += [from_form(form, "a message") for form in added]
            case {"index": int(at), "edit": inner} if 0 <= at < len(old):
                new.append(from_form(apply_steps(to_form(old[at]), inner), "a message"))
            case _:
                raise ValueError(_MISMATCH)
    return new

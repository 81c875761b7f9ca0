"""Reading one session's lines of an export, each of which may build on an earlier one."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

from lmstore.checkpoints import ids
from lmstore.checkpoints.attachments import NAME_SIZE
from lmstore.checkpoints.ids import StoredId
from lmstore.codec.diagnosis import MAX_VALUE_BYTES, too_large
from lmstore.codec.json_form import Form, from_form
from lmstore.codec.keys import END, Space, encode_id
from lmstore.codec.native import Buffer
from lmstore.maintenance.items import AttachmentItem, CheckpointItem, Part
from lmstore.transfer.edits import apply_message_steps, apply_steps, slices_of
from lmstore.transfer.lines import OTHER_PARTS, Line, check_is_dict, field, time_in

K = TypeVar("K")
V = TypeVar("V")

_CACHED_BYTES = 16 * 2**20
_ENTRY_OVERHEAD = 1024


class _LineCache(Generic[K, V]):
    """The values of earlier lines. One that has left the cache is rebuilt from the file."""

    def __init__(
        self, line_at: Callable[[int], Line], apply: Callable[[Line, V | None], V]
    ) -> None:
        self._line_at = line_at
        self._apply = apply
        self.lines: dict[K, tuple[int, K | None]] = {}  # Each line's offset, and its base.
        self._cache: OrderedDict[K, tuple[V, int]] = OrderedDict()
        self._size = 0

    def value_of(self, key: K | None) -> V | None:
        offsets = []
        while key is not None and key not in self._cache:
            offset, key = self.lines[key]
            offsets.append(offset)
        value = None if key is None else self._cache[key][0]
        for offset in reversed(offsets):
            value = self._apply(self._line_at(offset), value)
        return value

    def add(self, key: K, offset: int, base: K | None, value: V, size: int) -> None:
        self.lines[key], self._cache[key] = (offset, base), (value, _ENTRY_OVERHEAD + size)
        self._size += _ENTRY_OVERHEAD + size
        while self._size > _CACHED_BYTES and len(self._cache) > 1:
            self._size -= self._cache.popitem(last=False)[1][1]


class _Contents(NamedTuple):
    """A checkpoint's values. Its messages are the first `total` of a list that may be shared."""

    messages: list[Buffer]
    total: int
    size: int
    others: list[Form]


class SessionReader:
    def __init__(self, name: bytes, line_at: Callable[[int], Line]) -> None:
        self.name = name
        self._id_prefix = ids.session_hint(name)
        self._checkpoints: _LineCache[StoredId, _Contents] = _LineCache(
            line_at, lambda line, base: _apply(line, base, None)[0]
        )
        self._attachments: _LineCache[tuple[str, bytes], bytes] = _LineCache(
            line_at, _attachment_value
        )

    def _id(self, shown: Any, what: str) -> StoredId:
        encode_id(shown, what)
        stored = ids.parse(self.name[:1], shown, what)
        if not stored:
            raise ValueError(f"{what} must be 28 lowercase hexadecimal digits, not {shown!r}")
        # An id starts with a checksum of its session's name, which may have been edited.
        return stored if isinstance(stored, str) else self._id_prefix + stored[ids.HINT_SIZE :]

    def _earlier_id(self, shown: Any, what: str) -> StoredId:
        if (stored := self._id(shown, what)) not in self._checkpoints.lines:
            raise ValueError(f"{what} names {shown!r}, which no earlier line of the session has")
        return stored

    def checkpoint(self, line: Line, offset: int) -> CheckpointItem:
        stored = self._id(field(line, "id"), "id")
        if stored in self._checkpoints.lines or self._attachments.lines:
            raise ValueError("the checkpoint is repeated, or follows its session's attachments")
        base = None if line.get("base") is None else self._earlier_id(line["base"], "base")
        parent = None if line.get("parent") is None else self._id(line["parent"], "parent")
        shown = field(line, "needs", list) if "needs" in line else ()
        depends_on = tuple(self._earlier_id(each, "needs") for each in shown)
        pinned = "pinned" in line and field(line, "pinned", bool)
        if pinned and self.name[:1] != Space.USER:
            raise ValueError("only a checkpoint in the space 'user' can be pinned")
        created = time_in(line)
        contents, parts = _apply(line, self._checkpoints.value_of(base), base)
        self._checkpoints.add(stored, offset, base, contents, sum(len(p.packed) for p in parts))
        return CheckpointItem(
            self.name, stored, parent, created, contents.total, parts, depends_on, pinned
        )

    def attachment(self, line: Line, offset: int) -> AttachmentItem:
        address = _address_in(line)
        if address in self._attachments.lines or self.name[:1] == Space.USER:
            raise ValueError("the attachment is repeated, or is in the space 'user'")
        base = None if line.get("base") is None else _address_in(field(line, "base", dict))
        if base and base not in self._attachments.lines:
            raise ValueError("base names an attachment that no earlier line of the session has")
        value = _attachment_value(line, self._attachments.value_of(base))
        self._attachments.add(address, offset, base, value, len(value))
        return AttachmentItem(self.name, *address, value)


def _address_in(line: Line) -> tuple[str, bytes]:
    key = field(line, "key", bytes)
    if len(key) != NAME_SIZE or key.startswith(END):
        raise ValueError(f"'key' must be {NAME_SIZE} bytes, of which the first is not 0xFF")
    return encode_id(field(line, "checkpoint"), "checkpoint", 0).decode(), key


def _attachment_value(line: Line, base: bytes | None) -> bytes:
    value = _resolve(field(line, "value"), base, base is not None)
    if type(value) is not bytes:
        raise ValueError("'value' must be bytes, an $edit or a $same")
    if len(value) > MAX_VALUE_BYTES:
        raise too_large("value")
    return value


def _change_tag(form: Form, has_base: bool) -> str | None:
    """Return "$same" or "$edit" for a value that is written against its base's."""
    tag = next(iter(form)) if type(form) is dict and len(form) == 1 else None
    if tag not in ("$same", "$edit"):
        return None
    if not has_base:
        raise ValueError(f"there is a {tag}, but no base")
    return str(tag)


def _resolve(form: Form, old: Form, has_base: bool) -> Form:
    change = _change_tag(form, has_base)
    return old if change == "$same" else apply_steps(old, form[change]) if change else form


def _join(messages: list[Buffer]) -> bytes:
    """Return the messages end to end. If that is large, they become views of it, to free a copy."""
    joined = b"".join(messages)
    if len(joined) > _CACHED_BYTES:
        for at, view in enumerate(slices_of(joined, map(len, messages))):
            messages[at] = view
    else:
        messages[:] = map(bytes, messages)  # A view would keep all of an earlier buffer alive.
    return joined


def _apply(
    line: Line, base: _Contents | None, base_id: StoredId | None
) -> tuple[_Contents, tuple[Part, ...]]:
    """Return a checkpoint line's values, and its parts in the form that `restore` takes."""
    old, has_base = base or _Contents([], 0, 0, [None] * len(OTHER_PARTS)), base is not None
    form, everything = field(line, "messages"), {"copy": [0, old.total]}
    change = _change_tag(form, has_base)
    if not change and not isinstance(form, list):
        raise ValueError("'messages' must be an array, an $edit or a $same")
    steps = {None: [{"add": form}], "$same": [everything]}.get(change) or form["$edit"]
    messages = old.messages if len(old.messages) == old.total else old.messages[: old.total]
    if has_base and type(steps) is list and steps[:1] == [everything]:
        added = apply_message_steps(messages, steps[1:])
        parts = [Part(_join(added), base_id)]
        messages += added
        size = old.size + len(parts[0].packed)
    else:
        messages = apply_message_steps(messages, steps)
        parts = [Part(_join(messages))]
        size = len(parts[0].packed)
    if size > MAX_VALUE_BYTES:
        raise too_large("messages")
    others = []
    for name, old_form in zip(OTHER_PARTS, old.others, strict=True):
        others.append(_resolve(field(line, name), old_form, has_base))
        is_same = _change_tag(line[name], has_base) == "$same"
        parts.append(Part(b"", base_id) if is_same else Part(from_form(others[-1], name)))
    check_is_dict(others[-1], "'metadata'")
    return _Contents(messages, len(messages), size, others), tuple(parts)

"""Reading an export: every line is checked, and turned into what `restore` takes."""

from __future__ import annotations

import json
from base64 import b64encode
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any, NamedTuple

from lmstore.bundles import Bundle
from lmstore.checkpoints import ids
from lmstore.checkpoints.ids import StoredId
from lmstore.codec.diagnosis import MAX_DEPTH, MAX_VALUE_BYTES, too_large
from lmstore.codec.json_form import Form, from_form, is_tag, read_bytes
from lmstore.codec.keys import END, MAX_ID_BYTES, Space, encode_id
from lmstore.codec.values import Codec
from lmstore.maintenance.items import (
    AttachmentItem,
    CheckpointItem,
    CounterItem,
    EntryItem,
    Part,
    SessionItem,
    StateItem,
)
from lmstore.transfer import lines
from lmstore.transfer.edits import apply_message_steps, apply_steps
from lmstore.transfer.records import Record
from lmstore.transfer.sources import SourceError, Text, blaming

Line = dict[str, Any]

_loads = json.JSONDecoder(object_hook=read_bytes).decode
_CHANGES = ("$same", "$edit")
_CACHED_BYTES = 16 * 2**20
_MAX_COUNTER = 2**53
_MAX_ATTACHMENT_KEY = 500
_KIND_NAMES = {str: "a string", int: "a whole number", list: "an array", bytes: "bytes"}


def _field(record: Line, name: str, kind: type | None = None) -> Any:
    if name not in record:
        raise ValueError(f"{name!r} is missing")
    if kind and type(record[name]) is not kind:
        raise ValueError(f"{name!r} must be {_KIND_NAMES[kind]}")
    return record[name]


def _name(record: Line, label: str) -> bytes:
    space = _field(record, "space", str)
    if space not in lines.SPACES:
        raise ValueError(f"{space!r} is not a space that this version of lmstore knows")
    return lines.SPACES[space] + encode_id(_field(record, label), label)


def _time(record: Line) -> int:
    return lines.parse_time(_field(record, "time", str))


def _check_is_dict(form: Form, what: str) -> None:
    if type(form) is not dict or (is_tag(form) and "$dict" not in form):
        raise ValueError(f"{what} must be an object")


class _Contents(NamedTuple):
    """A checkpoint's values. Its messages are the first `count` of a list that may be shared."""

    messages: list[bytes]
    total: int
    size: int
    others: list[Form]


class _Session:
    """Follows one session's lines. A base that has left the cache is rebuilt from the file."""

    def __init__(self, text: Text, name: bytes) -> None:
        self.name = name
        self.last_attachment = b""
        self._text = text
        self._hint = ids.session_hint(name)
        self._offsets: dict[StoredId, int] = {}
        self._cache: OrderedDict[StoredId, tuple[_Contents, int]] = OrderedDict()
        self._weight = 0

    def _id(self, shown: Any, what: str) -> StoredId:
        encode_id(shown, what)
        stored = ids.parse(self.name[:1], shown, what)
        if not stored:
            raise ValueError(f"{what} must be 28 lowercase hexadecimal digits, not {shown!r}")
        # An id starts with a checksum of its session's name, which may have been edited.
        return stored if isinstance(stored, str) else self._hint + stored[ids.HINT_SIZE :]

    def _earlier(self, shown: Any, what: str) -> StoredId:
        if (stored := self._id(shown, what)) not in self._offsets:
            raise ValueError(f"{what} names {shown!r}, which no earlier line of the session has")
        return stored

    def _base_of(self, record: Line) -> StoredId | None:
        return None if record.get("base") is None else self._earlier(record["base"], "base")

    def _contents_of(self, stored: StoredId | None) -> _Contents | None:
        trail = []
        while stored is not None and stored not in self._cache:
            trail.append(self._offsets[stored])
            stored = self._base_of(self._record_at(trail[-1]))
        contents = None if stored is None else self._cache[stored][0]
        for offset in reversed(trail):
            contents = _apply(self._record_at(offset), contents, None)[0]
        return contents

    def _record_at(self, offset: int) -> Line:
        record: Line = self._text.parse(self._text.line_at(offset), 1, _loads)
        return record

    def checkpoint(self, record: Line, offset: int) -> CheckpointItem:
        stored, base = self._id(_field(record, "id"), "id"), self._base_of(record)
        if stored in self._offsets or self.last_attachment:
            raise ValueError("the checkpoint is repeated, or follows its session's attachments")
        parent = None if record.get("parent") is None else self._id(record["parent"], "parent")
        needs = _field(record, "needs", list) if "needs" in record else ()
        needed = tuple(self._earlier(need, "needs") for need in needs)
        contents, parts = _apply(record, self._contents_of(base), base)
        weight = 1024 + sum(len(part.packed) for part in parts)
        self._offsets[stored], self._cache[stored] = offset, (contents, weight)
        self._weight += weight
        while self._weight > _CACHED_BYTES and len(self._cache) > 1:
            self._weight -= self._cache.popitem(last=False)[1][1]
        return CheckpointItem(
            self.name, stored, parent, _time(record), contents.total, parts, needed
        )

    def attachment(self, record: Line) -> AttachmentItem:
        checkpoint_id = encode_id(_field(record, "checkpoint"), "checkpoint", 0, MAX_ID_BYTES)
        key = _field(record, "key", bytes)
        suffix = checkpoint_id + END + key
        if self.name[:1] == Space.USER or len(suffix) > _MAX_ATTACHMENT_KEY:
            raise ValueError("the attachment is in the space 'user', or its key is too long")
        if suffix <= self.last_attachment:
            raise ValueError("the attachment is repeated or out of order")
        self.last_attachment = suffix
        return AttachmentItem(
            self.name, checkpoint_id.decode(), key, _field(record, "value", bytes)
        )


def _change(form: Form, base: _Contents | None) -> str | None:
    """Return "$same" or "$edit" for a part that is written against its base."""
    if type(form) is not dict or len(form) != 1 or (tag := next(iter(form))) not in _CHANGES:
        return None
    if base is None:
        raise ValueError(f"there is a {tag}, but no base")
    return str(tag)


def _apply(
    record: Line, base: _Contents | None, base_id: StoredId | None
) -> tuple[_Contents, tuple[Part, ...]]:
    old = base or _Contents([], 0, 0, [None] * 3)
    form, everything = _field(record, "messages"), {"copy": [0, old.total]}
    change = _change(form, base)
    if not change and type(form) is not list:
        raise ValueError("'messages' must be an array, an $edit or a $same")
    steps = {None: [{"add": form}], "$same": [everything]}.get(change) or form["$edit"]
    messages = old.messages if len(old.messages) == old.total else old.messages[: old.total]
    if type(steps) is list and steps[:1] == [everything] and base:
        added = apply_message_steps(messages, steps[1:])
        messages += added
        parts = [Part(b"".join(added), base_id)]
        size = old.size + len(parts[0].packed)
    else:
        messages = apply_message_steps(messages, steps)
        parts = [Part(b"".join(messages))]
        size = len(parts[0].packed)
    if size > MAX_VALUE_BYTES:
        raise too_large("messages")
    others = []
    for name, old_form in zip(lines.OTHER_PARTS, old.others, strict=True):
        form = _field(record, name)
        change = _change(form, base)
        if change:
            form = old_form if change == "$same" else apply_steps(old_form, form[change])
        others.append(form)
        parts.append(Part(b"", base_id) if change == "$same" else Part(from_form(form, name)))
    _check_is_dict(others[-1], "'metadata'")
    return _Contents(messages, len(messages), size, others), tuple(parts)


def _bundle_in(record: Line) -> Bundle:
    document = Codec().unpack(from_form(_field(record, "value"), "value"))
    match document:
        case {"sessions": list(sessions)}:
            for session in sessions:
                if isinstance(session, dict) and isinstance(session.get("transcript"), bytes):
                    session["transcript"] = b64encode(session["transcript"]).decode()
    return Bundle.from_json(document)


class _Reader:
    def __init__(self, text: Text) -> None:
        self._text = text
        self._session: _Session | None = None
        self._sessions_met: set[bytes] = set()
        self._last_keys: dict[tuple[str, bytes], bytes] = {}

    def _in_order(self, kind: str, key: bytes) -> bytes:
        """Order lets a repeated id be noticed without remembering every one."""
        if key <= self._last_keys.get((kind, key[:1]), b""):
            raise ValueError(f"the {kind} is repeated or out of order: ids must ascend")
        self._last_keys[kind, key[:1]] = key
        return key

    def items(self, record: Line, offset: int) -> list[Record]:
        kind = _field(record, "type", str)
        if kind == "entry":
            key, value = self._in_order(kind, _name(record, "id")), _field(record, "value")
            return [EntryItem(key, _time(record), from_form(value, "value"))]
        if kind == "state":
            name, value = self._in_order(kind, _name(record, "session")), _field(record, "value")
            _check_is_dict(value, "a state's 'value'")
            packed = from_form(value, "value", MAX_DEPTH + 1)
            if is_tag(value) and not all(type(key) is str for key in Codec().unpack(packed)):
                raise ValueError("a state's keys must be strings")
            revision = encode_id(_field(record, "revision"), "revision").decode()
            return [StateItem(name, revision, _time(record), packed)]
        if kind == "bundle":
            bundle = _bundle_in(record)
            self._in_order(kind, Space.BUNDLES + bundle.bundle_id.encode())
            return [bundle]
        if kind not in ("checkpoint", "attachment"):
            raise ValueError(f"a line of type {kind!r} does not belong here")
        name, opening = _name(record, "session"), list[Record]()
        if not self._session or self._session.name != name:
            if name in self._sessions_met:
                raise ValueError("the lines of this session are not together")
            self._sessions_met.add(name)
            self._session, opening = _Session(self._text, name), [SessionItem(name)]
        if kind == "attachment":
            return [*opening, self._session.attachment(record)]
        return [*opening, self._session.checkpoint(record, offset)]


def _counter_in(header: Line) -> CounterItem:
    if header.get("format") != lines.FORMAT:
        raise ValueError("an export must start with its header line")
    if (version := _field(header, "version", int)) != lines.VERSION:
        raise ValueError(
            f"the export has version {version}, and this lmstore reads version {lines.VERSION}"
            + (": upgrade lmstore to import it" if version > lines.VERSION else "")
        )
    if not 0 <= (counter := _field(header, "counter", int)) < _MAX_COUNTER:
        raise ValueError("'counter' is out of range")
    return CounterItem(counter)


def read_export(text: Text) -> Iterator[Record]:
    reader, count, has_ended, number = _Reader(text), -1, False, 0
    for number, offset, line in text.lines():
        record, items = text.parse(line, number, _loads), list[Record]()
        with blaming(text.where(number)):
            if type(record) is not dict or has_ended:
                raise ValueError("it follows the end line" if has_ended else "not a JSON object")
            if count < 0:
                items = [_counter_in(record)]
            elif record.get("type") != "end":
                items = reader.items(record, offset)
            elif record.get("records", count) != count:
                raise ValueError(f"the export had {record['records']!r} records, and has {count}")
            else:
                has_ended = True
        count += 1
        yield from items
    if not has_ended:
        raise SourceError(f"{text.name} is cut off after line {number}: it has no end line")


def looks_like_export(first: Any) -> bool:
    """Say so also where the header is lost, so that the records are not taken for messages."""
    if not isinstance(first, dict):
        return False
    is_record = first.get("type") in ("checkpoint", "attachment", "state", "entry", "bundle")
    return first.get("format") == lines.FORMAT or (is_record and "space" in first)

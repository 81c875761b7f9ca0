"""Writes a store as JSON Lines, in the format of docs/export.md."""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import IO, Any, NamedTuple

from lmstore.bundles import Bundle
from lmstore.checkpoints import ids, lookup
from lmstore.checkpoints.ids import StoredId
from lmstore.checkpoints.indexes import metadata_keys
from lmstore.codec.json_form import Form, to_form
from lmstore.codec.keys import decode_id, encode_id
from lmstore.codec.packed_items import PackedItems
from lmstore.db.transaction import Snapshot
from lmstore.errors import NotFoundError
from lmstore.maintenance.items import (
    AttachmentItem,
    CheckpointItem,
    CounterItem,
    EntryItem,
    SessionItem,
    StateItem,
)
from lmstore.store.kinds import space_name
from lmstore.store.store import Store
from lmstore.transfer import lines
from lmstore.transfer.edits import WORTH_EDITING, message_steps, steps_between
from lmstore.transfer.form_decoder import FormDecoder
from lmstore.transfer.lines import OTHER_PARTS, Streamed
from lmstore.transfer.store_items import bundles_of, items_of

# A graph's nodes alternate, so the best base for an attachment is seldom the one just before.
_ATTACHMENTS_KEPT = 8
_MIN_ATTACHMENT_EDITED = 1024
_MAX_BASE_RATIO = 4  # The time of a diff grows with the size of its base.


class _Checkpoint(NamedTuple):
    id: StoredId | None
    messages: PackedItems
    others: Sequence[bytes]


def _other_part(decoder: FormDecoder, old: bytes, new: bytes) -> Form:
    if len(new) < WORTH_EDITING or not old:
        return to_form(new)
    if new == old:
        return {"$same": True}
    old_form, form = decoder.form_of(old), decoder.form_of(new)
    steps = steps_between(old_form, form)
    return form if steps is None else {"$edit": steps}


class _SessionWriter:
    """Takes one session's items in order, and writes their values as edits of earlier ones."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._last = _Checkpoint(None, PackedItems(), [b""] * len(OTHER_PARTS))
        self._decoders = [FormDecoder() for _ in OTHER_PARTS]
        self._attachments: deque[AttachmentItem] = deque(maxlen=_ATTACHMENTS_KEPT)

    def _base_of(self, item: CheckpointItem) -> _Checkpoint:
        """Return the parent if it has an earlier line, and otherwise the line before."""
        snapshot, last = self._snapshot, self._last
        if item.parent is None or item.parent == last.id:
            return last
        if session := lookup.find_session(snapshot, item.name):
            object_id = session[0]
            parent, own = (lookup.locate(snapshot, object_id, id) for id in (item.parent, item.id))
            if parent and own and parent.position < own.position:
                read = lookup.value_reader(snapshot, *session)
                parts = [bytes(read(ref)) for ref in parent.record.refs]
                return _Checkpoint(item.parent, PackedItems(parts[0]), parts[1:])
        return last

    def checkpoint(self, item: CheckpointItem) -> dict[str, Any]:
        """The result decodes its messages lazily, so write it out before the next call."""
        base, last = self._base_of(item), self._last
        stream, *parts = item.parts
        kept = len(last.messages) if stream.base else 0
        messages = last.messages if stream.base else PackedItems()
        messages.extend(stream.packed)
        form: Form
        if base.messages is messages and kept:
            added = map(messages.__getitem__, range(kept, len(messages)))
            tail = [Streamed(add=map(to_form, added))] if stream.packed else []
            form = Streamed({"$edit": chain([{"copy": [0, kept]}], tail)})
        elif base.messages is not messages and base.messages and messages:
            form = Streamed({"$edit": message_steps(base.messages, messages)})
        else:
            form = map(to_form, messages)
        others = [old if p.base else p.packed for old, p in zip(last.others, parts, strict=True)]
        self._last = _Checkpoint(item.id, messages, others)
        forms = map(_other_part, self._decoders, base.others, others)
        return {
            "base": None if base.id is None else ids.show(base.id),
            "messages": form,
            **dict(zip(OTHER_PARTS, forms, strict=True)),
        }

    def attachment(self, item: AttachmentItem) -> dict[str, Any]:
        fields: dict[str, Any] = {"base": None, "value": item.value}
        if (size := len(item.value)) < _MIN_ATTACHMENT_EDITED:
            return fields
        for base in self._attachments:
            is_near = len(base.value) <= _MAX_BASE_RATIO * size
            if is_near and (steps := steps_between(base.value, item.value)):
                address = {"checkpoint": base.checkpoint_id, "key": base.key}
                fields = {"base": address, "value": {"$edit": steps}}
                self._attachments.remove(base)
                break
        self._attachments.appendleft(item)
        return fields


def _line(kind: str, label: str, name: bytes) -> dict[str, Any]:
    return {"type": kind, "space": space_name(name), label: decode_id(name)}


def _indexes_field(snapshot: Snapshot) -> dict[str, Any]:
    """Indexes go in the header: the first release ignores a new field, but refuses a new line."""
    spaces = lines.SPACES.items()
    indexes = {name: keys for name, space in spaces if (keys := metadata_keys(snapshot, space))}
    return {"indexes": indexes} if indexes else {}


def _records(snapshot: Snapshot, prefix: str) -> Iterator[dict[str, Any]]:
    session = _SessionWriter(snapshot)
    for item in items_of(snapshot, prefix):
        if isinstance(item, EntryItem):
            yield _line("entry", "id", item.key) | {
                "time": lines.show_time(item.written),
                **({} if item.expires is None else {"expires": lines.show_time(item.expires)}),
                "value": to_form(item.packed),
            }
        elif isinstance(item, SessionItem):
            session = _SessionWriter(snapshot)
        elif isinstance(item, CheckpointItem):
            yield Streamed(
                _line("checkpoint", "session", item.name),
                id=ids.show(item.id),
                parent=None if item.parent is None else ids.show(item.parent),
                time=lines.show_time(item.created),
                **({"needs": [*map(ids.show, item.depends_on)]} if item.depends_on else {}),
                **({"pinned": True} if item.pinned else {}),
                **session.checkpoint(item),
            )
        elif isinstance(item, AttachmentItem):
            yield _line("attachment", "session", item.name) | {
                "checkpoint": item.checkpoint_id,
                "key": item.key,
                **session.attachment(item),
            }
        elif isinstance(item, StateItem):
            yield _line("state", "session", item.name) | {
                "revision": item.revision,
                "time": lines.show_time(item.written),
                "value": to_form(item.packed),
            }
        elif isinstance(item, CounterItem):
            header = {"type": "header", "format": lines.FORMAT, "version": lines.VERSION}
            yield header | {"counter": item.number} | _indexes_field(snapshot)


def _bundle_line(store: Store, bundle: Bundle) -> dict[str, Any]:
    document = bundle.to_json()
    for session, content in zip(document["sessions"], bundle.sessions, strict=True):
        session["transcript"] = content.transcript
    value = to_form(store._db.codec.pack(document, "bundle"))
    return {"type": "bundle", "space": "bundles", "id": bundle.bundle_id, "value": value}


def export(store: Store, file: IO[bytes], prefix: str, advance: Callable[[int], None]) -> int:
    """Write one snapshot of the store, and return how many records that is."""

    def put(records: Iterable[dict[str, Any]]) -> int:
        count = 0
        for record in records:
            advance(lines.write_line(file, record))
            count += 1
        return count

    encode_id(prefix, "prefix", 0)
    store.flush()
    with lines.room_to_recurse():
        count = store._db.engine.read_long(lambda rows: put(_records(Snapshot(rows), prefix)))
    count -= 1  # The header line is not a record.
    count += put(_bundle_line(store, bundle) for bundle in bundles_of(store, prefix))
    if prefix and not count:  # A mistyped prefix must not replace a good export.
        raise NotFoundError(f"there is nothing to export under the prefix {prefix!r}")
    put([{"type": "end", "records": count}])
    file.flush()
    return count


def is_header(line: bytes) -> bool:
    try:
        return bool(json.loads(line)["format"] == lines.FORMAT)
    except (ValueError, TypeError, KeyError, RecursionError):
        return False

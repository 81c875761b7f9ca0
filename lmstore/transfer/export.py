"""Writing a store as JSON Lines."""

from __future__ import annotations

import json
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

from lmstore.bundles import Bundle
from lmstore.checkpoints import ids, lookup
from lmstore.checkpoints.ids import StoredId
from lmstore.checkpoints.records import MESSAGES
from lmstore.codec.json_form import Form, spell_bytes, split_items, to_form
from lmstore.codec.keys import END, Space, decode_id, encode_id
from lmstore.engines.base import RowReader
from lmstore.engines.disk.directory import sync_directory
from lmstore.errors import AlreadyExistsError, CorruptError, NotFoundError
from lmstore.maintenance.items import (
    AttachmentItem,
    CheckpointItem,
    CounterItem,
    EntryItem,
    StateItem,
)
from lmstore.maintenance.walking import walk
from lmstore.revisions.revisions import read_revision
from lmstore.store import Store
from lmstore.transaction import Snapshot
from lmstore.transfer import lines
from lmstore.transfer.edits import WORTH_EDITING, message_steps, steps_between
from lmstore.transfer.job import Advance
from lmstore.transfer.records import WALKED_SPACES, bundles_of

# Where a key starts with the name that a user knows, so that a prefix takes whole sessions.
_NAMED_BY_SESSION = Space.USER, Space.LANGGRAPH_CHECKPOINTS, Space.OPENAI_AGENTS
# JSON allows these as they are, but terminals and some line readers act on them.
_ACTIVE = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_encode = json.JSONEncoder(
    ensure_ascii=False,
    allow_nan=False,
    check_circular=False,
    separators=(",", ":"),
    default=spell_bytes,
).encode


class _Base(NamedTuple):
    """The checkpoint that another is written against. Its messages are read only if need be."""

    name: bytes
    id: StoredId | None = None
    message_count: int = 0
    others: Sequence[bytes] = (b"",) * 3


def _parent_of(snapshot: Snapshot, item: CheckpointItem) -> _Base | None:
    """Return the parent, if it has a line before this checkpoint's."""
    session = lookup.find_session(snapshot, item.name)
    if not session or item.parent is None:
        return None
    owner = session[0]
    parent, own = (lookup.locate(snapshot, owner, id) for id in (item.parent, item.id))
    if not (parent and own and parent.position < own.position):
        return None
    others = [bytes(read_revision(snapshot, owner, ref)) for ref in parent.header.refs[1:]]
    return _Base(item.name, item.parent, parent.header.message_count, others)


def _messages_of(snapshot: Snapshot, name: bytes, id: StoredId | None) -> list[bytes]:
    if id is None:
        return []
    session = lookup.find_session(snapshot, name)
    if not (session and (found := lookup.locate(snapshot, session[0], id))):
        raise CorruptError("a checkpoint is missing from its session's index", decode_id(name))
    return split_items(read_revision(snapshot, session[0], found.header.refs[MESSAGES]))


def _other_part(old: bytes, new: bytes) -> Form:
    if len(new) < WORTH_EDITING or not old:
        return to_form(new)
    if new == old:
        return {"$same": True}
    form = to_form(new)
    steps = steps_between(to_form(old), form)
    return form if steps is None else {"$edit": steps}


def _contents(
    snapshot: Snapshot, item: CheckpointItem, last: _Base
) -> tuple[dict[str, Any], _Base]:
    """Return a checkpoint's base and parts, and the checkpoint as a base for the next."""
    is_branch = last.id is not None and item.parent != last.id
    base = (is_branch and _parent_of(snapshot, item)) or last
    stream, *parts = item.parts
    added = split_items(stream.packed)
    if stream.base and base is last:
        steps = [{"copy": [0, last.message_count]}] if last.message_count else []
        steps += [{"add": [*map(to_form, added)]}] if added else []
    else:
        messages = _messages_of(snapshot, item.name, stream.base) + added
        steps = message_steps(_messages_of(snapshot, item.name, base.id), messages)
    others = [
        old if part.base else part.packed for old, part in zip(last.others, parts, strict=True)
    ]
    is_whole = all("add" in step for step in steps)
    contents = {
        "base": None if base.id is None else ids.show(base.id),
        "messages": (steps[0]["add"] if steps else []) if is_whole else {"$edit": steps},
        **dict(zip(lines.OTHER_PARTS, map(_other_part, base.others, others), strict=True)),
    }
    return contents, _Base(item.name, item.id, item.message_count, others)


def _line(kind: str, label: str, name: bytes) -> dict[str, Any]:
    return {"type": kind, "space": lines.SPACE_NAMES[name[:1]], label: decode_id(name)}


def _records(snapshot: Snapshot, prefix: str) -> Iterator[dict[str, Any]]:
    last = _Base(b"")
    for item in walk(
        snapshot, prefix=prefix, spaces=_NAMED_BY_SESSION if prefix else WALKED_SPACES
    ):
        if isinstance(item, EntryItem):
            yield _line("entry", "id", item.key) | {
                "time": lines.show_time(item.written),
                "value": to_form(item.packed),
            }
        elif isinstance(item, CheckpointItem):
            last = last if last.name == item.name else _Base(item.name)
            contents, last = _contents(snapshot, item, last)
            yield _line("checkpoint", "session", item.name) | {
                "id": ids.show(item.id),
                "parent": None if item.parent is None else ids.show(item.parent),
                "time": lines.show_time(item.created),
                **({"needs": [*map(ids.show, item.needs)]} if item.needs else {}),
                **contents,
            }
        elif isinstance(item, AttachmentItem):
            checkpoint_id, _, key = item.suffix.partition(END)
            yield _line("attachment", "session", item.name) | {
                "checkpoint": checkpoint_id.decode(),
                "key": key,
                "value": item.body,
            }
        elif isinstance(item, StateItem):
            yield _line("state", "session", item.name) | {
                "revision": item.revision,
                "time": lines.show_time(item.written),
                "value": to_form(item.packed),
            }
        elif isinstance(item, CounterItem):
            header = {"type": "header", "format": lines.FORMAT, "version": lines.VERSION}
            yield header | {"counter": item.number}


def _bundle_line(store: Store, bundle: Bundle) -> dict[str, Any]:
    document = bundle.to_json()
    for session, content in zip(document["sessions"], bundle.sessions, strict=True):
        session["transcript"] = content.transcript
    value = to_form(store._backend.codec.pack(document, "bundle"))
    return {"type": "bundle", "space": "bundles", "id": bundle.bundle_id, "value": value}


def export(store: Store, file: IO[bytes], prefix: str, advance: Advance) -> int:
    """Write one snapshot of the store, and return how many records that is."""
    count = -1  # The header is no record.

    def put(record: dict[str, Any]) -> None:
        nonlocal count
        text = _encode(record)
        if not text.isascii() or "\x7f" in text:
            text = _ACTIVE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
        advance(file.write(text.encode()) + file.write(b"\n"))
        count += 1

    def put_snapshot(rows: RowReader) -> None:
        for record in _records(Snapshot(rows), prefix):
            put(record)

    encode_id(prefix, "prefix", 0)
    store.flush()
    with lines.room_to_recurse():
        store._backend.engine.read_long(put_snapshot)
    for bundle in bundles_of(store, prefix):
        put(_bundle_line(store, bundle))
    if prefix and not count:  # A slip of the finger must not replace a good export.
        raise NotFoundError(f"there is nothing to export under the prefix {prefix!r}")
    put({"type": "end", "records": (records := count)})
    file.flush()
    return records


def _is_header(line: bytes) -> bool:
    try:
        return bool(json.loads(line)["format"] == lines.FORMAT)
    except (ValueError, TypeError, KeyError, RecursionError):
        return False


@contextmanager
def replacing(name: str) -> Iterator[IO[bytes]]:
    """Yield a file that takes the place of `name` once it is whole and on stable storage."""
    if os.path.exists(name) and not os.path.isfile(name):
        with open(name, "wb") as device:
            yield device
        return
    path = Path(os.path.realpath(name))
    if not os.path.isdir(folder := os.path.dirname(name) or os.curdir):
        raise NotFoundError(f"there is no folder {folder!r} to write in")
    with suppress(FileNotFoundError), path.open("rb") as old:
        if (first := old.readline(4096)) and not _is_header(first):
            raise AlreadyExistsError(f"{name!r} exists and is not an export, so it is left alone")
    descriptor, draft = tempfile.mkstemp(".partial", ".lmstore-export-", path.parent)
    try:
        with open(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        os.replace(draft, path)
    except BaseException:
        os.unlink(draft)
        raise
    sync_directory(str(path.parent))

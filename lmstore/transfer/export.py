"""Writing a store as JSON Lines, to a file that replaces nothing but an earlier export."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from lmstore.bundles import Bundle
from lmstore.checkpoints import ids
from lmstore.codec.json_form import to_form
from lmstore.codec.keys import decode_id, encode_id
from lmstore.db.transaction import Snapshot
from lmstore.engines.lmdb.directory import sync_directory
from lmstore.errors import AlreadyExistsError, NotFoundError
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
from lmstore.transfer.session_writer import SessionWriter
from lmstore.transfer.store_items import bundles_of, items_of


def _line(kind: str, label: str, name: bytes) -> dict[str, Any]:
    return {"type": kind, "space": space_name(name), label: decode_id(name)}


def _records(snapshot: Snapshot, prefix: str) -> Iterator[dict[str, Any]]:
    session = SessionWriter(snapshot)
    for item in items_of(snapshot, prefix):
        if isinstance(item, EntryItem):
            yield _line("entry", "id", item.key) | {
                "time": lines.show_time(item.written),
                "value": to_form(item.packed),
            }
        elif isinstance(item, SessionItem):
            session = SessionWriter(snapshot)
        elif isinstance(item, CheckpointItem):
            yield lines.Streamed(
                _line("checkpoint", "session", item.name),
                id=ids.show(item.id),
                parent=None if item.parent is None else ids.show(item.parent),
                time=lines.show_time(item.created),
                **({"needs": [*map(ids.show, item.depends_on)]} if item.depends_on else {}),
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
            yield header | {"counter": item.number}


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
            advance(sum(map(file.write, lines.encoded(record))) + file.write(b"\n"))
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

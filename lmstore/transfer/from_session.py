"""A file of one session: its messages, as lines or an array, or its state, as an object."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

from lmstore.codec.diagnosis import MAX_VALUE_BYTES, too_large
from lmstore.extension.import_run import (
    BYTES_PER_COMMIT,
    ImportRun,
    SourceError,
    UnreadableError,
    errors_at,
)
from lmstore.transfer.from_export import looks_like_export
from lmstore.transfer.json_text import JsonText

_Sized = Iterator[tuple[Any, int]]


def _messages(run: ImportRun, text: JsonText) -> _Sized:
    """Yield each message with its packed size, once it is known that it can be stored."""
    pack, total = run.db.codec.pack, 0
    for _, where, message in text.values("message", partial(run.skip, "message")):
        if not total and looks_like_export(message):
            raise SourceError(
                f"{where}: this is a record of an export, which must have one on each line"
            )
        size = 0
        with run.reading("message", where):
            size = len(pack(message, "message"))
        if (total := total + size) > MAX_VALUE_BYTES:
            raise SourceError(f"{where}: {too_large('the conversation')}")
        if size:
            yield message, size


def _batches(messages: _Sized) -> Iterator[list[Any]]:
    batch, size = [], 0
    for message, its_size in messages:
        batch.append(message)
        if (size := size + its_size) >= BYTES_PER_COMMIT:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def import_conversation(run: ImportRun, text: JsonText, session_id: str) -> None:
    """Add the messages that the session lacks, as one checkpoint for every few megabytes."""
    collection = run.key_space("checkpoints").checkpoints
    with errors_at(text.name):
        latest = collection.get(session_id)
    messages = _messages(run, text)
    is_different = run.logs_differ(latest.messages if latest else [], (new for new, _ in messages))
    batches = _batches(_messages(run, text) if is_different else messages)
    first = next(batches, [])
    if not (latest or first) and (text.is_json_lines or text.whole):
        return  # Every message was skipped.
    is_new = bool(first) or not latest
    if not run.accept("conversation", session_id, is_new=is_new, is_different=is_different):
        return
    # `put` leaves the messages that it replaces in the session's history.
    add = collection.put if is_different else collection.append
    write = add(session_id, first, expect=latest.id if latest else None)
    for batch in batches:
        if not run.is_dry_run:
            write = collection.append(session_id, batch, expect=run.db.write(write))
    run.write(write)


def import_state(run: ImportRun, value: Any, file_name: str, session_id: str) -> None:
    if not isinstance(value, dict):
        raise UnreadableError(f"{file_name}: a session's state must be a JSON object")
    collection = run.key_space("sessions").sessions
    with errors_at(file_name):
        stored = collection.state(session_id)
        write = collection.save(session_id, value, expect=stored.revision)
    is_new = stored.revision is None
    is_different = not (is_new or run.is_same_json(stored.snapshot(), value))
    if run.accept("state", session_id, is_new=is_new, is_different=is_different):
        run.write(write)

"""A session's state: a file that holds one JSON object."""

from __future__ import annotations

from typing import Any

from lmstore.extension.import_run import ImportRun, UnreadableError, errors_at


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

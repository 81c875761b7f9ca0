"""A dataset: many conversations in one file, each a record that holds a list of messages."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from lmstore.extension.import_run import ImportRun, errors_at
from lmstore.transfer.json_text import JsonText

_USUAL_FIELDS = "messages", "conversations", "conversation"
# In order of preference. SWE-agent's records have messages in `history`, and steps in `trajectory`.
_FIELDS = (
    *_USUAL_FIELDS,
    *("traj", "history", "trajectory", "contents", "chat", "dialog", "dialogue", "turns", "chosen"),
)
_SPEAKERS = {"role", "from", "sender", "speaker"}


def _list_in(value: Any) -> list[Any] | None:
    """Return a list, or the list in a JSON string, which is how tabular datasets hold one."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    return value if isinstance(value, list) else None


def _has_speakers(messages: list[Any]) -> bool:
    return bool(messages) and all(isinstance(m, dict) and m.keys() & _SPEAKERS for m in messages)


def _messages_in(record: Any) -> tuple[tuple[str, ...], list[Any]] | None:
    """Return the path to a record's messages, and their list. A bare list has an empty path."""
    if not isinstance(record, dict):
        return ((), record) if isinstance(record, list) else None
    lists = (((name,), _list_in(record[name])) for name in _FIELDS if name in record)
    if known := [(path, messages) for path, messages in lists if messages is not None]:
        return next((pair for pair in known if pair[1]), known[0])
    # In a field of any other name, or one level down, a list counts only if it names speakers.
    # The names are sorted, so that the order of a record's keys does not choose between two.
    names = sorted(record, key=lambda name: (name != "prompt", name))
    nested = [name for name in names if isinstance(record[name], dict)]
    candidates: dict[tuple[str, ...], Any]
    candidates = {(name, "messages"): record[name].get("messages") for name in nested}
    candidates |= {(name,): record[name] for name in names}
    for path, value in candidates.items():
        if (messages := _list_in(value)) and _has_speakers(messages):
            return path, messages
    return None


def _without(record: dict[str, Any], path: tuple[str, ...]) -> dict[str, Any]:
    name, *deeper = path
    rest = {key: record[key] for key in record if key != name}
    return {**record, name: _without(record[name], tuple(deeper))} if deeper else rest


def _is_record(value: Any) -> bool:
    is_message = isinstance(value, dict) and {"role", "content"} <= value.keys()
    if is_message or not (found := _messages_in(value)):
        return False
    path, messages = found
    if not path:
        return _has_speakers(messages[:1]) and all(isinstance(m, dict) for m in messages)
    allowed = (dict, str) if path[0] in ("dialog", "dialogue", "turns") else dict
    is_likely = bool(messages) and all(isinstance(message, allowed) for message in messages)
    return is_likely or path[0] in _USUAL_FIELDS


def looks_like_dataset(sample: Sequence[Any]) -> bool:
    """Half of the sample must be records, so one odd line does not change how a file is read."""
    return bool(sample) and 2 * sum(map(_is_record, sample)) >= len(sample)


def import_dataset(run: ImportRun, text: JsonText, prefix: str) -> None:
    """Name each session by its record's position, as datasets' own ids are absent or repeat."""
    for position, where, record in text.values("record", partial(run.skip, "conversation")):
        with run.skipping("conversation"):
            _import_record(run, record, where, f"{prefix}/{position}")


def _import_record(run: ImportRun, record: Any, where: str, session_id: str) -> None:
    collection = run.key_space("checkpoints").checkpoints
    if run.is_in_folder:
        run.check_unique("conversation", session_id, where)
    with errors_at(where):
        if not (found := _messages_in(record)):
            raise ValueError(
                "the record has no list of messages (--format conversation takes the whole file "
                "as one conversation)"
            )
        path, messages = found
        data = _without(record, path) if path else {}
        latest = collection.get(session_id)
        write = collection.put(
            session_id,
            messages,
            data=data or None,
            metadata={"messages_field": ".".join(path)} if path else None,
            expect=latest.id if latest else None,
        )
    stored = latest.messages if latest else []
    is_new = not latest or len(messages) > len(stored)
    if len(stored) > len(messages):
        # The session has gone on since, so compare with the checkpoint that an import made.
        made = (c.id for c in collection.list(session_id) if c.message_count == len(messages))
        latest = collection.get(session_id, next(made, None))
    has_other_data = latest is not None and not run.is_same_json(latest.data, data or None)
    is_different = has_other_data or run.logs_differ(stored, messages)
    if run.accept("conversation", session_id, is_new=is_new, is_different=is_different):
        run.write(write)

"""LangGraph's rules for merging messages, applied to plain data without importing LangGraph."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

OVERWRITE = "__overwrite__"
_REMOVE_ALL = "__remove_all__"

_TYPES_BY_ROLE = {"user": "human", "assistant": "ai", "developer": "system"}
# Each type of LangChain message, with the defaults of the fields that only it has.
FIELDS_BY_TYPE: dict[str, dict[str, Any]] = {
    "human": {},
    "system": {},
    "function": {},
    "remove": {},
    "ai": {"tool_calls": [], "invalid_tool_calls": [], "usage_metadata": None},
    "tool": {"tool_call_id": None, "artifact": None, "status": "success"},
}


def fold_messages(snapshot: Any, writes: list[Any]) -> list[Any]:
    """Return the messages that a delta channel holds after `writes`, as plain data."""

    def identify(message: Any) -> tuple[object, bool]:
        fields = message if isinstance(message, dict) else {}
        return fields.get("id"), fields.get("type") == "remove"

    parts = (True, snapshot), *map(unwrapped, writes)
    return fold([(flag, map(_as_message, as_items(part))) for flag, part in parts], identify)


def fold(
    parts: Iterable[tuple[bool, Iterable[Any]]], identify: Callable[[Any], tuple[object, bool]]
) -> list[Any]:
    """Merge parts, each of which may overwrite. `identify` gives an id, and whether it removes.

    A message that is removed and then written again goes last, as in the delta reducers of
    LangGraph and `deepagents`. The removal of an unknown id is ignored.
    """
    kept: dict[int, Any] = {}  # By position, so that a removal moves no other message.
    positions: dict[str, int] = {}
    position = 0
    for is_overwrite, messages in parts:
        if is_overwrite:
            kept, positions = {}, {}
        for message in messages:
            position += 1
            id, is_removal = identify(message)
            if not isinstance(id, str):
                kept[position] = message
            elif not is_removal:
                # A snapshot is a finished value, which keeps two messages that share an id.
                positions[id] = position if is_overwrite else positions.get(id, position)
                kept[positions[id]] = message
            elif id == _REMOVE_ALL:
                kept, positions = {}, {}
            elif id in positions:
                del kept[positions.pop(id)]
    return list(kept.values())


def as_items(written: Any) -> list[Any]:
    return written if isinstance(written, list) else [] if written is None else [written]


def unwrapped(write: Any) -> tuple[bool, Any]:
    """Return whether a write is an `Overwrite`, and the messages in it."""
    if isinstance(write, dict):
        if write.keys() == {OVERWRITE}:
            return True, write[OVERWRITE]
        if write.get("type") == OVERWRITE and "value" in write:
            return True, write["value"]
    return False, write


def _as_message(item: Any) -> Any:
    """Give a string, pair or dict the fields that it has in a snapshot. Leave anything else.

    LangGraph converts a write before it takes a snapshot. Without the same conversion here, a
    message would seem to change at that step.
    """
    if isinstance(item, str):
        fields = {"role": "human", "content": item}
    elif isinstance(item, list) and len(item) == 2:  # The serializer stores a tuple as a list.
        fields = {"role": item[0], "content": item[1]}
    elif isinstance(item, dict) and "role" in item:
        fields = item
    elif isinstance(item, dict) and item.get("lc") == 1:
        fields = _from_constructor(item)
    elif isinstance(item, dict) and not {"additional_kwargs", "response_metadata"} <= item.keys():
        fields = item
    else:
        return item
    with suppress(LookupError, TypeError, ValueError, RecursionError):
        return _message_of(dict(fields))
    return item


def _from_constructor(item: dict[str, Any]) -> dict[str, Any]:
    """Unwrap the form that LangChain's `dumpd` gives, which names the class last in `id`."""
    with suppress(LookupError, TypeError):
        name = str(item["id"][-1]).removesuffix("Chunk").removesuffix("Message")
        return {**item["kwargs"], "type": name.lower()}
    return item


def _message_of(fields: dict[str, Any]) -> dict[str, Any]:
    """Follow LangChain's `convert_to_messages`, and raise where it would."""
    role = fields.pop("role" if "role" in fields else "type")
    kind = _TYPES_BY_ROLE.get(role, role)
    others: dict[str, Any] = {}
    message = {
        "content": fields.pop("content") or "",
        "additional_kwargs": others,
        "response_metadata": fields.pop("response_metadata", None) or {},
        "type": kind,
        "name": fields.pop("name", None),
        "id": fields.pop("id", None),
        **FIELDS_BY_TYPE[kind],
    }
    if calls := fields.pop("tool_calls", None):
        message["tool_calls"] = list(map(_tool_call, calls))
    if kind == "tool":
        message.update((name, fields.pop(name)) for name in FIELDS_BY_TYPE[kind] if name in fields)
    nested = fields.pop("additional_kwargs", {})
    others.update(fields, **nested)
    if role == "developer":
        others["__openai_role__"] = role
    return message


def _tool_call(call: dict[str, Any]) -> dict[str, Any]:
    if "function" in call:  # OpenAI's form.
        name, arguments = call["function"]["name"], call["function"]["arguments"]
        if isinstance(arguments, str):
            arguments = json.loads(arguments, strict=False)
    else:
        name, arguments = call["name"], call["args"]
    return {"name": name, "args": arguments, "id": call["id"], "type": "tool_call"}

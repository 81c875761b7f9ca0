"""Parses a message of any of the usual formats into its speaker and parts, and compares lists.

Known: OpenAI's chat messages and Responses items, Anthropic's blocks, LangChain's messages, and
Gemini's contents with ADK's events. Anything else is kept as a plain value.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import Any, Literal, NamedTuple

from lmstore.codec.tags import Placeholder

_ROLES_BY_TYPE = {
    "ai": "assistant",
    "aimessagechunk": "assistant",
    "human": "user",
    "system": "system",
    "tool": "tool",
    "function": "tool",
    "reasoning": "assistant",
}
_SAME_ROLES = {"model": "assistant", "ai": "assistant", "human": "user"}
_MEDIA_TYPES = {
    *("image", "image_url", "input_image", "audio", "input_audio", "video"),
    *("file", "input_file", "document"),
}
# Gemini's parts have no type.
_MEDIA_KEYS = ("inline_data", "inlineData", "file_data", "fileData")
_TEXT_KEYS = {"text", "thought", "thought_signature", "thoughtSignature"}


class Part(NamedTuple):
    kind: Literal["text", "thinking", "call", "result", "error", "media", "value"]
    body: Any
    name: str = ""
    call_id: str = ""


class Message(NamedTuple):
    role: str
    name: str
    parts: list[Part]
    others: dict[Any, Any]  # The fields that the role, name and parts did not come from.


class _Fields:
    """A message's or a block's fields. Reading one removes it, so `rest` holds the unread ones."""

    def __init__(self, fields: dict[Any, Any]) -> None:
        self.rest = dict(fields)

    def take(self, *names: str) -> Any:
        return next((self.rest.pop(n) for n in names if self.rest.get(n) is not None), None)

    def text(self, *names: str) -> str:
        """Take the first of these fields that is a non-empty string or an enum's member."""
        for name in names:
            value = self.rest.get(name)
            if isinstance(value, Placeholder):
                value = value.fields.get("name")
            if isinstance(value, str) and value:
                del self.rest[name]
                return value
        return ""

    def inner(self, *names: str) -> _Fields | None:
        for name in names:
            if (fields := _as_dict(self.rest.get(name))) is not None:
                del self.rest[name]
                return _Fields(fields)
        return None


def _as_dict(value: Any) -> dict[Any, Any] | None:
    if isinstance(value, Placeholder):
        return value.fields
    return value if isinstance(value, dict) else None


def _as_list(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def read_message(value: Any) -> Message:
    if isinstance(value, tuple) and len(value) == 2 and isinstance(value[0], str):
        value = {"role": value[0], "content": value[1]}
    if (found := _as_dict(value)) is None:
        return Message("", "", [Part("text" if isinstance(value, str) else "value", value)], {})
    fields = _unwrapped(found)
    kind = fields.text("type")
    role = fields.text("role").lower() or _role_of(kind)
    name = fields.text("author", "name") if not kind.endswith("_call") else ""
    if "parts" in (_as_dict(fields.rest.get("content")) or ()):
        content = fields.inner("content")
        assert content
        role = role or content.text("role")
        fields.rest["parts"] = content.take("parts")
    if not (role or name):
        return Message("", "", [Part("value", value)], {})
    parts = list(_parts_of(kind, role, name, fields))
    if not parts and not {"content", "parts"} & found.keys() and fields.rest:
        parts, fields.rest = [Part("value", fields.rest, kind)], {}
    if parts and all(part.kind in ("result", "error") for part in parts):
        role, name = "tool", ""
    role = _SAME_ROLES.get(role, role)
    return Message(role, "" if name == role else name, parts, fields.rest)


def _unwrapped(found: dict[Any, Any]) -> _Fields:
    """LangChain's serialized forms, and a coding agent's log, keep the message one level down."""
    for key in ("kwargs", "data", "message"):
        inner = _as_dict(found.get(key))
        if inner and "content" in inner and "content" not in found:
            return _Fields({name: found[name] for name in found if name != key} | inner)
    return _Fields(found)


def _role_of(kind: str) -> str:
    if kind.endswith("_call"):
        return "assistant"
    return "tool" if kind.endswith("_call_output") else _ROLES_BY_TYPE.get(kind.lower(), "")


def _parts_of(kind: str, role: str, name: str, fields: _Fields) -> Iterator[Part]:
    if kind.endswith("_call"):
        yield _call(fields, kind)
    elif kind == "reasoning":
        yield _thinking(fields)
    elif role in ("tool", "function") and "parts" not in fields.rest:
        yield _result(fields, name)
    else:
        if thought := fields.text("reasoning_content", "reasoning"):
            yield Part("thinking", thought)
        blocks = parts_in(fields.take("content", "parts", "text", "refusal"))
        yield from blocks
        # LangChain lists a call both in the content and beside it.
        seen = {part.call_id for part in blocks if part.call_id}
        for call in _as_list(fields.take("tool_calls", "function_call")):
            part = Part("value", call) if (f := _as_dict(call)) is None else _call(_Fields(f), "")
            if part.call_id not in seen:
                yield part
        actions = _Fields(_as_dict(fields.rest.get("actions")) or {})
        if delta := _as_dict(actions.take("state_delta", "stateDelta")):
            yield Part("value", delta, "state")
        if error := fields.text("error_message", "errorMessage"):
            yield Part("error", error)


def parts_in(content: Any) -> list[Part]:
    return [_block(block) for block in _as_list(content) if not isinstance(block, str) or block]


def _block(block: Any) -> Part:
    if (found := _as_dict(block)) is None:
        return Part("text" if isinstance(block, str) else "value", block)
    fields = _Fields(found)
    kind = fields.text("type")
    if kind.endswith(("tool_use", "_call")):
        return _call(fields, kind)
    if kind.endswith("tool_result"):
        return _result(fields, "")
    if call := fields.inner("function_call", "functionCall"):
        return _call(call, "")
    if response := fields.inner("function_response", "functionResponse"):
        return _result(response, response.text("name"))
    if kind.endswith(("thinking", "reasoning")) or found.get("thought") is True:
        return _thinking(fields)
    used = {key for key in found if found[key] is not None}
    if kind in _MEDIA_TYPES or not used.isdisjoint(_MEDIA_KEYS):
        return Part("media", _media_details(found), kind or "file")
    is_text = kind.endswith(("text", "refusal")) or used <= _TEXT_KEYS
    if is_text and isinstance(text := fields.take("text", "refusal"), str):
        return Part("text", text)
    return Part("value", block)


def _call(fields: _Fields, kind: str) -> Part:
    call_id = fields.text("call_id", "id")
    function = fields.inner("function", "custom") or fields
    name = function.text("name") or kind
    return Part("call", function.take("arguments", "args", "input", "action"), name, call_id)


def _result(fields: _Fields, name: str) -> Part:
    call_id = fields.text("tool_call_id", "tool_use_id", "call_id", "id")
    if not call_id and len(several := _as_list(fields.rest.get("tool_call_ids"))) == 1:
        call_id = several[0] if isinstance(several[0], str) else ""
    has_failed = fields.take("is_error") is True or fields.text("status") == "error"
    body = fields.take("content", "output", "response")
    return Part("error" if has_failed else "result", body, name, call_id)


def _thinking(fields: _Fields) -> Part:
    parts = parts_in(fields.take("thinking", "reasoning", "text", "summary", "content"))
    return Part("thinking", "\n".join(part.body for part in parts if part.kind == "text"))


def _media_details(fields: dict[Any, Any]) -> list[str]:
    """Return a picture's or a file's type, name and address, but not its bytes."""
    details = []
    for key, value in fields.items():
        if (inner := _as_dict(value)) is not None:
            details += _media_details(inner)
        elif isinstance(value, str) and key not in ("type", "data", "base64", "detail"):
            details.append(
                value.partition(",")[0][:200] if value.startswith("data:") else value[:200]
            )
    return details


class Change(NamedTuple):
    """A run of positions removed from the old list, and the run in the new one that replaces it."""

    removed: range
    added: range


def changes_between(old: Sequence[bytes], new: Sequence[bytes]) -> list[Change]:
    """Compare packed messages: unpacked, `==` would take 1 and True for the same."""
    pairs = enumerate(zip(old, new, strict=False))
    same = next((at for at, (a, b) in pairs if a != b), min(len(old), len(new)))
    matcher = SequenceMatcher(None, old[same:], new[same:])
    return [
        Change(range(same + a, same + b), range(same + c, same + d))
        for action, a, b, c, d in matcher.get_opcodes()
        if action != "equal"
    ]

"""Parses a message of any of the usual formats into its speaker and parts.

Known: OpenAI's chat messages and Responses items, Anthropic's blocks with the Claude Agent SDK's
entries, LangChain's messages, Gemini's contents with ADK's events, Bedrock's blocks as Strands
keeps them, and the messages of Pydantic AI and Microsoft Agent Framework. Anything else is kept as
a plain value.
"""

from __future__ import annotations

from collections.abc import Iterator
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
_ROLES_BY_PYDANTIC_KIND = {"request": "user", "response": "assistant"}
_SAME_ROLES = {"model": "assistant", "ai": "assistant", "gpt": "assistant", "human": "user"}
_MEDIA_TYPES = {
    *("image", "image_url", "input_image", "audio", "input_audio", "video"),
    *("file", "input_file", "document", "hosted_file"),
    *("binary", "image-url", "audio-url", "video-url", "document-url"),
}
# Gemini's parts and Bedrock's blocks have no type.
_MEDIA_KEYS = ("inline_data", "inlineData", "file_data", "fileData")
_BEDROCK_MEDIA_KEYS = ("image", "document", "video")
_BYTES_KEYS = ("data", "base64", "bytes")
_NO_DETAIL_KEYS = {"type", "kind", "part_kind", "detail", *_BYTES_KEYS}
_CONTENT_KEYS = ("content", "contents", "parts")
_TEXT_KEYS = {"text", "thought", "thought_signature", "thoughtSignature"}


class Part(NamedTuple):
    kind: Literal["text", "thinking", "call", "result", "error", "media", "value"]
    body: Any
    name: str = ""
    call_id: str = ""
    data: bytes | str | None = None  # A medium's bytes if they are stored, perhaps as base64.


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
    if "role" not in found and all(isinstance(found.get(key), str) for key in ("from", "value")):
        fields.rest |= {"role": fields.take("from"), "content": fields.take("value")}  # ShareGPT.
    kind = fields.text("type")
    role = fields.text("role").lower() or _role_of(kind)
    if not role and isinstance(fields.rest.get("parts"), list | tuple):
        role = _ROLES_BY_PYDANTIC_KIND.get(fields.text("kind"), "")
    name = fields.text("author", "author_name", "name") if not kind.endswith("_call") else ""
    if "parts" in (_as_dict(fields.rest.get("content")) or ()):
        content = fields.inner("content")
        assert content
        role = role or content.text("role")
        fields.rest["parts"] = content.take("parts")
    if not (role or name):
        return Message("", "", [Part("value", value)], {})
    parts = list(_parts_of(kind, role, name, fields))
    if not parts and found.keys().isdisjoint(_CONTENT_KEYS) and fields.rest:
        parts, fields.rest = [Part("value", fields.rest, kind)], {}
    if parts and all(part.kind in ("result", "error") for part in parts):
        role, name = "tool", ""
    role = _SAME_ROLES.get(role, role)
    return Message(role, "" if name == role else name, parts, fields.rest)


def _unwrapped(found: dict[Any, Any]) -> _Fields:
    """LangChain's serialized forms, and a coding agent's log, keep the message one level down."""
    for key in ("kwargs", "data", "message"):
        inner = _as_dict(found.get(key))
        if inner and not inner.keys().isdisjoint(_CONTENT_KEYS) and "content" not in found:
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
    elif role in ("tool", "function") and fields.rest.keys().isdisjoint(("parts", "contents")):
        yield _result(fields, name)
    else:
        if thought := fields.text("reasoning_content", "reasoning"):
            yield Part("thinking", thought)
        blocks = parts_in(fields.take(*_CONTENT_KEYS, "text", "refusal"))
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
    parts = []
    for block in _as_list(content):
        if (fields := _as_dict(block) or {}) and _Fields(fields).text("part_kind") == "user-prompt":
            parts += parts_in(fields.get("content"))
        elif not isinstance(block, str) or block:
            parts.append(_block(block))
    return parts


def _block(block: Any) -> Part:
    if (found := _as_dict(block)) is None:
        return Part("text" if isinstance(block, str) else "value", block)
    fields = _Fields(found)
    kind = fields.text("type", "part_kind", "kind")
    if kind.endswith(("tool_use", "_call", "tool-call")):
        return _call(fields, kind)
    if kind.endswith(("tool_result", "function_result", "tool-return")):
        return _result(fields, fields.text("tool_name"))
    if kind == "retry-prompt":
        return _result(fields, fields.text("tool_name"))._replace(kind="error")
    if kind == "system-prompt":
        return Part("value", fields.take("content"), "system prompt")
    if call := fields.inner("function_call", "functionCall", "toolUse"):
        return _call(call, "")
    if response := fields.inner("function_response", "functionResponse", "toolResult"):
        return _result(response, response.text("name"))
    if reasoning := fields.inner("reasoningContent"):
        return _thinking(reasoning.inner("reasoningText") or reasoning)
    if kind.endswith(("thinking", "reasoning")) or found.get("thought") is True:
        return _thinking(fields)
    used = {key for key in found if found[key] is not None}
    kind = kind or next((k for k in _BEDROCK_MEDIA_KEYS if used == {k} and _as_dict(found[k])), "")
    has_uri = kind in ("data", "uri") and "uri" in used
    if kind in _MEDIA_TYPES or has_uri or not used.isdisjoint(_MEDIA_KEYS):
        return _media(found, kind or "file")
    is_text = kind.endswith(("text", "refusal", "text-content")) or used <= _TEXT_KEYS
    if is_text and isinstance(text := fields.take("text", "refusal", "content"), str):
        return Part("text", text)
    return Part("value", block)


def _call(fields: _Fields, kind: str) -> Part:
    call_id = fields.text("call_id", "tool_call_id", "toolUseId", "id")
    function = fields.inner("function", "custom") or fields
    name = function.text("name", "tool_name") or kind
    return Part("call", function.take("arguments", "args", "input", "action"), name, call_id)


def _result(fields: _Fields, name: str) -> Part:
    call_id = fields.text("tool_call_id", "tool_use_id", "toolUseId", "call_id", "id")
    if not call_id and len(several := _as_list(fields.rest.get("tool_call_ids"))) == 1:
        call_id = several[0] if isinstance(several[0], str) else ""
    is_error, exception = fields.take("is_error") is True, fields.text("exception")
    has_failed = is_error or exception or fields.text("status", "outcome") in ("error", "failed")
    # Agent Framework's `result` is only the text of its `items`.
    body = fields.take("content", "output", "response", "items", "result")
    return Part("error" if has_failed else "result", body or exception or body, name, call_id)


def _thinking(fields: _Fields) -> Part:
    parts = parts_in(fields.take("thinking", "reasoning", "text", "summary", "content"))
    return Part("thinking", "\n".join(part.body for part in parts if part.kind == "text"))


def _media(fields: dict[Any, Any], kind: str) -> Part:
    """The part's body lists a picture's or a file's type, name and address."""
    details: list[str] = []
    data: str | bytes | None = None
    for key, value in _leaves(fields):
        if isinstance(value, str) and value.startswith("data:") and key not in _BYTES_KEYS:
            head, _, data = value.partition(",")
            details.append(head[:200])
        elif isinstance(value, str | bytes) and key in _BYTES_KEYS:
            data = value
        elif isinstance(value, str) and key not in _NO_DETAIL_KEYS:
            details.append(value[:200])
    return Part("media", details, kind, data=data)


def _leaves(fields: dict[Any, Any]) -> Iterator[tuple[Any, Any]]:
    for key, value in fields.items():
        inner = _as_dict(value)
        yield from [(key, value)] if inner is None else _leaves(inner)

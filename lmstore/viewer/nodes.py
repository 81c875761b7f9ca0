"""Any stored value as a tree of nodes, which are made only as far as they are asked for."""

from __future__ import annotations

import json
import re
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from lmstore.codec.tags import Placeholder
from lmstore.store.views.messages import Part, parts_in, read_message
from lmstore.viewer.images import raster_type

_MAX_LABEL = 300
_MAX_DECIMAL_BITS = 2048  # Writing a longer int in decimal takes quadratic time.
_MESSAGES_SAMPLED = 5
_SPEAKERS = ("user", "assistant", "tool", "system", "developer")
_DATA_URL = re.compile(r"data:image/\w{1,8};base64,")


class Node(NamedTuple):
    """`facts` go to the page as they are, and their "type" says how it draws the node.

    A leaf has `content`. Any other has `size` children, and `children(start, stop)` makes some.
    """

    facts: dict[str, Any]
    content: str | bytes | None = None
    size: int = 0
    children: Callable[[int, int], Iterable[Node]] = lambda start, stop: ()

    def having(self, **facts: Any) -> Node:
        return self._replace(facts=self.facts | facts)


def label(value: Any) -> str:
    """Return a key or a name as short text."""
    text = value if isinstance(value, str) else _literal(value)
    return text if len(text) <= _MAX_LABEL else f"{text[:_MAX_LABEL]}…"


def _literal(value: Any) -> str:
    if isinstance(value, int) and value.bit_length() > _MAX_DECIMAL_BITS:
        return hex(value)
    with suppress(ValueError):
        return str(value)
    return f"<{type(value).__name__}>"  # `str` refuses a tuple that holds a very long int.


def parent_of(facts: dict[str, Any], items: Sequence[Any], make: Callable[[Any], Node]) -> Node:
    return Node(facts, None, len(items), lambda start, stop: map(make, items[start:stop]))


def value_node(value: Any, finds_messages: bool = False) -> Node:
    """With `finds_messages`, what looks like a message or a list of them is shown as that."""
    if finds_messages:
        if isinstance(value, list) and any(map(_is_message, value[:_MESSAGES_SAMPLED])):
            return conversation_node(value)
        if _is_message(value):
            return message_node(value)
    if isinstance(value, Placeholder):
        return value_node(value.fields, finds_messages).having(name=label(value.name))
    if isinstance(value, Mapping):

        def fields(start: int, stop: int) -> Iterable[Node]:
            pairs = islice(value.items(), start, stop)
            return (value_node(item, finds_messages).having(key=label(key)) for key, item in pairs)

        return Node({"type": "map"}, None, len(value), fields)
    if isinstance(value, list | tuple | set | frozenset | deque):

        def items(start: int, stop: int) -> Iterable[Node]:
            numbered = enumerate(islice(value, start, stop), start)
            return (value_node(item, finds_messages).having(key=at) for at, item in numbered)

        return Node({"type": "list"}, None, len(value), items)
    if isinstance(value, bytes | bytearray):
        return _image_node(bytes(value)) or _bytes_node(bytes(value))
    if isinstance(value, str):
        url = _DATA_URL.match(value)
        return (url and _image_node(value[url.end() :])) or Node({"type": "text"}, value)
    return Node({"type": "literal"}, _literal(value))


def _image_node(data: bytes | str | None) -> Node | None:
    if not data or not (media_type := raster_type(data)):
        return None
    size = len(data) if isinstance(data, bytes) else len(data) * 3 // 4
    return Node({"type": "image", "media_type": media_type, "bytes": size}, data)


def _bytes_node(value: bytes) -> Node:
    with suppress(UnicodeDecodeError):
        if "\0" not in (text := value.decode()):
            return Node({"type": "text"}, text)
    return Node({"type": "bytes"}, value)


def _is_message(value: Any) -> bool:
    if not isinstance(value, dict | Placeholder):
        return False
    message = read_message(value)
    return message.role in _SPEAKERS and any(part.kind != "value" for part in message.parts)


def conversation_node(messages: Sequence[Any], positions: range | None = None) -> Node:
    def numbered(index: int) -> Node:
        return message_node(messages[index]).having(index=index)

    return parent_of({"type": "conversation"}, positions or range(len(messages)), numbered)


def message_node(value: Any) -> Node:
    """The first child is the message as it is stored, and the others are its parts."""
    message = read_message(value)
    facts = {"type": "message", "role": label(message.role), "name": label(message.name)}

    def child(part: Part | None) -> Node:
        return _part_node(part) if part else _wrapped({"type": "stored"}, value)

    return parent_of(facts, [None, *message.parts], child)


def _wrapped(facts: dict[str, Any], value: Any) -> Node:
    return parent_of(facts, [] if value is None else [value], value_node)


def _part_node(part: Part) -> Node:
    if part.kind in ("text", "thinking"):
        return Node({"type": part.kind}, part.body)
    if part.kind == "media":
        description = ", ".join([label(part.name), *part.body])
        return _image_node(part.data) or Node({"type": "attachment"}, description)
    if part.kind == "value" and not part.name:
        return value_node(part.body)
    facts = {"type": part.kind, "name": label(part.name), "call_id": label(part.call_id)}
    if part.kind in ("result", "error") and not isinstance(part.body, dict):
        inner = parts_in(part.body)
        if any(each.kind != "value" for each in inner):
            return parent_of(facts, inner, _part_node)
    return _wrapped(facts, _parsed(part.body) if part.kind == "call" else part.body)


def _parsed(arguments: Any) -> Any:
    if isinstance(arguments, str):
        with suppress(ValueError, RecursionError):
            if isinstance(parsed := json.loads(arguments), dict):
                return parsed
    return arguments

"""The endpoints that give what one id holds: its messages, its state, and a step's changes."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from lmstore.errors import InvalidArgumentError
from lmstore.extension.view import ConversationView, Detail, MessageSlice, Section
from lmstore.viewer import clipping, images
from lmstore.viewer.changes import changes_node
from lmstore.viewer.nodes import Node, conversation_node, label, message_node, parent_of, value_node
from lmstore.viewer.query import Query

MAX_MESSAGES = 200


def _slice(query: Query, bounds: slice) -> MessageSlice:
    if query.checkpoint_id:
        return query.found(query.checkpoint_view.messages(query.id, bounds, query.checkpoint_id))
    if not isinstance(query.view, ConversationView):
        raise InvalidArgumentError(f"the {query.view.noun} {query.id!r} has no messages")
    return query.found(query.view.messages(query.id, bounds))


def _detail(query: Query) -> Detail:
    if query.checkpoint_id:
        return query.found(query.checkpoint_view.read(query.id, query.checkpoint_id))
    return query.found(query.view.read(query.id) if query.view.holds(query.id) else None)


def messages(query: Query) -> dict[str, Any]:
    """Give `count` messages from `start`, or else the last ones."""
    count = min(query.number("count", 1, least=1), MAX_MESSAGES)
    start = query.number("start")
    found = _slice(
        query, slice(start, start + count) if query.text("start") else slice(-count, None)
    )
    sought = re.compile(re.escape(text), re.IGNORECASE) if (text := query.text("q")) else None
    nodes = [
        clipping.clip(message_node(message).having(index=at), [at], clipping.Budget(sought=sought))
        for at, message in enumerate(found.messages, found.start)
    ]
    return {"start": found.start, "total": found.total, "messages": nodes}


def _messages_root(query: Query) -> Node:
    def children(start: int, stop: int) -> Iterable[Node]:
        return map(message_node, _slice(query, slice(start, stop)).messages)

    return Node({"type": "conversation"}, children=children)


def _state_root(query: Query) -> Node:
    """All but the conversation's own messages."""

    def section_node(section: Section) -> Node:
        body = section.body
        node = conversation_node(body) if section.is_conversation else value_node(body, True)
        return node.having(key=label(section.title))

    sections = [
        each for each in _detail(query).to_sections() if each.title or not each.is_conversation
    ]
    return parent_of({"type": "sections"}, sections, section_node)


def _changes_root(query: Query) -> Node:
    return changes_node(query.checkpoint_view, query.id, _detail(query))


_ROOTS = {"messages": _messages_root, "state": _state_root, "changes": _changes_root}


def _node(query: Query) -> Node:
    return clipping.descend(_ROOTS[query.choice("root", _ROOTS)](query), query.numbers("path"))


def node(query: Query) -> dict[str, Any]:
    """Give the node at `path` under `root`, from `start` on."""
    return clipping.page(_node(query), query.numbers("path"), query.number("start"))


def stored_bytes(query: Query) -> bytes:
    """Give all of the text, the bytes or the image at `path` under `root`."""
    found = _node(query)
    if found.content is None:
        raise InvalidArgumentError("this path leads to no text or image")
    if found.facts["type"] == "image" or isinstance(found.content, bytes):
        return images.decoded(found.content)
    return found.content.encode(errors="backslashreplace")

"""Turns nodes into JSON of a bounded size, however large the stored value is.

A clipped node holds its text or its children from `start` up to `stop`, out of `size`. Its `path`
gives the position of each node that leads to it, by which the page asks for more.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

from lmstore.errors import NotFoundError
from lmstore.viewer.nodes import Node, value_node

_CHILDREN_PER_PAGE = 50
_CHARACTERS_PER_PAGE = 50_000
_CHARACTERS_BEFORE_MATCH = 300


@dataclass
class Budget:
    """What one message or one item may still take. Every text gets at least `min_text`."""

    nodes: int = 300
    characters: int = 20_000
    max_text: int = 3000
    min_text: int = 100
    max_depth: int = 12
    sought: re.Pattern[str] | None = None  # A long text is shown from just before its first match.


def descend(node: Node, path: list[int]) -> Node:
    for position in path:
        if (child := next(iter(node.children(position, position + 1)), None)) is None:
            raise NotFoundError("this part of the value is gone")
        node = child
    return node


def clip(node: Node, path: list[int], budget: Budget, depth: int = 0) -> dict[str, Any]:
    budget.nodes -= 1
    if node.content is not None:
        count = max(budget.min_text, min(budget.max_text, budget.characters))
        budget.characters -= min(count, len(node.content))
        match = (
            isinstance(node.content, str) and budget.sought and budget.sought.search(node.content)
        )
        is_hidden = match and match.end() > count
        start = max(0, match.start() - _CHARACTERS_BEFORE_MATCH) if match and is_hidden else 0
        return _leaf(node, path, start, count)
    children = []
    is_folded = node.facts["type"] == "stored" or depth >= budget.max_depth
    for position, child in enumerate(() if is_folded else node.children(0, _CHILDREN_PER_PAGE)):
        if budget.nodes <= 0 or budget.characters <= 0:
            break
        children.append(clip(child, [*path, position], budget, depth + 1))
    return _clipped(node, path, 0, len(children), node.size, children=children)


def page(node: Node, path: list[int], start: int) -> dict[str, Any]:
    """Return more of a node than `clip` does, from `start` on. Each child has its own budget."""
    if node.content is not None:
        return _leaf(node, path, start, _CHARACTERS_PER_PAGE)
    numbered = enumerate(node.children(start, start + _CHILDREN_PER_PAGE), start)
    children = [clip(child, [*path, position], Budget()) for position, child in numbered]
    return _clipped(node, path, start, len(children), node.size, children=children)


def preview(value: Any) -> dict[str, Any]:
    """Return about as much of a value as fits on a line."""
    budget = Budget(nodes=12, characters=240, max_text=200, min_text=40, max_depth=3)
    return clip(value_node(value), [], budget)


def _leaf(node: Node, path: list[int], start: int, count: int) -> dict[str, Any]:
    content = "" if node.facts["type"] == "image" else node.content or ""
    piece = content[start : start + count]
    text = piece if isinstance(piece, str) else f"{piece.hex(' ')} "
    return _clipped(node, path, start, len(piece), len(content), text=text)


def _clipped(
    node: Node, path: list[int], start: int, count: int, size: int, **shown: Any
) -> dict[str, Any]:
    place = {"path": ".".join(map(str, path)), "start": start, "stop": start + count, "size": size}
    return node.facts | place | shown

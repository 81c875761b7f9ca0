"""What a checkpoint changed since its parent, as nodes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from lmstore.errors import NotFoundError
from lmstore.extension.checkpoint_view import CheckpointView
from lmstore.extension.view import Detail
from lmstore.store.views.comparison import changes_between
from lmstore.viewer.nodes import Node, conversation_node, label, parent_of, value_node

_MAX_RANGES = 200


class _Difference(NamedTuple):
    sign: str
    path: str
    value: Any


def changes_node(view: CheckpointView, id: str, new: Detail) -> Node:
    """Each child is a run of messages, or a value, with the `sign` "removed" or "added"."""
    parent_id = new.facts["parent_id"]
    if not (old := view.read(id, parent_id) if parent_id else Detail("", {}, {})):
        raise NotFoundError("this checkpoint's parent is gone, so there is nothing to compare with")
    pack = partial(view.db.codec.pack_each, path="the compared values")
    runs = changes_between(pack(old.messages), pack(new.messages))
    children = [
        conversation_node(side.messages, positions).having(sign=sign)
        for run in runs
        for sign, side, positions in (("removed", old, run.removed), ("added", new, run.added))
        if positions
    ]
    values = list(_compared(pack, "", _state_of(old), _state_of(new)))
    facts = {
        "type": "changes",
        "parent": old.facts.get("number"),
        "added": sum(len(run.added) for run in runs),
        "removed": sum(len(run.removed) for run in runs),
        "values": len({value.path for value in values}),
        "added_ranges": [[run.added.start, run.added.stop] for run in runs[-_MAX_RANGES:]],
    }
    return parent_of(facts, [*children, *values], _node_of)


def _node_of(change: Node | _Difference) -> Node:
    if isinstance(change, Node):
        return change
    return value_node(change.value, True).having(sign=change.sign, key=label(change.path))


def _state_of(detail: Detail) -> dict[str, Any]:
    return {name: value for name, value in detail.state.items() if value is not None}


def _compared(
    pack: Callable[[list[Any]], list[bytes]], path: str, old: Any, new: Any
) -> Iterator[_Difference]:
    """Yield the innermost fields and items that differ."""
    if path and len(set(pack([old, new]))) == 1:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            inner = f"{path}.{label(key)}" if path else label(key)
            if key not in new:
                yield _Difference("removed", inner, old[key])
            elif key in old or (isinstance(new[key], dict) and not path):
                yield from _compared(pack, inner, old.get(key, {}), new[key])
            else:
                yield _Difference("added", inner, new[key])
    elif isinstance(old, list) and isinstance(new, list):
        for removed, added in changes_between(pack(old), pack(new)):
            yield from (_Difference("removed", f"{path}[{at}]", old[at]) for at in removed)
            yield from (_Difference("added", f"{path}[{at}]", new[at]) for at in added)
    else:
        yield from (_Difference("removed", path, old), _Difference("added", path, new))

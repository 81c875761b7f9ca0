"""The endpoints that describe one id: how it stands now, and its checkpoints."""

from __future__ import annotations

from itertools import islice
from typing import Any

from lmstore.extension.checkpoint_view import CheckpointView, HistoryRow, Mark
from lmstore.viewer.clipping import preview
from lmstore.viewer.nodes import label
from lmstore.viewer.query import Query

ROWS_PER_PAGE = 100
_MAX_ROWS = 1000
_NEWER_ROWS = 50
_MAX_MARKS = 12
_MAX_NAMESPACES = 5000
_MAX_FORKS = 500


def status(query: Query) -> dict[str, Any]:
    """The page polls this, and reads again whenever the answer differs."""
    view = query.view
    row = query.found(view.describe(query.id))
    answer = {
        "updated_at": row.updated_at,
        "description": row.description if isinstance(row.description, str) else "",
        "facts": row.facts,
    }
    if isinstance(view, CheckpointView) and (newest := view.row(query.id)):
        shown = (
            query.found(view.row(query.id, query.checkpoint_id)) if query.checkpoint_id else newest
        )
        answer |= {"newest": _row(query, newest), "shown": _row(query, shown)}
    return answer


def page(query: Query) -> dict[str, Any]:
    """Give the `count` newest checkpoints, those `before` one, or a page that has `checkpoint`."""
    view, id, before = query.checkpoint_view, query.id, query.text("before") or None
    count = min(max(query.number("count"), ROWS_PER_PAGE), _MAX_ROWS)
    rows = list(islice(view.history(id, before), count + 1))
    is_newest, wanted = before is None, query.checkpoint_id
    if wanted and all(row.checkpoint_id != wanted for row in rows[:count]):
        rows, is_newest = _rows_around(view, id, query.found(view.row(id, wanted))), False
    return {
        "rows": [_row(query, row) for row in rows[:count]],
        "has_older": len(rows) > count,
        "is_newest": is_newest,
        "namespaces": [] if before else view.namespaces(id)[:_MAX_NAMESPACES],
    }


def _rows_around(view: CheckpointView, id: str, row: HistoryRow) -> list[HistoryRow]:
    """A history is only walked backwards, so the few newer rows are looked up by their numbers."""
    numbers = range(row.number + _NEWER_ROWS, row.number, -1)
    located = filter(None, (view.locate(id, str(number)) for number in numbers))
    newer = filter(None, (view.row(id, checkpoint_id) for _, checkpoint_id in located))
    return [*newer, row, *islice(view.history(id, row.checkpoint_id), ROWS_PER_PAGE)]


def forks(query: Query) -> list[dict[str, Any]]:
    found = islice(query.checkpoint_view.forks(query.id), _MAX_FORKS)
    return [{"parent": number, "id": id} for number, id in found]


def _row(query: Query, row: HistoryRow) -> dict[str, Any]:
    view = query.checkpoint_view
    parent = view.locate(query.id, row.parent_id) if row.parent_id else None
    marks = sorted(view.marks(query.id, row), key=lambda mark: mark.name in ("node", "subgraph"))
    note = row.metadata if row.summary is None else row.summary
    return {
        "number": row.number,
        "id": row.checkpoint_id,
        "parent": parent[0] if parent and parent[1] == row.parent_id else None,
        "created_at": row.created_at,
        "message_count": row.message_count,
        "note": None if isinstance(note, dict) and not note else preview(note),
        "marks": list(map(_mark, marks[:_MAX_MARKS])),
    }


def _mark(mark: Mark) -> dict[str, Any]:
    if mark.name in ("interrupt", "error"):
        return {"name": mark.name, "preview": preview(mark.value)}
    return {"name": mark.name, "value": label(mark.value) if mark.name == "node" else mark.value}

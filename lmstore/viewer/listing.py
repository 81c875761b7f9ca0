"""The endpoints that list ids: conversations by time, the matches of a search, and folders."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import asdict
from heapq import merge
from itertools import chain, islice, takewhile
from typing import Any

from lmstore.codec.keys import MAX_ID_BYTES
from lmstore.codec.phrase import Phrase
from lmstore.errors import CorruptError
from lmstore.extension.view import ConversationView, Preview, View
from lmstore.store.kinds import KINDS
from lmstore.store.search import match_pages, search_steps
from lmstore.store.views.messages import read_message
from lmstore.viewer.clipping import preview
from lmstore.viewer.nodes import label
from lmstore.viewer.query import Query, view_of

CONVERSATIONS_PER_PAGE = 30
IDS_PER_PAGE = 100
_MESSAGES_PREVIEWED = 3
_WITH_MESSAGES = [name for name, kind in KINDS.items() if kind.has_messages]
_FOLDER = re.compile(r"[^:/]*[:/]")
_LAST_CHARACTER = "\U0010ffff"


def _row(view: View, id: str) -> dict[str, Any] | None:
    row: dict[str, Any] = {"kind": view.kind, "id": id, "updated_at": None}
    try:
        if not (described := view.describe(id)):
            return None
    except CorruptError:
        return row | {"is_damaged": True}
    row["updated_at"] = described.updated_at
    if isinstance(described.description, Preview):
        return row | {"preview": preview(described.description.value)}
    return row | {"description": label(described.description)}


def conversations(query: Query) -> dict[str, Any]:
    """Merge the kinds, newest first. `skip` says how many of each the earlier pages have taken."""
    kinds = [query.choice("kind", _WITH_MESSAGES)] if query.text("kind") else _WITH_MESSAGES
    skip = dict.fromkeys(kinds, 0) | dict(zip(kinds, query.numbers("skip"), strict=False))
    views = {kind: view_of(query.store, kind) for kind in kinds}
    prefix, unordered = query.text("prefix"), []

    def newest_first(view: View) -> Iterator[dict[str, Any]]:
        limit = skip[view.kind] + CONVERSATIONS_PER_PAGE + 1
        try:
            ids = view.recent(prefix, limit, {}) or []
        except CorruptError:  # One damaged record must not hide the others.
            ids = list(islice(view.ids(prefix), limit))
            unordered.append(view.kind)
        return filter(None, (_row(view, id) for id in ids[skip[view.kind] :]))

    def time_of(row: dict[str, Any]) -> float:
        return row["updated_at"].timestamp() if row["updated_at"] else float("inf")

    merged = merge(*map(newest_first, views.values()), key=time_of, reverse=True)
    rows = list(islice(merged, CONVERSATIONS_PER_PAGE))
    has_more = next(merged, None) is not None
    for row in rows:
        skip[row["kind"]] += 1
        try:
            row["last"] = _last_text(views[row["kind"]], row["id"])
        except CorruptError:
            row["is_damaged"] = True
    following = {"skip": ".".join(map(str, skip.values()))} if has_more else None
    return {"rows": rows, "next": following, "unordered": unordered}


def _last_text(view: View, id: str) -> dict[str, str] | None:
    """Return the last text that a speaker wrote, or else the last tool that was called."""
    assert isinstance(view, ConversationView)
    messages = list(map(read_message, view.last_messages(id, _MESSAGES_PREVIEWED)[1]))[::-1]
    for kind in "text", "call":
        for message in messages:
            if part := next((part for part in message.parts if part.kind == kind), None):
                text = label(part.body) if kind == "text" else f"→ {label(part.name)}"
                return {"role": label(message.role), "text": text}
    return None


def search(query: Query) -> dict[str, Any]:
    """A row's `matched` is the text as it is stored: the page cannot fold case as Python does."""
    skip, phrase = query.number("skip"), Phrase(query.text("q"), not query.text("case"))
    steps = search_steps(query.store, phrase, query.text("kind") or None, query.text("prefix"))
    awaited = takewhile(lambda _: not query.is_abandoned(), steps)
    found = chain.from_iterable(match_pages(awaited, skip + IDS_PER_PAGE + 1))
    rows: list[dict[str, Any]] = []
    damage = None
    try:
        for match in islice(found, skip, None):
            start, stop = next(phrase.spans(match.excerpt))
            rows.append(asdict(match) | {"matched": match.excerpt[start:stop]})
    except CorruptError as error:
        damage = str(error)
    following = {"skip": skip + IDS_PER_PAGE} if len(rows) > IDS_PER_PAGE else None
    return {"rows": rows[:IDS_PER_PAGE], "next": following, "damage": damage}


def folder(query: Query) -> dict[str, Any]:
    """List what is under `prefix`. In a kind that is sorted by id, ":" and "/" end a folder."""
    view, prefix, after = query.view, query.text("prefix"), query.text("after") or None
    is_sorted = KINDS[view.kind].is_keyed_by_id
    listed = _folders(view, prefix, after) if is_sorted else view.ids(prefix, after)
    names = list(islice(listed, IDS_PER_PAGE + 1))
    rows = (
        {"folder": name} if is_sorted and _FOLDER.match(name, len(prefix)) else _row(view, name)
        for name in names[:IDS_PER_PAGE]
    )
    following = {"after": names[-2]} if len(names) > IDS_PER_PAGE else None
    return {"rows": list(filter(None, rows)), "next": following}


def _folders(view: View, prefix: str, after: str | None) -> Iterator[str]:
    """Yield ids and folders, seeking past each folder instead of reading what it holds."""
    last, ids = after, view.ids(prefix, after)
    while (id := next(ids, None)) is not None:
        name = id[: match.end()] if (match := _FOLDER.match(id, len(prefix))) else id
        if name != last:
            yield (last := name)
        elif len((end := name + _LAST_CHARACTER).encode()) <= MAX_ID_BYTES:
            ids = view.ids(prefix, max(id, end))

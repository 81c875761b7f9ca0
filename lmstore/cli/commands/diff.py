"""`lmstore diff`."""

from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher
from itertools import chain
from typing import Any

import click

from lmstore.cli import options, screen, selection
from lmstore.cli.output import print_json, safe
from lmstore.cli.rendering import Renderer
from lmstore.cli.screen import Line
from lmstore.errors import NotFoundError
from lmstore.extension.checkpoint_view import CheckpointView
from lmstore.extension.view import Detail
from lmstore.store.views.comparison import Change, changes_between

_CONTEXT_LINES = 2
_GAP = Line("…", "dim", "      ")
_NOTHING = Detail("nothing", {}, {})


@options.store_command("diff")
@click.argument("id", metavar="SESSION")
@click.argument("old_reference", metavar="[OLD]", required=False)
@click.argument("new_reference", metavar="[NEW]", required=False)
@selection.kind_option(selection.WITH_HISTORY)
@options.namespace
def command(
    location: str,
    id: str,
    old_reference: str | None,
    new_reference: str | None,
    kind: str | None,
    namespace: str | None,
    as_json: bool,
) -> None:
    """Print what changed between two checkpoints of a session or a LangGraph thread.

    OLD and NEW are numbers or ids from `lmstore log`. NEW defaults to the newest checkpoint, and
    OLD to its parent.

    \b
    Example:
      lmstore diff agent.lmstore run-7
      lmstore diff agent.lmstore run-7 3 12
    """
    with options.open_store(location) as store:
        view = selection.history_of(store, id, kind, namespace)
        new = _read(view, id, new_reference)
        if old_reference is None:
            old_reference = new.facts["parent_id"] or None
            if old_reference and not view.locate(id, old_reference):
                raise NotFoundError(
                    "the newest checkpoint's parent was pruned: name one to compare with"
                )
        old = _NOTHING if old_reference is None else _read(view, id, old_reference)
        pack_each = view.db.codec.pack_each
        changes = changes_between(*(pack_each(side.messages, "messages") for side in (old, new)))
        values = _changed_values(view, old, new)
        if as_json:
            sides = {"kind": view.kind, "id": id, "old": old.facts or None, "new": new.facts}
            messages = [_change_form(view, old, new, change) for change in changes]
            others = {name: view.to_json({"old": a, "new": b}) for name, (a, b) in values.items()}
            print_json({**sides, "messages": messages, **others})
        else:
            screen.print_lines(_lines(id, old, new, changes, values))


def _read(view: CheckpointView, id: str, reference: str | None) -> Detail:
    if detail := view.read(id, selection.resolve(view, id, reference)):
        return detail
    raise NotFoundError(f"a checkpoint of {id!r} was deleted while it was read")


def _changed_values(view: CheckpointView, old: Detail, new: Detail) -> dict[str, list[Any]]:
    changed = {}
    for name, value in new.state.items():
        # An empty value in the first checkpoint does not count as a change.
        is_empty = isinstance(value, dict | list) and not value
        pair = [old.contents.get(name, value if is_empty else None), value]
        if len(set(view.db.codec.pack_each(pair, name))) > 1:
            changed[name] = pair
    return changed


def _change_form(view: CheckpointView, old: Detail, new: Detail, change: Change) -> dict[str, Any]:
    messages = {
        "removed": old.messages[change.removed.start : change.removed.stop],
        "added": new.messages[change.added.start : change.added.stop],
    }
    places = {"old_index": change.removed.start, "new_index": change.added.start}
    return places | view.to_json(messages)


def _lines(
    id: str, old: Detail, new: Detail, changes: list[Change], values: dict[str, list[Any]]
) -> Iterator[Line]:
    yield Line(safe(f"--- {id} ({old.heading})"), "bold")
    yield Line(safe(f"+++ {id} ({new.heading})"), "bold")
    if not (changes or values):
        yield from (Line(), Line("No difference."))
    plain, detailed = Renderer(full=False, clips=False), Renderer(full=True)
    for renderer in (plain, detailed):
        renderer.note_calls(chain(old.messages, new.messages))
    for removed, added in changes:
        if len(removed) == len(added):
            for was, now in zip(removed, added, strict=True):
                yield Line()
                yield from _edited(detailed, old.messages[was], new.messages[now], now + 1)
            continue
        for mark, side, positions in (("-", old, removed), ("+", new, added)):
            for position in positions:
                yield Line()
                yield from _marked(mark, plain.message(position + 1, side.messages[position]))
    for name, pair in values.items():
        yield from (Line(), Line(name, "bold", "  "))
        yield from _compared(*([] if v is None else list(detailed.value(v)) for v in pair))


def _edited(renderer: Renderer, old: Any, new: Any, number: int) -> Iterator[Line]:
    before, after = list(renderer.message(number, old)), list(renderer.message(number, new))
    if before == after:  # What changed is something that a conversation does not show.
        before[1:], after[1:] = renderer.value(old), renderer.value(new)
    if before[0] == after[0]:
        yield from _marked(" ", after[:1])
        del before[0], after[0]
    yield from _compared(before, after)


def _marked(mark: str, lines: Iterable[Line]) -> Iterator[Line]:
    color = {"-": "red", "+": "green"}.get(mark, "")
    for line in lines:
        style = f"bold {color}" if "bold" in line.style else color
        yield Line(line.text, style, f"{mark} {line.margin}")


def _compared(before: list[Line], after: list[Line]) -> Iterator[Line]:
    shown_to = 0
    for group in SequenceMatcher(None, before, after).get_grouped_opcodes(_CONTEXT_LINES):
        if group[0][1] > shown_to:
            yield _GAP
        shown_to = group[-1][2]
        for action, a, b, c, d in group:
            if action == "equal":
                yield from _marked(" ", before[a:b])
            else:
                yield from _marked("-", before[a:b])
                yield from _marked("+", after[c:d])
    if shown_to < len(before):
        yield _GAP

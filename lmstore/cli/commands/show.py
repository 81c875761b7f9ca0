"""`lmstore show`."""

from __future__ import annotations

from collections.abc import Iterator

import click

from lmstore.cli import kinds, screen
from lmstore.cli.kinds.base import Kind, Section, Shown
from lmstore.cli.options import (
    full_option,
    json_option,
    namespace_option,
    open_store,
    store_argument,
)
from lmstore.cli.output import print_json, safe
from lmstore.cli.rendering import Renderer
from lmstore.cli.screen import Line


@click.command("show")
@store_argument
@click.argument("id")
@click.argument("checkpoint", required=False)
@kinds.kind_option(kinds.ALL)
@namespace_option
@full_option
@json_option
def command(
    location: str,
    id: str,
    checkpoint: str | None,
    kind_name: str | None,
    namespace: str | None,
    full: bool,
    as_json: bool,
) -> None:
    """Print all that is stored under ID: a conversation, a state, an entry or a bundle.

    CHECKPOINT is a number or an id from `lmstore log`. The default is the newest.

    \b
    Example:
      lmstore show agent.lmstore run-7
      lmstore show agent.lmstore run-7 12 --json
    """
    with open_store(location) as store:
        found: list[tuple[Kind, Shown | None]]
        if checkpoint is None and namespace is None:
            sought = kinds.load(store, kind_name)
            found = [(kind, kind.read(id)) for kind in kinds.holding(sought, id)]
        else:
            history = kinds.history_of(store, id, kind_name, namespace)
            wanted = None if checkpoint is None else history.resolve(id, checkpoint)
            sought, found = [history], [(history, history.read(id, wanted))]
        present = [(kind, shown) for kind, shown in found if shown]
        if not present:
            raise kinds.not_found(store, id, sought)
        for position, (kind, shown) in enumerate(present):
            if as_json:
                contents = kind.in_json(shown.contents)
                print_json({"kind": kind.name, "id": id, **shown.facts, **contents})
            else:
                heading = Line(safe(f"{id} ({kind.noun}, {shown.heading})"), "bold")
                screen.print_lines([Line(), heading] if position else [heading])
                screen.print_lines(_lines(shown, full))


def _sections(shown: Shown) -> list[Section]:
    if len(shown.contents) == 1 and "messages" not in shown.contents:
        return [Section("", *shown.contents.values())]
    return [
        Section("", body, True) if name == "messages" else Section(name, body)
        for name, body in shown.contents.items()
        if body is not None and not (isinstance(body, dict | list) and not body)
    ]


def _lines(shown: Shown, full: bool) -> Iterator[Line]:
    renderer = Renderer(full=full)
    for section in shown.sections or _sections(shown):
        if section.title:
            yield from (Line(), Line(safe(section.title), "bold"))
        if section.is_conversation:
            for number, message in enumerate(section.body, 1):
                yield Line()
                yield from renderer.message(number, message)
        else:
            yield from renderer.value(section.body)

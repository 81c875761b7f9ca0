"""`lmstore show`."""

from collections.abc import Iterator

import click

from lmstore.cli import options, screen, selection
from lmstore.cli.output import print_json, safe
from lmstore.cli.rendering import Renderer
from lmstore.cli.screen import Line
from lmstore.extension.view import Detail, View


@options.store_command("show")
@click.argument("id")
@click.argument("checkpoint", required=False)
@selection.kind_option(selection.ALL)
@options.namespace
@options.full
def command(
    location: str,
    id: str,
    checkpoint: str | None,
    kind: str | None,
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
    with options.open_store(location) as store:
        found: list[tuple[View, Detail | None]]
        if checkpoint is None and namespace is None:
            sought = selection.views_of(store, kind)
            found = [(view, view.read(id)) for view in selection.holding(store, id, sought)]
        else:
            history = selection.history_of(store, id, kind, namespace)
            wanted = selection.resolve(history, id, checkpoint)
            sought, found = [history], [(history, history.read(id, wanted))]
        present = [(view, detail) for view, detail in found if detail]
        if not present:
            raise selection.not_found(store, id, sought)
        for position, (view, detail) in enumerate(present):
            if as_json:
                contents = view.to_json(detail.contents)
                print_json({"kind": view.kind, "id": id, **detail.facts, **contents})
            else:
                heading = Line(safe(f"{id} ({view.noun}, {detail.heading})"), "bold")
                screen.print_lines([Line(), heading] if position else [heading])
                screen.print_lines(_lines(detail, full))


def _lines(detail: Detail, full: bool) -> Iterator[Line]:
    renderer = Renderer(full=full)
    for section in detail.to_sections():
        if section.title:
            yield from (Line(), Line(safe(section.title), "bold"))
        if section.is_conversation:
            for number, message in enumerate(section.body, 1):
                yield Line()
                yield from renderer.message(number, message)
        else:
            yield from renderer.value(section.body)

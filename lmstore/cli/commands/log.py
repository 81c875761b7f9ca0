"""`lmstore log`."""

from __future__ import annotations

from itertools import islice

import click

from lmstore.cli import kinds, screen
from lmstore.cli.kinds.checkpoints import Checkpoints, Logged
from lmstore.cli.options import (
    json_option,
    limit_option,
    namespace_option,
    open_store,
    store_argument,
)
from lmstore.cli.output import format_size, format_time, note_next_page, print_json
from lmstore.cli.previews import preview


@click.command("log")
@store_argument
@click.argument("id", metavar="SESSION")
@kinds.kind_option(kinds.WITH_HISTORY)
@namespace_option
@limit_option("checkpoints")
@click.option("--before", metavar="CHECKPOINT", help="Start below this one, for the next page.")
@json_option
def command(
    location: str,
    id: str,
    kind_name: str | None,
    namespace: str | None,
    limit: int | None,
    before: str | None,
    as_json: bool,
) -> None:
    """List the checkpoints of a session or a LangGraph thread, newest first.

    Other commands take a checkpoint by its number or by its id.

    \b
    Example:
      lmstore log agent.lmstore run-7 --limit 10
    """
    with open_store(location) as store:
        kind = kinds.history_of(store, id, kind_name, namespace)
        log = kind.log(id, None if before is None else kind.resolve(id, before))
        page, following = list(islice(log, limit)), next(log, None)
        if as_json:
            for logged in page:
                values = {"summary": logged.summary, "metadata": logged.metadata}
                print_json(logged._asdict() | kind.in_json(values))
        else:
            below = [*page[1:], following] if page else []
            screen.print_table(
                ["#", "CHECKPOINT", "CREATED", "MSGS", "SIZE", "NOTES"],
                (_row(kind, id, *pair) for pair in zip(page, below, strict=True)),
                numeric=["#", "MSGS", "SIZE"],
                spare=["CHECKPOINT", "SIZE", "CREATED"],
            )
    if following:
        note_next_page("--before", str(page[-1].number))


def _row(kind: Checkpoints, id: str, logged: Logged, below: Logged | None) -> list[str]:
    notes = []
    if below and logged.parent_id is None:
        notes.append("a new root")
    elif below and logged.parent_id and logged.parent_id != below.checkpoint_id:
        parent = kind.locate(id, logged.parent_id)
        notes.append(f"from {parent[0] if parent else 'a pruned checkpoint'}")
    if logged.summary is not None:
        notes.append(preview(logged.summary))
    if logged.metadata:
        notes.append(preview(logged.metadata))
    return [
        str(logged.number),
        logged.checkpoint_id,
        format_time(logged.created_at),
        "" if logged.message_count is None else str(logged.message_count),
        format_size(logged.size),
        "; ".join(notes),
    ]

"""`lmstore ls`."""

from __future__ import annotations

import sys
from itertools import islice

import click

from lmstore.cli import kinds, screen
from lmstore.cli.exits import Exit, Failure
from lmstore.cli.kinds.base import Kind, Listed
from lmstore.cli.options import json_option, limit_option, open_store, store_argument
from lmstore.cli.output import counted, format_time, note, note_next_page, print_json
from lmstore.errors import CorruptError

_ROWS_PER_TABLE = 1000
_WITH_RECENCY = (*kinds.WITH_HISTORY, "bundles")


@click.command("ls")
@store_argument
@click.argument("prefix", default="")
@kinds.kind_option(kinds.ALL)
@limit_option("ids of each kind")
@click.option("--after", metavar="ID", help="Start after this id, for the next page.")
@click.option("--recent", is_flag=True, help="List sessions, threads and bundles, newest first.")
@json_option
def command(
    location: str,
    prefix: str,
    kind_name: str | None,
    limit: int | None,
    after: str | None,
    recent: bool,
    as_json: bool,
) -> None:
    """List the ids that start with PREFIX: a page of each kind, in order.

    \b
    Example:
      lmstore ls agent.lmstore
      lmstore ls agent.lmstore audit:run-7: --kind entries --limit 200
    """
    if recent and after is not None:
        raise click.UsageError("--recent takes no --after: raise --limit to see more")
    listed = damaged = 0
    with open_store(location) as store:
        for kind in kinds.load(store, kind_name, _WITH_RECENCY if recent else kinds.ALL):
            most = limit + 1 if limit else 2**62
            ids = iter(kind.recent(prefix, most)) if recent else kind.ids(prefix, after)
            wanted = islice(ids, limit)
            while page := list(islice(wanted, _ROWS_PER_TABLE)):
                rows = {id: row for id in page if (row := _describe(kind, id))}
                _print(kind, rows, as_json=as_json, is_first=not listed)
                listed += len(rows)
                damaged += sum("damaged" in row.facts for row in rows.values())
                last = page[-1]
            if next(ids, None) is None:
                continue
            if recent:
                sys.stdout.flush()
                note(f"There are more of --kind {kind.name}: raise --limit.")
            else:
                note_next_page("--kind", kind.name, "--after", last)
    if not listed and not as_json:
        is_narrowed = prefix or kind_name or after or recent
        note("Nothing matches." if is_narrowed else "The store is empty.")
    if damaged:
        raise Failure(
            f"{counted(damaged, 'id')} could not be read: run `lmstore verify`", Exit.DAMAGED
        )


def _describe(kind: Kind, id: str) -> Listed | None:
    try:
        return kind.describe(id)
    except CorruptError:
        return Listed(None, {"damaged": True}, "DAMAGED")


def _print(kind: Kind, rows: dict[str, Listed], *, as_json: bool, is_first: bool) -> None:
    if as_json:
        for id, row in rows.items():
            print_json({"kind": kind.name, "id": id, "updated_at": row.updated_at, **row.facts})
        return
    # A terminal gets a table for each kind, with the kind as its first heading.
    is_terminal = screen.is_terminal()
    if is_terminal and not is_first:
        screen.print_lines([screen.Line()])
    screen.print_table(
        [kind.name.upper(), "KIND", "UPDATED", "CONTENTS"],
        (
            [id, "" if is_terminal else kind.name, format_time(row.updated_at), row.description]
            for id, row in rows.items()
        ),
        spare=["UPDATED"],
    )

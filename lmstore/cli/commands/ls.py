"""`lmstore ls`."""

import json
import sys
from collections.abc import Iterable
from functools import partial
from itertools import islice
from typing import Any

import click

from lmstore.cli import options, screen, selection
from lmstore.cli.output import note, note_next_page, print_json
from lmstore.cli.rendering import preview
from lmstore.errors import CorruptError, InvalidArgumentError
from lmstore.extension.view import ListRow, Preview, View, paged
from lmstore.util.wording import counted, format_time

_ROWS_PER_TABLE = 1000
_WITH_RECENCY = (*selection.WITH_HISTORY, "bundles")


def _conditions(_context: click.Context, _option: click.Parameter, given: list[str]) -> Any:
    conditions = {}
    for key, equals, text in (each.partition("=") for each in given):
        if not (key and equals):
            raise click.BadParameter(f"expected KEY=VALUE, found {key + equals + text!r}")
        try:
            conditions[key] = json.loads(text)
        except (ValueError, RecursionError):
            conditions[key] = text
    return conditions


@options.store_command("ls")
@click.argument("prefix", default="")
@selection.kind_option(selection.ALL)
@options.limit("ids of each kind")
@click.option("--after", metavar="ID", help="Start after this id, for the next page.")
@click.option("--recent", is_flag=True, help="List sessions, threads and bundles, newest first.")
@click.option(
    "--delimiter", metavar="TEXT", help="List entries as folders, which end at this text."
)
@click.option(
    "--where",
    metavar="KEY=VALUE",
    multiple=True,
    callback=_conditions,
    help="Like --recent, for the sessions and threads with this metadata. VALUE is JSON, or text.",
)
def command(
    location: str,
    prefix: str,
    kind: str | None,
    limit: int | None,
    after: str | None,
    recent: bool,
    delimiter: str | None,
    where: dict[str, Any],
    as_json: bool,
) -> None:
    """List the ids that start with PREFIX: a page of each kind, in order.

    \b
    Example:
      lmstore ls agent.lmstore
      lmstore ls agent.lmstore audit:run-7: --kind entries --limit 200
      lmstore ls agent.lmstore audit: --delimiter :
      lmstore ls agent.lmstore --where user_id=ada
    """
    flag, kinds = ("--where", selection.WITH_HISTORY) if where else ("--recent", _WITH_RECENCY)
    recent = recent or bool(where)
    if recent and after is not None:
        raise click.UsageError(f"{flag} takes no --after: raise --limit to see more")
    if delimiter is not None:
        if recent or kind not in (None, "entries"):
            raise click.UsageError(f"--delimiter lists entries: it takes no other --kind or {flag}")
        kind = "entries"
    listed = damaged = 0
    with options.open_store(location) as store:
        for view in selection.views_of(store, kind, kinds if recent else selection.ALL):
            most = limit + 1 if limit else 2**62
            found: Iterable[str] | None
            if delimiter is not None:
                found = paged(partial(store.entries.list, delimiter=delimiter), prefix, after)
            else:
                found = view.recent(prefix, most, where) if recent else view.ids(prefix, after)
            if found is None:
                raise InvalidArgumentError(f"{flag} does not apply to --kind {view.kind}")
            ids = iter(found)
            wanted = islice(ids, limit)
            while page := list(islice(wanted, _ROWS_PER_TABLE)):
                rows = {id: row for id in page if (row := _describe(view, id, prefix, delimiter))}
                _print(view, rows, as_json=as_json, is_first=not listed)
                listed += len(rows)
                damaged += sum("damaged" in row.facts for row in rows.values())
                last = page[-1]
            if next(ids, None) is None:
                continue
            if recent:
                sys.stdout.flush()
                note(f"There are more of --kind {view.kind}: raise --limit.")
            else:
                note_next_page("--kind", view.kind, "--after", last)
    if not listed and not as_json:
        is_narrowed = prefix or kind or after or recent
        note("Nothing matches." if is_narrowed else "The store is empty.")
    if damaged:
        raise CorruptError(f"{counted(damaged, 'id')} could not be read: run `lmstore verify`")


def _describe(view: View, id: str, prefix: str, delimiter: str | None) -> ListRow | None:
    if delimiter and delimiter in id[len(prefix) :]:
        return ListRow(None, {"folder": True}, "folder")
    try:
        row = view.describe(id)
    except CorruptError:
        return ListRow(None, {"damaged": True}, "DAMAGED")
    if row and isinstance(row.description, Preview):  # Cut now, so a page holds no whole values.
        return row._replace(description=preview(row.description.value))
    return row


def _print(view: View, rows: dict[str, ListRow], *, as_json: bool, is_first: bool) -> None:
    if as_json:
        for id, row in rows.items():
            print_json({"kind": view.kind, "id": id, "updated_at": row.updated_at, **row.facts})
        return
    # A terminal gets a table for each kind, with the kind as its first heading.
    is_terminal = screen.get_console().is_terminal
    if is_terminal and not is_first:
        screen.print_lines([screen.Line()])
    kind = "" if is_terminal else view.kind
    screen.print_table(
        [view.kind.upper(), "KIND", "UPDATED", "CONTENTS"],
        ([id, kind, format_time(row.updated_at), str(row.description)] for id, row in rows.items()),
        optional=["UPDATED"],
    )

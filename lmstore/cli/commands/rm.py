"""`lmstore rm`."""

from itertools import islice

import click

from lmstore.cli import options, selection
from lmstore.cli.deletion import Deletion, run_deletions
from lmstore.extension.view import View

_EXAMPLES = 3


@options.store_command("rm")
@click.argument("ids", metavar="[ID]...", nargs=-1)
@options.prefix("Delete every id that starts with this.")
@selection.kind_option(selection.ALL)
@options.dry_run
@options.yes
def command(
    location: str, ids: tuple[str, ...], prefix: str, kind: str | None, **how: bool
) -> None:
    """Delete all that is stored under each ID, or under a prefix.

    A prefix is literal: "acme" takes "acme-corp" too. Deleted bytes stay in the file until they are
    reused or `lmstore compact` is run.

    \b
    Example:
      lmstore rm agent.lmstore run-7
      lmstore rm agent.lmstore --prefix acme: --kind entries --dry-run
    """
    if bool(ids) == bool(prefix):
        raise click.UsageError("give either ids or --prefix")
    with options.open_store(location, write=not how["dry_run"]) as store:
        sought = selection.views_of(store, kind)
        if ids:
            held: dict[View, list[str]] = {}
            for id in dict.fromkeys(ids):
                for view in selection.holding(store, id, sought):
                    held.setdefault(view, []).append(id)
            plan = [_by_ids(*each) for each in held.items()]
        else:
            plan = [_by_prefix(view, prefix) for view in sought if view.first_under(prefix)]
        run_deletions(plan, **how)


def _by_ids(view: View, ids: list[str]) -> Deletion:
    return Deletion(view.kind, view.noun, len(ids), lambda: view.delete_each(ids), ids[:_EXAMPLES])


def _by_prefix(view: View, prefix: str) -> Deletion:
    examples = list(islice(view.ids(prefix), _EXAMPLES))
    return Deletion(
        view.kind, view.noun, view.count(prefix), lambda: view.delete_prefix(prefix), examples
    )

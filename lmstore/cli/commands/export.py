"""`lmstore export`."""

import sys
from contextlib import nullcontext

import click

from lmstore.cli import options, selection
from lmstore.cli.output import note, print_json, progress
from lmstore.store.kinds import KINDS
from lmstore.store.store import Store
from lmstore.transfer.export import export, is_header
from lmstore.transfer.json_text import STANDARD_STREAM
from lmstore.transfer.message_lines import export_messages, is_message_line
from lmstore.transfer.replacing import replacing
from lmstore.util.wording import counted

# The kinds that an export by prefix leaves out. It selects bundles by their ids, not their keys.
_LEFT_OUT_BY_PREFIX = [
    k.name for k in KINDS.values() if not k.is_keyed_by_id and k.name != "bundles"
]


def _name_left_out(store: Store, prefix: str) -> None:
    for view in selection.views_of(store, None, _LEFT_OUT_BY_PREFIX if prefix else ()):
        if (id := view.first_under(prefix)) is not None:
            note(f"Left out: each {view.noun}, such as {id!r}. They go only without --prefix.")


@options.store_command("export")
@click.argument("file", type=options.path)
@options.prefix("Only the ids that start with this.")
@click.option(
    "--messages",
    is_flag=True,
    help="Write a flat line for each message instead, for DuckDB or pandas. It is no backup.",
)
def command(location: str, file: str, prefix: str, messages: bool, as_json: bool) -> None:
    """Write the store as JSON Lines, to FILE or to standard output (-).

    `lmstore import` restores the file whole. FILE appears only once it is complete, and
    replaces nothing but an earlier export.

    \b
    Example:
      lmstore export agent.lmstore agent.jsonl
      lmstore export agent.lmstore - --prefix run-7 | jq .
      lmstore export agent.lmstore messages.jsonl --messages
    """
    is_piped = file == STANDARD_STREAM
    if is_piped and as_json:
        raise click.UsageError("--json needs a FILE, since the export takes standard output")
    is_first_line = is_message_line if messages else is_header
    with (
        options.open_store(location) as store,
        nullcontext(sys.stdout.buffer) if is_piped else replacing(file, is_first_line) as output,
        # On a terminal, a progress bar would be drawn over the exported lines.
        nullcontext(lambda _: None) if is_piped else progress("Exporting", "bytes") as advance,
    ):
        if options.key_in():
            note("The store is encrypted, but an export is plain text.")
        if messages:
            views = selection.views_of(store, None, selection.WITH_MESSAGES)
            count = export_messages(views, output, prefix, advance)
        else:
            _name_left_out(store, prefix)
            count = export(store, output, prefix, advance)
    if as_json:
        print_json({"written": count})
    elif not is_piped:
        noun = "message" if messages else "record"
        note(f"Exported {counted(count, noun)} to {file}.")  # FILE may be /dev/stdout.

"""`lmstore export`."""

from __future__ import annotations

import sys
from contextlib import nullcontext

import click

from lmstore.cli.options import json_option, open_store, store_argument
from lmstore.cli.output import counted, note, print_json, progress
from lmstore.transfer.export import export, replacing
from lmstore.transfer.sources import STANDARD_STREAM

_TYPES = "checkpoint", "attachment", "state", "entry", "bundle"


@click.command("export")
@store_argument
@click.argument("file")
@click.option("--prefix", default="", metavar="P", help="Only the ids that start with P.")
@json_option
def command(location: str, file: str, prefix: str, as_json: bool) -> None:
    """Write the store as JSON Lines, to FILE or to standard output (-).

    `lmstore import` restores the file whole. FILE appears only once it is complete, and
    replaces nothing but an earlier export.

    \b
    Example:
      lmstore export agent.lmstore agent.jsonl
      lmstore export agent.lmstore - --prefix run-7 | jq .
    """
    is_piped = file == STANDARD_STREAM
    if is_piped and as_json:
        raise click.UsageError("--json needs a FILE, since the export takes standard output")
    with (
        open_store(location) as store,
        nullcontext(sys.stdout.buffer) if is_piped else replacing(file) as output,
        # A bar would be drawn over the lines.
        nullcontext(lambda _: None)
        if is_piped
        else progress("Exporting", in_bytes=True) as advance,
    ):
        counts = export(store, output, prefix, advance)
    if as_json:
        print_json({kind: counts[kind] for kind in _TYPES})
    elif not is_piped:
        parts = [counted(counts[kind], kind) for kind in _TYPES if counts[kind]]
        note(f"Exported {', '.join(parts) or 'nothing'} to {file}.")

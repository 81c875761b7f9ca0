"""`lmstore restore`."""

from dataclasses import asdict
from datetime import datetime

import click

from lmstore.cli import options
from lmstore.cli.output import print_result, progress
from lmstore.replication.restoring import restore_with_progress
from lmstore.util.wording import format_size


def _time(_context: click.Context, _option: click.Parameter, text: str | None) -> datetime | None:
    if text is None:
        return None
    try:
        return datetime.fromisoformat(text.replace("Z", "+00:00")).astimezone()
    except (ValueError, OverflowError):
        raise click.BadParameter(
            f"expected a time like 2026-03-01T14:30:00Z, not {text!r}"
        ) from None


@click.command("restore")
@click.argument("url")
@options.destination
@click.option(
    "--at",
    metavar="TIME",
    callback=_time,
    help="Leave out later commits. ISO 8601, and local time unless it has a zone.",
)
@options.json
def command(url: str, destination: str, at: datetime | None, as_json: bool) -> None:
    """Make a store from the replica at URL, in the new or empty directory DESTINATION.

    \b
    Example:
      lmstore restore s3://agents/prod agent.lmstore --at 2026-03-01T14:30:00Z
    """
    with progress("Restoring", "bytes") as advance:
        report = restore_with_progress(url, destination, at, options.key_in(), advance)
    as_of = report.as_of.astimezone().isoformat(" ", "seconds")
    size = format_size(report.file_bytes)
    print_result(asdict(report), [f"Restored {destination} as of {as_of} ({size})."], as_json)

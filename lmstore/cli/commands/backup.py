"""`lmstore backup`."""

from dataclasses import asdict

from lmstore.cli import options
from lmstore.cli.output import in_words, print_result, progress
from lmstore.engines import shown
from lmstore.util.wording import format_size


@options.store_command("backup")
@options.destination
def command(location: str, destination: str, as_json: bool) -> None:
    """Copy the store, as it is at one moment, to the new or empty directory DESTINATION.

    Agents may go on writing. The copy is a store too: to restore it, open it or move it in place.

    \b
    Example:
      lmstore backup agent.lmstore backups/monday.lmstore
    """
    with options.open_store(location) as store, progress("Backing up"):
        report = store.backup(destination)
    size = format_size(report.file_bytes)
    line = f"Saved {in_words(report.saved)} to {shown(destination)} ({size})."
    print_result(asdict(report), [line], as_json)

"""`lmstore compact`."""

from dataclasses import asdict

import lmstore
from lmstore.cli import options
from lmstore.cli.output import print_result, progress
from lmstore.util.wording import format_size


@options.store_command("compact")
def command(location: str, as_json: bool) -> None:
    """Rewrite the store without its free space, and without the bytes of what was deleted.

    Other processes may read and write meanwhile. The disk needs room for the new copy.

    \b
    Example:
      lmstore compact agent.lmstore
    """
    with progress("Compacting"):
        report = lmstore.compact(location, key=options.key_in())
    before, after = format_size(report.bytes_before), format_size(report.bytes_after)
    print_result(asdict(report), [f"Compacted from {before} to {after}."], as_json)

"""`lmstore salvage`."""

from dataclasses import asdict

import lmstore
from lmstore.cli import options
from lmstore.cli.output import in_words, print_result, problem_lines, progress
from lmstore.engines import shown
from lmstore.errors import CorruptError
from lmstore.util.wording import counted


@options.store_command("salvage")
@options.destination
def command(location: str, destination: str, as_json: bool) -> None:
    """Copy all that is readable to a new store at DESTINATION, and name what is lost.

    STORE is left as it is. The exit code is 4 if anything was lost.

    \b
    Example:
      lmstore salvage agent.lmstore rescued.lmstore
    """
    with progress("Salvaging"):
        report = lmstore.salvage(location, destination, key=options.key_in())
    lines = [f"Lost: {line}" for line in problem_lines(report.lost)]
    lines.append(f"Saved {in_words(report.saved)} to {shown(destination)}.")
    print_result({"ok": report.ok, **asdict(report)}, lines, as_json)
    if not report.ok:
        raise CorruptError(f"{counted(len(report.lost), 'damaged part')} could not be saved")

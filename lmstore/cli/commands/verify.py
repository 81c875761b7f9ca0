"""`lmstore verify`."""

from dataclasses import asdict

import lmstore
from lmstore.cli import options
from lmstore.cli.output import in_words, print_result, problem_lines, progress
from lmstore.errors import CorruptError
from lmstore.util.wording import counted


@options.store_command("verify")
def command(location: str, as_json: bool) -> None:
    """Check every record, and name each that is damaged. Nothing is changed.

    The exit code is 4 if there is any damage.

    \b
    Example:
      lmstore verify agent.lmstore
    """
    with progress("Verifying"):
        report = lmstore.verify(location, key=options.key_in())
    lines = [*problem_lines(report.problems)] or [f"No damage in {in_words(report.checked)}."]
    print_result({"ok": report.ok, **asdict(report)}, lines, as_json)
    if not report.ok:
        found = counted(len(report.problems), "problem")
        raise CorruptError(f"found {found}. `lmstore salvage` copies out the rest")

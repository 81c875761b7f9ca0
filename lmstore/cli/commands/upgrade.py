"""`lmstore upgrade`."""

import lmstore
from lmstore.cli import options
from lmstore.cli.output import print_result


@options.store_command("upgrade")
def command(location: str, as_json: bool) -> None:
    """Take the store to the newest format, which older versions of lmstore cannot open.

    Close it everywhere first. No data is rewritten, so it is quick at any size.

    \b
    Example:
      lmstore upgrade postgresql://agent@db/agents
    """
    lmstore.upgrade(location)
    print_result({"ok": True}, ["The store has the newest format."], as_json)

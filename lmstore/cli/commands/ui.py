"""`lmstore ui`."""

import tempfile
import threading
import webbrowser
from pathlib import Path

import click

from lmstore.cli import options
from lmstore.cli.output import note
from lmstore.extension.extras import needs_extra


@click.command("ui")
@click.argument("location", metavar="STORE", type=options.location)
@click.option(
    "--port",
    type=click.IntRange(0, 65_535),
    default=0,
    metavar="N",
    help="Listen on this port of 127.0.0.1.  [default: any that is free]",
)
@click.option("--no-browser", is_flag=True, help="Only print the link.")
def command(location: str, port: int, no_browser: bool) -> None:
    """Open a read-only viewer of the store in the browser, until stopped by Ctrl-C.

    It prints its link first. The link's token lets its holder read the whole store.

    \b
    Example:
      lmstore ui agent.lmstore
      lmstore ui agent.lmstore --port 8765 --no-browser
    """
    with needs_extra("ui"):
        from lmstore.viewer.server import Server
    with options.open_store(location) as store, tempfile.TemporaryDirectory() as private:
        server = Server(store, port, on_shutdown=store.close)  # Closing ends any long scan.
        print(server.link, flush=True)
        note("The viewer is read-only, and runs until Ctrl-C.")
        if not no_browser:
            _open_in_browser(server.link, Path(private, "lmstore.html"))
        server.run()


def _open_in_browser(link: str, redirect: Path) -> None:
    """The link goes in a file, because other users can read a process's arguments."""
    redirect.write_text(f'<!doctype html><meta http-equiv="refresh" content="0;url={link}">')
    # Opening some browsers waits for them to exit.
    threading.Thread(target=webbrowser.open, args=[redirect.as_uri()], daemon=True).start()

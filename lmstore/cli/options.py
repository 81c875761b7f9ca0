"""The arguments and options that commands share, and opening the store that they name."""

from __future__ import annotations

import click

import lmstore
from lmstore.engines import MEMORY
from lmstore.errors import InvalidArgumentError

store_argument = click.argument("location", metavar="STORE")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
yes_option = click.option("-y", "--yes", is_flag=True, help="Do not ask first.")
dry_run_option = click.option(
    "--dry-run", is_flag=True, help="Say what would happen, and change nothing."
)


def open_store(location: str, *, write: bool = False, create: bool = False) -> lmstore.Store:
    """Open an existing store read-only, unless told otherwise."""
    if location == MEMORY:
        raise InvalidArgumentError(f"a {MEMORY} store cannot be reached from another process")
    return lmstore.open(location, create=create, readonly=not (write or create))

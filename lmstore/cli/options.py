"""The arguments and options that commands share, and opening the store that they name."""

import os
import re
from collections.abc import Callable
from typing import Any

import click

import lmstore
from lmstore.engines import MEMORY
from lmstore.engines.encryption import checked_key
from lmstore.engines.paths import expand_home
from lmstore.errors import InvalidArgumentError

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

KEY, NEW_KEY = "LMSTORE_KEY", "LMSTORE_NEW_KEY"
_DAYS_IN = {"s": 1 / 86_400, "h": 1 / 24, "d": 1, "w": 7}


def count(value: object) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", text := str(value)):
        raise click.BadParameter(f"expected a whole number of at least 0, not {value!r}")
    return int(text)


def location(text: str) -> str:
    """Expand `~`, which a shell leaves as it is in quotes, in a variable and after `--option=`."""
    return expand_home(text)


def path(text: str) -> str:
    """Like `location`, for a file or folder that is no store."""
    return expand_home(text, os.path.lexists)


destination = click.argument("destination", type=location)
json = click.option("--json", "as_json", is_flag=True, help="Print JSON, one object to a line.")
yes = click.option("-y", "--yes", is_flag=True, help="Do not ask first.")
dry_run = click.option("--dry-run", is_flag=True, help="Say what would happen, and change nothing.")
namespace = click.option(
    "--namespace", metavar="NAME", help="A subgraph of a LangGraph thread, as `show` lists them."
)
full = click.option(
    "--full", is_flag=True, help="Print every field of a message, and cut nothing short."
)


def store_command(name: str) -> Callable[[Callable[..., None]], click.Command]:
    """Make a command whose first argument is STORE and whose last option is `--json`."""

    def decorate(function: Callable[..., None]) -> click.Command:
        store = click.argument("location", metavar="STORE", type=location)
        command: click.Command = json(click.command(name)(store(function)))
        return command

    return decorate


def limit(what: str, default: int = 50) -> Decorator:
    return click.option(
        "-n",
        "--limit",
        type=count,
        default=default,
        metavar="N",
        callback=lambda _context, _option, most: most or None,
        help=f"At most N {what}; 0 for all.  [default: {default}]",
    )


def prefix(help: str) -> Decorator:
    def check(_context: click.Context, _option: click.Parameter, text: str | None) -> str:
        if text == "":  # Probably an unset shell variable.
            raise click.UsageError("an empty --prefix would take everything, and is refused")
        return text or ""

    return click.option("--prefix", metavar="PREFIX", callback=check, help=help)


def days(_context: click.Context, _option: click.Parameter, age: str | None) -> float | None:
    if age is None:
        return None
    # No "m": a user who meant months would lose all but the last minutes.
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?)([shdw])", age)):
        raise click.BadParameter(f"expected a number and s, h, d or w, such as 30d, not {age!r}")
    return float(match[1]) * _DAYS_IN[match[2]]


def key_in(variable: str = KEY) -> bytes | None:
    """A key is never an argument, which other users could see. An empty variable is no key."""
    return checked_key(os.environ.get(variable) or None, variable)


def open_store(
    location: str, *, write: bool = False, create: bool = False, key_variable: str = KEY
) -> lmstore.Store:
    """Open an existing store read-only, unless told otherwise."""
    if location == MEMORY:
        raise InvalidArgumentError(f"a {MEMORY} store cannot be reached from another process")
    key = key_in(key_variable)
    return lmstore.open(location, create=create, readonly=not (write or create), key=key)

"""The `lmstore` command. Its flags, exit codes and JSON are public; these modules are not."""

import io
import os
import sys
from typing import NoReturn

import click

from lmstore.cli.exits import Exit, exit_code_of, message_of
from lmstore.cli.group import group
from lmstore.cli.output import note
from lmstore.errors import LMStoreError


def main() -> NoReturn:
    for name, mode in ("stdin", "r"), ("stdout", "w"), ("stderr", "w"):
        if getattr(sys, name) is None:  # It was closed, as some daemons leave it.
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        code = _run(sys.argv[1:])
    except BrokenPipeError:
        code = Exit.CLOSED_PIPE
    except KeyboardInterrupt:
        code = Exit.INTERRUPTED
        if sys.stderr.isatty():
            note("")  # Ends the line of the ^C.
    try:
        sys.stdout.flush()
    except OSError:
        # Python would flush again as it exits, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.exit(code)


def _run(arguments: list[str]) -> int:
    """Click's own `main` is not used: it gives a closed pipe and Ctrl-C the code of a failure."""
    try:
        try:
            with group.make_context("lmstore", list(arguments)) as context:
                group.invoke(context)
        finally:
            sys.stdout.flush()
    except click.exceptions.Exit as end:
        return end.exit_code
    except BrokenPipeError:
        raise
    except (click.ClickException, LMStoreError, OSError, ImportError) as error:
        note(f"Error: {message_of(error, arguments)}")
        if isinstance(error, click.UsageError) and error.ctx:
            note(f"Try '{error.ctx.command_path} --help'.")
        return exit_code_of(error)
    return Exit.OK

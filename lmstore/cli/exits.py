"""How a command ends: the exit code and the message that each error leads to."""

from __future__ import annotations

import re
from collections.abc import Iterable
from enum import IntEnum

import click

from lmstore.errors import AlreadyExistsError, ConflictError, CorruptError, NotFoundError


class Exit(IntEnum):
    OK = 0
    FAILED = 1
    BAD_INPUT = 2
    NOT_FOUND = 3
    DAMAGED = 4
    CONFLICT = 5
    DECLINED = 6
    INTERRUPTED = 130
    CLOSED_PIPE = 141


class Failure(click.ClickException):
    """Ends the command with a message and a code, where no error of the library fits."""

    def __init__(self, message: str, code: Exit = Exit.FAILED) -> None:
        super().__init__(message)
        self.code = code


_CODES: tuple[tuple[tuple[type[Exception], ...], Exit], ...] = (
    ((NotFoundError, FileNotFoundError), Exit.NOT_FOUND),
    ((CorruptError,), Exit.DAMAGED),
    ((AlreadyExistsError, ConflictError, FileExistsError), Exit.CONFLICT),
    (
        (click.UsageError, ValueError, TypeError, IsADirectoryError, NotADirectoryError),
        Exit.BAD_INPUT,
    ),
)
# Loose on purpose: it is a malformed URL that gets quoted in an error.
_PASSWORDS = (re.compile(r":/+[^:/@]*(:)(.+)(@)", re.S), re.compile(r"(?i)(password=)([^&]+)()"))


def exit_code_of(error: Exception) -> Exit:
    if isinstance(error, Failure):
        return error.code
    return next((code for kinds, code in _CODES if isinstance(error, kinds)), Exit.FAILED)


def message_of(error: Exception, arguments: Iterable[str]) -> str:
    """Return what went wrong, without any password that is in the command's arguments."""
    text = str(error)
    if isinstance(error, click.ClickException):
        text = error.format_message()
    elif isinstance(error, OSError) and error.strerror:
        text = error.strerror if error.filename is None else f"{error.filename!r}: {error.strerror}"
    for argument in arguments:
        for pattern in _PASSWORDS:
            for before, password, after in pattern.findall(argument):
                for form in (password, repr(password)[1:-1]):
                    text = text.replace(before + form + after, f"{before}***{after}")
    return text

"""Exit codes, and the errors that lead to each."""

from __future__ import annotations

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


def exit_code_of(error: Exception) -> Exit:
    if isinstance(error, Failure):
        return error.code
    return next((code for kinds, code in _CODES if isinstance(error, kinds)), Exit.FAILED)

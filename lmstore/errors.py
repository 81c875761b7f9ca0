"""Every error that lmstore raises. Each is also the builtin that fits."""

from __future__ import annotations


class LMStoreError(Exception):
    """The base of all of lmstore's errors."""


class InvalidArgumentError(LMStoreError, ValueError):
    """An argument other than an id or a value is out of range or of the wrong kind."""


class InvalidIdError(LMStoreError, ValueError):
    """An id or prefix is not text of an allowed length."""


class UnsupportedValueError(LMStoreError, TypeError):
    """A value would not come back equal and of the same type, or contains itself."""


class TooLargeError(LMStoreError, ValueError):
    """A value is past the limit on size or nesting."""


class NotFoundError(LMStoreError, LookupError):
    """A store, or something that a call depends on, does not exist."""


class AlreadyExistsError(LMStoreError, ValueError):
    """The call would have replaced something."""


class ConflictError(LMStoreError, RuntimeError):
    """`expect=` did not match, or another user of the store is in the way. Nothing was changed."""


class CorruptError(LMStoreError, OSError):
    """Stored bytes are damaged. `id` names the session or entry, where one is known."""

    def __init__(self, message: str, id: str | None = None) -> None:
        super().__init__(message)
        self.id = id

    def __str__(self) -> str:
        message = super().__str__()
        return message if self.id is None else f"{self.id!r} is damaged: {message}"


class StoreFullError(LMStoreError, OSError):
    """The disk is full, or the store has reached `max_size`."""


class ReadOnlyError(LMStoreError, PermissionError):
    """The store was opened with `readonly=True`, or its files or server refuse writes."""


class WrongKeyError(LMStoreError, PermissionError):
    """The key is wrong or missing, or was given for a store that is not encrypted."""


class ClosedError(LMStoreError, ValueError):
    """The store is closed, or a batch was used outside its one `with` block."""


class IncompatibleFormatError(LMStoreError, ValueError):
    """The location is a file, another program's store, or in a format newer than this version."""


class NotConfiguredError(LMStoreError, RuntimeError):
    """A write was sent to `NullEntries`."""


class EngineError(LMStoreError, OSError):
    """The storage engine or the operating system failed."""


def format_1_error(feature: str) -> ConflictError:
    return ConflictError(f"{feature} need format 2: close the store everywhere, and upgrade it")


def reentry_error() -> EngineError:
    return EngineError(
        "a signal handler or __del__ used the store in the middle of another call on the same "
        "thread, and would wait for it forever: set a flag there, and use the store afterwards"
    )

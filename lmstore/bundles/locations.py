"""A backend's location, and its name and errors with passwords removed."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import unquote

from lmstore.engines import MEMORY, is_url, shown
from lmstore.engines.paths import expand_home
from lmstore.errors import InvalidArgumentError
from lmstore.redaction import redact

# A scheme has two or more characters, because one letter is a Windows drive.
SCHEME = re.compile(r"[a-z][a-z0-9+.-]+")
STORE_SCHEME, JSON_SCHEME = "lmstore", "json"

_PORT_AND_PATH = re.compile(r"\d+/")
# In each pattern, group 1 is the text to keep and group 2 is the password.
_PASSWORDS = (
    re.compile(r"(://[^:/?@]*):([^?]*|.*)(?=@)", re.DOTALL),
    re.compile(
        r"()[?&; ][\w-]*(?:password|passwd|pwd|secret|token|api_?key|sig|signature)=([^&; ]*)",
        re.IGNORECASE,
    ),
)
_LONGEST_MESSAGE = 500


@dataclass(frozen=True)
class BackendLocation:
    """`text` is what the scheme's factory is given. A built-in scheme's directory is absolute."""

    scheme: str
    text: str = field(repr=False)

    @classmethod
    def parse(cls, location: str | os.PathLike[str]) -> BackendLocation:
        if not isinstance(location, str | os.PathLike):
            raise InvalidArgumentError(
                f"a backend's location must be a str or path, not {type(location).__name__}; "
                "register_backend gives a backend of your own a scheme"
            )
        text = os.fsdecode(location)
        scheme, colon, rest = text.partition(":")
        if not (isinstance(location, str) and colon and SCHEME.fullmatch(scheme := scheme.lower())):
            scheme, rest = STORE_SCHEME, text
        if scheme not in (STORE_SCHEME, JSON_SCHEME):
            return cls(scheme, text)
        if scheme == STORE_SCHEME and rest == MEMORY:
            return cls(scheme, rest)
        # Refuse a mistyped server URL, whose password would become part of a directory's name.
        is_url_like = is_url(text) or shown(rest) != rest
        if not rest or "\0" in rest or is_url_like:
            raise InvalidArgumentError(
                f"a location of the scheme {scheme} must name a directory, as {scheme}:path does; "
                "a server is named by a str that starts with postgresql://"
            )
        if scheme == STORE_SCHEME:
            return cls(scheme, os.path.realpath(expand_home(rest)))
        return cls(scheme, f"{scheme}:{os.path.realpath(expand_home(rest, os.path.isdir))}")

    @property
    def identity(self) -> str:
        """The location without passwords, so that a mirror keeps its cursor if one changes."""
        text = self.text
        for password in self._password_forms():
            text = password.sub(
                lambda m: m[0] if m[1] and _PORT_AND_PATH.match(m[2]) else m[1], text
            )
        return text

    def _password_forms(self) -> tuple[re.Pattern[str], ...]:
        return () if self.scheme in (STORE_SCHEME, JSON_SCHEME) else _PASSWORDS

    @property
    def name(self) -> str:
        return redact(shown(self.identity)) if self._password_forms() else self.text

    def explain(self, error: BaseException) -> str:
        """Describe an error of its backend in one line that is safe to store and to log."""
        message = type(error).__name__
        with suppress(BaseException):  # A backend's own `__str__` may raise.
            message += f": {error}"
        passwords = [m[2] for form in self._password_forms() for m in form.finditer(self.text)]
        for password in filter(None, passwords):
            message = message.replace(password, "REDACTED").replace(unquote(password), "REDACTED")
        return " ".join(redact(message).split())[:_LONGEST_MESSAGE]

"""Keeps the passwords in the command's arguments out of what it prints."""

from __future__ import annotations

import re
from collections.abc import Iterable

# Loose on purpose: it is a malformed URL that gets quoted in an error.
_PASSWORDS = (re.compile(r":/+[^:/@]*(:)(.+)(@)", re.S), re.compile(r"(?i)(password=)([^&]+)()"))


def hide_passwords(text: str, arguments: Iterable[str]) -> str:
    for argument in arguments:
        for pattern in _PASSWORDS:
            for before, password, after in pattern.findall(argument):
                for form in (password, repr(password)[1:-1]):
                    text = text.replace(before + form + after, f"{before}***{after}")
    return text

"""Replaces secrets in text, transcripts and nested values. See docs/redaction.md."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeVar, cast

if TYPE_CHECKING:
    import re
    from collections.abc import Iterable

__all__ = ["redact"]

_T = TypeVar("_T")


def redact(
    text_or_value: _T,
    *,
    patterns: Iterable[str | re.Pattern[str]] = (),
    exempt_fields: Iterable[str] = (),
) -> _T:
    """Return a copy, of the same types, in which each secret has become `REDACTED`.

    It takes a string, the bytes of a transcript, or a nested value. In text and bytes everything
    else stays as it was, and valid JSON stays valid. An object that cannot be searched raises
    `UnsupportedValueError`.

    `patterns` are regular expressions for more secrets: the match is replaced, or only its group
    named `secret`. `exempt_fields` names the keys and JSON fields whose values are left alone.

        clean = lmstore.redact(messages, patterns=["ACME-[0-9]{6}"])
    """
    # Imported here because these modules compile many regular expressions when they load.
    from lmstore.redaction._options import parse_options
    from lmstore.redaction._values import Copier

    return cast("_T", Copier(parse_options(patterns, exempt_fields)).copy(text_or_value, None))

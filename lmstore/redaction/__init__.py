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
    """Return a copy, of the same types, in which each secret has become ``REDACTED``.

    In text and bytes everything else stays as it was, and valid JSON stays valid.

    >>> redact({"user": "ada", "note": "export DB_PASSWORD=" + "tr0ub4dor"})
    {'user': 'ada', 'note': 'export DB_PASSWORD=REDACTED'}

    Args:
        text_or_value: A string, the bytes of a transcript, or a nested value.
        patterns: More secrets, as regular expressions. The whole match is replaced, or the
            group named ``secret`` if there is one.
        exempt_fields: Names of keys and JSON fields whose values are left as they are.

    Raises:
        InvalidArgumentError: A pattern or a field name cannot be used.
        UnsupportedValueError: The value holds an object that cannot be searched.
        TooLargeError: The value nests too deep, or contains itself.
    """
    # The rules are compiled when their modules load, so that waits for the first call.
    from lmstore.redaction._options import parse_options
    from lmstore.redaction._values import redact_value

    return cast("_T", redact_value(text_or_value, parse_options(patterns, exempt_fields)))

"""Finds the secrets that stand alone: vendors' tokens and long random strings."""

import re
import string
from collections.abc import Iterator

from lmstore.redaction._escapes import backslashes_before, own_backslashes
from lmstore.redaction._randomness import looks_random
from lmstore.redaction._spans import Span
from lmstore.redaction._vendors import SHORTEST_TOKEN, TOKEN

_SHORTEST_RANDOM = 32
# In a longer blob, the prefix of a vendor may turn up by chance.
_SHORTEST_BLOB = 200
_WRAPPED_WIDTHS = (64, 76)

# Runs are found in a copy where all their characters are `x`: `re` is many times faster at
# finding a literal than a character class.
_RUN_CHARACTERS = (string.ascii_letters + string.digits + "_-+/.").encode()
_TO_MASK = bytes(ord("x" if byte in _RUN_CHARACTERS else " ") for byte in range(256))
_MASKED_RUN = re.compile(b"x" * SHORTEST_TOKEN + b"x*")
_CANDIDATE = re.compile(rf"(?<![\w+/-])[\w+/-]{{{_SHORTEST_RANDOM},}}", re.ASCII)
_PADDING = re.compile(r"={1,2}(?![\w=])|")
_LINE_BREAK = re.compile(r"(?:\r?\n|(?:\\+r)?\\+n) *")

_HARMLESS_START = re.compile(
    r"""
    (?:msg|(?:srv|mcp)?toolu|tooluse|call|req|resp|rs|fc|ws|ctc|chatcmpl|cmpl|gen|run|step|thread
        |asst|file|batch|msgbatch|conv|container|cntr|item|event|evt|ses|prt)[_-]  # ids
    | sha(?:1|256|384|512)-                                      # subresource integrity
    | iVBORw0KGgo | /9j/ | R0lGOD | UklGR | JVBERi0 | PHN2Zy     # PNG JPEG GIF WebP PDF SVG
    | AAAA(?:B3NzaC1|C3NzaC1|E2VjZHNh)                           # public SSH keys
    | pk_(?:live|test)_                                          # publishable keys
    """,
    re.VERBOSE,
)
_LABEL_REACH = 64
_ASSIGNED = r"""\\*["']?[ ]?[:=][ ]?\[?[bu]?\\*["']?"""
_HARMLESS_LABEL = re.compile(
    rf"""(?:
        (?:(?<![a-z])ids?|(?-i:Ids?|IDs?)|uuid|signature|encrypted_?(?:content|index|reasoning)
            |hash|sha\d*|md5|h1|digest|checksum|integrity|etag|fingerprint|cursor|nonce
            |public_?key|(?:page|next|continuation)_?token){_ASSIGNED}
        | ;base64,
        | BEGIN[ ](?:CERTIFICATE|[A-Z ]*PUBLIC[ ]KEY)-----(?:\s|\\+[rn])*
    )\Z""",
    re.VERBOSE | re.IGNORECASE,
)
# Anthropic's redacted thinking, and most APIs' inline media.
_BLOB_LABEL = re.compile(rf"(?:data|base64|b64_json|blob|bytes|image|audio){_ASSIGNED}\Z", re.I)
_PATH_WORD = re.compile(r"[A-Z]?[a-z_-]{3,}\d?")
_FILE_EXTENSION = re.compile(r"\.[a-z][a-z0-9]{1,4}(?![\w-])")


def find_tokens(text: str, ascii_text: bytes) -> Iterator[Span]:
    wrapped_end = -1  # The end of the last full line of a harmless blob.
    for run in _MASKED_RUN.finditer(ascii_text.translate(_TO_MASK)):
        start, end = run.span()
        strangers = []
        if end - start >= _SHORTEST_RANDOM:
            for candidate in _CANDIDATE.finditer(text, start, end):
                first, last = _past_escape(text, candidate.start()), candidate.end()
                wraps = wrapped_end >= 0 and _LINE_BREAK.fullmatch(text, wrapped_end, first)
                wrapped_end = -1
                is_blob = last - first >= _SHORTEST_BLOB or last - first in _WRAPPED_WIDTHS
                if not (is_blob or looks_random(text[first:last])):
                    continue
                if wraps or _is_harmless(text, first, last):
                    if last - first in _WRAPPED_WIDTHS:
                        wrapped_end = last
                    elif is_blob and last == end and _holds_no_token(text, first, end):
                        end = first
                elif not is_blob or looks_random(text[first:last]):
                    strangers.append((first, last))
        if strangers or TOKEN.search(text, start, end):
            yield from _secrets_of_run(text, start, end, strangers)


def _secrets_of_run(text: str, start: int, end: int, strangers: list[Span]) -> Iterator[Span]:
    """Yield a run's tokens, and what they leave of its random strings if that is still long."""
    tokens = []
    while found := TOKEN.search(text, start, end):
        first, start = found.span(1)
        if start == end and (whole := TOKEN.match(text, found.start())):  # It may go past a `=`.
            start = whole.end()
        if text[first] in "nrtbf":  # It may be the letter of an escape, which must not be split.
            first -= own_backslashes(backslashes_before(text, first))
        tokens.append((first, start))
    yield from tokens
    remaining = iter(tokens)
    token = next(remaining, None)
    for first, last in strangers:
        while token and token[1] <= first:
            token = next(remaining, None)
        if token and token[0] - first < _SHORTEST_RANDOM and last - token[1] < _SHORTEST_RANDOM:
            continue
        padding = _PADDING.match(text, last)
        yield first, padding.end() if padding else last


def _holds_no_token(text: str, start: int, end: int) -> bool:
    """Judge a harmless blob by its start alone."""
    return not TOKEN.match(text, start, end) and not _is_path(text[start:end])


def _past_escape(text: str, start: int) -> int:
    if start and text[start - 1] == "\\" and text[start] in "nrtbf":
        return start + 1
    return start


def _is_harmless(text: str, start: int, end: int) -> bool:
    reach = max(start - _LABEL_REACH, 0)
    return bool(
        _HARMLESS_START.match(text, start)
        or _FILE_EXTENSION.match(text, end)
        or _HARMLESS_LABEL.search(text, reach, start)
        or (end - start > 2 * _SHORTEST_RANDOM and _BLOB_LABEL.search(text, reach, start))
        or _is_path(text[start:end])
    )


def _is_path(candidate: str) -> bool:
    parts = candidate[:_SHORTEST_BLOB].strip("/").split("/")
    words = sum(_PATH_WORD.fullmatch(part) is not None for part in parts)
    return len(parts) > 1 and words * 3 >= len(parts) and "+" not in candidate

"""The `patterns` and `exempt_fields` arguments: their checks, and the spans that they select."""

import itertools
import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from lmstore.errors import InvalidArgumentError
from lmstore.redaction._escapes import string_end
from lmstore.redaction._spans import MARKER, Rewrite, Span

_STRUCTURE = re.compile(r'(?<!\\)(\\*)"|[\[\]{}\n]')
_MAX_DEPTH = 8
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_STRING = re.compile(r'"([^"\\\n]*(?:\\.[^"\\\n]*)*)"?')
_ESCAPE = re.compile(
    r'\\(?:["\\/bfnrt]|u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|u[0-9a-fA-F]{4})'
)


class Options(NamedTuple):
    patterns: tuple[re.Pattern[str], ...]
    exempt_fields: frozenset[str]


def parse_options(patterns: object, exempt_fields: object) -> Options:
    """Compile and check the options. Errors never quote a pattern, which may contain a secret."""
    compiled = tuple(_compile(*item) for item in enumerate(_listed("patterns", patterns)))
    names = set()
    for index, name in enumerate(_listed("exempt_fields", exempt_fields)):
        if not isinstance(name, str):
            found = type(name).__name__
            raise InvalidArgumentError(f"exempt_fields[{index}] must be a str, found {found}")
        names.add(name)
    return Options(compiled, frozenset(names))


def _listed(argument: str, items: object) -> Iterable[object]:
    if isinstance(items, str | bytes) or not isinstance(items, Iterable):
        raise InvalidArgumentError(f"{argument} must be a list, found {type(items).__name__}")
    return items


def _compile(index: int, pattern: object) -> re.Pattern[str]:
    if isinstance(pattern, re.Pattern) and isinstance(pattern.pattern, str):
        return pattern
    if not isinstance(pattern, str):
        raise InvalidArgumentError(
            f"patterns[{index}] must be a str or a pattern compiled from a str, "
            f"found {type(pattern).__name__}"
        )
    try:
        return re.compile(pattern)
    except re.error as error:
        where = "" if error.pos is None else f" at position {error.pos}"
    except (OverflowError, RecursionError):
        where = ": it is too large"
    # Raised outside `except`, so that `re.error`, which holds the pattern, is not chained to it.
    raise InvalidArgumentError(f"patterns[{index}] is not a valid regular expression{where}")


def find_exempt_values(text: str, fields: Collection[str]) -> Iterator[Span]:
    """Yield the span of each exempt value that ends on the line of its name.

    Without that limit, a truncated value would exempt the secrets on the lines after it.
    """
    names = "|".join(re.escape(json.dumps(name, ensure_ascii=False)[1:-1]) for name in fields)
    field = re.compile(rf'(?<!\\)(\\*)"(?:{names})\1"[ \t]*:[ \t]*(?=\1"|[\[{{])')
    position = 0
    while found := field.search(text, position):
        position, whole = _value_end(text, found.end(), len(found[1]))
        if whole:
            yield found.end(), position


def _value_end(text: str, position: int, quote_escapes: int) -> tuple[int, bool]:
    open_brackets = 0
    while mark := _STRUCTURE.search(text, position):
        position = mark.end()
        if mark[1] is not None and len(mark[1]) == quote_escapes:
            end, closed = string_end(text, position, quote_escapes)
            if not closed:
                return end, False
            position = end + quote_escapes + 1
        elif mark[0] in "[]{}":
            open_brackets += 1 if mark[0] in "[{" else -1
        else:
            return position, False
        if not open_brackets:
            return position, True
    return len(text), False


def find_matches(text: str, patterns: Sequence[re.Pattern[str]], depth: int = 0) -> Iterator[Span]:
    """A caller's pattern does not allow for JSON's escapes, so it runs on each decoded string."""
    offset = 0
    for is_json, section in _sections(text):
        spans = [] if is_json else list(_plain_matches(section, patterns))
        for string in _STRING.finditer(section) if depth < _MAX_DEPTH else ():
            if is_json or "\\" in string[1]:
                spans += _string_matches(string, patterns, depth)
        yield from ((offset + start, offset + end) for start, end in spans)
        offset += len(section)


def _sections(text: str) -> Iterator[tuple[bool, str]]:
    """Split the text into sections, each paired with whether it is JSON."""
    if '"' not in text and "[" not in text:
        yield False, text
    elif _is_json(text):
        yield True, text
    else:
        for is_json, lines in itertools.groupby(_LINE.findall(text), _is_json):
            yield is_json, "".join(lines)


def _is_json(text: str) -> bool:
    text = text.lstrip("\ufeff \t\r\n")
    if not text.startswith(("{", "[", '"')):
        return False
    try:
        json.loads(text, parse_int=str)
    except (ValueError, RecursionError):
        return False
    return True


def _string_matches(
    string: re.Match[str], patterns: Sequence[re.Pattern[str]], depth: int
) -> Iterator[Span]:
    escapes = _ESCAPE.finditer(string[1])
    decoded = Rewrite(string[1], ((*e.span(), json.loads(f'"{e[0]}"')) for e in escapes))
    for span in find_matches(decoded.text, patterns, depth + 1):
        start, end = decoded.original_span(span)
        yield string.start(1) + start, string.start(1) + end


def _plain_matches(text: str, patterns: Sequence[re.Pattern[str]]) -> Iterator[Span]:
    for pattern in patterns:
        group = "secret" if "secret" in pattern.groupindex else 0
        for match in pattern.finditer(text):
            start, end = match.span(group)
            if start < end and not _splits_marker(text, start) and not _splits_marker(text, end):
                yield start, end


def _splits_marker(text: str, position: int) -> bool:
    reach = len(MARKER) - 1
    return MARKER in text[max(position - reach, 0) : position + reach]

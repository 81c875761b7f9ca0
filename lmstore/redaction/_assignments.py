"""Finds secrets assigned to a name such as `password`, in code, configuration and JSON."""

import re
import string
from collections.abc import Iterator

from lmstore.redaction._escapes import backslashes_before, may_end_a_string, string_end
from lmstore.redaction._literals import Assignment, NameKind, is_secret
from lmstore.redaction._lookalikes import is_lookalike
from lmstore.redaction._spans import Span

_SUFFIX = r"(?:_?\d{1,2}|_(?:base|value|prod|production|staging|dev|test|hex|b64))?"
_QUOTE = r"""\\*["']"""
_BLANK = r"(?:[ \t]|\\+t){0,40}"
_SEPARATOR = (
    rf"(?P<separator>"
    rf'\\*", ?\\*"value\\*": ?(?=\\*")'  # {"name": "DB_PASSWORD", "value": ...}
    rf"|{_QUOTE}(?:, ?| value=)(?={_QUOTE})"  # getenv("DB_PASSWORD", ...), key="Password" value=...
    rf"|(?:\r?\n|\\+n) {{1,40}}value: "  # The same pair in YAML.
    rf"|(?:{_QUOTE}\]?|\*\*|`)?{_BLANK}"
    rf"(?:: ?&?(?:str|string) ?=|===?|=>|[:?]=|=|:(?!:)\*?\*?){_BLANK}"
    rf"| is:? |>| (?=[^\s-]))"
)
# In a long chain such as `a=b=c=d=e=1`, what follows a name is another name and not its value.
_NOT_A_CHAIN = r"(?!(?:[a-z_]{1,20}=){4})"
# One pattern per keyword, because `re` searches quickly only for a pattern with a literal prefix.
_KEYWORDS = [
    re.compile(f"(?P<word>{word}){_SUFFIX}{_SEPARATOR}{_NOT_A_CHAIN}".encode())
    for word in ("pass(?:word|wd|phrase|code)?", "pwd", "secret", "token", "key", "credentials?")
]
_NAME_LOOKBACK = 48
_NAME_CHARACTERS = string.ascii_letters + string.digits + "_-."
_SECRET_KEY = re.compile(
    r"(?:api|access|secret|private|signing|encryption|master|auth|license|account|shared|app"
    r"|application|subscription|client|admin|service|role|hmac|jwt)[_.-]?$"
)
_BEFORE_KEY_IN_PROSE = ("api ", "access ", "secret ")
_POSITION_TOKEN = re.compile(r"(?:page|next|continuation|pagination|sync|cursor|resume)[_-]?$")

_BEFORE_A_SPACED_NAME = re.compile(r"(?:ENV|login [\w.@-]+) \Z")  # A Dockerfile, or .netrc.
_OPENING = re.compile(r"""(?:[bru]|br|rb)?(\\{0,15})(?:(")(?:\1"\1"(?=\w))?|(['`]))""")
_SINGLE_QUOTED_STOP = re.compile(r"""['`"\r\n]|(?<!\\)\\n""")
_IN_BARE_VALUE = (
    r"""(?:[^\s"'`\\;&<，。]|\\+[^\s"'\\nrt]|\\*["'](?=\w)|<(?!/)"""
    r"|[;&](?![A-Za-z][\w .-]{0,30}=|[\s&]|\\+[nr]))"
)
# Only the first 100 characters of an unquoted value are classified. Without that limit,
# `password=password=...` would take quadratic time.
_BARE_VALUE_START = re.compile(rf"{_IN_BARE_VALUE}{{1,100}}")
_BARE_VALUE_REST = re.compile(rf"{_IN_BARE_VALUE}+")
# ODBC puts braces around a password that contains a semicolon.
_BRACED = re.compile(r"""\{([^\s"\\{};]{0,100};[^\s"\\{}]{0,100})\}""")
_CLOSING_PUNCTUATION = ".,;:)]}"


def find_assigned_secrets(text: str, lowered: bytes) -> Iterator[Span]:
    for keyword in _KEYWORDS:
        position = 0
        while match := keyword.search(lowered, position):
            span = _assigned_secret(text, match)
            position = span[1] if span else match.end("word")
            if span:
                yield span


def _assigned_secret(text: str, match: re.Match[bytes]) -> Span | None:
    """Parse the assignment around a matched keyword. Return its value's span if it is a secret."""
    word_start, name_end = match.start(), match.start("separator")
    separator = text[name_end : match.end()]
    before = text[max(word_start - _NAME_LOOKBACK, 0) : word_start]
    lead = before.rstrip(_NAME_CHARACTERS)
    if lead.endswith("\\") and before[len(lead) :].startswith(("n", "r", "t")):
        lead = before[: len(lead) + 1]
    qualifier = before[len(lead) :]
    if lead.endswith("--- ") and text.startswith("PASS: ", word_start) and not qualifier:
        return None  # Go's test runner. Checked early, since a log has thousands of these lines.
    if separator == " " and not qualifier.startswith("--"):
        if not _BEFORE_A_SPACED_NAME.search(lead):
            return None
        separator = "="
    elif separator.endswith("value: "):
        if not lead.endswith("name: "):
            return None
        separator = ": "
    elif separator.rstrip().endswith(",") and not _is_variable_in_a_call(lead, text, match):
        return None
    kind = _name_kind(qualifier, text[word_start : match.end("word")])
    if kind is None and before.lower().endswith(_BEFORE_KEY_IN_PROSE):
        kind = NameKind.AMBIGUOUS
    if kind is None:
        return None

    if opening := _OPENING.match(text, match.end()):
        start = opening.end()
        end, closed = _quoted_end(text, opening)
    elif '"' in separator and ":" in separator:
        return None  # Replacing a JSON number or constant with the marker would break the JSON.
    elif braced := _BRACED.match(text, match.end()):
        return braced.span(1) if kind is NameKind.PASSWORD and separator == "=" else None
    elif bare := _BARE_VALUE_START.match(text, match.end()):
        start, end, closed = bare.start(), bare.end(), False
    else:
        return None
    value = text[start:end] if opening else text[start:end].rstrip(_CLOSING_PUNCTUATION)
    assignment = Assignment(
        lead=lead,
        name=qualifier + text[word_start:name_end],
        separator=separator,
        value=value,
        trail=text[start + len(value) : start + len(value) + 8],
        quoted=opening is not None,
        closed=closed,
    )
    if not is_secret(assignment, kind) or is_lookalike(assignment):
        return None
    if not opening and (rest := _BARE_VALUE_REST.match(text, end)):
        value = text[start : rest.end()].rstrip(_CLOSING_PUNCTUATION)
    return start, start + len(value)


def _is_variable_in_a_call(lead: str, text: str, match: re.Match[bytes]) -> bool:
    is_first_argument = lead.rstrip("\\\"'").endswith("(")
    return is_first_argument and text[match.start() : match.end("word")].isupper()


def _name_kind(qualifier: str, word: str) -> NameKind | None:
    """Classify the name `qualifier + word`. Return None if it does not suggest a secret."""
    lowered_word, lowered_qualifier = word.lower(), qualifier.lower()
    if lowered_word == "key":
        if _SECRET_KEY.search(lowered_qualifier):
            return NameKind.KEY
        is_variable = word == "KEY" and qualifier.endswith("_")
        return NameKind.AMBIGUOUS if is_variable and "pub" not in lowered_qualifier else None
    if lowered_word == "token":
        return None if _POSITION_TOKEN.search(lowered_qualifier) else NameKind.AMBIGUOUS
    if lowered_word == "secret":
        return NameKind.KEY
    if lowered_word == "pass":  # `DB_PASS` is a password, `db_pass` may be, `bypass` is not.
        if word == "PASS" and qualifier.endswith("_"):
            return NameKind.PASSWORD
        return None if qualifier[-1:].isalpha() and word != "Pass" else NameKind.AMBIGUOUS
    return NameKind.AMBIGUOUS if lowered_word.startswith("credential") else NameKind.PASSWORD


def _quoted_end(text: str, opening: re.Match[str]) -> tuple[int, bool]:
    """Return the end of a quoted value, and whether its closing quote was found."""
    start, quote_escapes = opening.end(), len(opening[1])
    if opening[2]:
        # In {"prompt": "Password:", "n": 1} the quote after `Password:` closes a string.
        if may_end_a_string(text, start):
            return start, False
        return string_end(text, start, quote_escapes)
    for stop in _SINGLE_QUOTED_STOP.finditer(text, start):
        run = backslashes_before(text, stop.start())
        if stop[0] == opening[3]:
            if run <= quote_escapes or not text[stop.end() : stop.end() + 1].isalnum():
                return stop.start() - run, True
        elif stop[0] not in "'`" and (stop[0] != '"' or may_end_a_string(text, stop.end())):
            return stop.start() - run, False
    return len(text), False

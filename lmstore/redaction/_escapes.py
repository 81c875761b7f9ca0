r"""JSON's escapes, at any depth of JSON inside JSON strings.

The rules search a transcript without parsing it, so a broken line is searched like any other.
That works because backslashes tell the depth: a quote has 0, 1, 3, 7... before it, and a line
break 1, 2, 4... Once `normalized` has removed the optional escapes, only \", \\ and control
characters such as \n are left for a rule to expect.

A rule keeps JSON valid by never splitting an escape, and never covering a quote that may end
the string it started in.
"""

import re
from collections.abc import Iterator

from lmstore.redaction._spans import Rewrite

# What valid JSON can hold between the end of one string and the start of the next.
_SPACE = r"[ \t\r]|\\+[nrt]"
_BETWEEN_STRINGS = rf"[,:}}\]](?:[,:{{}}\[\]0-9.eE+-]|true|false|null|NaN|Infinity|{_SPACE})*"
_AFTER_A_STRING = re.compile(rf'(?:{_SPACE})*(?:{_BETWEEN_STRINGS})?(?:\\*"|$)', re.MULTILINE)

# A writer may escape the backslash of an escape as \u005c, which takes a round for each depth.
_MAX_ROUNDS = 4
_NOT_ASCII = r"(?!00[0-7])[0-9a-fA-F]{4}"
_OPTIONAL_ESCAPE = re.compile(
    rf"\\[/u](?:(?<=/)|(00[0-7][0-9a-fA-F])|({_NOT_ASCII}(?:\\+u{_NOT_ASCII}){{0,255}}))"
)
_CONTROL_LETTERS = {"\n": "n", "\r": "r", "\t": "t"}
_QUOTE_OR_BREAK = re.compile(r'(?<!\\)(\\*)"|(?<!\\)(\\+)[nr]|[\r\n]')


def normalized(text: str) -> list[Rewrite]:
    r"""Return the successive rewrites that remove \uXXXX and \/ from the text, if it has any."""
    rewrites: list[Rewrite] = []
    for _ in range(_MAX_ROUNDS):
        rewrite = Rewrite(text, _plainer_spellings(text))
        if not rewrite.starts:
            break
        rewrites.append(rewrite)
        text = rewrite.text
    return rewrites


def _plainer_spellings(text: str) -> Iterator[tuple[int, int, str]]:
    for match in _OPTIONAL_ESCAPE.finditer(text):
        after = match.start() + 1
        run = backslashes_before(text, after)
        own = own_backslashes(run)
        ascii_code, other_codes = match.groups()
        if other_codes:
            codes = bytes.fromhex(other_codes.replace("\\", "").replace("u", ""))
            plain = codes.decode("utf-16-be", "surrogatepass")
        elif not ascii_code:
            own, plain = run, "/"
        elif (plain := chr(int(ascii_code, 16))) in '"\\':
            plain = "\\" * (2 * own - 1) + plain
        elif plain in _CONTROL_LETTERS:
            plain = "\\" * own + _CONTROL_LETTERS[plain]
        yield after - own, match.end(), plain


def own_backslashes(run: int) -> int:
    """Of a run before a letter, those of its escape. The others stand for backslashes."""
    return run & -run


def backslashes_before(text: str, position: int) -> int:
    start = position
    while start and text[start - 1] == "\\":
        start -= 1
    return position - start


def may_end_a_string(text: str, after_quote: int) -> bool:
    """Tell whether what follows a double quote could follow a string in valid JSON."""
    return _AFTER_A_STRING.match(text, after_quote) is not None


def string_end(text: str, start: int, escaping: int) -> tuple[int, bool]:
    """Find where a string's content ends, and whether by its own closing quote.

    `escaping` is the number of backslashes before its opening quote.
    """
    for match in _QUOTE_OR_BREAK.finditer(text, start):
        before_quote, before_letter = match.groups()
        if before_quote is not None:
            own = own_backslashes(len(before_quote) + 1) - 1
            if own <= escaping:
                return match.end() - 1 - own, own == escaping
        elif before_letter is None:
            return match.start(), False
        elif (own := own_backslashes(len(before_letter))) <= escaping:
            return match.end() - 1 - own, False
    return len(text), False

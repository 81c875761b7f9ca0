"""Decides whether the value assigned to a name such as `password` is a secret, code or prose."""

import enum
import re
from typing import NamedTuple

from lmstore.redaction._randomness import is_placeholder, is_technical_name, looks_random


class NameKind(enum.Enum):
    """What a name says about its value, and so which values count as secrets."""

    PASSWORD = enum.auto()  # Any literal, since a password can be a word or a phrase.
    KEY = enum.auto()  # Any literal without spaces.
    AMBIGUOUS = enum.auto()  # Only generated values: `token` is also a term of parsing.


class Assignment(NamedTuple):
    lead: str  # The text just before the name.
    name: str
    separator: str
    value: str
    trail: str  # The text just after the value.
    quoted: bool
    closed: bool  # Whether the value's closing quote was found.


_MIN_LENGTH = {NameKind.PASSWORD: 3, NameKind.KEY: 6, NameKind.AMBIGUOUS: 8}
MAX_EXAMINED = 200  # Only this many characters of a value are examined.

_PATH_OR_URL = re.compile(
    r"(?:~|\.\.?|/[a-z]+|/Users)(?:/[\w.@-]*)*\Z|[A-Z]:\\|[a-z]{2,12}://|arn:"
)
# Digits mixed with letters in a way that is rare in words and identifiers.
_GENERATED = re.compile(r"[0-9][A-Za-z]+[0-9]|[A-Za-z][0-9]{3}|[0-9]{3}[A-Za-z]|[0-9]{8}")
_SECRET_WORD = re.compile(r"pass|pwd?|secret|token|key|cred|auth", re.IGNORECASE)
_PROMPT_OR_SENTENCE = re.compile(r"pass(?:word|wort|phrase)|\.\Z", re.IGNORECASE)
_VARIABLE_NAME = re.compile(r"[A-Z][A-Z0-9]*(?:_[A-Z0-9]+)+")
_WORDS = re.compile(r"[A-Za-z_. -]+")
# In `input("Password: ")` and `"password=" + value`, the quote closes a string and code follows.
_CODE_AFTER_A_STRING = re.compile(r"\s|[),;\]}+%.](?:.*\s|\W*\Z|.*[(+,=\[]\Z|[a-z][\w.]*\)\Z)")

_NAME = r"[A-Za-z_$][\w$]*"
_IDENTIFIER = re.compile(rf"[*&@:!-]{{0,2}}{_NAME}(?:(?:\??\.|::|->){_NAME})*[?!]?")
# The start of a call, an index, a generic type or an argument list, up to the first space.
_EXPRESSION = re.compile(
    rf"""[(\[{{!*&]*(?:{_NAME}(?:(?:\??\.|::|->){_NAME})*(?:!|::)?[(\[<]"""
    rf"""(?:[\w$.,=*:()\[\]<>{{}}|/%+'"\\-]|(?<=[(<])&|!(?=\[)|(?<=\))[?!])*\Z"""
    r"""|(?<=[(\[{])[\w$.,=*:()\[\]'"\\-]*\Z)"""
    rf"|{_NAME}(?:\.{_NAME})*[,)|=:](?:[A-Za-z_.,()|=:]|\Z)+\Z"
    r"|(?:&?[a-z]\w+\.|&)[A-Z][A-Za-z]{2,}\{\w*\Z"  # Go's composite literals.
    r"|&'[a-z]+\Z|\[[ui]\d+;\w+\Z"  # Rust's lifetimes and array types.
)
_NOT_A_PASSWORD = re.compile(
    r"str(?:ing)?|bytes|bool(?:ean)?|int(?:eger)?|number|varchar|object|any|text|value|required|optional"
    r"|hidden|unknown|missing|invalid|incorrect|empty|default|self|this|yes|off|await|new|lambda"
    r"|passed|failed|skipped|denied|expired|updated|enabled|disabled|mismatch",
    re.IGNORECASE,
)
_AFTER_A_PARAMETER = re.compile(r"(?:[;?&]|\w=[\w.-]+ |\w=[\w .-]+; )\Z")
_ENDS_A_LINE = re.compile(r"""[\r\n]|\\+[rn]|\\*"|\Z| +#""")
_STARTS_A_LINE = re.compile(r"""(?:\A|\n|\\n|")\Z""")


def is_secret(assignment: Assignment, kind: NameKind) -> bool:
    value = assignment.value[:MAX_EXAMINED]
    if len(value) < _MIN_LENGTH[kind] or not any(map(str.isalnum, value)):
        return False
    if is_placeholder(value + "..." if assignment.trail.startswith("...") else value):
        return False
    if _PATH_OR_URL.match(value):
        return False
    if assignment.separator == ">" and not assignment.trail.startswith("</"):
        return False
    generated = bool(_GENERATED.search(value)) or _is_random_value(value)
    if kind is NameKind.AMBIGUOUS and not generated:
        return False
    if kind is not NameKind.PASSWORD and _is_in_code(assignment) and is_technical_name(value):
        return False
    if assignment.quoted:
        return _is_secret_string(assignment, value, kind, generated)
    return _is_secret_bare_word(assignment, value, kind, generated)


def _is_in_code(assignment: Assignment) -> bool:
    """Rule out a string literal, an environment variable, a flag and a URL's parameter."""
    return assignment.trail.startswith("`") or not (
        assignment.quoted or assignment.separator == "="
    )


def _is_random_value(value: str) -> bool:
    return len(value) >= 10 and looks_random(value) and not _SECRET_WORD.search(value)


def _is_secret_string(assignment: Assignment, value: str, kind: NameKind, generated: bool) -> bool:
    if _CODE_AFTER_A_STRING.match(value) and (" " in value or not _is_random_value(value)):
        return False
    if " " in value:
        is_label = _PROMPT_OR_SENTENCE.search(value) and not generated
        return kind is NameKind.PASSWORD and assignment.closed and not is_label
    if generated:
        return True
    if _VARIABLE_NAME.fullmatch(value) or " is" in assignment.separator:
        return not _WORDS.fullmatch(value) and not _VARIABLE_NAME.fullmatch(value)
    return not _repeats_name(assignment.name, value)


def _repeats_name(name: str, value: str) -> bool:
    """Tell whether a value only repeats its name, as in `DB_PASSWORD = "db-password"`."""
    name_letters, letters = ("".join(filter(str.isalpha, text)).lower() for text in (name, value))
    return bool(_WORDS.fullmatch(value)) and name_letters.endswith(letters)


def _is_secret_bare_word(
    assignment: Assignment, value: str, kind: NameKind, generated: bool
) -> bool:
    separator = assignment.separator
    if value.startswith("[]byte{") or (_EXPRESSION.match(value) and not _is_random_value(value)):
        return False
    if not _IDENTIFIER.fullmatch(value) and not _WORDS.fullmatch(value):
        return separator not in (" is ", " ") or any(map(str.isdigit, value))
    if _NOT_A_PASSWORD.fullmatch(value) or "==" in separator:
        return False
    if "." in value or "::" in value or "->" in value:
        return _is_random_value(value)
    return generated or _is_secret_by_context(assignment, value, kind)


def _is_secret_by_context(assignment: Assignment, value: str, kind: NameKind) -> bool:
    """Classify an unquoted word by its context, since it could also be a variable or prose."""
    lead, name, separator, _, trail, _, _ = assignment
    in_argument_list = trail.startswith((",", ")"))
    in_environment = separator == "=" and name.isupper() and not in_argument_list
    in_connection = separator == "=" and (_AFTER_A_PARAMETER.search(lead) or name.startswith("--"))
    if in_environment or in_connection or separator == ">":
        return not _VARIABLE_NAME.fullmatch(value) and not _repeats_name(name, value)
    has_digit = any(map(str.isdigit, value))
    if in_argument_list and not (has_digit and separator != "="):
        return False
    if separator == ": " and name.isupper() and value.islower() and _ENDS_A_LINE.match(trail):
        return not _repeats_name(name, value)
    if separator == ": " and len(value) >= 20 and value.isalpha() and _ENDS_A_LINE.match(trail):
        return not _SECRET_WORD.search(value)  # Too long for a word, but may be a type's name.
    if "_" in value or (_SECRET_WORD.search(value) and not has_digit and separator != ": "):
        return False
    if has_digit:
        return not _SECRET_WORD.fullmatch(value.rstrip("0123456789")) and len(value) >= 6
    if kind is not NameKind.PASSWORD or not value.islower() or _repeats_name(name, value):
        return False
    if separator == "=":
        return len(value) >= 6
    is_setting = separator == ": " or (separator == " = " and _STARTS_A_LINE.search(lead))
    return bool(is_setting and len(value) >= 6 and _ENDS_A_LINE.match(trail))

"""Distinguishes randomly generated strings from words, identifiers and placeholders."""

import re
import string

from lmstore.redaction._spans import MARKER

_CLASSES = bytes.maketrans(
    (string.ascii_lowercase + string.ascii_uppercase + string.digits).encode(),
    b"a" * 26 + b"A" * 26 + b"0" * 10,
)
_HEX_OR_WORD = re.compile(
    r"(?<![A-Za-z0-9])(?P<hex>(?:0x)?(?:[0-9a-f]{4,}|[0-9A-F]{4,}))(?![A-Za-z0-9])"
    r"|[A-Z]?[a-z]{3,}|[A-Z]{4,}(?![a-z])|(?P<number>[0-9]{4,}|[0-9a-f]{16,}|[0-9A-F]{16,})"
)
_UNPRONOUNCEABLE = re.compile(
    r"^[^aeiouy]*$|[^aeiouy]{5}|q[^ul]|[^aeioun_b]j|j[^aeious]|[^aeiouy][zx][^aeiouy]", re.I
)
_SHORT_WORD = re.compile(
    r"[A-Z][a-z]{2,}|(?<![A-Za-z0-9])(?:[a-z]{2,}|[A-Z]{3,}(?![a-z]))"
    r"|A[nst]|B[ey]|Do|I[dfnst]|No|O[fnr]|To|Up"
)
_TECHNICAL_TERM = re.compile(
    r"(?i:u?int|float|utf-?|base|sha-?|aes-?)(?:8|16|32|64|128|256|384|512)|(?<=[a-z_])U(?:8|16|32)"
    r"|(?i:[uif](?:32|64|128)|(?:ed|x)25519|x509|secp256[kr]1|pkcs8|oauth2|rsa(?:2048|4096)|v\d(?:alpha|beta)\d)"
)
_WORDS = re.compile(r"(?:[A-Za-z][a-z]{2,}(?![a-z])|[_ -])*")
# Only this many characters are examined, because a candidate can be megabytes long.
_MAX_EXAMINED = 256


def looks_random(candidate: str) -> bool:
    """Tell whether a string often switches between cases and digits, and has few words or hex.

    Shannon entropy alone cannot do this: a long identifier scores as high as a short key.
    """
    sample = candidate[:_MAX_EXAMINED]
    classes = sample.encode("ascii", "replace").translate(_CLASSES)
    changes = sum(map(classes.count, (b"aA", b"a0", b"0a", b"A0", b"0A")))
    if changes * 7 < len(sample) or len(set(sample)) < min(len(sample) // 2, 16):
        return False
    readable = sum(
        len(piece[0])
        for piece in _HEX_OR_WORD.finditer(sample)
        if piece.lastgroup or not _UNPRONOUNCEABLE.search(piece[0])
    )
    separators = sample.count("_") + sample.count("-") + sample.count("/")
    return (readable + separators) * 2 < len(sample) and not _is_made_of_short_words(sample)


def _is_made_of_short_words(sample: str) -> bool:
    """Recognize a name like `getKeyForAnOldJobByIdOrTagInSet`, whose case changes very often.

    A random string of under 32 characters passes this test too often for it to apply.
    """
    if len(sample) < 32:
        return False
    words = (word for word in _SHORT_WORD.findall(sample) if not _UNPRONOUNCEABLE.search(word))
    return sum(map(len, words)) + sample.count("_") >= 0.75 * len(sample)


def is_technical_name(value: str) -> bool:
    """Recognize words whose only digits are in a term of programming, as in `Uint8Array`."""
    if value.isalpha():
        return False
    rest, terms = _TECHNICAL_TERM.subn(" ", value[:_MAX_EXAMINED])
    if not terms or not _WORDS.fullmatch(rest):
        return False
    return not any(map(_UNPRONOUNCEABLE.search, re.findall("[A-Za-z][a-z]+", rest)))


_PLACEHOLDER = re.compile(
    rf"""
    (?:\$[A-Za-z_]+|\$[A-Z_][A-Z0-9_]*|\$\d|\$env:\w+|%\w+%|@\w+@|__\w+__)\Z  # variables
    | \$[a-z]+_[a-z_]+\d?\Z | \$[A-Z_]{{3,}}(?:\$[A-Z_]{{3,}}|/[\w.-]*)+\Z | <<[\w. ]+>>\Z
    | (?:env:|os\.environ/)[A-Z_]+\Z
    | (?:%(?:\(\w+\))?[srv]:?)+\Z | \$[\w:]+->
    | [\w:/-]*(?:\$\{{|\$\(|\#\{{|\{{\{{)(?:[ ]|[\w.-]+(?:[ }})|:(\[\#%/]|\Z)|\{{|\Z)  # templates
    | [\w:/-]*\{{[\w.\[\]'"\\()!:]*\}}[\w:/{{}}-]*\Z | \{{[A-Za-z_][a-z_.!\[]*\Z
    | <[\w .:/|-]*>\Z | <[A-Za-z_-]+\Z | <%= | \[[A-Za-z _-]*\]\Z
    | [\w-]{{0,12}}(?:\*{{3,}}|\.\.\.|…|•{{3,}})\w{{0,4}}\Z  # masks
    | (?i:(?:[a-z]+[_-]){{0,2}}x{{3,}}[x_-]*|n/a|none|null|nil|undefined|true|false|todo|tbd)\Z
    | (?i:(?:[a-z]+[_-])?(?:your|insert|enter|replace|placeholder|dummy|example|fake)[a-z _-]*)\Z
    | [\[<]?{MARKER}[\]>]?\Z
    """,
    re.VERBOSE,
)


def is_placeholder(value: str) -> bool:
    """Recognize what stands in for a secret, such as `${TOKEN}`, `<token>` and `****`."""
    return _PLACEHOLDER.match(value) is not None

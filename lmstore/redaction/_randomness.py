"""Tells generated strings from those that people write."""

import re
import string

_CLASSES = bytes.maketrans(
    (string.ascii_lowercase + string.ascii_uppercase + string.digits).encode(),
    b"a" * 26 + b"A" * 26 + b"0" * 10,
)
_HEX_OR_WORD = re.compile(
    r"(?<![A-Za-z0-9])(?P<hex>(?:0x)?(?:[0-9a-f]{4,}|[0-9A-F]{4,}))(?![A-Za-z0-9])"
    r"|[A-Z]?[a-z]{3,}|[A-Z]{4,}(?![a-z])|(?P<number>[0-9]{4,}|[0-9a-f]{16,}|[0-9A-F]{16,})"
)
_UNSPEAKABLE = re.compile(
    r"^[^aeiouy]*$|[^aeiouy]{5}|q[^ul]|[^aeioun_b]j|j[^aeious]|[^aeiouy][zx][^aeiouy]", re.I
)
# The start of a string says enough, and a blob can be megabytes long.
_SAMPLE = 256


def looks_random(candidate: str) -> bool:
    """Tell whether case and digits change often, with little that reads as words or as hex.

    Shannon entropy alone cannot do this: a long identifier scores as high as a short key.
    """
    sample = candidate[:_SAMPLE]
    classes = sample.encode("ascii", "replace").translate(_CLASSES)
    changes = sum(map(classes.count, (b"aA", b"a0", b"0a", b"A0", b"0A")))
    if changes * 7 < len(sample) or len(set(sample)) < min(len(sample) // 2, 16):
        return False
    readable = sum(
        len(piece[0])
        for piece in _HEX_OR_WORD.finditer(sample)
        if piece.lastgroup or not _UNSPEAKABLE.search(piece[0])
    )
    separators = sample.count("_") + sample.count("-") + sample.count("/")
    return (readable + separators) * 2 < len(sample)

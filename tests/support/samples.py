"""Seeded test data."""

import base64
import random

KIB = 1024
MIB = 1024 * KIB

# Each is a prefix, a look-alike or a wildcard of another in some key encoding or query language.
AWKWARD_IDS = [
    *["a", "A", "a/b", "a_b", "a%b", "a*", "a\\b", "a'b", "a ", "ab", "a\0", "a\0b", "a\x01"],
    *["\0", "/", ".", "..", "../a", "%", "_", "*", "\n", "\xff", "\xe9", "e\u0301"],
    *["\uffff", "🙂", "a\U0010ffff", "a\U0010ffffb", "\U0010ffff", "b"],
    *["x" * 400, "x" * 399 + "y", "🙂" * 100, "\0" * 400],
]
AWKWARD_PREFIXES = ["a", "a/", "a_", "a%", "a*", "a\\", "a\0", "%", "_", "*", "\0", "\xff"]
AWKWARD_PREFIXES += ["a\U0010ffff", "\U0010ffff", "x" * 399, "x" * 400, "absent"]


def in_byte_order(ids, prefix=""):
    return sorted((id for id in ids if id.startswith(prefix)), key=str.encode)


def noise(rng, size):
    """Return text that compression shrinks by no more than a quarter."""
    return base64.b64encode(rng.randbytes(size * 3 // 4 + 3)).decode()[:size]


def message(rng, size):
    return {"role": rng.choice(["user", "assistant", "tool"]), "content": noise(rng, size)}


def conversation(length, *, size=200, seed=0):
    rng = random.Random(seed)
    return [message(rng, size) for _ in range(length)]

"""Delta chains: the C patch and diff, against the reference in Python."""

import random

from fuzz.targets import refusable
from lmstore.codec import native
from lmstore.codec.framing import append_header
from tests.native import reference


def check(data):
    start, size, chain = int.from_bytes(data[:2], "big"), int.from_bytes(data[2:4], "big"), data[4:]
    with refusable():
        assert native.patch(chain, start, size) == reference.patch(chain, start)
    base, target = chain[:start], chain[start:]
    snapshot = append_header(0, 0, len(base)) + base
    chain = snapshot + native.diff(base, target, len(snapshot))
    assert native.patch(chain, len(snapshot), len(target)) == target


def seeds():
    first = random.Random(0).randbytes(200)
    chain, start, base = append_header(0, 0, len(first)) + first, 0, first
    for value in (first + b"more", first[100:] + b"new" + first[:90], first[120:] + b"last"):
        start, chain = len(chain), chain + native.diff(base, value, len(chain) - start)
        base = value
        yield start.to_bytes(2, "big") + len(value).to_bytes(2, "big") + chain
    for _ in range(3):
        start, chain = len(chain), chain + append_header(len(chain) - start, len(base), 1) + b"+"
        base += b"+"
    yield start.to_bytes(2, "big") + len(base).to_bytes(2, "big") + chain

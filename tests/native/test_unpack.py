"""The plain decoder against msgpack."""

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lmstore.codec._objects import unpack_plain

EDGES = [
    sign * 2**bits + step
    for bits in (5, 7, 8, 15, 16, 31, 32, 62)
    for sign in (1, -1)
    for step in (-1, 0)
]
leaves = st.one_of(
    st.none(),
    st.booleans(),
    st.sampled_from([*EDGES, -(2**63), 2**64 - 1]),
    st.floats(),
    st.text("abc→", max_size=4),  # Many of these share a slot among the recurring strings.
    st.text(max_size=40),
    st.binary(max_size=4),
)
values = st.recursive(
    leaves, lambda inner: st.lists(inner, max_size=20) | st.dictionaries(leaves, inner)
)


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(values)
def test_it_gives_what_msgpack_does(value):
    packed = msgpack.packb(value)

    assert repr(unpack_plain(packed)) == repr(msgpack.unpackb(packed, strict_map_key=False))
    assert unpack_plain(packed[:-1]) is unpack_plain(packed + b"\0") is NotImplemented


@pytest.mark.parametrize("size", [15, 16, 31, 32, 255, 256, 65_535, 65_536])
def test_every_width_of_a_length(size):
    value = ["x" * size, bytes(size), [0] * size, dict.fromkeys(range(size))]

    assert unpack_plain(msgpack.packb(value)) == value


@pytest.mark.parametrize(
    "packed",
    [b"\x91\xd4\x01\x00", b"\xa3\xed\xa0\x80", b"\x81\x90\x00", b"\x91" * 200 + b"\0", b"\xdd" * 5],
    ids=["a tag", "a lone surrogate", "a list as a key", "deep nesting", "a false length"],
)
def test_it_leaves_the_unusual_to_msgpack(packed):
    assert unpack_plain(packed) is NotImplemented

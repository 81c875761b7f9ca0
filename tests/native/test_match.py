import collections
import copy
import enum

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lmstore.codec.native import match_items


class Text(str):
    pass


class Level(enum.IntEnum):
    ONE = 1


def pack(items):
    return b"".join(map(msgpack.packb, items))


def match(items, previous):
    packed = pack(previous)
    return match_items(items, packed, len(packed))


edges = [sign * 2**bits + step for bits in range(63) for sign in (1, -1) for step in (-1, 0, 1)]
leaves = st.one_of(
    st.sampled_from([None, True, False, 0, 1, 0.0, -0.0, 1.0, float("nan"), "", b"", "a", b"a"]),
    st.sampled_from(edges),
    st.text(max_size=40),
    st.sampled_from([31, 32, 255, 256, 65536]).map(lambda size: "é" * (size // 2)),
)
values = st.recursive(
    leaves, lambda part: st.lists(part) | st.dictionaries(leaves, part), max_leaves=8
)


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.lists(values, max_size=4), st.lists(values, max_size=2), st.lists(values, max_size=2))
def test_items_match_exactly_as_far_as_they_pack_the_same(shared, old, new):
    previous, items = shared + old, copy.deepcopy(shared) + new
    count = len(shared)
    while count < min(len(previous), len(items)) and pack([previous[count]]) == pack(
        [items[count]]
    ):
        count += 1

    assert match(items, previous) == (count, len(pack(items[:count])))


def test_every_int_matches_itself_alone():
    for number in edges:
        for other in edges:
            assert match([number], [other])[0] == (number == other)


@pytest.mark.parametrize(
    ("was", "now"),
    [
        (1, True),
        (1, 1.0),
        (1, Level.ONE),
        (0.0, -0.0),
        (2**64 - 1, -1),
        ("a", Text("a")),
        ("a", b"a"),
        ("?", "\ud83d"),
        ([1], (1,)),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}),
        ({1: None}, {True: None}),
        ({"a": 1}, collections.OrderedDict(a=1)),
    ],
)
def test_a_value_that_only_looks_the_same_does_not_match(was, now):
    assert match(["kept", {"value": now}], ["kept", {"value": was}]) == (1, 5)


def test_a_cycle_or_cut_bytes_end_the_match():
    cycle = []
    cycle.append(cycle)

    assert match_items([cycle], b"\x91" * 100_000, 100_000) == (0, 0)
    assert match_items(["ab", "cd"], pack(["ab", "cd"]), 5) == (1, 3)
    with pytest.raises(ValueError, match="outside"):
        match_items([], b"ab", 3)

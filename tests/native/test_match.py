import collections
import copy
import enum
import random
import sys

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lmstore.codec.native import match_items, new_record


class Text(str):
    pass


class Level(enum.IntEnum):
    ONE = 1


def pack(items):
    return b"".join(map(msgpack.packb, items))


def match(items, previous):
    packed = pack(previous)
    return match_items(items, packed, len(packed), new_record())[:2]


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

    assert match_items([cycle], b"\x91" * 100_000, 100_000, new_record())[:2] == (0, 0)
    assert match_items(["ab", "cd"], pack(["ab", "cd"]), 5, new_record())[:2] == (1, 3)
    with pytest.raises(ValueError, match="outside"):
        match_items([], b"ab", 3, new_record())


def containers_in(value):
    if isinstance(value, dict | list):
        yield value
        for member in value.values() if isinstance(value, dict) else value:
            yield from containers_in(member)


@pytest.mark.parametrize("seed", range(8))
def test_a_record_never_hides_an_edit_made_in_place(seed):
    rng, record, items, previous = random.Random(seed), new_record(), [], []

    def value(depth=0):
        kind = rng.randrange(4 if depth < 3 else 2)
        if kind < 2:
            return rng.choice([None, True, 1, 1.0, 2**40, "a", b"a", "é" * rng.randrange(3)])
        members = [value(depth + 1) for _ in range(rng.randrange(3))]
        return members if kind == 2 else {rng.choice("abc"): member for member in members}

    for _ in range(400):
        items.append(value())
        target = rng.choice(list(containers_in(items)))
        places = list(target) if isinstance(target, dict) else list(range(len(target)))
        if (change := rng.randrange(8)) == 0 and places:
            target[rng.choice(places)] = value(2)
        elif change == 1 and places:
            del target[rng.choice(places)]
        elif change == 2 and isinstance(target, dict) and places:
            target[places[0]] = target.pop(places[0])
        packed, now = b"".join(previous), list(map(msgpack.packb, items))
        same = [old == new for old, new in zip(previous, now, strict=False)]
        count = [*same, False].index(False)

        found = match_items(items, packed, len(packed), record)

        assert found[:2] == (count, len(b"".join(now[:count])))
        previous = now


def test_a_record_weighs_what_it_keeps_alive_and_lets_go_of_it():
    text, record = "".join(["x"] * 10_000), new_record()
    packed, references = pack([[text]]), sys.getrefcount(text)

    assert match_items([[text]], packed, len(packed), record)[2] > 10_000
    assert sys.getrefcount(text) == references + 1
    assert match_items([["other"]], packed, len(packed), record)[2] < 10_000
    assert sys.getrefcount(text) == references
    match_items([[text]], packed, len(packed), record)
    del record
    assert sys.getrefcount(text) == references


def test_items_past_a_full_record_are_still_compared():
    items, record = [[0] * 1000 for _ in range(1200)], new_record()
    packed = pack(items)
    assert match_items(items, packed, len(packed), record)[:2] == (1200, len(packed))
    items[1100][500] = 1

    assert match_items(items, packed, len(packed), record)[:2] == (1100, len(pack(items[:1100])))

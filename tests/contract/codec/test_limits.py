import collections
import dataclasses
import random

import pytest

import lmstore
from tests.support.sameness import assert_same
from tests.support.samples import MIB
from tests.support.slots import SLOTS, assert_empty
from tests.support.versions import has

MAX_DEPTH = 256
MAX_SIZE = 512 * MIB


@dataclasses.dataclass
class Box:
    content: object


WRAPPERS = {
    "list": lambda inner: [inner],
    "dict": lambda inner: {"k": inner},
    "tuple": lambda inner: (inner,),
    "deque": lambda inner: collections.deque([inner]),
    "dataclass": Box,
}


@pytest.fixture
def store(open_store, location):
    return open_store(location, types=[Box])


def nested(wrapper, depth):
    value = "core"
    for _ in range(depth):
        value = WRAPPERS[wrapper](value)
    return value


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("slot", SLOTS)
def test_a_value_may_nest_to_the_limit(store, slot, wrapper):
    # An object takes two of msgpack's levels, of which 1.1 has 511.
    depth = MAX_DEPTH - 2 if wrapper == "dataclass" and not has("msgpack", "1.2") else MAX_DEPTH
    SLOTS[slot].write(store, nested(wrapper, depth))

    assert_same(SLOTS[slot].read(store), nested(wrapper, depth))


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("depth", [MAX_DEPTH + 1, 3000])
def test_deeper_nesting_is_refused_by_naming_the_limit(store, wrapper, depth):
    for slot in SLOTS.values():
        with pytest.raises(lmstore.TooLargeError, match=str(MAX_DEPTH)):
            slot.write(store, nested(wrapper, depth))
    assert_empty(store)


def test_depth_adds_up_across_kinds_of_container(store):
    value = nested("list", 200)
    for _ in range(40):
        value = ({"k": value},)

    with pytest.raises(lmstore.TooLargeError):
        store.entries.put("id", value)


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_cycle_is_refused_by_naming_its_path(store, wrapper):
    cycle = []
    cycle += [WRAPPERS[wrapper](cycle)] * 2

    for slot in SLOTS.values():
        with pytest.raises(lmstore.UnsupportedValueError, match=r"\['loop'\]") as refusal:
            slot.write(store, {"loop": cycle})
        assert len(str(refusal.value)) < 500
    assert_empty(store)


def test_an_object_that_occurs_twice_is_not_a_cycle(store):
    shared = [("a",)]
    store.entries.put("id", [shared, {"again": shared}])

    assert store.entries.load("id") == [shared, {"again": shared}]


@pytest.mark.parametrize("slot", SLOTS)
def test_a_value_of_many_megabytes_round_trips(store, slot):
    value = random.Random(1).randbytes(9 * MIB)
    SLOTS[slot].write(store, value)

    assert_same(SLOTS[slot].read(store), value)


@pytest.mark.parametrize("slot", SLOTS)
def test_a_larger_value_is_refused_by_naming_the_limit(open_store, slot):
    store = open_store(":memory:")

    with pytest.raises(lmstore.TooLargeError, match="512 MiB"):
        SLOTS[slot].write(store, bytes(MAX_SIZE + 1))
    assert_empty(store)


def test_size_adds_up_across_the_parts_of_a_value(open_store):
    with pytest.raises(lmstore.TooLargeError, match="512 MiB"):
        open_store(":memory:").entries.put("id", [bytes(MIB)] * 513)


def test_a_released_memoryview_is_refused_by_its_place(store):
    with memoryview(b"gone") as view:
        pass

    with pytest.raises(lmstore.UnsupportedValueError, match=r"messages\[1\].*released"):
        store.checkpoints.put("run", ["kept", view])

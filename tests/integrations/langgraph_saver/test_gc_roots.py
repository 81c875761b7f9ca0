"""A wide fan-out keeps its GC roots in a tree, which spares the same checkpoints as one list."""

import random
import uuid

import pytest

import lmstore
from lmstore.integrations.langgraph import LMStoreSaver, _gc_roots
from lmstore.transfer.store_items import items_of
from tests.integrations.langgraph_saver.test_removal import prune, retain
from tests.support import internals
from tests.support.disk import make_format_1
from tests.support.graphs import put, thread


def call(number):
    return f"inner:{uuid.UUID(int=number)}"


def places(saver):
    found = (each.config["configurable"] for each in saver.list(thread()))
    return {(each["checkpoint_ns"], each["checkpoint_id"]) for each in found}


def fan_out(saver, width, step):
    for number in range(width):
        put(saver, f"{step}-{number:04}", ns=call(number))
    return {(call(number), f"{step}-{number:04}") for number in range(width)}


def longest_list(saver):
    stored = saver._threads.read("thread", lambda thread: thread.before(None, 10_000))
    return max(len(each.depends_on) for each in stored)


@pytest.fixture
def saver(open_store, location):
    return LMStoreSaver(open_store(location, durability="buffered"))


def test_no_checkpoint_lists_all_the_calls_of_a_wide_fan_out(saver):
    put(saver, "0")
    fan_out(saver, 500, 1)
    latest = fan_out(saver, 500, 2)
    assert longest_list(saver) < 100
    retain(saver)
    assert places(saver) == {("", "0"), *latest}
    put(saver, "3", parent="0")
    retain(saver)
    assert places(saver) == {("", "3")}


def test_a_fan_out_stays_in_one_list_until_the_upgrade(open_store, directory):
    make_format_1(directory)
    with lmstore.open(directory, readonly=True), lmstore.open(directory) as store:
        first = fan_out(saver := LMStoreSaver(store), 200, 1)
        assert longest_list(saver) == 199
    second = fan_out(saver := LMStoreSaver(open_store(directory)), 3, 2)
    assert longest_list(saver) < 100
    retain(saver)
    assert places(saver) == set(dict(sorted(first | second)).items())


def test_a_fan_out_goes_on_in_a_store_that_has_renumbered_it(open_store):
    source, target = open_store(":memory:"), open_store(":memory:")
    for step in 1, 2:
        fan_out(LMStoreSaver(source), 150, step)
    retain(LMStoreSaver(source))
    items = internals.database(source).read(lambda snapshot: list(items_of(snapshot)))
    internals.restore(target, items)
    latest = fan_out(saver := LMStoreSaver(target), 150, 3)
    retain(saver)
    assert places(saver) == latest


def test_cleanup_sees_the_writes_of_a_call_deep_in_the_tree(saver, shift_clock):
    shift_clock(days=-10)
    fan_out(saver, 100, 1)
    assert longest_list(saver) < 99
    shift_clock(days=0)
    assert saver.cleanup_old(5, dry_run=True) == 1
    saver.put_writes(thread(checkpoint_ns=call(3), checkpoint_id="1-0003"), [("a", 1)], "task")
    assert saver.cleanup_old(5) == 0


@pytest.mark.parametrize("seed", range(3))
def test_a_deep_tree_keeps_just_the_latest_through_any_puts_and_removals(saver, seed, monkeypatch):
    monkeypatch.setattr(_gc_roots, "_MAX_HELD", 2)
    monkeypatch.setattr(_gc_roots, "_level", lambda position: position * 7 % 5)
    rng, stored = random.Random(seed), {}
    for step in range(200):
        namespace = rng.choice(["", *"abcdefghijklmnopqrst"])
        earlier = [id for ns, id in stored if ns == namespace]
        checkpoint_id = rng.choice(earlier) if earlier and rng.random() < 0.1 else f"{step:03}"
        parent = "999" if seed == 2 and step % 50 == 49 else None  # Marks the ids as out of order.
        if parent:
            namespace, checkpoint_id = "backwards", f"{step:03}"
        put(saver, checkpoint_id, ns=namespace, parent=parent, run_id=f"{step}")
        stored[namespace, checkpoint_id] = f"{step}"
        if rng.random() < 0.15:
            doomed = rng.choice(list(stored.values()))
            saver.delete_for_runs([doomed])
            stored = {place: run for place, run in stored.items() if run != doomed}
            assert places(saver) == stored.keys()
        if rng.random() < 0.1:
            rng.choice([retain, retain, prune])(saver)
            stored = {place: stored[place] for place in dict(sorted(stored)).items()}
            assert places(saver) == stored.keys()

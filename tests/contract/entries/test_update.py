import asyncio
from contextlib import ExitStack
from functools import partial

import pytest

import lmstore
from tests.support.processes import python_process


def test_the_function_runs_again_after_another_write(store):
    seen = []

    def double(value):
        seen.append(value)
        if len(seen) == 1:
            store.entries.put("id", 10)  # It could not, if `update` held a lock.
        return value * 2

    assert store.entries.update("id", double, default=1) == store.entries.load("id") == 20
    assert seen == [1, 10]


def test_a_stored_none_is_not_the_default(store):
    store.entries.put("id", None)
    assert store.entries.update("id", repr, default=1) == "None"


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda value: value.append(2) or 1 / 0, ZeroDivisionError),
        (lambda value: object(), lmstore.UnsupportedValueError),
        (partial(asyncio.sleep, 0), lmstore.InvalidArgumentError),
        (5, lmstore.InvalidArgumentError),
    ],
)
def test_a_function_that_fails_stores_nothing(open_store, function, error):
    entries = open_store(":memory:").entries
    entries.put("id", [1])
    for id in "id", "new":
        with pytest.raises(error):
            entries.update(id, function, default=[])
    assert entries.load_all() == [("id", [1])]


def test_racing_tasks_lose_no_count(open_store, location, durability):
    entries = open_store(location, durability=durability).aio.entries

    async def main():
        return await asyncio.gather(
            *(entries.update("n", lambda n: n + 1, default=0) for _ in range(30))
        )

    assert sorted(asyncio.run(main())) == [*range(1, 31)]


RACER = """
import sys, lmstore
with lmstore.open(sys.argv[1], durability=sys.argv[2]) as store:
    print("ready", flush=True), input()
    for _ in range(40):
        store.entries.update("updated", lambda count: count + 1, default=0)
        with store.lease("name", wait=None) as lease:
            store.entries.put("tokens", [*store.entries.load("tokens", []), lease.token])
"""


def test_racing_processes_lose_no_update_and_take_turns_with_a_lease(open_store, shared_location):
    store = open_store(shared_location)
    with ExitStack() as stack:
        modes = ["crash_durable", "buffered", "buffered"]
        racers = [stack.enter_context(python_process(RACER, shared_location, m)) for m in modes]
        assert [racer.stdout.readline() for racer in racers] == ["ready\n"] * 3
        for racer in racers:
            print(file=racer.stdin, flush=True)
        assert [racer.wait() for racer in racers] == [0] * 3

    tokens = store.entries.load("tokens")
    assert (store.entries.load("updated"), len(tokens)) == (120, 120)
    assert tokens == sorted(set(tokens))

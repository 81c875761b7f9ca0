"""Kills during forks, deletes and sweeps of sessions that share their bytes."""

import itertools
import random
import time

import lmstore
from tests.faults.rig import forks, sized
from tests.faults.rig.children import FORKING, child
from tests.support import internals
from tests.support.processes import wait_until
from tests.support.soundness import assert_sound


def fork_for_ever(directory, durability, name, safe):
    internals.settings.journal_size = 2**17
    store = lmstore.open(directory, durability=durability)
    for step in itertools.count():
        forks.write(store, name, step)
        safe.value = step + 1


def test_killed_forkers_lose_nothing_and_leave_nothing(directory, durability, report):
    rng, kills, acknowledged = random.Random(durability), sized(6, 150), {}
    for number in range(0, kills, 2):
        safe = {f"forker {number + each}": FORKING.RawValue("q") for each in range(2)}
        first, second = ((directory, durability, *item) for item in safe.items())
        with child(fork_for_ever, *first), child(fork_for_ever, *second):
            wait_until(lambda safe=safe: all(count.value > 4 for count in safe.values()))
            time.sleep(rng.random() * 0.05)
        acknowledged |= {name: count.value for name, count in safe.items()}

    with lmstore.open(directory) as store:
        for name, count in acknowledged.items():
            assert count <= forks.count(store, name) <= count + 1
        assert_sound(store)
        forks.assert_deleting_all_leaves_no_row(store)
    report(f"{kills} kills in {sum(acknowledged.values())} forks, appends and deletes")

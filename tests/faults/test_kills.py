import contextlib
import itertools
import os
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import lmstore
from tests.faults.rig import ledger, sized
from tests.faults.rig.checks import assert_sound
from tests.faults.rig.children import FORKING, child
from tests.faults.rig.shim import COMMIT_POINTS, CREATION_POINTS
from tests.support.processes import python_process, wait_until

WRITERS = 3


class Victim:
    """A process that opens the store and writes until it is killed."""

    def __init__(self, directory, durability, name):
        self.name, self.safe = name, FORKING.RawValue("q")
        self._life = contextlib.ExitStack()
        self.process = self._life.enter_context(child(self._write, directory, durability))

    def _write(self, directory, durability):
        store = lmstore.open(directory, durability=durability)
        ledger.write_and_tell(store, self.name, itertools.count(), self._tell)

    def _tell(self, count):
        self.safe.value = count

    def wait_for_progress(self):
        before = self.safe.value
        wait_until(lambda: self.safe.value > before or not self.process.is_alive())

    def kill(self):
        self._life.close()


def test_writers_killed_at_random_moments_lose_nothing_acknowledged(directory, durability, report):
    rng, kills, killed = random.Random(durability), sized(15, 500), []
    names = (f"writer {number}" for number in itertools.count())
    living = [Victim(directory, durability, next(names)) for _ in range(WRITERS)]
    try:
        for number in range(kills):
            # The newest is sometimes still opening.
            time.sleep(rng.choice([0.004, 0.03]) * rng.random())
            killed.append(living.pop(rng.randrange(WRITERS)))
            killed[-1].kill()
            if number % 4 == 0:
                for survivor in living:
                    survivor.wait_for_progress()
            living.append(Victim(directory, durability, next(names)))
    finally:
        for victim in living:
            victim.kill()

    assert {victim.process.exitcode for victim in killed + living} == {-signal.SIGKILL}
    in_flight = 1 if durability == "crash_durable" else ledger.STEPS_PER_FLUSH
    with lmstore.open(directory) as store:
        extra = [ledger.count(store, each.name) - each.safe.value for each in killed + living]
        assert 0 <= min(extra) <= max(extra) <= in_flight
        assert_sound(store)
    safe = sum(victim.safe.value for victim in killed + living)
    assert safe > kills
    report(f"{kills} kills, {safe} writes acknowledged, none lost; {sum(extra)} more had landed")


_DIE_AT_A_POINT = """
    import itertools, signal, sys, lmstore
    from tests.faults.rig import ledger, shim
    directory, durability, name, point, passes = sys.argv[1:]
    store = lmstore.open(directory, durability=durability)
    shim.arm(point, passes=int(passes), signal=signal.SIGKILL)
    ledger.write_and_tell(store, name, itertools.count(), lambda count: print(count, flush=True))
"""


@pytest.mark.parametrize("point", COMMIT_POINTS)
def test_a_writer_killed_at_each_point_of_a_commit_leaves_it_whole_or_absent(
    shimmed, open_store, directory, durability, point
):
    survivor = open_store(directory)
    for turn, passes in enumerate(sized([6], range(16))):
        name = f"victim {passes}"
        with python_process(_DIE_AT_A_POINT, directory, durability, name, point, passes) as victim:
            safe = max(map(int, victim.stdout), default=0)
            assert victim.wait() == -signal.SIGKILL

        ledger.write(survivor, "survivor", turn)  # The victim died holding the write lock.
        if durability == "crash_durable":
            assert ledger.count(survivor, name) == safe + (point == "after header")
        else:
            assert ledger.count(survivor, name) >= safe + (point == "after header")
    assert ledger.count(survivor, "survivor") == turn + 1
    assert_sound(survivor)


_DIE_OPENING = """
    import sys, lmstore
    from tests.faults.rig import shim
    shim.arm(sys.argv[2], signal=int(sys.argv[3]))
    lmstore.open(sys.argv[1])
"""


@pytest.mark.parametrize("point", CREATION_POINTS)
def test_a_store_whose_maker_was_killed_is_finished_by_the_next(shimmed, directory, point):
    with python_process(_DIE_OPENING, directory, point, signal.SIGKILL.value) as victim:
        assert victim.wait() == -signal.SIGKILL

    with lmstore.open(directory) as store:
        ledger.write(store, "next", 0)
        assert ledger.count(store, "next") == 1
    assert sorted(os.listdir(directory)) == ["data.mdb", "lock.mdb"]


@pytest.mark.parametrize("earlier", [8, 9])  # The last commit is in one of two headers.
def test_an_opener_killed_while_another_waits_for_it_undoes_no_commit(shimmed, directory, earlier):
    with lmstore.open(directory) as store:
        for step in range(earlier):
            ledger.write(store, "run", step)

    with (
        python_process(_DIE_OPENING, directory, "before map", signal.SIGSTOP.value) as victim,
        ThreadPoolExecutor(1) as pool,
    ):
        os.waitpid(victim.pid, os.WUNTRACED)
        opening = pool.submit(lmstore.open, directory)
        time.sleep(0.1)
        is_waiting = not opening.done()
        victim.kill()

    with opening.result() as store:
        assert is_waiting
        for step in range(earlier, earlier + 4):
            ledger.write(store, "run", step)
        assert ledger.count(store, "run") == earlier + 4

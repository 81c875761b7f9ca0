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
from tests.faults.rig.shim import APPEND_POINTS, APPLY_POINTS, COMMIT_POINTS, CREATION_POINTS
from tests.golden import frozen
from tests.golden.reader.store import MAIN, records_in
from tests.support import internals
from tests.support.disk import format_version
from tests.support.processes import python_process, wait_until

WRITERS = 3


class Victim:
    """A process that opens the store and writes until it is killed."""

    def __init__(self, directory, durability, name):
        self.name, self.safe = name, FORKING.RawValue("q")
        self._life = contextlib.ExitStack()
        self.process = self._life.enter_context(child(self._write, directory, durability))

    def _write(self, directory, durability):
        internals.settings.journal_size = 2**17  # So that many kills come during an apply.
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
    with lmstore.open(directory) as store:
        extra = [ledger.count(store, each.name) - each.safe.value for each in killed + living]
        assert 0 <= min(extra) <= max(extra) <= 1
        assert_sound(store)
    safe = sum(victim.safe.value for victim in killed + living)
    assert safe > kills
    report(f"{kills} kills, {safe} writes acknowledged, none lost; {sum(extra)} more had landed")


_DIE_AT_A_POINT = """
    import itertools, signal, sys, lmstore
    from tests.faults.rig import ledger, shim
    from tests.support.internals import settings
    directory, durability, name, point, passes, commits_before_journal = sys.argv[1:]
    settings.journal_size, settings.commits_before_journal = 2**17, int(commits_before_journal)
    store = lmstore.open(directory, durability=durability)
    shim.arm(point, passes=int(passes), signal=signal.SIGKILL)
    ledger.write_and_tell(store, name, itertools.count(), lambda count: print(count, flush=True))
"""


def writes_before_dying(directory, durability, name, point, passes, commits_before_journal=1):
    arguments = directory, durability, name, point, passes, commits_before_journal
    with python_process(_DIE_AT_A_POINT, *arguments) as victim:
        safe = max(map(int, victim.stdout), default=0)
        assert victim.wait() == -signal.SIGKILL
    return safe


@pytest.mark.parametrize("point", COMMIT_POINTS)
def test_a_writer_killed_at_each_point_of_an_lmdb_commit_leaves_it_whole_or_absent(
    shimmed, open_store, directory, no_journal, point
):
    survivor = open_store(directory)
    for turn, passes in enumerate(sized([6], range(16))):
        name = f"victim {passes}"
        safe = writes_before_dying(directory, "crash_durable", name, point, passes, 10**6)

        ledger.write(survivor, "survivor", turn)  # The victim died holding the write lock.
        assert ledger.count(survivor, name) == safe + (point == "after header")
    assert ledger.count(survivor, "survivor") == turn + 1


@pytest.mark.parametrize("point", [*APPEND_POINTS, *APPLY_POINTS, "amid journal creation"])
def test_a_writer_killed_at_each_point_of_the_journal_blocks_nobody_and_loses_nothing(
    shimmed, open_store, directory, durability, point
):
    if (durability, point) == ("buffered", "before end mark"):
        durability = "crash_durable"  # A buffered record is written together with its mark.
    survivor, counts = open_store(directory), {}
    for turn, passes in enumerate([0] if "creation" in point else sized([3], range(10))):
        name = f"victim {passes}"
        safe = writes_before_dying(directory, durability, name, point, passes)

        seen_at_once = ledger.count(survivor, name)
        ledger.write(survivor, "survivor", turn)
        counts[name] = ledger.count(survivor, name)
        assert safe <= seen_at_once <= counts[name] <= safe + 1
    survivor.close()
    reopened = open_store(directory)
    assert {name: ledger.count(reopened, name) for name in counts} == counts
    assert ledger.count(reopened, "survivor") == turn + 1


@pytest.mark.parametrize("point", APPLY_POINTS)
def test_a_kill_during_the_recovery_from_a_kill_loses_nothing(
    shimmed, open_store, directory, point
):
    safe = writes_before_dying(directory, "crash_durable", "torn", "amid record", 12)
    assert writes_before_dying(directory, "crash_durable", "recovering", point, 0) == 0

    store = open_store(directory)
    assert ledger.count(store, "torn") == safe
    assert ledger.count(store, "recovering") == (point in ("after header", "before reset"))


_DIE_CLOSING = """
    import signal, sys, lmstore
    from tests.faults.rig import ledger, shim
    store = lmstore.open(sys.argv[1])
    for step in range(12):
        ledger.write(store, "run", step)
    shim.arm(sys.argv[2], passes=int(sys.argv[3]), signal=signal.SIGKILL)
    store.close()
"""


@pytest.mark.parametrize(
    ("point", "passes"),
    [*itertools.product(["before header", "after header"], [0, 1]), ("before journal removal", 0)],
)
def test_a_kill_while_the_journal_is_removed_loses_nothing(shimmed, directory, point, passes):
    with python_process(_DIE_CLOSING, directory, point, passes) as victim:
        assert victim.wait() == -signal.SIGKILL

    with lmstore.open(directory) as store:
        assert ledger.count(store, "run") == 12
    assert sorted(os.listdir(directory)) == ["data.mdb", "lock.mdb"]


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


@pytest.mark.parametrize("point", COMMIT_POINTS)
def test_a_kill_at_each_step_of_the_upgrade_leaves_one_format_or_the_other(
    shimmed, directory, point
):
    frozen.put_in_directory(directory)
    with python_process(_DIE_OPENING, directory, point, signal.SIGKILL.value) as victim:
        assert victim.wait() == -signal.SIGKILL

    assert format_version(directory) == (2 if point == "after header" else 1)
    assert records_in(directory) | {MAIN: None} == frozen.frozen_records() | {MAIN: None}
    with lmstore.open(directory) as store:
        for step in range(8):
            ledger.write(store, "upgraded", step)
        assert ledger.count(store, "upgraded") == 8
    assert format_version(directory) == 2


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

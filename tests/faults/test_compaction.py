"""Compaction beside other processes, and killed at each step."""

import contextlib
import itertools
import os
import signal

import pytest

import lmstore
from tests.faults.rig import ledger, shim, sized
from tests.faults.rig.checks import assert_sound
from tests.faults.rig.children import FORKING, child, in_child
from tests.support.contents import contents, forget_secrets, holds_a_secret, message
from tests.support.processes import PATIENCE_SECONDS, python_process, wait_until

_KILLED_COMPACTIONS = """
    import os, signal, sys
    from lmstore.maintenance.compaction import compact_files
    from lmstore.store.kinds import indexers
    from tests.faults.rig import shim
    known = indexers()
    for line in sys.stdin:
        if (child := os.fork()) == 0:
            point, passes = line.split(",")
            shim.arm(point, passes=int(passes), signal=signal.SIGKILL)
            compact_files(sys.argv[1], known, None)
            os._exit(0)
        print(os.waitpid(child, 0)[1], flush=True)
"""
_SWAP_POINTS = ["before closing mark", "before journal removal", "before rename", "after rename"]


@pytest.mark.parametrize(
    "points", [_SWAP_POINTS, *([each] for each in sized(["after header"], shim.COMMIT_POINTS))]
)
def test_after_a_kill_at_any_step_all_use_one_file_and_nothing_is_lost(shimmed, directory, points):
    steps = itertools.count()

    def write_from_a_new_opener(step):
        with lmstore.open(directory) as other:
            ledger.write(other, "ledger", step)

    with lmstore.open(directory) as store, python_process(_KILLED_COMPACTIONS, directory) as driver:
        for point in points:
            for passes in itertools.count():
                for _ in range(4):
                    ledger.write(store, "ledger", next(steps))
                store.checkpoints.put("pruned", [message(passes), message(-1)])
                store.checkpoints.prune("pruned", keep_last=1)
                print(f"{point},{passes}", file=driver.stdin, flush=True)
                status = int(driver.stdout.readline())
                # This process has made no call since, and so still has the old files open.
                in_child(write_from_a_new_opener, step := next(steps))
                assert ledger.count(store, "ledger") == step + 1
                assert store.checkpoints.get("pruned").messages == [message(passes), message(-1)]
                if status != signal.SIGKILL:
                    break
            assert status == 0 and passes > 0
        assert_sound(store)
    assert sorted(os.listdir(directory)) == ["data.mdb", "lock.mdb"]


def test_writers_followers_forks_and_a_lease_carry_on(directory, report):
    compactions, stop = sized(2, 15), FORKING.Event()
    acknowledged = {mode: FORKING.Value("q", lock=False) for mode in ("crash_durable", "buffered")}

    def write(mode):
        with lmstore.open(directory, durability=mode) as store, store.lease(mode) as lease:
            for step in itertools.takewhile(lambda _: not stop.wait(0.002), itertools.count()):
                ledger.write(store, mode, step)
                acknowledged[mode].value = step + 1
            with store.batch(lease=lease) as batch:
                batch.entries.put(f"still held by {mode}", True)

    def prune_and_fork():
        with lmstore.open(directory) as store:
            history = []
            for step in itertools.takewhile(lambda _: not stop.wait(0.002), itertools.count()):
                history = [*history[-20:], message(step)]
                newest = store.checkpoints.put("window", history)
                store.checkpoints.prune("window", keep_last=5)
                store.checkpoints.delete_session(fork := f"fork {step % 3}")
                store.checkpoints.fork("window", newest, fork)
                assert store.checkpoints.get(fork).messages == history

    def follow():
        with lmstore.open(directory, readonly=True) as store:
            mine = []
            for change in store.checkpoints.follow("buffered"):
                mine[change.start :] = change.messages
                if mine[-1] == "the end":
                    assert mine == store.checkpoints.get("buffered").messages
                    return

    lmstore.open(directory).close()
    with contextlib.ExitStack() as running:
        jobs = [(follow,), (prune_and_fork,), *((write, mode) for mode in acknowledged)]
        follower, *writers = [running.enter_context(child(*job)) for job in jobs]
        store = running.enter_context(lmstore.open(directory))
        for _ in range(compactions):
            before = {mode: count.value for mode, count in acknowledged.items()}
            wait_until(lambda: all(acknowledged[m].value > n + 8 for m, n in before.items()))  # noqa: B023
            forget_secrets(store)
            store.compact()
        stop.set()
        for process in writers:
            process.join(PATIENCE_SECONDS)
        for mode, count in acknowledged.items():
            assert ledger.count(store, mode) == count.value
            assert store.entries.load(f"still held by {mode}")
        store.checkpoints.append("buffered", ["the end"])
        follower.join(PATIENCE_SECONDS)
        assert [process.exitcode for process in (follower, *writers)] == [0] * 4
        assert_sound(store)
    assert not holds_a_secret(directory)
    report(f"{sum(count.value for count in acknowledged.values())} writes, none lost")


def test_a_child_that_was_forked_before_it_uses_the_new_file(open_store, directory):
    store, compacted = open_store(directory), FORKING.Event()
    store.checkpoints.append("run", ["first"])

    def write():
        compacted.wait()
        store.checkpoints.append("run", ["second"])

    with child(write) as process:
        lmstore.compact(directory)
        compacted.set()
        process.join(PATIENCE_SECONDS)
    assert contents(open_store(directory)) == contents(store)
    assert store.checkpoints.get("run").messages == ["first", "second"]

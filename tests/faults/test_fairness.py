"""A delete in steps lets other writers in between them. Times are reported, and not asserted."""

import contextlib
import itertools
import statistics
import threading
import time

import pytest

from tests.faults.rig import sized
from tests.faults.rig.children import FORKING, child
from tests.support import internals
from tests.support.processes import PATIENCE_SECONDS


def many_entries(store):
    for _ in range(sized(2, 20)):
        store.entries.extend([b"x" * 200] * 10_000, prefix="old:")
    return lambda: store.entries.delete_prefix("old:")


def many_checkpoints(store):
    for _ in range(sized(3, 20)):
        with store.batch() as batch:
            for step in range(1000):
                batch.checkpoints.append("old", [f"{step:300}"])
    return lambda: store.checkpoints.prune("old", keep_last=1)


def one_long_session(store):
    for _ in range(sized(5, 60)):
        with store.batch() as batch:
            for step in range(1000):
                batch.checkpoints.append("old", [f"{step:300}"])

    def delete_and_sweep():
        store.checkpoints.delete_session("old")
        internals.wait_for_sweep(store)

    return delete_and_sweep


def write_until(store, is_ready, is_done, results):
    """Send each write's time, and how many other commits it had to let go first."""
    waits = []
    for step in itertools.count():
        before, started = internals.commits_so_far(store), time.perf_counter()
        write, commits = (
            internals.key_space(store, internals.Space.USER).checkpoints.append("new", [step]),
            [],
        )
        apply, write.stage = write.apply, None
        write.apply = lambda txn, a=apply, c=commits: (
            c.append(internals.commits_before(txn)) or a(txn)
        )
        internals.database(store).write(write)
        waits.append((time.perf_counter() - started, commits[-1] - before))
        is_ready.set()
        if is_done.wait(0.001):
            return results.put(waits)


@pytest.mark.parametrize("neighbour", ["thread", "process"])
@pytest.mark.parametrize("prepare", [many_entries, many_checkpoints, one_long_session])
def test_a_write_waits_for_one_step_of_a_delete(open_store, directory, prepare, neighbour, report):
    store = open_store(directory)
    delete = prepare(store)
    is_ready, is_done, results = FORKING.Event(), FORKING.Event(), FORKING.Queue()
    arguments = store, is_ready, is_done, results

    with contextlib.ExitStack() as stack:
        if neighbour == "process":
            stack.enter_context(child(write_until, *arguments))
        else:
            threading.Thread(target=write_until, args=arguments).start()
        try:
            assert is_ready.wait(PATIENCE_SECONDS)
            delete()
        finally:
            is_done.set()
        seconds, steps = zip(*results.get(timeout=PATIENCE_SECONDS), strict=True)

    # A busy machine may keep the writer off the processor now and then.
    assert statistics.median_low(count for count in steps if count) == 1
    report(
        f"{len(steps)} writes; the longest took {max(seconds) * 1000:.0f} ms; "
        f"the most steps waited for: {max(steps)}"
    )

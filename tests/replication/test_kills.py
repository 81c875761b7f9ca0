"""Writers, shippers and the server die at random. The replica always holds one whole commit."""

import os
import random
import shutil
import signal
import time
from contextlib import ExitStack

import lmstore
from tests.support.command import start_command
from tests.support.processes import python_process, wait_until

# It prints the time up to which it is shipped.
WRITER = """
    import sys, time, lmstore
    from lmstore.util.settings import settings
    settings.replica_interval, settings.journal_size, settings.segment_size = 0.01, 2**16, 2**15
    directory, url, durability = sys.argv[1:]
    store = lmstore.open(directory, replica=url or None, durability=durability)
    step = store.entries.load("step") or 0
    while True:
        with store.batch() as batch:
            batch.checkpoints.append("run", [str(step) * (30_000 if step % 37 == 0 else 100)])
            batch.entries.put("step", step := step + 1)
        time.sleep(0.001)
        if step % 10 == 0 and (replica := store.stats().replica) and replica.shipped_at:
            print(replica.shipped_at.isoformat(), flush=True)
"""


def check(store):
    """Return the number of steps, having checked that the store is as it was after the last."""
    steps, run = store.entries.load("step") or 0, store.checkpoints.get("run")
    expected = [str(step) * (30_000 if step % 37 == 0 else 100) for step in range(steps)]
    assert (run.messages if run else []) == expected
    return steps


def test_kills_and_lost_disks(directory, host, url, restored):
    rng, floor = random.Random(18), 0
    for round in range(4):
        durability = rng.choice(["crash_durable", "buffered"])
        with ExitStack() as outage, python_process(WRITER, directory, url, durability) as writer:
            seen = set()
            while len(seen) < 3:
                seen.add(line := writer.stdout.readline())
                assert line
            time.sleep(rng.random() * 0.1)
            if round == 2 and "WEED" in os.environ:
                outage.enter_context(host.down())
                time.sleep(rng.random() * 0.1)
            writer.kill()
        with lmstore.open(directory, readonly=True) as store:
            written, shipped = check(store), store.stats().replica.shipped_at
            # A step was acknowledged before the next began.
            reported = sum(each.created_at < shipped for each in store.checkpoints.list("run")) - 1
        assert max(floor, reported) <= (floor := check(restored())) <= written
        if round % 2:
            shutil.rmtree(directory)
    assert floor


def test_the_command_ships_for_a_writer_that_names_no_replica(directory, url, restored):
    lmstore.open(directory, replica=url).close()
    with python_process(WRITER, directory, "", "buffered") as writer:
        for ending in signal.SIGKILL, signal.SIGTERM:
            before = shipped_at(directory)
            with start_command("replicate", directory, url) as shipper:
                try:
                    wait_until(lambda: shipped_at(directory) != before)  # noqa: B023
                    if ending == signal.SIGTERM:
                        writer.kill()
                        writer.wait()
                    shipper.send_signal(ending)
                    shipper.wait(60)
                finally:
                    shipper.kill()
            steps = check(restored())
    assert shipper.returncode == 0
    with lmstore.open(directory, readonly=True) as store:
        assert steps == check(store) > 0


def shipped_at(directory):
    with lmstore.open(directory, readonly=True) as store:
        return store.stats().replica.shipped_at

"""Writers, shippers and the server die at random. The replica always holds one whole commit."""

import random
import shutil
import signal
import time
from datetime import datetime, timezone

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


def wait_for_shipments(writer, rng):
    seen = set()
    while len(seen) < 3:
        seen.add(line := writer.stdout.readline())
        assert line
    time.sleep(rng.random() * 0.1)


def steps_shipped(store):
    shipped, steps = store.stats().replica.shipped_at, store.checkpoints.list("run")
    # A step was acknowledged before the next began.
    return sum(each.created_at < shipped for each in steps) - 1


def test_kills_and_lost_disks(directory, url, restored):
    rng, floor = random.Random(18), 0
    for round, durability in enumerate(["crash_durable", "buffered", "buffered", "crash_durable"]):
        with python_process(WRITER, directory, url, durability) as writer:
            wait_for_shipments(writer, rng)
        with lmstore.open(directory, readonly=True) as store:
            shipped, written = steps_shipped(store), check(store)
        assert max(floor, shipped) <= (floor := check(restored())) <= written
        if round % 2:
            shutil.rmtree(directory)
    assert floor


def test_the_server_is_killed(s3_server, directory, url, restored):
    with python_process(WRITER, directory, url, "crash_durable") as writer:
        wait_for_shipments(writer, random.Random(18))
        s3_server.kill()
        with lmstore.open(directory, readonly=True) as store:
            before = store.entries.load("step")
            wait_until(lambda: store.entries.load("step") > before + 20)
            shipped, written = steps_shipped(store), store.entries.load("step")
        # The stopped writer may hold the store's lock, so use only the replica until it resumes.
        writer.send_signal(signal.SIGSTOP)
        s3_server.restart_for_reading()
        assert 0 < shipped <= check(restored()) < written
        restarted_at = datetime.now(timezone.utc)
        writer.send_signal(signal.SIGCONT)
        wait_until(lambda: shipped_at(directory) > restarted_at)
    shutil.rmtree(directory)
    assert check(restored()) >= written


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

import os
import random
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.faults.rig import ledger, sized
from tests.faults.rig.checks import assert_sound, reader_slots
from tests.faults.rig.readers import suspended_reader
from tests.support import internals
from tests.support.disk import disk_bytes
from tests.support.processes import run_in_threads, run_python
from tests.support.samples import KIB


def growth_from_overwrites(store, directory, count=100):
    before, rng = disk_bytes(directory), random.Random(1)
    for _ in range(count):
        store.entries.put("id", rng.randbytes(8 * KIB))
    return disk_bytes(directory) - before


def slot_count(store):
    return internals.lmdb_handle(store).max_readers()


def test_a_suspended_reader_holds_pages_and_stats_shows_it(no_journal, open_store, directory):
    store = open_store(directory)
    with suspended_reader(directory):
        assert growth_from_overwrites(store, directory) > 100 * 8 * KIB
        stats = store.stats()
        assert (stats.readers, stats.reader_lag) == (1, 100)

    stats = store.stats()
    assert (stats.readers, stats.reader_lag) == (0, 0)


def test_a_killed_readers_pages_are_reused_unasked(no_journal, open_store, directory):
    store = open_store(directory)
    for _ in range(sized(2, 10)):
        with suspended_reader(directory) as reader:
            pass
        assert reader_slots(store) == [reader.pid]

        growth_from_overwrites(store, directory, 40)
        assert reader_slots(store) == []
        assert growth_from_overwrites(store, directory) == 0
    assert disk_bytes(directory) < 40 * 40 * KIB


def test_a_paused_iterator_holds_nothing(open_store, directory):
    store = open_store(directory)
    store.entries.extend(range(1000))
    for step in range(3):
        store.checkpoints.append("run", [step])
    iterators = [store.entries.scan(), store.checkpoints.history("run")]

    assert all(map(next, iterators))
    assert reader_slots(store) == []


def test_a_kept_traceback_holds_no_slot_and_no_lock(open_store, directory):
    store, kept = open_store(directory), []
    store.entries.extend(range(1000))

    def fail_with_a_cursor_open(rows):
        cursor = rows.txn.cursor(rows.databases["entries"])
        raise LookupError(cursor.first())

    for run in [internals.engine(store).read, lambda work: internals.engine(store).write(work, ())]:
        with pytest.raises(LookupError) as caught:
            run(fail_with_a_cursor_open)
        kept.append(caught)

    assert reader_slots(store) == []
    run_python("import sys, lmstore; lmstore.open(sys.argv[1]).entries.append(1)", directory)


def test_500_threads_read_beside_a_writer(open_store, directory, report):
    store, reads, steps = open_store(directory), sized(1, 10), sized(16, 64)
    store.entries.extend(range(300), prefix="fixed:")

    def work(number):
        if number == 500:
            return [ledger.write(store, "run", step) for step in range(steps)]
        for _ in range(reads):
            assert [value for _, value in store.entries.load_all("fixed:")] == list(range(300))

    run_in_threads(501, work)

    assert ledger.count(store, "run") == steps
    assert reader_slots(store) == []
    report(f"{500 * reads} reads of 300 entries beside {steps} writes")


def test_a_read_waits_for_a_slot_and_takes_those_of_a_killed_process(open_store, directory):
    store = open_store(directory)
    store.entries.put("id", 1)

    with ThreadPoolExecutor(1) as pool:
        with suspended_reader(directory, slot_count(store)):
            reading = pool.submit(store.entries.load, "id")
            store.checkpoints.append("run", ["writes need no slot"])
            time.sleep(0.05)
            assert not reading.done()
        assert reading.result() == 1


def test_a_store_opens_when_killed_readers_hold_every_slot(open_store, directory):
    idle = open_store(directory)  # Without it, the next opener would reset the table.
    idle.entries.put("id", 1)
    with suspended_reader(directory, slot_count(idle)):
        pass

    program = "import sys, lmstore; print(lmstore.open(sys.argv[1]).entries.load('id'))"
    assert run_python(program, directory) == "1"


def test_copying_an_open_stores_directory_does_not_expose_its_readers(
    open_store, directory, tmp_path
):
    store, value = open_store(directory), random.Random(1).randbytes(8 * KIB)
    store.entries.put("id", value)
    overwrite = """
        import os, sys, lmstore
        with lmstore.open(sys.argv[1]) as store:
            for _ in range(50):
                store.entries.put("id", os.urandom(8192))
    """

    def reading(snapshot):
        shutil.copytree(directory, tmp_path / "copy")
        run_python(overwrite, directory)
        return snapshot.get("entries", b"\0id")

    assert internals.database(store).read(reading).endswith(value)


def test_the_map_grows_under_readers_here_and_in_other_processes(
    open_store, directory, monkeypatch
):
    internals.set_initial_map_size(monkeypatch, 64 * KIB)
    store, is_done = open_store(directory), threading.Event()
    store.entries.extend(range(200), prefix="fixed:")
    grow = """
        import os, sys, lmstore
        with lmstore.open(sys.argv[1]) as store:
            for _ in range(40):
                store.entries.append(os.urandom(400_000))
    """

    def work(number):
        while number and not is_done.is_set():
            assert store.entries.count("fixed:") == 200
            time.sleep(0.001)
        if not number:
            try:
                for _ in range(40):
                    store.entries.append(os.urandom(50_000))
                run_python(grow, directory)
            finally:
                is_done.set()

    run_in_threads(4, work)

    assert store.entries.count() == 280
    assert_sound(store)


_UNDER_AN_ADDRESS_LIMIT = """
    import hashlib, os, resource, sys, lmstore  # OpenSSL takes addresses too.
    from tests.faults.rig.checks import error_of

    def leave_addresses(size):
        with open("/proc/self/statm") as status:
            in_use = int(status.read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (in_use + size, resource.RLIM_INFINITY))

    def lift_limit():
        resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)
"""


@pytest.mark.parametrize("max_size", [None, 2**50])
def test_a_store_uses_what_addresses_there_are_and_then_names_the_limit(
    directory, max_size, report
):
    program = f"""
    leave_addresses(56 * 2**20)
    store, value, count = lmstore.open(sys.argv[1], max_size={max_size}), os.urandom(200_000), 0
    try:
        while True:
            store.entries.put(str(count), b"%d" % count + value)
            count += 1
    except lmstore.EngineError as error:
        assert "ulimit -v" in str(error), error
    except MemoryError:
        pass  # The heap can be the first to find no address left.
    lift_limit()
    assert store.entries.count() == count
    store.entries.put("later", value * 20)
    assert all(store.entries.load(str(n)) == b"%d" % n + value for n in range(count))
    store.close()

    leave_addresses(10 * 2**20)
    assert "ulimit -v" in str(error_of(lmstore.open, sys.argv[1]))
    print(count * len(value) // 2**20)
    """
    stored = int(run_python(_UNDER_AN_ADDRESS_LIMIT + program, directory))

    assert stored >= 14  # The stack of the journal's thread takes addresses too.
    report(f"{stored} MiB stored in 56 MiB of addresses")


def test_buffered_writes_land_when_no_thread_can_be_started(open_store, directory):
    program = """
    import threading
    store = lmstore.open(sys.argv[1], durability="buffered")
    threading.stack_size(64 * 2**20)
    leave_addresses(20 * 2**20)
    assert type(error_of(threading.Thread().start)) is RuntimeError
    for step in range(20):
        store.entries.append(step)
    store.flush()
    os._exit(0)
    """
    run_python(_UNDER_AN_ADDRESS_LIMIT + program, directory)

    assert [value for _, value in open_store(directory).entries.scan()] == list(range(20))

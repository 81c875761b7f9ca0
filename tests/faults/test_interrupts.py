import asyncio
import contextlib
import itertools
import os
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import lmstore
from lmstore.engines.lmdb import directory_lock
from lmstore.util import platform
from tests.faults.rig import ledger, sized
from tests.faults.rig.checks import assert_sound, leaked_slots, on_another_thread
from tests.faults.rig.children import in_child
from tests.faults.rig.interrupts import AtBytecode
from tests.support import internals
from tests.support.disk import write_lock_held
from tests.support.processes import wait_until

# An interrupt that lands in a finalizer is printed and dropped, as Python does with a real one.
pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")


def write_pair(store, number):
    with store.batch() as batch:
        batch.entries.put("pair", number)
        batch.sessions.save("pair", {"number": number})


def read_pair(store):
    number = store.entries.load("pair")
    assert store.sessions.load("pair") == {"number": number}
    return number


def write_behind_another(store, number):
    write_pair(store, number)
    store.entries.put(f"waited for {number}", 1, overwrite=False)


def write_and_read(store, number):
    write_pair(store, number)
    store.entries.list(limit=3)


def write_past_the_map(store, number):
    internals.shrink_map(store)
    store.entries.put("large", os.urandom(60_000))


def append_checkpoint(store, number):
    store.checkpoints.append("run", ["x" * 200])


def open_and_close(store, number):
    directory = f"{internals.engine(store).directory}-other"
    other = None
    try:
        other = lmstore.open(directory, durability="buffered")
        other.entries.put("id", number)
        other.close()
    finally:
        if other:
            other.close()


CALLS = {
    "a lone write": ("crash_durable", write_and_read),
    "a buffered write and a read": ("buffered", write_and_read),
    "a queued write": ("buffered", write_behind_another),
    "an append in C": ("crash_durable", append_checkpoint),
    "a resize": ("crash_durable", write_past_the_map),
    "opening and closing": ("crash_durable", open_and_close),
}


def at_every_bytecode(store, call, handler):
    """Yield where the handler ran and what the call raised, once for each place."""
    write_pair(store, -1)
    for number in itertools.count(0, sized(4, 1)):
        store.flush()
        while thread := internals.commit_thread(store):  # So that starting it is interrupted too.
            thread.join()
        raised = None
        try:
            with AtBytecode(number, handler) as bytecode:
                call(store, number)
        except (KeyboardInterrupt, lmstore.LMStoreError) as error:
            raised = error  # Its traceback stays alive, as at an interactive prompt.
        if bytecode.place is None:
            assert raised is None
            return
        yield bytecode.place, raised


@pytest.fixture
def hasty_writer(monkeypatch):
    monkeypatch.setattr(internals.settings, "idle_thread_life", 0)
    monkeypatch.setattr(internals.settings, "commit_delay", 0.0005)
    monkeypatch.setattr(internals.settings, "quiet_time", 0)


def assert_usable(store, place):
    def use():
        store.flush()
        read_pair(store)
        store.entries.put("afterwards", place)
        lmstore.open(f"{internals.engine(store).directory}-other").close()
        return store.entries.load("afterwards")

    assert on_another_thread(use, timeout=sized(10, 60), what=place) == place


@pytest.mark.parametrize("name", CALLS)
def test_an_interrupt_at_any_bytecode_leaves_writes_whole_and_no_lock_held(
    hasty_writer, open_store, directory, name, report
):
    durability, call = CALLS[name]
    store, count = open_store(directory, durability=durability), 0

    def interrupt():
        raise KeyboardInterrupt

    for place, raised in at_every_bytecode(store, call, interrupt):
        assert not isinstance(raised, lmstore.LMStoreError), place
        assert_usable(store, place)
        assert not leaked_slots(store), place
        count += raised is not None
    assert count > 30
    report(f"interrupted at {count} bytecodes")


@pytest.mark.parametrize("name", list(CALLS)[:5])
def test_a_handler_that_uses_the_store_at_any_bytecode_succeeds_or_is_refused(
    hasty_writer, open_store, directory, name, report, monkeypatch
):
    monkeypatch.setattr(internals.settings, "deadlock_check_interval", 0.05)
    durability, call = CALLS[name]
    store, stored, refused = open_store(directory, durability=durability), [], []

    def handler():
        try:
            id = store.entries.append(1, prefix="handler:")
            store.flush()
            assert store.entries.contains(id)
            stored.append(id)
        except lmstore.EngineError as error:
            assert "signal handler" in str(error)
            refused.append(error)

    for place, raised in at_every_bytecode(store, call, handler):
        assert raised is None, place
    assert_usable(store, "the end")
    assert set(stored) <= set(store.entries.list("handler:"))
    assert min(len(stored), len(refused)) > 0
    report(f"the handler's write was stored at {len(stored)} bytecodes, refused at {len(refused)}")


@pytest.mark.parametrize("use", ["write", "write to a twin", "close"])
def test_a_real_signal_handler_is_refused_during_a_commit(directory, use):
    def run():
        store, twin, errors = lmstore.open(directory), lmstore.open(directory), []

        def handler(*_):
            try:
                store.close() if use == "close" else store.entries.put("handler", 1)
            except lmstore.EngineError as error:
                errors.append(str(error))

        signal.signal(signal.SIGUSR1, handler)
        write = internals.key_space(store, internals.Space.USER).entries.put("interrupted", 1)
        apply, write.apply = (
            write.apply,
            lambda txn: signal.raise_signal(signal.SIGUSR1) or apply(txn),
        )
        internals.database(twin if use == "write to a twin" else store).write(write)
        return errors, store.entries.list()

    (error,), ids = in_child(run)

    assert "signal handler" in error
    assert ids == ["interrupted"]


def test_a_finalizer_that_runs_on_the_commit_thread_is_refused(open_store, format_1_directory):
    store, errors = open_store(format_1_directory, durability="buffered"), []

    class Agent:
        def __del__(self):
            try:
                store.flush()
            except lmstore.EngineError as error:
                errors.append(str(error))

    agents, write = [Agent()], internals.key_space(store, internals.Space.USER).entries.put("id", 1)
    apply, write.apply = write.apply, lambda txn: agents.clear() or apply(txn)
    internals.database(store).write(write)

    assert store.entries.load("id") == 1
    assert "__del__" in errors[0]


def write_until_interrupted(store, name, delay):
    """Return how many writes returned."""
    fired, done = [], []

    def interrupt(*_):
        fired.append(True)
        raise KeyboardInterrupt

    def write():
        signal.setitimer(signal.ITIMER_REAL, delay)
        while not fired:  # Python drops an interrupt that lands in a finalizer.
            done.append(ledger.write(store, name, len(done)))

    signal.signal(signal.SIGALRM, interrupt)
    with contextlib.suppress(KeyboardInterrupt):
        write()
    return len(done)


def test_a_hail_of_real_interrupts_leaves_a_whole_prefix(directory, durability, report):
    rng, interrupts, is_done = random.Random(1), sized(60, 2500), threading.Event()

    def write_alongside(store):
        for step in itertools.count():
            ledger.write(store, "alongside", step)
            if is_done.wait(0.002):
                return step + 1

    def run():
        store = lmstore.open(directory, durability=durability)
        alongside = ThreadPoolExecutor(1).submit(write_alongside, store)
        for name in map(str, range(interrupts)):
            done = write_until_interrupted(store, name, 1e-5 + rng.random() * 0.002)
            store.flush()
            assert done <= ledger.count(store, name) <= done + 1
        is_done.set()
        assert alongside.result() == ledger.count(store, "alongside")
        assert not leaked_slots(store)
        assert_sound(store)

    in_child(run, timeout=110)
    report(f"{interrupts} interrupts")


def test_an_interrupt_ends_the_wait_of_a_queued_write(format_1_directory):
    def run():
        store = lmstore.open(format_1_directory, durability="buffered")
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        with write_lock_held(format_1_directory), pytest.raises(KeyboardInterrupt):
            store.entries.put("buffered", 1)
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            store.close()
        store.entries.put("still open", 1)
        return store.entries.list()

    assert in_child(run) == ["buffered", "still open"]


def test_tasks_cancelled_at_any_moment_leave_whole_writes(open_store, location, durability, report):
    store, rng = open_store(location, durability=durability), random.Random(1)

    async def write(name, done):
        while True:
            async with store.aio.batch() as batch:
                batch.checkpoints.append(name, [len(done)])
                batch.entries.append(len(done), prefix=f"{name}:")
            done.append(True)
            await rng.choice([store.aio.flush, store.aio.sessions.ids])()

    async def write_until_cancelled(name):
        done = []
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(write(name, done), rng.random() * 0.01)
        await store.aio.flush()
        logged = [value for _, value in store.entries.scan(f"{name}:")]
        assert logged == list(range(len(logged)))
        assert len(logged) - len(done) in (0, 1)
        assert not logged or store.checkpoints.get(name).messages == logged

    async def main():
        for round in range(rounds):
            await asyncio.gather(*(write_until_cancelled(f"{round} {n}") for n in range(10)))

    rounds = sized(5, 200)
    asyncio.run(main())
    report(f"{10 * rounds} cancellations")


def test_a_write_lands_even_if_its_loop_has_closed(open_store, directory):
    store = open_store(directory)

    async def abandon():
        task = asyncio.create_task(store.aio.entries.put("id", 1))
        await asyncio.sleep(0.01)
        return task.done()

    with write_lock_held(directory):
        assert not asyncio.run(abandon())

    wait_until(lambda: store.entries.contains("id"))
    store.entries.put("next", 1)


def test_an_interrupt_never_loses_the_lock_on_the_directory(tmp_path, monkeypatch):
    def interrupt():
        raise KeyboardInterrupt

    traced = directory_lock.__file__, platform.__file__
    monkeypatch.setattr("tests.faults.rig.interrupts._TRACED", traced)
    descriptors = len(os.listdir("/dev/fd"))
    for number in itertools.count():
        with suppress(KeyboardInterrupt), AtBytecode(number, interrupt) as bytecode:
            directory_lock.DirectoryLock(tmp_path).release()
        assert len(os.listdir("/dev/fd")) == descriptors, bytecode.place
        if bytecode.place is None:
            break
    assert number > 20

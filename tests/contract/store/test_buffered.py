import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import lmstore
from tests.support.disk import write_lock_held
from tests.support.processes import run_python, wait_until
from tests.support.samples import KIB, MIB, conversation
from tests.support.slots import SLOTS


@pytest.fixture
def buffered(open_store, shared_location):
    return open_store(shared_location, durability="buffered")


@pytest.mark.parametrize("slot", SLOTS)
def test_a_store_reads_its_own_writes_as_they_were_at_the_call(
    open_store, location, durability, slot
):
    store = open_store(location, durability=durability)
    for step in range(5):
        value = {"steps": [step]}
        SLOTS[slot].write(store, value)
        value["steps"].append("later")

        assert SLOTS[slot].read(store) == {"steps": [step]}


def test_queued_writes_commit_in_order_under_the_ids_that_were_returned(buffered):
    messages = conversation(300, size=KIB)
    checkpoints, entries = [], []
    for step, message in enumerate(messages):
        if step % 7:
            checkpoints.append(buffered.checkpoints.append("run", [message]))
        else:
            checkpoints.append(buffered.checkpoints.put("run", messages[: step + 1]))
        entries.append(buffered.entries.append(step))
        revision = buffered.sessions.save("run", {"step": step})

    infos = buffered.checkpoints.list("run")[::-1]
    assert [info.id for info in infos] == checkpoints
    assert [info.parent_id for info in infos] == [None, *checkpoints[:-1]]
    assert buffered.checkpoints.get("run").messages == messages
    assert buffered.entries.load_all() == list(zip(entries, range(300), strict=True))
    assert buffered.sessions.state("run").revision == revision


@pytest.mark.parametrize("drain", ["flush", "close"])
def test_flush_and_close_drain_the_queue(open_store, shared_location, buffered, drain):
    other = open_store(shared_location)
    for step in range(500):
        buffered.checkpoints.append("run", [step])
    getattr(buffered, drain)()

    assert other.checkpoints.get("run").messages == list(range(500))


def test_a_commit_starts_unasked(open_store, shared_location, buffered):
    other = open_store(shared_location)
    for step in range(3):
        buffered.entries.put("id", step)
        wait_until(lambda step=step: other.entries.load("id") == step)


@pytest.mark.parametrize("ending", ["pass", "del store; gc.collect()", "sys.exit(0)"])
def test_interpreter_exit_drains_the_queue(open_store, shared_location, ending):
    program = f"""
        import gc, sys, lmstore
        store = lmstore.open(sys.argv[1], durability="buffered")
        for step in range(500):
            store.checkpoints.append("run", [step])
        {ending}
    """
    run_python(program, shared_location)

    assert open_store(shared_location).checkpoints.get("run").messages == list(range(500))


def test_a_write_that_can_be_refused_raises_at_the_call(buffered):
    first = buffered.checkpoints.put("run", ["a"])
    buffered.entries.put("id", 1)
    buffered.sessions.save("run", {})

    with pytest.raises(lmstore.ConflictError):
        buffered.checkpoints.append("run", ["refused"], expect=None)
    with pytest.raises(lmstore.ConflictError):
        buffered.sessions.save("run", {}, expect=None)
    with pytest.raises(lmstore.NotFoundError):
        buffered.checkpoints.put("run", ["refused"], parent="gone")
    with pytest.raises(lmstore.AlreadyExistsError):
        buffered.checkpoints.fork("run", first, "run")
    with pytest.raises(lmstore.AlreadyExistsError):
        buffered.entries.put("id", 2, overwrite=False)
    buffered.checkpoints.append("run", ["b"], expect=first)
    assert buffered.checkpoints.get("run").messages == ["a", "b"]


def test_a_count_includes_the_queued_writes(buffered):
    for step in range(50):
        buffered.checkpoints.append("run", [step])
    assert buffered.checkpoints.prune("run", keep_last=10) == 40

    for step in range(50):
        buffered.entries.append(step, prefix="log:")
    assert buffered.entries.delete_prefix("log:") == 50


def test_a_plain_write_does_not_wait_for_the_lock(open_store, format_1_directory):
    store = open_store(format_1_directory, durability="buffered")
    state = store.sessions.state("committed")
    state["key"] = 1

    with write_lock_held(format_1_directory):
        for slot in SLOTS.values():
            slot.write(store, 1)
        store.sessions.commit("committed", state)
        store.entries.delete("id")
        store.entries.append("appended")
        store.checkpoints.delete_session("id")
        with store.batch() as batch:
            handle = batch.checkpoints.put("batched", [])

    assert [info.id for info in store.checkpoints.recent()] == [handle.result]
    assert store.sessions.ids() == ["committed", "id"]
    assert [value for _, value in store.entries.scan()] == ["appended"]


def test_a_full_queue_slows_its_writers(open_store, format_1_directory):
    store = open_store(format_1_directory, durability="buffered")
    value = random.Random(1).randbytes(2 * MIB)
    accepted, stop = [], threading.Event()

    def write():
        while len(accepted) < 100 and not stop.is_set():
            store.entries.put("id", value)
            accepted.append(len(value))

    with ThreadPoolExecutor(1) as pool:
        with write_lock_held(format_1_directory):
            writer = pool.submit(write)
            wait_until(lambda: accepted)
            seen = 0
            while seen != len(accepted):
                seen = len(accepted)
                time.sleep(0.3)
            queued = sum(accepted)
            stop.set()
        writer.result()

    assert queued <= 128 * MIB
    assert store.entries.load("id") == value


def test_a_failed_commit_stays_queued_until_there_is_room(open_store, format_1_directory):
    store, rng = (
        open_store(format_1_directory, durability="buffered", max_size=4 * MIB),
        random.Random(1),
    )
    for number in range(25):
        store.entries.put(f"old:{number}", rng.randbytes(100 * KIB))
    store.flush()
    value = rng.randbytes(1800 * KIB)
    store.entries.put("new", value)

    for call in [store.flush, lambda: store.entries.put("refused", 1), store.close]:
        with pytest.raises(lmstore.StoreFullError):
            call()
    assert store.entries.count() == 25

    for number in range(25):
        store.entries.delete(f"old:{number}")
    store.flush()
    assert store.entries.load_all() == [("new", value)]


def test_with_a_journal_others_see_a_write_at_once_and_a_full_store_refuses_it(
    open_store, directory
):
    store, other = (
        open_store(directory, durability="buffered", max_size=4 * MIB),
        open_store(directory),
    )
    rng, count = random.Random(1), 0
    with pytest.raises(lmstore.StoreFullError):
        while True:
            store.entries.append(rng.randbytes(50 * KIB))
            count += 1
            assert other.entries.count() == count
    store.flush()

    assert store.entries.count() == count > 40


def test_a_value_that_can_never_fit_is_refused_and_holds_up_nothing(open_store, directory):
    store = open_store(directory, durability="buffered", max_size=MIB)
    with pytest.raises(lmstore.StoreFullError):
        store.entries.put("too large", random.Random(1).randbytes(2 * MIB))
    store.entries.put("small", 1)
    store.flush()

    assert store.entries.list() == ["small"]

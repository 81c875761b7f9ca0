import contextlib
import multiprocessing
import os
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import lmstore
from tests.faults.rig import ledger, sized
from tests.faults.rig.checks import assert_sound, leaked_slots
from tests.faults.rig.children import child, in_child
from tests.support import internals
from tests.support.disk import write_lock_held
from tests.support.processes import PATIENCE_SECONDS, PROJECT_ROOT, run_in_threads


@contextlib.contextmanager
def busy(store):
    """Keep threads writing, reading and opening, and check afterwards that nothing went amiss."""
    store.entries.extend(range(300), prefix="fixed:")
    is_done = threading.Event()

    def repeat(work):
        count = 0
        while not is_done.wait(0.001):
            work(count)
            count += 1
        return count

    def read(_):
        assert [value for _, value in store.entries.load_all("fixed:")] == list(range(300))

    def reopen(_):
        lmstore.open(internals.engine(store).directory).close()

    def writing(name):
        return lambda step: ledger.write(store, name, step)

    with ThreadPoolExecutor(4) as pool:
        works = [pool.submit(repeat, work) for work in [writing("a"), writing("b"), read, reopen]]
        try:
            yield
        finally:
            is_done.set()
    counts = [work.result() for work in works]
    assert [ledger.count(store, name) for name in "ab"] == counts[:2]
    assert min(counts) > 0
    assert not leaked_slots(store)
    assert_sound(store)


def test_children_forked_from_several_busy_threads_all_work(
    open_store, directory, durability, report
):
    store, forks = open_store(directory, durability=durability), sized(3, 75)

    def carry_on(name):
        assert ledger.count(store, name) == 3
        for step in range(3, 8):
            ledger.write(store, name, step)
        store.close()

    def fork_repeatedly(thread):
        for name in [f"child {thread} {number}" for number in range(forks)]:
            for step in range(3):
                ledger.write(store, name, step)
            if not (pid := os.fork()):
                try:
                    carry_on(name)
                    os._exit(0)
                finally:
                    os._exit(1)
            assert os.waitpid(pid, 0)[1] == 0
            assert ledger.count(store, name) == 8

    with busy(store):
        run_in_threads(3, fork_repeatedly)
    report(f"{3 * forks} forks")


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_multiprocessing_workers_that_never_close_lose_no_buffered_write(
    open_store, directory, method, monkeypatch
):
    monkeypatch.syspath_prepend(PROJECT_ROOT)
    store, context = (
        open_store(directory, durability="buffered"),
        multiprocessing.get_context(method),
    )
    names = [f"worker {number}" for number in range(sized(2, 20))]

    with busy(store):
        workers = [
            context.Process(target=ledger.open_and_write, args=[directory, name, 20])
            for name in names
        ]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join(PATIENCE_SECONDS)
            worker.kill()

    assert [worker.exitcode for worker in workers] == [0] * len(names)
    assert [ledger.count(store, name) for name in names] == [20] * len(names)


def test_a_pre_forking_server_shares_the_store_that_its_parent_opened(
    open_store, directory, tmp_path, durability
):
    store, listener = open_store(directory, durability=durability), socket.socket(socket.AF_UNIX)
    listener.bind(address := os.path.relpath(tmp_path / "socket"))
    listener.listen()
    workers, requests_each = 3, sized(8, 200)

    def serve():
        for _ in range(requests_each):
            with listener.accept()[0] as connection:
                request = connection.recv(100).decode()
                connection.sendall(store.checkpoints.append("served", [request]).encode())

    def request(number):
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(PATIENCE_SECONDS)
            connection.connect(address)
            connection.sendall(str(number).encode())
            return connection.recv(100).decode()

    with listener, busy(store), contextlib.ExitStack() as lives:
        processes = [lives.enter_context(child(serve)) for _ in range(workers)]
        ids = [request(number) for number in range(workers * requests_each)]
        for process in processes:
            process.join(PATIENCE_SECONDS)

    assert len(set(ids)) == len(ids)
    for number, id in enumerate(ids):
        assert store.checkpoints.get("served", id).messages[-1] == str(number)
    assert len(store.checkpoints.list("served")) == len(ids)


def test_writes_that_are_stalled_at_a_fork_land_once(open_store, format_1_directory):
    store = open_store(format_1_directory, durability="buffered", max_size=2**20)
    store.entries.put("ballast", os.urandom(500_000))
    store.flush()
    store.checkpoints.append("run", [os.urandom(500_000)])
    with pytest.raises(lmstore.StoreFullError):
        store.flush()

    def make_room():
        store.entries.delete("ballast")
        store.close()

    in_child(make_room)
    store.flush()

    assert len(store.checkpoints.list("run")) == 1


def test_a_fork_waits_for_a_commit_that_waits_for_another_process(open_store, directory):
    store = open_store(directory)

    with ThreadPoolExecutor(2) as pool:
        with write_lock_held(directory):
            writing = pool.submit(store.entries.put, "id", 1)
            time.sleep(0.1)
            reading = pool.submit(in_child, store.entries.load, "id")
            time.sleep(0.05)
        assert (writing.result(), reading.result()) == (None, 1)


def test_a_child_forked_in_the_middle_of_a_read_is_refused_and_harms_nobody(open_store, directory):
    store = open_store(directory)

    def use_in_child():
        with pytest.raises(lmstore.EngineError, match="forked in the middle"):
            store.entries.put("id", 1)
        store.close()

    def as_a_signal_handler_might(snapshot):
        in_child(use_in_child)
        return internals.lmdb_handle(store).readers()

    assert str(os.getpid()) in internals.database(store).read(as_a_signal_handler_might).split()
    store.entries.put("id", 1)


def test_a_child_can_use_a_state_that_another_thread_was_using():
    is_inside, may_leave = threading.Event(), threading.Event()

    class Slow:
        pass

    def to_value(_):
        if threading.current_thread() is not threading.main_thread():
            is_inside.set()
            may_leave.wait()

    state = lmstore.SessionState(types={"slow": (Slow, to_value, lambda _: Slow())})
    state["slow"] = Slow()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(state.snapshot)
        try:
            assert is_inside.wait(PATIENCE_SECONDS)
            assert in_child(state.setdefault, "key", 1, timeout=10) == 1
        finally:
            may_leave.set()

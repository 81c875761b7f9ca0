"""The background thread outlives any error, since callers wait for it."""

import asyncio
import itertools
import logging
import threading

import pytest

import lmstore
from tests.faults.rig import sized
from tests.faults.rig.checks import on_another_thread
from tests.support import internals
from tests.support.processes import run_python

# An error that lands in a finalizer is printed and dropped.
pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")


class AtCall:
    """Raises at the n-th call of one of lmstore's functions on the writer's thread."""

    def __init__(self, number, error):
        self._left, self._error = number, error
        self._depth = 0
        self.place = None

    def __enter__(self):
        threading.settrace(self._on_call)
        return self

    def __exit__(self, *exception):
        threading.settrace(None)

    def _on_call(self, frame, event, argument):
        is_ours = frame.f_code.co_filename.startswith(lmstore.__path__[0])
        if is_ours and threading.current_thread().name == "lmstore-commit":
            self._depth += 1
            self._left -= self._depth > 2  # The first two calls start the thread.
            if self._left < 0 and self.place is None:
                self.place = f"{frame.f_code.co_filename}:{frame.f_lineno}"
                raise self._error


async def append_together(store, number):
    calls = [store.aio.checkpoints.append("run", [(number, part)]) for part in range(2)]
    tasks = [asyncio.ensure_future(call) for call in calls]
    await asyncio.wait(tasks)
    return [not task.cancelled() and not task.exception() for task in tasks]


@pytest.mark.parametrize("error", [MemoryError, asyncio.CancelledError])
def test_an_error_at_any_call_leaves_no_waiter_and_stores_nothing_twice(
    open_store, directory, durability, error, monkeypatch
):
    monkeypatch.setattr(internals.settings, "idle_thread_life", 0)
    store, acknowledged = open_store(directory, durability=durability), []
    store.checkpoints.put("run", [])

    def append(number):
        outcomes = asyncio.run(append_together(store, number))
        try:
            store.flush()
        except error:
            store.flush()  # A buffered write may be dropped, but never in silence.
            outcomes = [(number, part) in store.checkpoints.get("run").messages for part in (0, 1)]
        return outcomes

    # At the small size, the four cases take turns at the calls.
    case = 2 * (durability == "buffered") + (error is MemoryError)
    for number in itertools.count(sized(case, 0), sized(4, 1)):
        while thread := internals.commit_thread(store):
            thread.join()
        with AtCall(number, error) as fault:
            outcomes = on_another_thread(lambda n=number: append(n), timeout=20, what=number)
        acknowledged += [(number, part) for part, is_stored in enumerate(outcomes) if is_stored]
        assert store.checkpoints.get("run").messages == acknowledged, fault.place
        if fault.place is None:
            break
    assert number > 20


@pytest.mark.damages_store
def test_a_log_handler_that_raises_stops_no_write(open_store, directory):
    class Failing(logging.Handler):
        def emit(self, record):
            raise SystemExit

    store = open_store(directory, durability="buffered", max_size=2**18)
    logging.getLogger("lmstore").addHandler(handler := Failing())
    try:
        with pytest.raises(lmstore.StoreFullError):
            for number in range(200):
                store.entries.put(str(number), bytes(4000))
                store.flush()
        store.entries.delete_prefix("1")
        on_another_thread(store.flush, timeout=20, what="the flush")
    finally:
        logging.getLogger("lmstore").removeHandler(handler)


_UNTIL_MEMORY_RUNS_OUT = """
    import os, resource, sys, lmstore

    resource.setrlimit(resource.RLIMIT_AS, (int(sys.argv[2]) * 2**20, resource.RLIM_INFINITY))
    store, count = lmstore.open(sys.argv[1], durability="buffered"), 0
    try:
        while count < 2000:
            store.checkpoints.append("run", [os.urandom(256 * 1024)])
            count += 1
        store.flush()
    except (MemoryError, lmstore.EngineError):
        pass
    resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)
    store.flush()
    print(count, store.checkpoints.list("run", limit=1)[0].message_count)
    store.close()
"""


@pytest.mark.parametrize("mebibytes", [80, 100, 130])
def test_buffered_writes_outlast_a_limit_on_memory(directory, mebibytes):
    acknowledged, stored = map(
        int, run_python(_UNTIL_MEMORY_RUNS_OUT, directory, mebibytes).split()
    )

    assert 0 < acknowledged < 2000
    assert stored == acknowledged

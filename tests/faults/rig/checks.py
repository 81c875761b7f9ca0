"""Questions that many fault tests ask."""

import threading
import time

from tests.support import internals

_READ_SECONDS = 5


def assert_sound(store):
    __tracebackhide__ = True
    problems = store.verify().problems
    assert not problems


def reader_slots(store):
    """Return the process id in each taken slot, whether it is reading or has leaked."""
    store.entries.contains("connects, if need be")
    table = internals.lmdb_handle(store).readers()
    return [int(line.split()[0]) for line in table.splitlines()[1:]]


def leaked_slots(store):
    """Return the slots that stay taken. The commit thread holds one while it plans a follow-up."""
    deadline = time.monotonic() + _READ_SECONDS
    while (taken := reader_slots(store)) and time.monotonic() < deadline:
        time.sleep(0.01)
    return taken


def on_another_thread(function, timeout, what):
    """Return what a function returns on a new thread, for which a leaked lock is a held one."""
    results = []
    thread = threading.Thread(target=lambda: results.append(function()), daemon=True)
    thread.start()
    thread.join(timeout)
    assert results, f"{what}: the call {'is stuck' if thread.is_alive() else 'failed'}"
    return results[0]


def error_of(function, *arguments):
    """Like `pytest.raises`, for programs that do without pytest."""
    try:
        function(*arguments)
    except Exception as error:
        return error
    raise AssertionError("nothing was raised")

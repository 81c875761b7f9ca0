"""What leases and `update` promise beyond what the public API can show."""

import os
import signal

from tests.support import internals
from tests.support.processes import python_process

# It stops with a batch gathered, and between two commits: one under way would block every writer.
SUSPENDED = """
import os, signal, sys, lmstore
from tests.support import internals
with lmstore.open(sys.argv[1]) as store, store.lease("name", ttl=0.2) as lease:
    try:
        with store.batch(lease=lease) as batch:
            batch.entries.append("suspended")
            with internals.commit_lock(store):
                os.kill(os.getpid(), signal.SIGSTOP)
    except lmstore.ConflictError:
        print("fenced out")
"""


def test_a_holder_that_resumes_after_its_ttl_is_fenced_out(open_store, shared_location):
    store = open_store(shared_location)
    with python_process(SUSPENDED, shared_location) as holder:
        os.waitpid(holder.pid, os.WUNTRACED)
        with store.lease("name", wait=None) as lease:
            holder.send_signal(signal.SIGCONT)
            assert holder.communicate()[0] == "fenced out\n"
            with store.batch(lease=lease) as batch:  # Nor has its leaving freed the lease.
                batch.entries.append("successor")
    assert [value for _, value in store.entries.scan()] == ["successor"]


def test_buffered_mode_flushes_a_lease_a_fenced_batch_and_an_update(
    open_store, directory, monkeypatch
):
    store, flushes = open_store(directory, durability="buffered"), []
    write = internals.engine(store).write

    def noting(writing, plans, flush=True):
        flushes.append(flush)
        return write(writing, plans, flush)

    monkeypatch.setattr(internals.engine(store), "write", noting)
    store.entries.put("id", 1)
    store.entries.update("id", str)
    with store.lease("name") as lease:
        with store.batch(lease=lease) as batch:
            batch.entries.put("id", 2)
        assert flushes == [False, True, True, True]

import asyncio
import os
import threading
import time

import pytest

import lmstore
from tests.support.processes import python_process, wait_until


def is_free(store, name="name"):
    try:
        with store.lease(name):
            return True
    except lmstore.ConflictError:
        return False


def put_fenced(store, lease, value):
    with store.batch(lease=lease) as batch:
        batch.entries.put("id", value)


def test_a_lease_has_one_holder_and_is_freed_on_leaving(open_store, location, durability):
    store = open_store(location, durability=durability)
    with pytest.raises(ZeroDivisionError), store.lease("name") as first:
        with pytest.raises(lmstore.ConflictError, match="'name' has another holder, after a wait"):
            store.lease("name", wait=0.01).__enter__()
        assert is_free(store, "other") and not store.entries.list()
        put_fenced(store, first, 1)
        raise ZeroDivisionError

    with store.lease("name") as second, pytest.raises(lmstore.ConflictError, match="not held"):
        put_fenced(store, first, 2)
    assert (store.entries.load("id"), second.token > first.token) == (1, True)
    wait_until(lambda: "lmstore-leases" not in {thread.name for thread in threading.enumerate()})


def test_a_lease_of_another_store_or_one_not_taken_fences_everything_out(store, open_store):
    with store.lease("name"), open_store(":memory:").lease("name") as foreign:
        for lease in foreign, store.lease("name"):
            with pytest.raises(lmstore.ConflictError), store.batch(lease=lease):
                pass


def test_tasks_take_turns_and_a_cancelled_one_frees_the_lease(store):
    async def add_one():
        async with store.aio.lease("name", wait=None) as lease:
            count = await store.aio.entries.load("id", 0)
            async with store.aio.batch(lease=lease) as batch:
                batch.entries.put("id", count + 1)

    async def main():
        cancelled = asyncio.create_task(add_one())
        await asyncio.sleep(0)  # Its first try is now queued.
        cancelled.cancel()
        await asyncio.wait([cancelled])
        assert is_free(store)
        await asyncio.gather(*(add_one() for _ in range(8)))

    asyncio.run(main())
    assert store.entries.load("id") == 8


def test_a_live_holder_keeps_the_lease_past_its_ttl(open_store, shared_location):
    store = open_store(shared_location)
    with store.lease("name", ttl=0.6):
        time.sleep(0.7)
        assert not is_free(store)


def test_a_clock_set_forward_may_move_the_lease_but_not_share_it(store, shift_clock):
    with store.lease("name") as first:
        shift_clock(days=1)
        put_fenced(store, first, "nobody has taken it")
        with store.lease("name") as second:
            shift_clock(days=0)
            with pytest.raises(lmstore.ConflictError):
                put_fenced(store, first, "first")
            first.__exit__()
            assert not is_free(store)
            put_fenced(store, second, "second")


HOLDER = """
import sys, lmstore
with lmstore.open(sys.argv[1]) as store, store.lease("name", ttl=3600) as lease:
    print(lease.token, flush=True), input()
"""


def test_a_killed_holders_lease_lasts_its_ttl_even_if_the_clock_is_set_back(
    open_store, shared_location, shift_clock
):
    with python_process(HOLDER, shared_location) as holder:
        token = int(holder.stdout.readline())
    store = open_store(shared_location)
    assert not is_free(store)
    shift_clock(days=-10)
    assert not is_free(store)
    shift_clock(days=-10 + 2 / 24)
    with store.lease("name") as lease:
        assert lease.token > token


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_does_not_free_its_parents_lease(open_store, directory):
    store = open_store(directory)
    with store.lease("name") as lease:
        if not (child := os.fork()):
            try:
                lease.__exit__()
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        assert not is_free(store)


def test_tokens_rise_through_a_backup_and_a_compaction(open_store, directory, tmp_path):
    with open_store(directory) as store, store.lease("name") as first:
        store.backup(tmp_path / "backup")
    lmstore.compact(directory)
    for location in directory, tmp_path / "backup":
        with open_store(location).lease("name") as later:
            assert later.token > first.token


def test_misuse_is_named(open_store, directory):
    store = open_store(directory)
    with store.lease("name") as used:
        pass
    for call, error, cause in [
        (lambda: store.lease(""), lmstore.InvalidIdError, "name"),
        (lambda: store.lease("name", ttl=None), lmstore.InvalidArgumentError, "ttl"),
        (lambda: store.lease("name", wait=-1), lmstore.InvalidArgumentError, "wait"),
        (lambda: store.batch(lease="name"), lmstore.InvalidArgumentError, "lease"),
        (lambda: store.lease("name").token, lmstore.NotFoundError, "not been taken"),
        (used.__enter__, lmstore.ClosedError, "one `with` block"),
        (
            open_store(directory, readonly=True).lease("name").__enter__,
            lmstore.ReadOnlyError,
            "read",
        ),
    ]:
        with pytest.raises(error, match=cause):
            call()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_lease_made_before_a_fork_is_not_one_holder_in_both(open_store, directory):
    store, (has_taken, taken) = open_store(directory), os.pipe()
    lease = store.lease("name")
    if not (child := os.fork()):
        try:
            os.read(has_taken, 1)
            with pytest.raises(lmstore.ConflictError):
                lease.__enter__()
            put_fenced(store, lease, "the child never had it")
        finally:
            os._exit(0)
    with lease:
        os.write(taken, b"!")
        os.waitpid(child, 0)
    os.close(has_taken), os.close(taken)
    assert not store.entries.contains("id")

import asyncio
import random
import threading
import time

import pytest

import lmstore
from lmstore.checkpoints import lookup
from lmstore.db.following import Following
from lmstore.db.notice import Seen
from lmstore.engines.base import Table
from lmstore.engines.lmdb import feed
from tests.support import internals
from tests.support.following import Background, applied, notice_threads
from tests.support.processes import python_process, run_python, wait_until

WRITER = """
import random, sys, lmstore
from lmstore.util.settings import settings
settings.journal_size = 2**16  # It is applied and reset every few steps.
rng, messages = random.Random(0), []
with lmstore.open(sys.argv[1]) as store:
    for line in sys.stdin:
        for _ in range(int(line)):
            size = 80_000 if rng.random() < 0.05 else 3000  # Too large for the journal, or not.
            messages = [*messages[-6:], rng.randbytes(size).hex()]
            messages[rng.randrange(len(messages))] += "!"
            print(store.checkpoints.put("run", messages), flush=True)
"""


@pytest.fixture(autouse=True)
def _only_announced_commits(monkeypatch):
    monkeypatch.setattr(internals.settings, "missed_commit_interval", 1000)


def follow_another_process(store, location):
    follower, mine = Background(store.checkpoints.follow("run")), []
    with python_process(WRITER, location) as writer:
        for burst in [1] * 12 + [25, 1]:
            print(burst, file=writer.stdin, flush=True)
            for _ in range(burst):
                change = follower.take()
                assert change.checkpoint_id == writer.stdout.readline().strip()
                assert applied(mine, change) == store.checkpoints.messages(
                    "run", change.checkpoint_id
                )


def test_a_read_only_opener_misses_nothing_of_another_process(open_store, shared_location):
    open_store(shared_location).close()
    follow_another_process(open_store(shared_location, readonly=True), shared_location)


def test_nor_in_a_store_of_format_1(open_store, format_1_directory):
    follow_another_process(open_store(format_1_directory), format_1_directory)


def test_nor_where_the_system_does_not_announce_writes(open_store, directory, monkeypatch):
    monkeypatch.setattr(feed, "watch_writes", lambda directory: None)
    follow_another_process(open_store(directory), directory)


def test_a_commit_makes_no_follower_of_another_session_read(store, monkeypatch):
    for number in range(10):
        store.checkpoints.append(f"run-{number}", ["first"])
    followers = [Background(store.checkpoints.follow(f"run-{number}")) for number in range(10)]
    for follower in followers:
        follower.take()
    names, find_session = set(), lookup.find_session
    monkeypatch.setattr(
        lookup, "find_session", lambda rows, name: names.add(name) or find_session(rows, name)
    )
    for size in 1, 1000, 1:  # A commit of many rows does not say which.
        with store.batch() as batch:
            batch.entries.extend(range(size))
            batch.checkpoints.append("run-4", [size])
        assert followers[4].take().messages == [size]
    assert names == {b"\0run-4"}


def test_an_append_or_an_edit_reads_little_of_a_long_session(open_store, monkeypatch):
    store, rng = open_store(":memory:"), random.Random(0)
    messages = [rng.randbytes(500).hex() for _ in range(3000)]
    first = store.checkpoints.put("run", messages)
    internals.follow_up_now(store)
    store.checkpoints.append("run", ["reply"])
    store.checkpoints.put("run", [*messages, "another reply"])
    store.checkpoints.append("run", ["a branch"], parent=first)
    sizes = internals.count_payload_bytes_read(monkeypatch)

    changes = store.checkpoints.follow("run", after=first, timeout=0)
    assert [(change.start, *change.messages) for change in changes] == [
        (3000, "reply"),
        (3000, "another reply"),
        (3000, "a branch"),
    ]
    assert sum(sizes) < 600_000


def test_a_dropped_follower_leaves_no_thread_and_a_paused_one_misses_nothing(store, monkeypatch):
    def write_once_it_waits():
        wait_until(notice_threads)
        store.checkpoints.append("run", ["a"])

    def after_a_wait():
        changes = store.checkpoints.follow("run")
        threading.Thread(target=write_once_it_waits).start()
        return changes, next(changes)

    assert not notice_threads()
    changes, _ = after_a_wait()
    assert notice_threads()
    del changes
    wait_until(lambda: not notice_threads())

    store.checkpoints.delete_session("run")
    monkeypatch.setattr(internals.settings, "notice_linger", 0.01)
    changes, _ = after_a_wait()
    wait_until(lambda: not notice_threads())
    store.checkpoints.append("run", ["b"])
    assert next(changes).messages == ["b"]


def test_parent_and_child_both_follow_after_a_fork(shared_location):
    program = """
        import os, sys, lmstore
        from tests.support.following import Background
        lmstore.util.settings.settings.missed_commit_interval = 1000
        store = lmstore.open(sys.argv[1])
        parents = Background(store.checkpoints.follow("answer"))
        inherited = store.checkpoints.follow("question")
        if os.fork() == 0:
            childs = Background(inherited)
            store.checkpoints.append("answer", ["ready"])
            store.checkpoints.append("answer", childs.take().messages)
            os._exit(0)
        parents.take()
        store.checkpoints.append("question", ["echo"])
        print(parents.take().messages)
        os.wait()
        """
    assert run_python(program, shared_location) == "['echo']"


def test_only_a_follower_makes_the_notice_poll_often(open_store, directory, monkeypatch):
    reads, read = [], feed.DirectoryFeed.read
    monkeypatch.setattr(feed, "watch_writes", lambda directory: None)
    monkeypatch.setattr(feed.DirectoryFeed, "read", lambda it: reads.append(1) or read(it))
    for name in "directory_poll_interval", "retention_interval", "mirror_interval":
        monkeypatch.setattr(internals.settings, name, 0.001)
    store = open_store(
        directory,
        retention=lmstore.Retention(keep_last=1),
        bundle_mirrors=[directory.with_name("mirror")],
    )
    store.flush()
    reads.clear()
    time.sleep(0.1)
    assert len(reads) < 15

    follower = Background(store.checkpoints.follow("run"))
    wait_until(lambda: len(reads) > 20)
    store.checkpoints.append("run", ["a"])
    assert follower.take().messages == ["a"]


def test_an_async_follower_whose_timeout_came_with_a_change_misses_no_later_one(
    open_store, monkeypatch
):
    store = open_store(":memory:")
    db, seen = internals.database(store), Seen(Table.ENTRIES, b"\0id")

    def reads():
        yield [], seen
        yield ["came with the timeout"], None
        store.entries.put("id", 1)  # It lands after a read, and is reported before the next wait.
        time.sleep(0.02)
        monkeypatch.setattr(following, "_timeout", 1000)
        yield ["last of that read"], None
        yield [], seen
        yield ["later"], None

    async def follow():
        return [item async for item in following]

    following = Following(db, reads(), 0.02)
    assert asyncio.run(asyncio.wait_for(follow(), 5))[-1] == "later"

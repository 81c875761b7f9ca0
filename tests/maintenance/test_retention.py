import gc
import logging
import threading
import time
from datetime import timedelta

import pytest

import lmstore
from lmstore import Retention
from lmstore.db.transaction import Transaction
from lmstore.engines.base import Table
from lmstore.maintenance import trimmer
from tests.support import damage, internals
from tests.support.contents import message, put_chosen
from tests.support.internals import Space
from tests.support.processes import run_python, wait_until


@pytest.fixture(autouse=True)
def _quick_passes(monkeypatch):
    monkeypatch.setattr(internals.settings, "retention_interval", 0.01)


def append(store, session_id, count):
    with store.batch() as batch:
        steps = [batch.checkpoints.append(session_id, [step]) for step in range(count)]
    return [step.result for step in steps]


def kept(store, session_id):
    return [info.id for info in reversed(store.checkpoints.list(session_id))]


def retention_threads():
    return [thread for thread in threading.enumerate() if thread.name == "lmstore-retention"]


def test_each_session_keeps_its_last(open_store, location, durability):
    store = open_store(location, durability=durability, retention=Retention(keep_last=3))
    ids = {f"run-{count}": append(store, f"run-{count}", count) for count in (1, 3, 4, 600)}
    wait_until(lambda: all(kept(store, id) == ids[id][-3:] for id in ids))
    assert store.checkpoints.get("run-600", ids["run-600"][-3]).messages == list(range(598))


def test_a_commit_that_outlasts_several_passes_is_trimmed(open_store, location, monkeypatch):
    store = open_store(location, retention=Retention(keep_last=1))
    time.sleep(0.2)  # The full scan at opening would find it anyway.
    finish = Transaction.finish

    def finish_slowly(txn):
        time.sleep(0.3)
        finish(txn)

    with monkeypatch.context() as patch:
        patch.setattr(Transaction, "finish", finish_slowly)
        with store.batch() as batch:
            for step in range(6):
                batch.checkpoints.append(f"run-{step % 3}", [step])
    wait_until(lambda: store.stats().counts.checkpoints == 3)


def test_one_session_is_trimmed_again_and_again(open_store, location):
    store = open_store(location, retention=Retention(keep_last=2))
    for _ in range(4):
        ids = append(store, "run", 5)
        wait_until(lambda ids=ids: kept(store, "run") == ids[-2:])
        time.sleep(0.03)


def test_sessions_from_before_it_was_switched_on_are_trimmed(open_store, shared_location):
    plain = open_store(shared_location)
    with plain.batch() as batch:
        for step in range(600):
            batch.checkpoints.append(f"run-{step % 300}", [step])
    open_store(shared_location, retention=Retention(keep_last=1))
    wait_until(lambda: plain.stats().counts.checkpoints == 300)


def test_another_process_needs_no_retention_of_its_own(open_store, shared_location):
    store = open_store(shared_location, retention=Retention(keep_last=2))
    run_python(
        """
        import sys, lmstore
        with lmstore.open(sys.argv[1]) as store:
            for step in range(10):
                store.checkpoints.append("theirs", [step])
        """,
        shared_location,
    )
    wait_until(lambda: len(kept(store, "theirs")) == 2)


def test_an_idle_session_ages_down_to_its_newest(open_store, location):
    store = open_store(location, retention=Retention(max_age=timedelta(seconds=0.2)))
    store.sessions.save("idle", {"kept": True})
    store.entries.put("idle", "kept")
    ids = append(store, "idle", 5)
    wait_until(lambda: kept(store, "idle") == ids[-1:])
    time.sleep(0.05)
    assert store.checkpoints.get("idle").messages == list(range(5))
    assert store.sessions.ids() == store.entries.list() == ["idle"]


@pytest.mark.parametrize("limit", [Retention(keep_last=5), Retention(max_age=timedelta(0))])
def test_sessions_that_never_rest_are_trimmed(open_store, monkeypatch, limit):
    store = open_store(":memory:", retention=limit)
    trim_next = trimmer.Trimmer.trim_next

    def write_first(*arguments, **options):
        append(store, "a", 1)
        append(store, "b", 1)
        return trim_next(*arguments, **options)

    monkeypatch.setattr(trimmer.Trimmer, "trim_next", write_first)
    time.sleep(0.05)
    first = append(store, "a", 10)[0]
    wait_until(lambda: first not in kept(store, "a"))
    monkeypatch.undo()


def test_either_limit_is_enough_to_remove(open_store, directory, shift_clock):
    plain = open_store(directory)
    shift_clock(days=-10)
    append(plain, "aged", 3)
    shift_clock(days=0)
    aged, long = append(plain, "aged", 2), append(plain, "long", 9)
    open_store(directory, retention=Retention(keep_last=4, max_age=timedelta(days=7)))
    wait_until(lambda: (kept(plain, "aged"), kept(plain, "long")) == (aged, long[-4:]))


def test_a_clock_that_was_set_back_hides_nothing(open_store, directory, shift_clock):
    plain = open_store(directory)
    shift_clock(days=1000)
    future = append(plain, "run", 1)
    shift_clock(days=-10)
    past = append(plain, "run", 3)
    shift_clock(days=0)
    open_store(directory, retention=Retention(max_age=timedelta(days=7)))
    wait_until(lambda: kept(plain, "run") == future + past[-1:])


def test_what_a_survivor_needs_stays_until_it_does_not(open_store, location):
    store = open_store(location, retention=Retention(keep_last=1))
    threads = internals.key_space(store, Space.LANGGRAPH_CHECKPOINTS).checkpoints

    def remaining():
        return [info.id for info in threads.list("thread")], len(
            damage.keys_of(store, Table.CHECKPOINT_ATTACHMENTS)
        )

    put_chosen(store, "thread", "unneeded", attachment=b"pending")
    put_chosen(store, "thread", "snapshot", attachment=b"pending")
    put_chosen(store, "thread", "delta 1", depends_on=["snapshot"])
    put_chosen(store, "thread", "delta 2", depends_on=["delta 1"])
    wait_until(lambda: remaining() == (["delta 2", "delta 1", "snapshot"], 1))
    time.sleep(0.05)
    writer = internals.retention_queue(store)
    commits = writer.commits
    time.sleep(0.05)
    assert writer.commits == commits > 0
    put_chosen(store, "thread", "next snapshot")
    wait_until(lambda: remaining() == (["next snapshot"], 0))


@pytest.mark.parametrize("ending", ["store.close()", "pass"])
def test_a_process_that_lives_for_a_moment_trims_too(open_store, directory, ending):
    run_python(
        f"""
        import sys, lmstore
        retention = lmstore.Retention(keep_last=2)
        store = lmstore.open(sys.argv[1], durability="buffered", retention=retention)
        for step in range(10):
            store.checkpoints.append("run", [step])
        {ending}
        """,
        directory,
    )
    assert len(kept(open_store(directory), "run")) == 2


def test_a_forked_child_carries_on_with_it():
    printed = run_python(
        """
        import os, time, lmstore
        store = lmstore.open(":memory:", retention=lmstore.Retention(keep_last=2))
        if os.fork() == 0:
            for step in range(10):
                store.checkpoints.append("run", [step])
            deadline = time.monotonic() + 30
            while len(store.checkpoints.list("run")) > 2 and time.monotonic() < deadline:
                time.sleep(0.01)
            print(len(store.checkpoints.list("run")), flush=True)
            os._exit(0)
        os.wait()
        """
    )
    assert printed == "2"


@pytest.mark.damages_store
def test_a_damaged_session_is_logged_once_and_the_rest_are_trimmed(open_store, directory, caplog):
    plain = open_store(directory)
    for session_id in ("before", "hurt", "after"):
        append(plain, session_id, 5)
    keys = damage.keys_of(plain, Table.CHECKPOINT_HEADERS, damage.object_id_of(plain, "hurt"))
    damage.flip_row(plain, Table.CHECKPOINT_HEADERS, keys[1])
    with caplog.at_level(logging.WARNING, "lmstore"):
        store = open_store(directory, retention=Retention(1, timedelta(milliseconds=1)))
        wait_until(lambda: len(kept(store, "before") + kept(store, "after")) == 2)
        time.sleep(0.1)
    assert ["'hurt'" in record.getMessage() for record in caplog.records] == [True]


def test_freed_space_is_reused(open_store, directory):
    store = open_store(directory, retention=Retention(keep_last=5))
    sizes = []
    for turn in range(12):
        with store.batch() as batch:
            for step in range(50):
                batch.checkpoints.put("run", [message(50 * turn + step, 8000)])
        wait_until(lambda: len(kept(store, "run")) == 5)
        sizes.append(store.stats().file_bytes)
    assert sizes[-1] < 1.5 * sizes[3]


def test_its_thread_ends_with_the_store_even_one_that_is_only_dropped():
    lmstore.open(":memory:", retention=Retention(keep_last=1)).close()
    assert not retention_threads()
    store = lmstore.open(":memory:", retention=Retention(keep_last=1))
    assert len(retention_threads()) == 1
    del store
    wait_until(lambda: gc.collect() is None or not retention_threads())


@pytest.mark.parametrize(
    "options", [{"retention": Retention()}, {"retention": Retention(1), "readonly": True}]
)
def test_without_a_limit_or_the_right_to_write_it_does_nothing(open_store, directory, options):
    ids = append(open_store(directory), "run", 3)
    store = open_store(directory, **options)
    assert not retention_threads() and kept(store, "run") == ids


@pytest.mark.parametrize(
    "limits",
    [{"keep_last": 0}, {"keep_last": "3"}, {"max_age": 30}, {"max_age": timedelta(days=-1)}],
)
def test_a_bad_limit_is_named(limits):
    with pytest.raises(lmstore.InvalidArgumentError, match=f"{next(iter(limits))} must be"):
        Retention(**limits)


def test_anything_else_is_refused_before_a_store_is_made(directory):
    with pytest.raises(lmstore.InvalidArgumentError, match=r"lmstore\.Retention, not int"):
        lmstore.open(directory, retention=100)
    assert not directory.exists()


def test_it_does_not_queue_behind_buffered_writes(open_store, directory):
    store = open_store(directory, durability="buffered", retention=Retention(keep_last=1))
    other = open_store(directory)
    with internals.commit_lock(store):  # As when its queue is never empty.
        store.entries.put("queued", 1)
        append(other, "run", 5)
        wait_until(lambda: len(kept(other, "run")) == 1)

import contextlib
import signal
import sys
import threading
import time

import lmdb
import pytest

import lmstore
from lmstore.engines.lmdb.rows import LmdbRows
from lmstore.util.settings import settings
from tests.support.disk import write_lock_held
from tests.support.processes import wait_until


@pytest.mark.parametrize("has_journal", [False, True])
def test_a_write_gives_up_and_is_never_stored(open_store, directory, durability, has_journal):
    if has_journal and sys.platform == "win32":
        pytest.skip("Windows has no journal")
    store = open_store(directory, lock_timeout=0.01, durability=durability)
    count = 6 if has_journal else 1
    for number in range(count):
        patiently(store.checkpoints.append, "run", [number])
    closing = open_store(directory, lock_timeout=0)
    assert (directory / "journal").exists() == has_journal

    with write_lock_held(directory):
        for each in store, store, closing:
            with pytest.raises(lmstore.EngineError, match="lock_timeout"):
                each.checkpoints.append("run", ["refused"])
        assert len(store.checkpoints.get("run").messages) == count
        closing.close()

    patiently(store.checkpoints.append, "run", [count])
    assert store.checkpoints.get("run").messages == list(range(count + 1))


def test_open_gives_up_and_leaves_nothing_locked(directory, monkeypatch):
    monkeypatch.setattr(settings, "min_opening_timeout", 0)
    lmstore.open(directory).close()

    with write_lock_held(directory):
        for readonly in True, False:
            with pytest.raises(lmstore.EngineError, match="lock_timeout"):
                lmstore.open(directory, lock_timeout=0.05, readonly=readonly)

    with lmstore.open(directory, lock_timeout=60) as store:
        store.entries.put("key", 1)
    wait_until(lambda: "lmstore-timed-commit" not in str(threading.enumerate()))
    lmdb.open(str(directory)).close()  # It refuses a store that this process still has open.


def patiently(write, *arguments):
    """On a busy machine, even a free lock may take longer than these tests' timeout."""
    for _ in range(100):
        with contextlib.suppress(lmstore.EngineError):
            return write(*arguments)
    return write(*arguments)


def test_a_free_lock_changes_nothing(open_store, location):
    store = open_store(location, lock_timeout=60)
    ids = [store.checkpoints.append("run", [number]) for number in range(8)]
    with pytest.raises(lmstore.ConflictError):
        store.checkpoints.append("run", ["refused"], expect=ids[0])
    assert store.checkpoints.get("run").messages == list(range(8))


@pytest.mark.parametrize("seconds", [-1, "1", True, float("nan")])
def test_a_bad_timeout_is_refused(directory, seconds):
    with pytest.raises(lmstore.InvalidArgumentError, match="lock_timeout"):
        lmstore.open(directory, lock_timeout=seconds)
    assert not directory.exists()


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
def test_an_interrupted_write_does_not_land_after_its_call(open_store, directory, monkeypatch):
    store, commit = open_store(directory, lock_timeout=60), LmdbRows.commit

    def interrupted_commit(rows):
        monkeypatch.undo()
        time.sleep(0.02)  # Until the caller is waiting.
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.1)
        commit(rows)

    monkeypatch.setattr(LmdbRows, "commit", interrupted_commit)
    with pytest.raises(KeyboardInterrupt):
        store.entries.put("key", 1)
    assert store.entries.load("key") == 1

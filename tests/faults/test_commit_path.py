"""What may go wrong around one commit, without costing the write."""

import os
import tracemalloc

import pytest

import lmstore
from lmstore.db.write import Write
from lmstore.engines.base import Table
from tests.support import internals
from tests.support.damage import flip_row, keys_of


@pytest.mark.parametrize("durability", ["crash_durable", "buffered"])
def test_a_put_does_not_need_the_damaged_rows_of_earlier_ones(tmp_path, durability):
    messages = []
    with lmstore.open(tmp_path / "store", durability=durability) as store:
        for step in range(200):
            messages.append({"content": str(step) * 500})
            store.checkpoints.put("a", messages)
            store.flush()
            if step == 10:
                flip_row(store, Table.PAYLOADS, min(keys_of(store, Table.PAYLOADS)))
        assert store.checkpoints.get("a").messages == messages


def test_an_error_after_the_commit_reaches_the_caller_once_every_callback_has_run():
    ran = []

    def time_out():
        raise TimeoutError

    def apply(txn):
        txn.on_commit += [time_out, lambda: ran.append(True)]

    with lmstore.open(":memory:") as store, pytest.raises(TimeoutError):
        internals.commit_queue(store).write(Write(apply, (b"a",)))
    assert ran == [True]


@pytest.mark.parametrize("method", ["commit", "save"])
def test_a_buffered_state_is_flushed_while_its_lock_is_held(tmp_path, monkeypatch, method):
    monkeypatch.setattr(internals.settings, "commit_delay", 60)
    with lmstore.open(tmp_path / "store", durability="buffered") as store:
        state = store.sessions.state("a")
        state["step"] = 1
        getattr(store.sessions, method)("a", state)
        with internals.state_lock(state):  # As in a signal handler that interrupted an edit.
            store.flush()
        assert store.sessions.load("a") == {"step": 1}


def test_a_transaction_lets_go_of_the_rows_that_it_has_handed_over(tmp_path):
    def apply(txn):
        for number in range(40):
            txn.put(Table.PAYLOADS, bytes([number]), os.urandom(2**20))
            txn.has(Table.PAYLOADS, b"?")

    with lmstore.open(tmp_path / "store") as store:
        tracemalloc.start()
        try:
            internals.commit_queue(store).write(Write(apply, (b"a",)))
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert peak < 10 * 2**20


def test_an_error_of_the_readers_own_is_not_blamed_on_the_store(store):
    def write_to_a_closed_pipe(snapshot):
        raise BrokenPipeError(32, "Broken pipe")

    with pytest.raises(BrokenPipeError):
        internals.database(store).read(write_to_a_closed_pipe)

"""A `put` builds on what the last one packed. Whatever comes between, it stores what was given."""

import copy
import itertools
import random
import sys
import threading
from functools import partial

import pytest

import lmstore
from lmstore.codec.compression import MAX_BLOCK_SIZE
from lmstore.codec.native import SEAL_BYTES, TAIL_ROOM
from lmstore.engines.base import Table
from tests.faults.rig.interrupts import AtBytecode
from tests.support import internals
from tests.support.damage import keys_of
from tests.support.processes import run_in_threads


def history(count):
    return [{"text": f"message {number} " * 8} for number in range(count)]


def assert_all_read_back(store, saved):
    assert {id: store.checkpoints.get("run", id).messages for id in saved} == saved


@pytest.fixture
def traced_store(open_store, monkeypatch):
    """A capture touches no engine, so the quickest will do."""
    monkeypatch.setattr("tests.faults.rig.interrupts._TRACED", lmstore.__path__[0])
    return open_store(":memory:")


@pytest.mark.parametrize("is_interrupt", [True, False], ids=["an interrupt", "another put"])
def test_what_comes_at_any_bytecode_of_a_capture_changes_no_put(traced_store, is_interrupt):
    store, messages, saved = traced_store, history(3), {}

    def put(messages):
        saved[store.checkpoints.put("run", messages)] = copy.deepcopy(messages)

    def handler():
        if is_interrupt:
            raise KeyboardInterrupt
        put([*messages[:-1], "from the handler"])

    for number in itertools.count(0, 3):
        del messages[2:]
        put(messages)
        messages.append({"text": f"first of {number}"})
        put(messages)
        messages.append({"text": f"second of {number}"})
        try:
            with AtBytecode(number, handler) as bytecode:
                write = internals.capture_put(store, "run", messages)
            saved[internals.database(store).write(write)] = copy.deepcopy(messages)
        except KeyboardInterrupt:
            pass
        messages[-1]["text"] = "edited"
        put(messages)
        if bytecode.place is None:
            break

    assert number > 100
    assert_all_read_back(store, saved)


def test_a_list_that_shifts_during_a_put_is_stored_as_it_was_before_or_after(traced_store):
    store = traced_store
    for number in itertools.count(0, 2):
        messages = ["a", "b", "c"]
        store.checkpoints.put("run", messages)
        messages.append("d")
        with AtBytecode(number, partial(messages.insert, 0, "-")) as bytecode:
            write = internals.capture_put(store, "run", messages)
        internals.database(store).write(write)

        assert "".join(store.checkpoints.get("run").messages) in ("abcd", "-abcd")
        if bytecode.place is None:
            break
    assert number > 100


@pytest.mark.usefixtures("traced_store")
def test_a_store_that_closes_during_a_capture_only_refuses_the_put():
    for number in itertools.count(0, 2):
        store = lmstore.open(":memory:")
        with AtBytecode(number, store.close) as bytecode:
            write = internals.capture_put(store, "run", ["message"])
        if bytecode.place is None:
            break

        with pytest.raises(lmstore.ClosedError):
            internals.database(store).write(write)
    store.close()
    assert number > 100


def test_a_history_grows_while_the_commit_thread_reads_it(store):
    messages, saved = history(3), {}
    for number in range(4):
        messages.append(number)
        saved[store.checkpoints.put("run", messages)] = messages[:]
        being_read = internals.last_packed_messages(store, "run")
        before = bytes(being_read)
        messages.append("x" * 1000)
        saved[store.checkpoints.put("run", messages)] = messages[:]
        assert being_read == before

    assert_all_read_back(store, saved)


def test_threads_that_put_one_history_each_store_what_they_gave(open_store, location, durability):
    store, shared, lock = open_store(location, durability=durability), history(3), threading.Lock()

    def work(thread):
        saved, chance = {}, random.Random(thread)
        for step in range(30):
            with lock:
                shared.append({"text": f"{thread} at {step} " * chance.choice([1, 40, 400])})
                messages = shared[: len(shared) - chance.choice([0, 0, 0, 2])]
            saved[store.checkpoints.put("run", messages, data=thread)] = messages
        return saved

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        each = run_in_threads(4, work)
    finally:
        sys.setswitchinterval(interval)

    for saved in each:
        assert_all_read_back(store, saved)


@pytest.mark.parametrize("rows", [255, 256, 257])
def test_a_tail_is_read_after_a_full_page_of_rows(store, monkeypatch, rows):
    monkeypatch.setattr("lmstore.db.chain.MAX_BLOCK_SIZE", size := MAX_BLOCK_SIZE // 512)
    monkeypatch.setattr("lmstore.db.large_values.MIN_SHARED_SIZE", 2**30)
    internals.postpone_follow_ups(monkeypatch)
    first = bytes(rows * size - 100)
    assert len(first) > SEAL_BYTES

    saved = {store.checkpoints.append("run", [first]): [first]}
    saved[store.checkpoints.append("run", ["tail"])] = [first, "tail"]

    assert len(keys_of(store, Table.PAYLOADS)) == rows
    assert_all_read_back(store, saved)


def test_a_tail_of_each_size_around_the_room_in_a_session_record_reads_back(store):
    for size in range(TAIL_ROOM - 260, TAIL_ROOM - 220):
        messages = [bytes(200), b"x" * size, "last"]
        ids = [store.checkpoints.append(f"run {size}", [message]) for message in messages]

        for count, id in enumerate(ids, 1):
            assert store.checkpoints.get(f"run {size}", id).messages == messages[:count]


def test_a_history_that_did_not_fit_is_not_buffered_when_it_is_put_again(open_store, directory):
    store = open_store(directory, durability="buffered", max_size=2**20)
    messages = [random.Random(0).randbytes(2**21)]
    for _ in range(2):
        with pytest.raises(lmstore.StoreFullError):
            store.checkpoints.put("run", messages)
        messages.append("one more")

    store.entries.put("later", 1)
    store.flush()
    assert store.entries.load("later") == 1

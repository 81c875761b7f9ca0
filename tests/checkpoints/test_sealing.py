"""Loose rows are sealed after the write that made them due, and not by its caller."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import lmstore
from lmstore.codec.native import MAX_LOOSE_BYTES, SEAL_BYTES
from lmstore.db import chain
from lmstore.engines.base import Table
from tests.support import internals
from tests.support.processes import PATIENCE_SECONDS, wait_until

MESSAGE = "a message that compresses well " * 64


def payload_bytes(store):
    return sum(len(body) for _, body in internals.all_rows(store)[Table.PAYLOADS])


def append(store, size):
    messages = [MESSAGE] * (size // len(MESSAGE))
    for message in messages:
        store.checkpoints.append("run", [message])
    return messages


@pytest.fixture
def never_due(monkeypatch):
    internals.postpone_follow_ups(monkeypatch)


def test_they_are_sealed_unasked(store):
    messages = append(store, SEAL_BYTES + 4000)

    wait_until(lambda: payload_bytes(store) < SEAL_BYTES / 4)
    assert store.checkpoints.get("run").messages == messages


def test_closing_seals_what_is_due(never_due, open_store, shared_location):
    with lmstore.open(shared_location) as store:
        append(store, 2 * SEAL_BYTES)
        assert payload_bytes(store) > SEAL_BYTES

    assert payload_bytes(open_store(shared_location)) < SEAL_BYTES / 4


@pytest.mark.parametrize("why", ["time", "other commits", "closing"])
def test_a_short_session_is_sealed_once_it_is_quiet(open_store, shared_location, monkeypatch, why):
    monkeypatch.setattr(internals.settings, "quiet_time", 0.05 if why == "time" else 600)
    store = open_store(shared_location)
    messages = append(store, 9000)
    for step in range(40 if why == "other commits" else 0):
        store.entries.put("other", step)
    if why == "closing":
        store.close()
        store = open_store(shared_location)

    wait_until(lambda: 0 < payload_bytes(store) < 500)
    assert store.checkpoints.get("run").messages == messages


def test_a_session_that_pauses_at_every_step_is_compressed_as_a_whole_but_seldom(
    never_due, store, monkeypatch
):
    compressed, sizes = chain.LooseRows.compressed, []
    monkeypatch.setattr(
        chain.LooseRows,
        "compressed",
        lambda rows: sizes.append(len(rows.content)) or compressed(rows),
    )
    for step in range(200):
        store.checkpoints.append("run", [f"{step} {MESSAGE[:200]}"])
        internals.follow_up_now(store)

    assert sum(sizes) < 7 * 200 * 230 and payload_bytes(store) < 200 * 230 / 4


def test_a_writer_that_never_pauses_seals_for_itself(never_due, store):
    append(store, 5 * MAX_LOOSE_BYTES)

    assert payload_bytes(store) < 1.1 * MAX_LOOSE_BYTES


@pytest.mark.parametrize("meanwhile", ["append", "seal", "replace"])
def test_a_write_between_the_compression_and_its_commit_is_kept(
    never_due, open_store, shared_location, monkeypatch, meanwhile
):
    store, other = open_store(shared_location), open_store(shared_location)
    messages, compressed = append(store, 2 * SEAL_BYTES), chain.LooseRows.compressed

    def write_first(rows):
        monkeypatch.setattr(chain.LooseRows, "compressed", compressed)
        if meanwhile == "replace":
            other.checkpoints.delete_session("run")
            messages.clear()
        messages.extend(append(other, 6000 if meanwhile == "append" else 2 * SEAL_BYTES))
        if meanwhile != "append":
            internals.follow_up_now(other)
        return compressed(rows)

    monkeypatch.setattr(chain.LooseRows, "compressed", write_first)
    store.close()

    assert chain.LooseRows.compressed is compressed
    assert other.checkpoints.get("run").messages == messages


def test_the_commit_thread_leaves_the_commit_lock_alone_until_they_are_due(never_due, store):
    append(store, SEAL_BYTES + 4000)
    with ThreadPoolExecutor(1) as pool, internals.commit_lock(store):
        assert pool.submit(internals.run_commit_thread_once, store).result(PATIENCE_SECONDS) > 0


def test_a_handler_inside_the_queues_lock_does_not_wait_for_a_commit_that_notes_them(store):
    with internals.queue_lock(store), pytest.raises(lmstore.EngineError, match="signal handler"):
        store.checkpoints.append("run", [MESSAGE])

"""The longest that a durable write waits while something large is being removed or compacted."""

from __future__ import annotations

import itertools
import multiprocessing
import random
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import pytest

import lmstore
from benchmarks.harness import Bench, copy_store
from benchmarks.results import at_most
from lmstore.bench.rounds import scratch_folder
from lmstore.bench.workloads import Conversation
from tests.support import internals

BOUND = at_most("50 ms", 1)
CHECKPOINTS, SESSIONS, ENTRIES = 20_000, 2_000, 50_000
COMPACTED_BYTES = 10**9


def one_long_session(store: lmstore.Store, messages: Conversation) -> None:
    for step, message in zip(range(CHECKPOINTS), itertools.cycle(messages)):
        store.checkpoints.put("old", [message], data={"step": step})


def many_sessions(store: lmstore.Store, messages: Conversation) -> None:
    for step, message in zip(range(CHECKPOINTS), itertools.cycle(messages)):
        store.checkpoints.append(f"old-{step % SESSIONS}", [message])


def many_states(store: lmstore.Store, messages: Conversation) -> None:
    for number, message in zip(range(5 * SESSIONS), itertools.cycle(messages)):
        store.sessions.save(f"old-{number}", message)


def many_entries(store: lmstore.Store, messages: Conversation) -> None:
    store.entries.extend(itertools.islice(itertools.cycle(messages), ENTRIES), prefix="old:")


def large_entries(store: lmstore.Store, messages: Conversation) -> None:
    for number in range(64):
        store.entries.put(f"old:{number}", random.Random(number).randbytes(2**20))


def retention(store: lmstore.Store, folder: Path) -> None:
    with lmstore.open(folder, retention=lmstore.Retention(keep_last=1)):
        for session_id in store.checkpoints.list_sessions("old"):
            time.sleep(0.0002)  # A thread that never rests would slow every write by itself.
            while len(store.checkpoints.list(session_id, limit=2)) > 1:
                time.sleep(0.01)


class Removal(NamedTuple):
    fill: Callable[[lmstore.Store, Conversation], None]
    remove: Callable[[lmstore.Store, Path], object]


REMOVALS = {
    "retention, one session": Removal(one_long_session, retention),
    "retention, many sessions": Removal(many_sessions, retention),
    "prune": Removal(one_long_session, lambda s, _: s.checkpoints.prune("old", keep_last=0)),
    "delete_session": Removal(one_long_session, lambda s, _: s.checkpoints.delete_session("old")),
    "checkpoints.cleanup_old": Removal(many_sessions, lambda s, _: s.checkpoints.cleanup_old(0)),
    "checkpoints.delete_prefix": Removal(
        many_sessions, lambda s, _: s.checkpoints.delete_prefix("old")
    ),
    "sessions.cleanup_old": Removal(many_states, lambda s, _: s.sessions.cleanup_old(0)),
    "entries.cleanup_old": Removal(many_entries, lambda s, _: s.entries.cleanup_old(0)),
    "entries.delete_prefix, 1 MiB each": Removal(
        large_entries, lambda s, _: s.entries.delete_prefix("old")
    ),
}


def longest_write(store: lmstore.Store, ready: Any, done: Any) -> float:
    longest = 0.0
    while not done.is_set():
        start = time.perf_counter()
        store.checkpoints.append("probe", ["a step"])
        longest = max(longest, time.perf_counter() - start)
        ready.set()
        time.sleep(0.002)
    return longest


def _probe_process(folder: Path, ready: Any, done: Any, longest: Any) -> None:
    with lmstore.open(folder) as store:
        longest.value = longest_write(store, ready, done)


def longest_waits(removal: Removal, folder: Path) -> tuple[float, float]:
    """Return the longest write of a thread beside the removal, and of another process."""
    context = multiprocessing.get_context("fork")
    ready, done, longest = context.Event(), context.Event(), context.Value("d")
    process = context.Process(target=_probe_process, args=(folder, ready, done, longest))
    process.start()
    with lmstore.open(folder) as store, ThreadPoolExecutor(1) as pool:
        try:
            assert ready.wait(30)
            thread = pool.submit(longest_write, store, threading.Event(), done)
            removal.remove(store, folder)
            while internals.has_trash(store):
                time.sleep(0.01)
        finally:
            done.set()
            process.join()
        counts = store.stats().counts
        probes = len(store.checkpoints.list("probe"))
    assert process.exitcode == 0
    assert counts.checkpoints - probes <= SESSIONS and counts.sessions == counts.entries == 0
    return thread.result(), longest.value


@pytest.mark.parametrize("name", REMOVALS)
def test_longest_wait(bench: Bench, messages: Conversation, module_folder: Path, name: str) -> None:
    removal = REMOVALS[name]
    filled = module_folder / removal.fill.__name__
    if not filled.exists():
        with lmstore.open(filled, durability="buffered") as store:
            removal.fill(store, messages)
    rounds = []
    for _ in range(bench.rounds or 5):
        with scratch_folder(module_folder) as scratch:
            rounds.append(longest_waits(removal, copy_store(filled, scratch)))
    for writer, waits in zip(("thread", "process"), zip(*rounds, strict=True), strict=True):
        row = f"longest write behind {name}, {writer}"
        bench.record(row, waits, {BOUND.against: 0.05}, BOUND, unit="seconds")


def fill_for_compaction(folder: Path, messages: Conversation) -> None:
    """Sessions of 100 steps, with noise that does not compress. Each tenth has been pruned."""
    rng, texts = random.Random(0), itertools.cycle(messages)
    with lmstore.open(folder, durability="buffered") as store:
        for number in itertools.count():
            with store.batch() as batch:
                for _ in range(100):
                    batch.checkpoints.append(f"old-{number}", [next(texts), rng.randbytes(4000)])
            if not number % 10:
                store.checkpoints.prune(f"old-{number}", keep_last=10)
            if (folder / "data.mdb").stat().st_size >= COMPACTED_BYTES:
                return


def longest_write_during_compaction(folder: Path) -> float:
    context = multiprocessing.get_context("fork")
    ready, done, longest = context.Event(), context.Event(), context.Value("d")
    process = context.Process(target=_probe_process, args=(folder, ready, done, longest))
    process.start()
    try:
        assert ready.wait(30)
        lmstore.compact(folder)
        time.sleep(0.5)  # The writer has yet to move to the new file, and free the old one.
    finally:
        done.set()
        process.join()
    assert process.exitcode == 0
    return longest.value


def test_compaction(bench: Bench, messages: Conversation, module_folder: Path) -> None:
    waits = []
    for _ in range(bench.rounds or 1):
        with scratch_folder(module_folder) as scratch:
            fill_for_compaction(scratch / "store", messages)
            waits.append(longest_write_during_compaction(scratch / "store"))
    bound = at_most("100 ms", 1)
    row = "the longest write during a compaction of 1 GB"
    bench.record(row, waits, {bound.against: 0.1}, bound, unit="seconds")

"""Followers: the cost of one change, the delay from a commit, and the cost of waiting."""

from __future__ import annotations

import asyncio
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from multiprocessing import get_context
from pathlib import Path
from statistics import median

import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.base import empty_checkpoint

import lmstore
from benchmarks.harness import Bench, in_new_process
from benchmarks.results import at_most
from lmstore.bench.rounds import Lap
from lmstore.bench.workloads import generate_messages
from lmstore.integrations.langgraph import LMStoreSaver

CHANGES = 100
IDLE_FOLLOWERS, IDLE_SECONDS = 1000, 3


def follow_a_session(count: int, lap: Lap) -> None:
    messages = list(islice(generate_messages(), 5000 + CHANGES))
    with lmstore.open(lap.folder, durability="buffered") as store:
        store.checkpoints.put("run", messages[5000 - count : 5000])
        changes = store.checkpoints.follow("run")
        next(changes)
        for message in messages[5000:]:
            store.checkpoints.append("run", [message])
            with lap.timed():
                change = next(changes)
            assert change.messages == [message]


def follow_a_thread(count: int, lap: Lap) -> None:
    texts = map(str, islice(generate_messages(), 5000 + CHANGES))
    messages = [AIMessage(text, id=str(number)) for number, text in enumerate(texts)]
    with lmstore.open(lap.folder, durability="buffered") as store:
        saver, config = LMStoreSaver(store), {"configurable": {"thread_id": "run"}}
        changes = saver.follow(config)
        for end in range(5000, 5000 + CHANGES):
            checkpoint = empty_checkpoint()
            checkpoint["channel_values"] = {"messages": messages[5000 - count : end]}
            config = saver.put(config, checkpoint, {}, {})
            if end == 5000:
                next(changes)
                continue
            with lap.timed():
                change = next(changes)
            assert change.messages == [messages[end - 1]]


@pytest.mark.parametrize("follow", [follow_a_session, follow_a_thread])
def test_one_change(bench: Bench, follow) -> None:
    row = f"{follow.__name__.replace('_', ' ')}, one change"
    bench.compare_growth(row, follow, (50, 5000), "messages", rounds=5)


def arrival_times(location: Path) -> list[float]:
    with lmstore.open(location) as store:
        changes = store.checkpoints.follow("run")
        store.checkpoints.append("ready", [])
        return [time.monotonic() for _ in islice(changes, CHANGES)]


def test_delay_to_another_process(bench: Bench, folder: Path) -> None:
    """From the start of a durable `append`, so the flush is included. The clock is the host's."""
    with lmstore.open(folder) as store, ProcessPoolExecutor(1, get_context("spawn")) as pool:
        arrivals, starts = pool.submit(arrival_times, folder), []
        assert list(islice(store.checkpoints.follow("ready", timeout=60), 1))
        for message in islice(generate_messages(), CHANGES):
            time.sleep(0.02)
            starts.append(time.monotonic())
            store.checkpoints.append("run", [message])
        delay = median(end - start for start, end in zip(starts, arrivals.result(), strict=True))
    target = at_most("1 ms", 5, 1)
    row = "from a commit to a follower in another process, median"
    bench.record(row, delay, {target.against: 0.001}, target, unit="seconds")


def processor_time_of_waiting(location: Path) -> float:
    async def main(store: lmstore.AsyncStore) -> float:
        followers = [store.checkpoints.follow(f"run-{number}") for number in range(IDLE_FOLLOWERS)]
        await asyncio.gather(*map(anext, followers))
        waiting = [asyncio.ensure_future(anext(follower)) for follower in followers]
        await asyncio.sleep(0.5)
        started = time.process_time()
        await asyncio.sleep(IDLE_SECONDS)
        used = time.process_time() - started
        await store.checkpoints.append("run-7", ["awake"])
        assert (await waiting[7]).messages == ["awake"]
        return used / IDLE_SECONDS

    with lmstore.open(location) as store:
        return asyncio.run(main(store.aio))


def test_idle_followers(bench: Bench, folder: Path) -> None:
    with lmstore.open(folder) as store, store.batch() as batch:
        for number in range(IDLE_FOLLOWERS):
            batch.checkpoints.append(f"run-{number}", ["hello"])
    used, target = in_new_process(processor_time_of_waiting, folder), at_most("1% of a core", 2)
    row = f"{IDLE_FOLLOWERS:,} idle async followers, processor time each second"
    bench.record(row, used, {target.against: 0.01}, target, unit="seconds")

"""One writer taking a checkpoint after each message, and a reader resuming from the last."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

import msgpack

import lmstore
from benchmarks.harness import Bench, Row
from benchmarks.results import Target, at_least, at_most
from benchmarks.savers import (
    SQLITE_UNFLUSHED,
    BareLmdbMessages,
    OurBufferedAppend,
    UnflushedSqliteMessages,
    edited_steps,
)
from lmstore.bench.peers import LIMIT, PEERS, SQLITE_MESSAGES, SQLITE_SAVER, OneFlush
from lmstore.bench.rounds import Lap, Trial
from lmstore.bench.savers import OurAppend, OurBufferedPut, OurPut, Saver, check_newest
from lmstore.bench.workloads import Conversation, Step, long_steps, short_steps

Steps = Callable[[], Iterator[Step]]


def replay(kind: type[Saver], steps: Steps) -> Trial:
    count = sum(1 for _ in steps())
    newest = {step.session_id: step for step in steps()}

    def trial(lap: Lap) -> None:
        saver = kind(lap.folder)
        with lap.timed(count), closing(saver):  # Closing does the work that a store has put off.
            for step in lap.each(steps()):
                saver.put(step)
        check_newest(kind, lap.folder, newest)
        if kind is OurPut and lap.number == 0:
            check_every_checkpoint(lap.folder, steps)

    return trial


def check_every_checkpoint(folder: Path, steps: Steps) -> None:
    with lmstore.open(folder, readonly=True) as store:
        checkpoints = store.checkpoints
        ids = {name: checkpoints.list(name) for name in checkpoints.list_sessions()}
        for step in steps():
            checkpoint = checkpoints.get(step.session_id, ids[step.session_id].pop().id)
            assert checkpoint is not None
            assert (checkpoint.messages, checkpoint.data) == (step.messages, step.data)


def record_disk(
    bench: Bench, row: str, laps: dict[str, list[Lap]], packed: object, target: Target
) -> None:
    """The first row's files, after closing, beside the peers' and a value's packed size."""
    sizes = {name: [lap.disk_bytes for lap in laps[name]] for name in laps}
    peers = {name: sizes[name] for name in PEERS if name in sizes}
    yardstick = {target.against: len(msgpack.packb(packed))}
    bench.record(row, next(iter(sizes.values())), {**yardstick, **peers}, target)


def test_long(bench: Bench, messages: Conversation) -> None:
    steps = partial(long_steps, messages)
    laps = bench.compare(
        Row(
            "long, durable put",
            replay(OurPut, steps),
            at_least(SQLITE_SAVER, 20, 30),
            at_least(SQLITE_MESSAGES, 0.85, 1.3),
        ),
        Row("long, buffered put", replay(OurBufferedPut, steps), at_least(SQLITE_SAVER, 15, 25)),
        Row(
            "long, buffered append",
            replay(OurBufferedAppend, steps),
            at_least(SQLITE_SAVER, 100, 200),
            at_least(SQLITE_UNFLUSHED, 1.5, 4),
        ),
        Row("long, durable append", replay(OurAppend, steps)),
        peers={
            name: replay(kind, steps)
            for name, kind in {**PEERS, SQLITE_UNFLUSHED: UnflushedSqliteMessages}.items()
        },
    )
    record_disk(bench, "long, disk", laps, messages, at_most("the last state packed", 1.0, 0.6))


def test_durable_append(bench: Bench, messages: Conversation) -> None:
    """Both sides mostly wait for the disk, so it takes many rounds to tell them apart."""
    steps = partial(long_steps, messages)
    floor = "bare LMDB, one message"
    peers = {SQLITE_MESSAGES: PEERS[SQLITE_MESSAGES], LIMIT: OneFlush, floor: BareLmdbMessages}
    bench.compare(
        Row(
            "long, durable append",
            replay(OurAppend, steps),
            at_least(SQLITE_MESSAGES, 1.1, 1.6),
            at_most(LIMIT, 1.6, 1.2),
            at_most(floor, 1.35, 1.15),
        ),
        peers={name: replay(kind, steps) for name, kind in peers.items()},
        rounds=15,
    )


def test_short(bench: Bench, conversations: list[Conversation]) -> None:
    steps = partial(short_steps, conversations)
    bench.compare(
        Row(
            "short, durable put",
            replay(OurPut, steps),
            at_least(SQLITE_SAVER, 1.15, 1.5),
            at_least(SQLITE_MESSAGES, 1, 1.4),
        ),
        peers={name: replay(kind, steps) for name, kind in PEERS.items()},
        rounds=11 if bench.required_only else 5,
    )


def test_edited(bench: Bench, messages: Conversation) -> None:
    steps = partial(edited_steps, messages)
    laps = bench.compare(
        Row("edited, durable put", replay(OurPut, steps)),
        peers={name: replay(kind, steps) for name, kind in PEERS.items() if not kind.appends_only},
    )
    record_disk(bench, "edited, disk", laps, messages, at_most("all messages packed", 1.5, 0.8))


def test_first_get(bench: Bench, messages: Conversation, folder: Path) -> None:
    """A peer that stores whole states is given the last one alone, which can only help it."""
    repeats = 4
    packed = msgpack.packb(messages)

    def first_get(kind: type[Saver]) -> Trial:
        location = folder / kind.__name__
        location.mkdir()
        replays_all = kind.appends_only or kind is OurPut

        def trial(lap: Lap) -> None:
            if lap.number == 0:
                with closing(kind(location)) as saver:
                    for step in long_steps(messages) if replays_all else [Step("long", messages)]:
                        saver.put(step)
            for _ in range(repeats):
                with closing(kind(location)) as saver, lap.timed():
                    state = saver.get("long")
                assert state == (messages, None)
                del state  # Freeing it is no part of the next read.

        return trial

    def unpack(lap: Lap) -> None:
        for _ in range(repeats):
            with lap.timed():
                state = msgpack.unpackb(packed)
            assert state == messages
            del state

    target = at_most("msgpack.unpackb", 1.4, 1)
    bench.compare(
        Row("long, first get after puts", first_get(OurPut), target),
        Row("long, first get after appends", first_get(OurAppend), target),
        peers={target.against: unpack, **{name: first_get(kind) for name, kind in PEERS.items()}},
        rounds=15,
    )

"""The store's heap, and the time that it adds to a program's start."""

from __future__ import annotations

import math
import random
import subprocess
import sys
from functools import partial
from pathlib import Path

import msgpack
import pytest

import lmstore
from benchmarks.harness import Bench, Row
from benchmarks.heap import (
    HEAP_ALLOWANCE,
    heap_growth,
    needs_proc,
    put_edit_and_get,
    put_many_sessions,
)
from benchmarks.results import at_most
from lmstore.bench.rounds import Lap, Trial
from lmstore.bench.workloads import Conversation
from tests.support import release


def record_heap(bench: Bench, row: str, heap: int, largest_value: object) -> None:
    limit = HEAP_ALLOWANCE + 4 * len(msgpack.packb(largest_value))
    target = at_most("128 MiB + 4 values", 1)
    bench.record(row, heap, {target.against: limit}, target)


@needs_proc
@pytest.mark.parametrize("durability", ["crash_durable", "buffered"])
def test_heap_with_many_sessions(
    bench: Bench, messages: Conversation, folder: Path, durability: str
) -> None:
    count = min(math.ceil(2 * HEAP_ALLOWANCE / len(msgpack.packb(messages))), 2000)
    heap = heap_growth(put_many_sessions, folder, durability, messages, count)
    record_heap(bench, f"heap, {count} long sessions, {durability}", heap, messages)


@needs_proc
def test_heap_with_a_large_value(bench: Bench, folder: Path) -> None:
    """Random bytes, so that no buffer shrinks by compression."""
    rng = random.Random(0)
    attachments = [{"role": "tool", "content": rng.randbytes(2**20)} for _ in range(64)]
    heap = heap_growth(put_edit_and_get, folder, attachments)
    record_heap(bench, "heap, one 64 MiB checkpoint", heap, attachments)


def test_open_put_and_close(bench: Bench, messages: Conversation, folder: Path) -> None:
    """A program that writes once must not pay for a journal. The peer is the first release."""
    program = """if True:
        import sys, time, lmstore
        for number in range(21):
            start = start if number > 1 else time.perf_counter()
            with lmstore.open(sys.argv[1]) as store:
                store.checkpoints.put("a", ["Hi"] * number)
        print(time.perf_counter() - start)"""

    def trial(source: Path, lap: Lap) -> None:
        command = [sys.executable, "-c", program, lap.folder]
        lap.add(float(subprocess.check_output(command, cwd=source)), 20)

    target = at_most("lmstore 0.1.0", 1.25, 1)
    bench.compare(
        Row("open, one durable put, close", partial(trial, release.PROJECT_ROOT), target),
        peers={target.against: partial(trial, release.built())},
        rounds=15,
    )


def test_import_and_open(bench: Bench, messages: Conversation, folder: Path) -> None:
    with lmstore.open(folder) as store:
        store.checkpoints.put("long", messages)
        store.checkpoints.put("short", ["Hi"])

    def in_new_interpreter(statement: str) -> Trial:
        # Without `site`, whose .pth files may import much of what is being timed.
        program = (
            f"import os, sys, time; sys.path[:] = {sys.path!r}; sys.dont_write_bytecode = False; "
            f"t = time.perf_counter(); {statement}; print(time.perf_counter() - t)"
        )
        command = [sys.executable, "-S", "-c", program]
        subprocess.check_output(command)  # The first import may have to compile.

        def trial(lap: Lap) -> None:
            lap.add(float(subprocess.check_output(command)))

        return trial

    target = at_most("importing dependencies", 2)
    opening = f"import lmstore; store = lmstore.open({str(folder)!r})"
    put = in_new_interpreter(f"{opening}; store.checkpoints.put('new', ['Hi'])")
    get = in_new_interpreter(f"{opening}; assert store.checkpoints.get('short').messages")
    bench.compare(
        Row("import and open", in_new_interpreter(opening), target),
        # Much is imported on first use, which the row above does not see.
        Row("import, open and first put", put, at_most(target.against)),
        Row("import, open and first get", get, at_most(target.against)),
        peers={target.against: in_new_interpreter("import cffi, lmdb, msgpack, zstandard")},
        rounds=15,
    )

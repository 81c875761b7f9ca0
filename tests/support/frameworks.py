"""What the tests of the adapters under an id prefix share."""

import asyncio
import multiprocessing
import random

from tests.support.adapters import AWKWARD_NAMES
from tests.support.disk import disk_bytes
from tests.support.processes import PATIENCE_SECONDS
from tests.support.samples import KIB, noise

# Each would meet another if separators, escapes or long names were handled carelessly.
NAMES = [*AWKWARD_NAMES, "", "/", "a/b", "a%2Fb", "a:b", "b", ":", "%", "é" * 200, "é" * 201]
PREFIXES = ["a", "ab", "a:", "a:a", "a:a/a", "a:history", "a:workflows/a", "x" * 99]
TEXTS = [noise(random.Random(seed), 2 * KIB) for seed in range(100)]


def assert_costs_its_texts(store, directory):
    """Every checkpoint is kept, so the disk has all that was written."""
    assert store.verify().ok
    store.close()
    size = disk_bytes(directory)
    assert size < 3 * sum(map(len, TEXTS)), size


def count_calls(monkeypatch, store, name):
    """Return a list that gains the result of each such call of `store.aio.checkpoints`."""
    results, call = [], getattr(store.aio.checkpoints, name)

    async def counted(*arguments, **options):
        results.append(await call(*arguments, **options))
        return results[-1]

    monkeypatch.setattr(store.aio.checkpoints, name, counted)
    return results


def run_in_processes(count, work):
    """Await `work(0)` to `work(count - 1)` at once. Forking spares each the framework's import."""
    context = multiprocessing.get_context("fork")
    start = context.Barrier(count)

    def run(number):
        start.wait()
        asyncio.run(work(number))

    processes = [context.Process(target=run, args=[n], daemon=True) for n in range(count)]
    for process in processes:
        process.start()
    for process in processes:
        process.join(PATIENCE_SECONDS)
    assert [process.exitcode for process in processes] == [0] * count


async def outcome(call, *errors):
    """Return a call's result, or which of these classes it raised."""
    try:
        return await call
    except errors as error:
        return next(each for each in errors if isinstance(error, each))


def trim(store):
    """Do the most that `Retention` can: leave each session only its newest checkpoint."""
    for session_id in store.checkpoints.list_sessions():
        store.checkpoints.prune(session_id, keep_last=1)

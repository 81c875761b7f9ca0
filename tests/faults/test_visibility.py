"""Several processes against a plain model, with a journal so small that it is applied often."""

import random

import pytest

import lmstore
from tests.faults.rig import sized
from tests.faults.rig.children import FORKING, child
from tests.support import internals
from tests.support.processes import PATIENCE_SECONDS, run_python


@pytest.fixture(autouse=True)
def small_journal(monkeypatch):
    monkeypatch.setattr(internals.settings, "journal_size", 2**16)


def serve(directory, durability, pipe):
    store = lmstore.open(directory, durability=durability)
    while True:
        method, arguments, options = pipe.recv()
        if method == "reopen":
            store.close()
            store = lmstore.open(directory, durability=durability)
            pipe.send(None)
        elif method == "batch":
            with store.batch() as batch:
                for id, value in arguments:
                    batch.entries.delete(id) if value is None else batch.entries.put(id, value)
            pipe.send(None)
        else:
            pipe.send(getattr(store.entries, method)(*arguments, **options))


def test_each_process_sees_every_write_that_another_has_acknowledged(directory, report):
    rng, model, steps = random.Random(1), {}, sized(1200, 30_000)
    pipes = [FORKING.Pipe() for _ in range(3)]

    def call(method, *arguments, **options):
        pipe = rng.choice(pipes)[0]
        pipe.send((method, arguments, options))
        assert pipe.poll(PATIENCE_SECONDS)
        return pipe.recv()

    def any_id():
        return rng.choice("abc") + f"{rng.randrange(40):02}"

    def any_value():
        return rng.randbytes(rng.choices([10, 900, 20_000, 70_000], [60, 36, 3, 1])[0])

    with (
        child(serve, directory, "crash_durable", pipes[0][1]),
        child(serve, directory, "buffered", pipes[1][1]),
        child(serve, directory, "buffered", pipes[2][1]),
    ):
        for _ in range(steps):
            roll, id = rng.random(), any_id()
            if roll < 0.02:
                call("reopen")
            elif roll < 0.03:
                gone = [each for each in model if each.startswith(id[:2])]
                assert call("delete_prefix", id[:2]) == len(list(map(model.pop, gone)))
            elif roll < 0.5:
                model[id] = any_value()
                call("put", id, model[id])
            elif roll < 0.8:
                call("delete", id)
                model.pop(id, None)
            else:
                changes = [(any_id(), rng.choice([None, any_value()])) for _ in range(4)]
                call("batch", *changes)
                model = {k: v for k, v in (model | dict(changes)).items() if v is not None}

            assert call("load", id) == model.get(id)
            prefix, after = rng.choice(["", id[0], id[:2]]), rng.choice([None, any_id()])
            limit, reverse = rng.choice([None, 1, 3, 20]), rng.random() < 0.5
            ids = sorted((each for each in model if each.startswith(prefix)), reverse=reverse)
            assert call("count", prefix) == len(ids)
            ids = [each for each in ids if not after or (each < after if reverse else each > after)]
            page = {"after": after, "limit": limit, "reverse": reverse}
            assert call("list", prefix, **page) == ids[:limit]
            if limit:
                assert call("load_all", prefix, **page) == [(k, model[k]) for k in ids[:limit]]
    report(f"{steps} writes, each read back by a random process")


def move_tokens(directory, durability, name, acknowledged):
    """Each batch replaces all five of this writer's entries, under new ids."""
    store = lmstore.open(directory, durability=durability)
    for step in range(1, 10**9):
        with store.batch() as batch:
            for part in range(5):
                batch.entries.delete(f"{name}/{part}/{step - 1}")
                batch.entries.put(f"{name}/{part}/{step}", [step, "x" * 300])
        acknowledged.value = step


def test_a_read_beside_writers_sees_whole_batches_and_none_too_old(directory, report):
    acknowledged, steps = {name: FORKING.RawValue("q") for name in "ab"}, sized(400, 10_000)
    lmstore.open(directory).close()
    reads, seen = 0, dict.fromkeys("ab", 0)
    with (
        child(move_tokens, directory, "crash_durable", "a", acknowledged["a"]) as first,
        child(move_tokens, directory, "buffered", "b", acknowledged["b"]) as second,
        lmstore.open(directory, readonly=True) as store,
    ):
        while min(seen.values()) < steps:
            assert first.is_alive() and second.is_alive()
            least = {name: max(seen[name], acknowledged[name].value) for name in seen}
            found = store.entries.load_all(reverse=bool(reads % 2))
            for name in seen:
                own = [value[0] for id, value in found if id[0] == name]
                assert own == own[:1] * 5
                seen[name] = max(own, default=0)
                assert seen[name] >= least[name]
            reads += 1
    report(f"{reads} reads beside {sum(seen.values())} batches")


_POOL = """
import multiprocessing, sys, lmstore

store = None

def write(number):
    global store
    store = store or lmstore.open(sys.argv[1], durability="buffered")
    store.entries.put(str(number), number)

if __name__ == "__main__":
    with multiprocessing.get_context(sys.argv[2]).Pool(3) as pool:  # Leaving it kills the workers.
        pool.map(write, range(200))
"""


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_buffered_writes_outlive_a_pool_that_kills_its_workers(open_store, directory, method):
    (script := directory.with_name("pool.py")).write_text(_POOL)
    program = "import runpy, sys; runpy.run_path(sys.argv.pop(), run_name='__main__')"
    run_python(program, directory, method, script)

    assert open_store(directory).entries.count() == 200

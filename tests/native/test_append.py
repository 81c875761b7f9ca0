"""The append fast path in C against the general path in Python, on every engine."""

import itertools
import random

import pytest

import lmstore
from lmstore.checkpoints import ids, writing
from lmstore.checkpoints.fast_path import append_fast_path, stage_fast_path
from tests.support import internals


def write_at_random(store, rng):
    """Make every kind of call that the fast path takes, declines, or must notice."""
    histories = {"run": [], "other": []}
    sizes = rng.choice([(2, 20), (20, 300, 300, 3000, 8160, 8170)])

    notes = [rng.randbytes(200) for _ in range(20)]

    def text(*sizes):
        return rng.randbytes(rng.choice(sizes) // 2).hex()

    def write(target, session_id, **options):
        history, added = histories[session_id], [text(*sizes) for _ in range(rng.randrange(3))]
        options |= {n: text(0, 124, 128, 600) for n in ("data", "summary") if rng.random() < 0.05}
        if has_large_data and rng.random() < 0.95:
            notes[rng.randrange(len(notes))] = text(0, 20, 300, 300)
            options["data"] = notes
        if rng.random() < 0.2:
            options["metadata"] = {"note": text(4, 300, 502, 504)}
        history += added
        if not is_putting:
            return target.checkpoints.append(session_id, added, **options)
        if history and rng.random() < 0.05:
            history[rng.randrange(len(history))] = text(*sizes)
        return target.checkpoints.put(session_id, history, **options)

    for step in range(300):
        is_putting, has_large_data = step // 25 % 2, step // 100 == 1
        session_id, roll = rng.choice(["run"] * 6 + ["other"]), rng.random()
        if roll < 0.1:
            with store.batch() as batch:
                # Two writes of one session would give the same bytes, but cut into other rows.
                for each in histories:
                    write(batch, each)
        elif roll < 0.2:
            newest = store.checkpoints.list(session_id, limit=1)
            write(store, session_id, expect=newest[0].id if newest else None)
        elif roll < 0.23:
            with pytest.raises(lmstore.ConflictError):
                write(store, session_id, expect="stale")
        elif roll < 0.25:
            store.checkpoints.prune(session_id, keep_last=5)
        elif roll < 0.26:
            store.checkpoints.delete_session(session_id)
            internals.wait_for_sweep(store)
        elif roll < 0.28:
            store.entries.append(step)
        else:
            write(store, session_id)


@pytest.fixture
def stored_by(monkeypatch, open_store, new_location, engine):
    """Return a function that runs seeded calls on a new store, and returns all that it holds."""

    def stored_by(wrap, seed):
        id_bytes = random.Random(seed)

        def new_run(name):
            # Ids start just below a carry into the next byte.
            start = ids.session_hint(name) + b"\0" + id_bytes.randbytes(7) + b"\xff\xf0"
            return itertools.count(int.from_bytes(start, "big"))

        with monkeypatch.context() as patch:
            patch.setattr(writing, "append_fast_path", wrap(append_fast_path))
            patch.setattr(writing, "stage_fast_path", wrap(stage_fast_path))
            internals.postpone_follow_ups(patch)
            patch.setattr(ids, "new_run", new_run)
            internals.fix_commit_time(patch, 1_800_000_000 * 10**6)
            # A step that ended by the clock would make the number of commits differ.
            patch.setattr(internals.settings, "removal_step", 60)
            store = open_store(new_location(engine))
            write_at_random(store, random.Random(seed))
            return internals.all_rows(store), internals.last_sequence(store)

    return stored_by


@pytest.mark.parametrize("seed", range(3))
def test_the_fast_path_stores_the_same_rows_and_counter_as_the_general_path(stored_by, seed):
    outcomes = []

    def counted(fast_path):
        def call(cache, cached, addition, target):
            outcome = fast_path(cache, cached, addition, target)
            outcomes.append((outcome not in (False, None), len(addition[3]) > 1000))
            return outcome

        return call

    fast = stored_by(counted, seed)
    general = stored_by(lambda _: lambda *arguments: None, seed)

    assert outcomes.count((True, False)) > 50 and outcomes.count((False, False)) > 10
    assert outcomes.count((True, True)) > 15
    assert fast == general


def test_many_writes_of_a_session_in_one_batch_each_load(store):
    rng, history, ids = random.Random(1), [], []
    store.checkpoints.put("run", history, data=(notes := [rng.randbytes(300)] * 9))
    with store.batch() as batch:
        for step in range(60):
            history.append(rng.randbytes(rng.choice([20, 900, 9000])))
            ids.append(batch.checkpoints.put("run", history, data=[*notes, step]))

    for step, handle in enumerate(ids):
        found = store.checkpoints.get("run", handle.result)
        assert (found.messages, found.data) == (history[: step + 1], [*notes, step])


def test_puts_follow_what_another_store_did_to_the_session(open_store, shared_location):
    ours, theirs = (open_store(shared_location).checkpoints for _ in range(2))
    history = ["x" * 200]

    for interfere in [
        lambda: theirs.append("run", ["theirs"]),
        lambda: theirs.put("run", ["replaced" * 30]),
        lambda: theirs.delete_session("run"),
        lambda: theirs.prune("run", keep_last=1),
        lambda: theirs.put("other", ["more recent"]),
    ]:
        for _ in range(3):
            history.append(len(history))
            ours.put("run", history)
        interfere()
        newest = theirs.get("run")
        history.append("after")
        ours.put("run", history)

        assert theirs.get("run").messages == history
        assert theirs.get("run").parent_id == (newest and newest.id)
        assert theirs.recent(1)[0].session_id == "run"


def test_a_put_after_a_refused_one_is_stored_whole(store):
    history = ["x" * 200]
    store.checkpoints.put("run", history)
    history.append("refused")
    with pytest.raises(lmstore.ConflictError):
        store.checkpoints.put("run", history, data="y" * 200, expect=None)
    history.append("last")

    store.checkpoints.put("run", history, data="y" * 200)

    assert store.checkpoints.get_state("run") == lmstore.ThreadState(history, "y" * 200)

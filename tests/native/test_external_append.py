"""The fast paths of an integration's checkpoints and attachments, against the general path."""

import random
from uuid import UUID

import pytest

from lmstore.extension import checkpoints
from lmstore.integrations.langgraph import _writing as writing
from lmstore.integrations.langgraph._finding import threads_in
from lmstore.integrations.langgraph._layout import CheckpointKey, TaskWrite, Value
from lmstore.store.kinds import KINDS
from tests.support import internals

FAST_PATHS = "external_fast_path", "add_without_base"


def write_at_random(store, rng):
    """Make every kind of write that the fast paths take, decline, or must notice."""
    threads = threads_in(internals.key_space(store, KINDS["langgraph"].space))
    messages, written, notes = b"", [], [rng.randbytes(100) for _ in range(12)]

    def put(checkpoint_id, parent_id, namespace=""):
        channels = {"messages": Value(None, len(messages) // 202, messages)} if has_messages else {}
        notes[rng.randrange(len(notes))] = rng.randbytes(100)
        core = "msgpack", b"".join(notes if has_large_core else notes[:5]) + rng.randbytes(4)
        metadata = "msgpack", rng.randbytes(rng.choice([20] * 20 + [600]))
        counted = () if has_messages else ("messages",)
        captured = writing.CapturedCheckpoint(core, metadata, channels, {}, counted, counted, 0)
        key = CheckpointKey("thread", namespace, checkpoint_id)
        threads.db.write(writing.put(threads, key, parent_id, captured))

    def put_writes(checkpoint_id):
        value = Value(None, 1, rng.choice([b"small", rng.randbytes(990), messages[-3000:]]))
        writes = [TaskWrite(rng.choice([0, 1, -1]), "", "messages", value)]
        key = CheckpointKey("thread", "", checkpoint_id)
        threads.db.write(writing.put_writes(threads, key, rng.choice("ab"), writes))

    for step in range(240):
        has_messages, has_large_core = step // 80 != 1, step // 20 % 2
        # msgpack has another form for a text of 32 bytes or more.
        checkpoint_id, roll = f"{step:04}".ljust(30 + step % 3, "x"), rng.random()
        messages += b"\xc4\xc8" + rng.randbytes(200) if rng.random() < 0.8 else b""
        if roll < 0.15:
            put_writes(checkpoint_id)
        elif roll < 0.18:
            put("0", None, f"call:{UUID(int=step)}")
        elif roll < 0.21 and written:
            put(checkpoint_id, rng.choice(written))  # The put below replaces it.
            if rng.random() < 0.5:
                put(checkpoint_id[:-1], written[-1])
                written.append(checkpoint_id[:-1])
        elif roll < 0.26:
            store.entries.append(step)
        elif roll < 0.28 and step % 80 > 60:
            threads.db.write(threads.delete("thread"))
            internals.wait_for_sweep(store)
            written.clear()
        put(checkpoint_id, written[-1] if written else None)
        written.append(checkpoint_id)
        for _ in range(rng.randrange(3)):
            put_writes(checkpoint_id)


@pytest.mark.parametrize("seed", range(3))
def test_the_fast_paths_store_the_same_rows_and_counter_as_the_general_path(
    monkeypatch, open_store, new_location, engine, seed
):
    taken = {name: [] for name in FAST_PATHS}
    internals.postpone_follow_ups(monkeypatch)
    internals.fix_commit_time(monkeypatch, 1_800_000_000 * 10**6)
    monkeypatch.setattr(internals.settings, "removal_step", 60)

    def stored_by(wrap):
        with monkeypatch.context() as patch:
            for name in FAST_PATHS:
                patch.setattr(checkpoints, name, wrap(name, getattr(checkpoints, name)))
            store = open_store(new_location(engine))
            write_at_random(store, random.Random(seed))
            return internals.all_rows(store), internals.last_sequence(store)

    def counted(name, fast_path):
        return lambda *arguments: taken[name].append(fast_path(*arguments)) or taken[name][-1]

    assert stored_by(counted) == stored_by(lambda *_: lambda *arguments: False)
    for outcomes in taken.values():
        assert outcomes.count(True) > 60 and outcomes.count(False) > 10

"""A delta channel's history is decoded once, and still follows whatever another writer does."""

import random

import pytest

from lmstore.integrations.langgraph import LMStoreSaver
from lmstore.integrations.langgraph import _layout as layout
from tests.integrations.langgraph_saver.test_detaching import converse
from tests.support.graphs import ids_in, put, thread

CHANNELS = ["messages", "notes"]


def at(checkpoint_id):
    return thread(checkpoint_ns="", checkpoint_id=checkpoint_id)


def history(saver, config, channels=CHANNELS):
    return saver.get_delta_channel_history(config=config, channels=channels)


def test_a_turn_decodes_only_the_writes_of_the_turn_before(saver, monkeypatch):
    converse(saver, range(12))
    decoded, unpack = [], layout.unpack_task
    monkeypatch.setattr(layout, "unpack_task", lambda task: decoded.append(task) or unpack(task))

    converse(saver, ["one more"])

    assert 0 < len(decoded) <= 4


@pytest.mark.parametrize("seed", range(4))
def test_the_history_equals_that_of_a_saver_with_no_cache(open_store, shared_location, seed):
    ours, theirs, fresh = (LMStoreSaver(open_store(shared_location)) for _ in range(3))
    rng, ids = random.Random(seed), []

    for step in range(120):
        # Some ids are out of order, or start with their parent's.
        new = rng.choice([f"{step:03}"] * 40 + [f"0{step}", (ids or ["1"])[-1] + "0"])
        parent = rng.choice(ids[-1:] * 60 + ids[-4:] + ["missing"]) if ids else None
        values = {name: [step] for name in CHANNELS if rng.random() < 0.08}
        put(ours, new, values, parent=parent)
        ours.put_writes(at(new), [(rng.choice(CHANNELS), [step])], "task")
        ids.append(new)
        old, roll = rng.choice(ids[-12:]), rng.random()
        if roll < 0.1:
            theirs.put_writes(at(old), [("notes", ["late"])], f"late {step}")
        elif roll < 0.15:
            put(theirs, old, {"notes": ["replaced"]}, parent=rng.choice([None, *ids[:-12]]))
        elif roll < 0.18:
            put(theirs, "missing", {"messages": ["found"], "notes": [step]})
        elif roll < 0.2:
            theirs.prune(["thread"])
            ids = ids_in(theirs, thread())[::-1]

        wanted = at(rng.choice(ids[-1:] * 9 + ids[-3:])), rng.choice([CHANNELS] * 9 + [["notes"]])
        assert history(ours, *wanted) == history(fresh, *wanted)


@pytest.mark.parametrize("ids", [["5", "9", "6", "7", "8"], ["50", "6", "60", "61", "62"]])
def test_a_late_write_to_an_ancestor_whose_id_is_out_of_order_is_seen(saver, ids):
    for checkpoint_id, parent in zip(ids, [None, *ids], strict=False):
        put(saver, checkpoint_id, parent=parent)
    history(saver, at(ids[-2]))

    saver.put_writes(at(ids[1]), [("notes", ["late"])], "task")

    assert history(saver, at(ids[-1]))["notes"] == {"writes": [("task", "notes", ["late"])]}

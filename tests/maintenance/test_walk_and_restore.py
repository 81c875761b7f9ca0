import random

import pytest

import lmstore
from lmstore.maintenance.comparison import differences
from lmstore.maintenance.items import CheckpointItem, CounterItem
from lmstore.maintenance.walker import walk
from tests.support import internals
from tests.support.contents import contents, fill, message


def items_of(store, **selection):
    return internals.database(store).read(lambda snapshot: list(walk(snapshot, **selection)))


@pytest.fixture
def source(open_store):
    store = open_store(":memory:")
    fill(store)
    return store


def test_a_restored_store_reads_the_same(source, store):
    internals.restore(store, items_of(source))
    assert contents(store) == contents(source)
    assert items_of(store)[1:] == items_of(source)[1:]


def test_an_interrupted_restore_is_finished_by_another(source, store, monkeypatch):
    internals.set_restore_batch(monkeypatch.setattr, 16)
    items = items_of(source)
    first = internals.restore(store, items[:40])
    assert not list(differences(internals.database(store), items))
    second = internals.restore(store, items)
    assert second.unchanged == first.written > 0
    assert internals.restore(store, items) == (0, first.written + second.written)
    assert contents(store) == contents(source)


@pytest.mark.parametrize(
    "write",
    [
        lambda store: store.checkpoints.append("edited", ["mine"]),
        lambda store: store.sessions.save("saved", {"mine": 1}),
        lambda store: store.entries.put("large", "mine"),
    ],
)
def test_different_data_is_replaced_only_when_asked(source, open_store, write):
    store = open_store(":memory:")
    write(store)
    before = contents(store)
    assert len(list(differences(internals.database(store), items_of(source)))) == 1
    with pytest.raises(lmstore.AlreadyExistsError, match=r"'(edited|saved|large)' exists"):
        internals.restore(store, items_of(source))
    assert contents(store) == before
    internals.restore(store, items_of(source), overwrite=True)
    assert contents(store) == contents(source)


def test_later_appends_sort_after_restored_entries(open_store, shared_location, durability):
    source = open_store(":memory:")
    ids = [source.entries.append(step) for step in range(20)]
    store = open_store(shared_location, durability=durability)
    internals.restore(store, items_of(source))
    assert store.entries.append("later") > ids[-1]


def test_a_growing_history_is_walked_as_its_additions(store):
    history = []
    with store.batch() as batch:
        for step in range(200):
            history.append(message(step))
            batch.checkpoints.put("run", history)
    checkpoints = [item for item in items_of(store) if isinstance(item, CheckpointItem)]
    walked = sum(len(part.packed) for item in checkpoints for part in item.parts)
    assert len(checkpoints) == 200
    assert walked < 1.1 * store.checkpoints.list("run", limit=1)[0].size


@pytest.mark.parametrize("seed", range(5))
def test_any_history_survives_the_round_trip(open_store, monkeypatch, seed):
    internals.limit_replay_window(monkeypatch, [2**30, 20_000, 0][seed % 3])
    internals.set_restore_batch(monkeypatch.setattr, 7)
    source, copy, rng = open_store(":memory:"), open_store(":memory:"), random.Random(seed)
    checkpoints = source.checkpoints
    for step in range(150):
        session_id, added = rng.choice("ab"), [message(step, rng.choice([10, 300, 9000]))]
        known = checkpoints.list(session_id)
        parent = checkpoints.get(session_id, rng.choice(known[:3]).id) if known else None
        data = rng.choice([None, message(0), {"step": step, **message(0)}])
        if parent is None or rng.random() < 0.4:
            checkpoints.append(session_id, added[: rng.randrange(4)], summary=data)
        elif rng.random() < 0.9:
            kept = [each for each in parent.messages if rng.random() < 0.93]
            checkpoints.put(session_id, kept + added, data=data, metadata=data, parent=parent.id)
        else:
            checkpoints.prune(session_id, keep_last=rng.randrange(1, 30))
    internals.restore(copy, items_of(source))
    assert contents(copy) == contents(source)


def test_a_prefix_and_spaces_narrow_the_walk(source):
    items = items_of(source, prefix="sav", spaces=[b"\0"])
    assert [item[0] for item in items if not isinstance(item, CounterItem)] == [b"\0saved"]

import random

import pytest

import lmstore
from tests.support.samples import KIB, message


@pytest.mark.parametrize("seed", range(4))
def test_deleting_any_checkpoint_leaves_the_others_and_later_writes_exact(store, seed):
    rng, checkpoints, model = random.Random(seed), store.checkpoints, {}
    checkpoints.create_index("step") if seed % 2 else None
    for step in range(80):
        newest, _ = next(reversed(model.values()), ([], None))
        new, rest = [message(rng, KIB)], {"data": [step, "x" * 200], "metadata": {"step": step}}
        if model and rng.random() < 0.4:
            id = rng.choice([list(model)[-1], rng.choice(list(model))])
            checkpoints.delete("run", id)
            del model[id]
            assert checkpoints.get("run", id) is None
        elif rng.random() < 0.5:
            model[checkpoints.append("run", new, **rest)] = newest + new, step
        else:
            model[checkpoints.put("run", newest + new, **rest)] = newest + new, step

        found = [(it.id, (it.messages, it.data[0])) for it in checkpoints.history("run")]
        assert found == list(reversed(model.items()))
        assert checkpoints.list_sessions() == ["run"] * bool(model)
        for id, (_, last_step) in found[:1]:
            assert [it.id for it in checkpoints.recent(where={"step": last_step})] == [id]


def test_it_must_exist_and_a_pin_does_not_keep_it(store):
    pinned, other = store.checkpoints.put("run", [1]), store.checkpoints.put("other", [2])
    store.checkpoints.pin("run", pinned)
    with pytest.raises(lmstore.NotFoundError, match="delete"):
        store.checkpoints.delete("run", other)

    store.checkpoints.delete("run", pinned)
    with pytest.raises(lmstore.NotFoundError):
        store.checkpoints.delete("run", pinned)
    assert store.checkpoints.list_sessions() == ["other"]


def test_paging_passes_no_session_after_a_newest_was_deleted(store):
    *_, last = (store.checkpoints.append(name, [1]) for name in "abca")
    store.checkpoints.delete("a", last)

    (first,) = store.checkpoints.recent(1)
    assert [it.session_id for it in [first, *store.checkpoints.recent(before=first.id)]] == [*"acb"]


def test_a_follower_goes_on_after_a_deleted_checkpoint(store):
    ids = [store.checkpoints.append("run", [number]) for number in range(4)]
    store.checkpoints.delete("run", ids[2])

    (change,) = store.checkpoints.follow("run", after=ids[2], timeout=0)
    assert (change.checkpoint_id, change.start, change.messages) == (ids[3], 0, [0, 1, 2, 3])


def test_a_session_is_deleted_only_at_the_expected_checkpoint(open_store, location, durability):
    checkpoints = open_store(location, durability=durability).checkpoints
    stale, newest = checkpoints.append("run", [1]), checkpoints.append("run", [2])
    for expect in stale, None:
        with pytest.raises(lmstore.ConflictError):
            checkpoints.delete_session("run", expect=expect)
    assert checkpoints.messages("run") == [1, 2]

    checkpoints.delete_session("run", expect=newest)
    checkpoints.delete_session("run", expect=None)
    assert checkpoints.list_sessions() == []


def test_a_batch_forks_and_deletes_together_or_not_at_all(store):
    source = store.checkpoints.put("run", ["a" * 500])

    def move(to_delete):
        with store.batch() as batch:
            batch.checkpoints.fork("run", source, "moved")
            batch.checkpoints.append("moved", ["b"])
            batch.checkpoints.delete("run", to_delete)

    with pytest.raises(lmstore.NotFoundError):
        move("unknown")
    assert store.checkpoints.list_sessions() == ["run"]
    move(source)
    assert store.checkpoints.list_sessions() == ["moved"]
    assert store.checkpoints.messages("moved") == ["a" * 500, "b"]

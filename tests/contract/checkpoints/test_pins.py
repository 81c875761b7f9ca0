import pytest

import lmstore
from tests.support.processes import wait_until


def listed(store):
    return [(info.message_count, info.pinned) for info in store.checkpoints.list("run")][::-1]


def write(store, count=6):
    return [store.checkpoints.append("run", [step]) for step in range(count)]


def test_a_pin_outlives_pruning_and_does_not_count_toward_keep_last(store):
    ids = write(store)
    with store.batch() as batch:
        for at in 0, 4, 4:
            batch.checkpoints.pin("run", ids[at])

    assert store.checkpoints.prune("run", keep_last=2) == 2
    assert listed(store) == [(1, True), (4, False), (5, True), (6, False)]


@pytest.mark.parametrize(
    "remove",
    [lambda it: it.prune("run", keep_last=0), lambda it: it.cleanup_old(0)],
    ids=["prune", "cleanup_old"],
)
def test_a_session_with_a_pin_keeps_its_newest_until_it_is_unpinned(store, remove):
    store.checkpoints.pin("run", pinned := write(store)[1])

    assert store.checkpoints.cleanup_old(0, dry_run=True) == remove(store.checkpoints) == 4
    assert listed(store) == [(2, True), (6, False)]
    store.checkpoints.unpin("run", pinned)
    assert remove(store.checkpoints) == 2
    assert store.checkpoints.list_sessions() == []


def test_a_pinned_newest_stays_pinned_as_the_session_goes_on(store):
    store.checkpoints.pin("run", write(store)[-1])
    assert store.checkpoints.recent()[0].pinned
    assert store.checkpoints.cleanup_old(0, keep_latest=True) == 5
    write(store, 2)
    store.checkpoints.fork("run", store.checkpoints.list("run")[-1].id, "fork")

    assert listed(store) == [(6, True), (7, False), (8, False)]
    assert not store.checkpoints.list("fork")[0].pinned
    store.checkpoints.delete_session("run")
    assert store.checkpoints.get("run") is None


def test_retention_spares_a_pin(open_store, shared_location):
    with lmstore.open(shared_location) as store:
        store.checkpoints.pin("run", write(store)[0])
    store = open_store(shared_location, retention=lmstore.Retention(keep_last=1))
    write(store, 1)

    wait_until(lambda: listed(store) == [(1, True), (7, False)])


@pytest.mark.parametrize("call", ["pin", "unpin"])
def test_an_unknown_checkpoint_is_named(store, call):
    (checkpoint_id,) = write(store, 1)
    for arguments in ("run", "gone"), ("other", checkpoint_id):
        with pytest.raises(lmstore.NotFoundError, match=f"{call}: .*{arguments[1]}"):
            getattr(store.checkpoints, call)(*arguments)

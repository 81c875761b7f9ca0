import random
import types

import pytest

import lmstore
from tests.support.disk import disk_bytes, file_bytes
from tests.support.sameness import assert_same
from tests.support.samples import KIB, MIB, noise
from tests.support.slots import assert_empty


def test_save_replaces_the_whole_snapshot(store):
    store.sessions.save("run", {"old": 1, "kept": 2})
    store.sessions.save("run", {"kept": 3, "nothing": None})

    assert_same(store.sessions.load("run"), {"kept": 3, "nothing": None})


def test_an_empty_state_is_not_a_missing_one(store):
    store.sessions.save("run", {})

    assert store.sessions.load("run") == {}
    assert store.sessions.load("absent") is None
    assert store.sessions.ids() == ["run"]


def test_a_change_that_equality_cannot_see_is_saved(store):
    for state in [{"b": 1, "a": 2}, {"b": True, "a": 2.0}, {"a": 2.0, "b": True}]:
        store.sessions.save("run", state)

        assert_same(store.sessions.load("run"), state)


def test_any_text_is_a_key(store):
    state = {"": 0, "a": 1, "a\0": 2, "🙂": 3, "\ud800": 4, "k" * 2000: 5, "k" * 2001: 6}
    store.sessions.save("run", state)

    assert_same(store.sessions.load("run"), state)


def test_a_state_of_many_keys_round_trips(store):
    state = {f"key-{number}": number for number in range(5000)}
    store.sessions.save("run", state)

    assert_same(store.sessions.load("run"), state)


@pytest.mark.parametrize("wrap", [types.MappingProxyType, lmstore.SessionState.with_data])
def test_any_mapping_can_be_saved(store, wrap):
    store.sessions.save("run", wrap({"a": [1]}))

    assert_same(store.sessions.load("run"), {"a": [1]})


@pytest.mark.parametrize("state", [["a"], "text", None, {1: "a"}], ids=repr)
def test_a_state_must_be_a_mapping_with_text_keys(store, state):
    with pytest.raises(lmstore.LMStoreError):
        store.sessions.save("run", state)
    assert_empty(store)


def test_the_caller_owns_what_load_returns(store):
    store.sessions.save("run", {"items": [1]})
    store.sessions.load("run")["items"].append(2)

    assert store.sessions.load("run") == {"items": [1]}


def test_save_is_conditional_on_the_revision(store):
    stale = store.sessions.save("run", {"n": 1}, expect=None)
    current = store.sessions.save("run", {"n": 2}, expect=stale)

    for expect in [stale, None, "not-a-revision"]:
        with pytest.raises(lmstore.ConflictError, match="run"):
            store.sessions.save("run", {"n": 3}, expect=expect)
    assert store.sessions.load("run") == {"n": 2}
    assert store.sessions.state("run").revision == current


def test_a_deleted_session_has_no_revision_and_no_keys(store):
    deleted = store.sessions.save("run", {"old": 1})
    store.sessions.delete("run")
    store.sessions.delete("run")
    assert store.sessions.load("run") is None

    with pytest.raises(lmstore.ConflictError):
        store.sessions.save("run", {}, expect=deleted)
    store.sessions.save("run", {"new": 2}, expect=None)
    assert store.sessions.load("run") == {"new": 2}


def test_revisions_are_not_reused_after_a_delete_or_a_reopening(open_store, shared_location):
    revisions = []
    for _ in range(3):
        with open_store(shared_location) as store:
            for _ in range(2):
                revisions += [store.sessions.save("run", {"n": n}) for n in range(2)]
                store.sessions.delete("run")

    assert len(set(revisions)) == 12
    assert all(isinstance(revision, str) for revision in revisions)


def test_cleanup_old_goes_by_the_last_save_or_commit(store, shift_clock):
    shift_clock(days=-10)
    for session in ["a:idle", "a:saved", "a:committed", "b:idle"]:
        store.sessions.save(session, {"n": 1})
    shift_clock(days=0)
    store.sessions.save("a:saved", {"n": 1})
    state = store.sessions.state("a:committed")
    state["m"] = 2
    store.sessions.commit("a:committed", state)

    assert store.sessions.cleanup_old(11) == 0
    assert store.sessions.cleanup_old(5, dry_run=True) == 2
    assert store.sessions.cleanup_old(5, prefix="a:") == 1
    assert store.sessions.ids() == ["a:committed", "a:saved", "b:idle"]
    assert store.sessions.load("a:committed") == {"n": 1, "m": 2}


@pytest.mark.parametrize("keys", [1, 100])
def test_disk_use_stays_near_the_size_of_the_state(open_store, directory, keys):
    store, rng = open_store(directory), random.Random(1)
    state = {f"key-{n}": [noise(rng, 5 * KIB) for _ in range(200 // keys)] for n in range(keys)}
    for _ in range(300):
        parts = state[f"key-{rng.randrange(keys)}"]
        parts[rng.randrange(len(parts))] = noise(rng, 5 * KIB)
        store.sessions.save("run", state)

    assert disk_bytes(directory) < 8 * MIB
    assert store.sessions.load("run") == state


def test_disk_use_does_not_grow_with_the_number_of_commits(open_store, directory):
    store, rng = open_store(directory), random.Random(1)
    state = store.sessions.state("run")
    for _ in range(600):
        state["scratch"] = noise(rng, 10 * KIB)
        store.sessions.commit("run", state)

    assert file_bytes(directory / "data.mdb") < MIB
    assert store.sessions.load("run") == state.snapshot()


def test_a_state_that_grows_and_shrinks_leaves_no_rows_behind(store):
    rng = random.Random(1)
    for size in [1, 3, 4, 4, 1, 1, 60, 3, 1]:
        saved, committed = {"saved": noise(rng, size * KIB)}, {"committed": noise(rng, size * 100)}
        store.sessions.save("run", saved)
        assert store.sessions.load("run") == saved
        state = store.sessions.state("run")
        state.update(committed)
        store.sessions.commit("run", state)

        assert store.sessions.load("run") == saved | committed
        report = store.verify()
        assert report.ok and not report.unreachable_rows

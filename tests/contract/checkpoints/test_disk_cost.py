"""A checkpoint costs about what changed. Messages here hardly compress, so zstd hides nothing."""

import random

import pytest

from tests.support.disk import disk_bytes
from tests.support.samples import KIB, conversation, message, noise

SIZE = KIB
LENGTH = 300
STEPS = 200


def grow(messages, rng):
    messages.append(message(rng, SIZE))


def edit_the_middle(messages, rng):
    rng.choice(messages)["content"] = noise(rng, SIZE)


def edit_both_ends(messages, rng):
    messages[0]["content"] = noise(rng, SIZE // 2)
    messages[-1]["content"] = noise(rng, SIZE // 2)


def insert_in_the_middle(messages, rng):
    messages.insert(rng.randrange(len(messages)), message(rng, SIZE))


def slide_the_window(messages, rng):
    messages[:] = [*messages[1:], message(rng, SIZE)]


def summarise_the_head(messages, rng):
    messages[:2] = [message(rng, SIZE // 2)]
    messages.append(message(rng, SIZE // 2))


def swap_the_halves(messages, rng):
    cut = rng.randrange(len(messages))
    messages[:] = [*messages[cut:], *messages[:cut], message(rng, SIZE)]


@pytest.mark.parametrize(
    "change",
    [
        grow,
        edit_the_middle,
        edit_both_ends,
        insert_in_the_middle,
        slide_the_window,
        summarise_the_head,
        swap_the_halves,
    ],
)
def test_a_put_costs_about_what_changed(open_store, directory, change):
    store, rng = open_store(directory), random.Random(1)
    messages = conversation(LENGTH, size=SIZE)
    store.checkpoints.put("run", messages)
    before = disk_bytes(directory)

    for _ in range(STEPS):
        change(messages, rng)
        store.checkpoints.put("run", messages)

    assert store.checkpoints.get("run").messages == messages
    store.close()
    assert disk_bytes(directory) - before < 4 * STEPS * SIZE


def test_a_put_just_after_opening_costs_about_what_changed(open_store, directory):
    messages = conversation(LENGTH + 30, size=SIZE)
    for count in range(LENGTH, len(messages)):
        with open_store(directory) as store:
            store.checkpoints.put("run", messages[:count])

    assert disk_bytes(directory) < 2 * len(messages) * SIZE


def test_a_branch_costs_what_differs_from_its_parent(open_store, directory):
    store, rng = open_store(directory), random.Random(1)
    messages = conversation(LENGTH, size=SIZE)
    trunk = store.checkpoints.put("run", messages)
    before = disk_bytes(directory)

    for _ in range(STEPS):
        store.checkpoints.put("run", [*messages, message(rng, SIZE)], parent=trunk)
    store.close()

    assert disk_bytes(directory) - before < 4 * STEPS * SIZE


@pytest.mark.parametrize("call", ["put", "append"])
def test_large_data_with_a_counter_in_it_is_not_stored_again(open_store, directory, call):
    store = open_store(directory)
    notes = noise(random.Random(1), 300 * KIB)
    for step in range(STEPS):
        getattr(store.checkpoints, call)("run", [], data={"step": step, "notes": notes})
    store.close()

    assert disk_bytes(directory) < 3 * len(notes)


def test_a_long_summary_that_carries_over_is_not_stored_again(open_store, directory):
    store = open_store(directory)
    summary = noise(random.Random(1), 8 * KIB)
    store.checkpoints.put("run", [], summary=summary)
    for step in range(STEPS):
        store.checkpoints.append("run", [step])
    store.close()

    assert disk_bytes(directory) < STEPS * len(summary) / 4


def test_all_the_steps_of_a_run_take_about_as_much_as_the_last(open_store, directory):
    store = open_store(directory)
    for each in conversation(1000, size=SIZE):
        store.checkpoints.append("run", [each])
    store.close()

    assert disk_bytes(directory) < 1.5 * 1000 * SIZE


@pytest.mark.parametrize(
    "remove",
    [
        lambda checkpoints, session: checkpoints.prune(session, keep_last=1),
        lambda checkpoints, session: checkpoints.delete_session(session),
        lambda checkpoints, session: checkpoints.delete_prefix(session),
        lambda checkpoints, session: checkpoints.cleanup_old(0),
    ],
    ids=["prune", "delete_session", "delete_prefix", "cleanup_old"],
)
def test_removed_checkpoints_leave_space_that_is_reused(no_journal, open_store, directory, remove):
    store = open_store(directory)
    sizes = []
    for round in range(10):
        for step in range(20):
            store.checkpoints.put("run", conversation(5, size=10 * KIB, seed=round * 20 + step))
        remove(store.checkpoints, "run")
        sizes.append(disk_bytes(directory))

    assert sizes[-1] < 3 * sizes[0]


def test_a_pruned_sliding_window_stops_growing(no_journal, open_store, directory):
    store, rng = open_store(directory), random.Random(1)
    window = conversation(20, size=8 * KIB)
    sizes = []
    for _ in range(8):
        for _ in range(100):
            window = [*window[1:], message(rng, 8 * KIB)]
            store.checkpoints.put("run", window)
        store.checkpoints.prune("run", keep_last=5)
        sizes.append(disk_bytes(directory))

    assert sizes[-1] < 1.5 * sizes[2]
    assert store.checkpoints.get("run").messages == window

"""A commit of a large value stores what changed in it."""

import random

import pytest

from tests.support import internals
from tests.support.samples import KIB, MIB, noise


def stored_rows(store):
    return {row for rows in internals.all_rows(store).values() for row in rows}


@pytest.mark.parametrize("beside", [0, 2 * MIB], ids=["alone", "in a large state"])
@pytest.mark.parametrize("length", [50, 500])
def test_an_append_to_a_list_writes_only_about_its_item(store, length, beside):
    rng = random.Random(1)
    items = [noise(rng, 100) for _ in range(length)]
    store.sessions.save("run", {"items": items, "other": noise(rng, beside)})
    state, written = store.sessions.state("run"), []
    for step in range(6):
        before = stored_rows(store)
        state["items"].append(noise(rng, 100))
        store.sessions.commit("run", state)
        written.append(sum(len(body) for _, body in stored_rows(store) - before))
        state["step"] = step
        store.sessions.commit("run", state)

    assert max(written[1 if beside else 0 :]) < KIB
    assert store.sessions.load("run") == state.snapshot()


@pytest.mark.parametrize("beside", [0, 256 * KIB], ids=["alone", "in a large state"])
def test_writers_of_large_and_small_values_keep_each_others_keys_and_their_order(
    open_store, shared_location, beside
):
    rng, stores = random.Random(1), [open_store(shared_location) for _ in range(2)]
    stores[0].sessions.save("run", expected := {"other": noise(rng, beside)})
    states = [store.sessions.state("run") for store in stores]
    for _ in range(150):
        writer = rng.randrange(2)
        state, key = states[writer], f"{writer}-{rng.randrange(3)}"
        if key in state and rng.random() < 0.3:
            del state[key], expected[key]
        else:
            item = noise(rng, rng.choice([10, 2 * KIB]))
            state[key] = expected[key] = [*state.get(key, []), item]
        stores[writer].sessions.commit("run", state)

        assert list(stores[0].sessions.load("run").items()) == list(expected.items())

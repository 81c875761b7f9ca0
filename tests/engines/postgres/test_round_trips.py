import asyncio

import pytest

from benchmarks import graphs
from lmstore.integrations.langgraph import LMStoreSaver
from tests.support.samples import conversation

MESSAGES = conversation(30)


@pytest.fixture
def cost(open_store, proxy, schema):
    """Return a function that counts a call's round trips, on a store that was just opened."""
    with open_store(proxy.url(schema)) as store:
        store.checkpoints.put("run", MESSAGES)
        store.sessions.save("run", {"step": 1})
        store.entries.put("id", 1)
    store = open_store(proxy.url(schema))

    def cost(call):
        before = proxy.round_trips
        call(store)
        return proxy.round_trips - before

    return cost


def write_a_batch(store):
    with store.batch() as batch:
        for number in range(50):
            batch.checkpoints.append(f"run-{number}", ["hello"])
            batch.entries.append(number, prefix=f"log-{number}:")


def test_a_write_takes_two(cost):
    writes = [
        lambda store: store.checkpoints.append("run", ["hello"]),
        lambda store: store.checkpoints.append("run", ["again"], data={"step": 2}),
        lambda store: store.checkpoints.put("new", MESSAGES[:10]),
        lambda store: store.checkpoints.put("new", MESSAGES[:11]),
        lambda store: store.sessions.save("run", {"step": 2}),
        lambda store: store.entries.append(1),
        lambda store: store.entries.extend(range(500)),
        lambda store: store.entries.put("id", 2),
        lambda store: store.entries.put("other", 2, overwrite=False),
        lambda store: store.entries.delete("id"),
        write_a_batch,
    ]

    assert [cost(write) for write in writes] == [2] * len(writes)


def test_a_put_that_must_first_read_its_parent_takes_three(cost):
    assert cost(lambda store: store.checkpoints.put("run", [*MESSAGES, "hello"])) == 3


def test_a_resume_takes_three_and_a_listing_two(cost):
    assert cost(lambda store: store.checkpoints.get("run")) == 3
    assert cost(lambda store: store.entries.list()) == 2


def test_a_step_of_a_graph_takes_two_writes_and_little_more(cost):
    replies = graphs.script(conversation(50))

    def run(store):
        graphs.run(graphs.looping_graph(replies, LMStoreSaver(store)))

    assert cost(run) < 5 * len(replies)


def test_concurrent_writes_share_theirs(cost):
    async def swarm(store):
        put = store.aio.checkpoints.put
        await asyncio.gather(*(put(f"agent-{number}", ["hello"]) for number in range(200)))

    assert cost(lambda store: asyncio.run(swarm(store))) <= 100


def test_bulk_calls_take_a_few_for_each_step_rather_than_for_each_id(cost):
    def fill(store):
        store.entries.extend(range(900), prefix="log:")
        with store.batch() as batch:
            for number in range(150):
                batch.checkpoints.append("long", [number])
                batch.checkpoints.append(f"run-{number}", [number])

    cost(fill)

    assert cost(lambda store: store.entries.cleanup_old(0, prefix="log:")) <= 20
    assert cost(lambda store: store.checkpoints.prune("long", keep_last=1)) <= 20
    assert cost(lambda store: store.checkpoints.recent(100)) <= 4
    assert cost(lambda store: store.checkpoints.list("long")) <= 4

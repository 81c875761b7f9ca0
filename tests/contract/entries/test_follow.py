import asyncio

import pytest

import lmstore
from tests.support.following import ENDED, Background
from tests.support.processes import python_process


def values(pairs):
    return [value for _, value in pairs]


def test_it_gives_what_is_there_and_then_what_is_added(store):
    ids = store.entries.extend(range(300), prefix="log:")
    follower = Background(store.entries.follow("log:"))
    assert [follower.take() for _ in ids] == list(zip(ids, range(300), strict=True))
    store.entries.append("another log", prefix="logs:")
    store.entries.delete(ids[-1])
    added = store.entries.append("new", prefix="log:")
    assert follower.take() == (added, "new")
    assert values(store.entries.follow("log:", after=ids[-3], timeout=0)) == [298, "new"]
    assert values(store.entries.follow("log:", after="past all of them", timeout=0.01)) == []
    store.close()
    assert follower.take() == ENDED


def test_it_has_no_gap_between_the_appends_of_two_processes(open_store, shared_location):
    program = """
        import sys, lmstore
        with lmstore.open(sys.argv[1]) as store:
            for step in range(100):
                store.entries.append(step, prefix="log:")
        """
    store = open_store(shared_location)
    follower = Background(store.entries.follow("log:"))
    with python_process(program, shared_location), python_process(program, shared_location):
        assert [follower.take() for _ in range(200)] == store.entries.load_all("log:")


def test_an_expired_entry_is_passed_over(store, shift_clock):
    async def main():
        changes = store.aio.entries.follow("log:")
        assert (await anext(changes))[1] == "kept"
        waiting = asyncio.ensure_future(anext(changes))
        await store.aio.entries.append("later", prefix="log:")
        assert (await waiting)[1] == "later"

    store.entries.append("kept", prefix="log:")
    store.entries.append("expired", prefix="log:", ttl=3600)
    shift_clock(days=1)
    assert values(store.entries.follow("log:", timeout=0.01)) == ["kept"]
    asyncio.run(main())


@pytest.mark.parametrize("bad", [{"prefix": None}, {"after": 1}, {"timeout": -1}])
def test_a_bad_argument_is_named(open_store, bad):
    with pytest.raises(lmstore.LMStoreError, match=f"{next(iter(bad))} must be"):
        open_store(":memory:").entries.follow(**{"prefix": "log:", **bad})

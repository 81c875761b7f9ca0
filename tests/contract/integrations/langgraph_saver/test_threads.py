"""`saver.threads`, and `list` across threads, against what `get_tuple` and a full listing give."""

import asyncio
import dataclasses
import random
from uuid import UUID

import pytest
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.types import Command

import lmstore
from lmstore.integrations.langgraph import LMStoreSaver, ThreadInfo
from tests.support.graphs import approval_graph, chat_graph, encrypting, put, said, thread

USERS = ["ada", "bob", 1, True, None, UUID(int=1), {"team": "red"}, {"team": "blue"}]
THREADS = [f"{letter}:{number}" for letter in "aab" for number in range(8)] + ["b" * 500]


def ids(infos):
    return [info.thread_id for info in infos]


def keys(checkpoints):
    return [tuple(each.config["configurable"].values()) for each in checkpoints]


@pytest.mark.parametrize("seed", range(2))
def test_random_histories_whatever_is_indexed(open_store, shared_location, seed):
    savers = [LMStoreSaver(open_store(shared_location)) for _ in range(2)]
    rng, written_at, last = random.Random(seed), {}, {}

    for step in range(220):
        saver, roll = savers[step // 7 % 2], rng.random()
        id = rng.choice([*last][-1:] * 20 + THREADS)
        if roll < 0.05:
            change = rng.choice([saver.create_index] * 3 + [saver.drop_index])
            change(rng.choice(["user", "user.team"]))
        elif roll < 0.08:
            saver.delete_thread(id)
        elif roll < 0.1:
            saver.delete_for_runs([step - back for back in range(1, 4)])
        elif roll < 0.12:
            saver.prune([id])
        elif roll < 0.14 and (latest := saver.get_tuple(thread(id))):
            saver.copy_thread(id, copy := f"copy:{step}")
            written_at |= {(copy, old): step for (of, old) in [*written_at] if of == id}
        else:
            new = rng.choice([f"{step:03}"] * 12 + [f"{rng.randrange(step + 1):03}", "1" * 70])
            ns = rng.choice([""] * 6 + ["inner"])
            options = {"thread_id": id, "ns": ns, "user": rng.choice(USERS), "run_id": step}
            put(saver, new, parent=last.pop(id, None), **options)
            last[id] = new
            written_at |= {} if ns else {(id, new): step}

        if step % 4 == 0:
            all_threads = {thread_id for thread_id, _ in written_at}
            latest = {id: found for id in all_threads if (found := saver.get_tuple(thread(id)))}
            order = sorted(latest, key=lambda id: -written_at[id, latest[id].checkpoint["id"]])
            prefix, user = rng.choice(["", "", "a", "b"]), rng.choice(USERS)
            where = {"user.team": "red"} if type(user) is dict else {"user": user}
            user = {"team": "red"} if type(user) is dict else user
            expected = [id for id in order if id.startswith(prefix)]
            page = savers[0].threads(prefix=prefix, limit=3)
            assert ids(page) == expected[:3]
            for info in page:
                stored = latest[info.thread_id]
                assert info.checkpoint_id == stored.checkpoint["id"]
                assert info.metadata == stored.metadata
            if page:
                assert ids(savers[0].threads(prefix=prefix, before=page[-1])) == expected[3:23]
            expected = [id for id in expected if latest[id].metadata["user"] == user]
            assert ids(savers[0].threads(prefix=prefix, where=where, limit=4)) == expected[:4]
        if step % 20 == 0:
            everything = keys(saver.list(None))
            for limit in 0, 1, 5, 40:
                assert keys(saver.list(None, limit=limit)) == everything[:limit]


def test_a_parent_that_is_stored_after_its_smaller_child_is_not_the_latest(saver):
    put(saver, "10", parent="9")
    put(saver, "9")

    assert [info.checkpoint_id for info in saver.threads()] == ["10"]


def test_a_serializer_that_changes_values_is_searched_by_what_it_loads(store):
    class Masking(JsonPlusSerializer):
        def dumps_typed(self, value):
            tag, packed = super().dumps_typed(value)
            return tag, packed.replace(b"ada", b"#01")

        def loads_typed(self, typed):
            return super().loads_typed((typed[0], typed[1].replace(b"#01", b"ada")))

    saver = LMStoreSaver(store, serde=Masking())
    saver.create_index("user")
    put(saver, "1", user="ada")

    assert ids(saver.threads(where={"user": "ada"})) == ["thread"]


def test_a_thread_shows_its_root_graph_while_a_subgraph_waits(saver):
    saver.create_index("user_id")
    waiting = approval_graph(saver)
    waiting.invoke(said("go"), thread("first", user_id="ada"))
    chat_graph(saver).invoke(said("hi"), thread("second", user_id="ada"))
    chat_graph(saver).invoke(said("hi"), thread("third", user_id="bob"))

    second, first = saver.threads(where={"user_id": "ada"})
    state = waiting.get_state(thread("first"))
    assert first.checkpoint_id == state.config["configurable"]["checkpoint_id"]
    assert first.updated_at < second.updated_at
    waiting.invoke(Command(resume="yes"), thread("first", user_id="ada"))
    assert ids(asyncio.run(saver.athreads(where={"user_id": "ada"}))) == ["first", "second"]


def test_paging_goes_on_from_a_thread_that_was_since_deleted_or_written(saver):
    for id in "abcd":
        put(saver, "1", thread_id=id)
    d, c = saver.threads(limit=2)
    saver.delete_thread("c")
    put(saver, "2", parent="1", thread_id="d")

    assert ids(saver.threads(before=ThreadInfo(**dataclasses.asdict(c)))) == ["b", "a"]
    assert ids(saver.threads(before=d)) == ["b", "a"]


def test_an_encrypting_saver_makes_no_index_and_is_found_beside_one(store):
    plain, secret = LMStoreSaver(store), LMStoreSaver(store, serde=encrypting())
    with pytest.raises(lmstore.InvalidArgumentError, match="would reveal"):
        secret.create_index("user")
    plain.create_index("user")
    put(secret, "1", thread_id="hers", user="ada")
    put(secret, "1", thread_id="his", user="bob")

    assert ids(secret.threads(where={"user": "ada"})) == ["hers"]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"before": "thread"}, "before must be a ThreadInfo"),
        ({"limit": -1}, "limit must be"),
        ({"where": "user"}, "where must be a mapping"),
        ({"prefix": 7}, "prefix must be a str"),
    ],
)
def test_bad_arguments_are_named(saver, options, complaint):
    with pytest.raises(lmstore.LMStoreError, match=complaint):
        saver.threads(**options)

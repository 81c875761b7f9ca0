"""`recent` with `prefix` and `where`, which is right with or without an index."""

import asyncio
import enum
import random
import threading
from decimal import Decimal

import pytest

import lmstore


class Name(str, enum.Enum):
    ADA = "ada"
    USER = "user"


USERS = ["ada", "bob", "", "\udc80", 1, 1.0, True, 0, -0.0, 2**70, None, [1], Decimal(1), Name.ADA]


def found(store, *arguments, **options):
    return [info.session_id for info in store.checkpoints.recent(*arguments, **options)]


def in_pages(store, size, **options):
    ids, before = [], None
    while page := store.checkpoints.recent(size, before=before, **options):
        ids, before = ids + [info.session_id for info in page], page[-1].id
    return ids


@pytest.mark.parametrize("seed", range(2))
def test_recent_matches_a_model_whatever_is_indexed(open_store, shared_location, seed):
    stores = [open_store(shared_location, types=[Name]) for _ in range(2)]
    rng, newest = random.Random(seed), {}  # Each session's metadata, oldest first.

    for step in range(300):
        checkpoints, roll = rng.choice(stores).checkpoints, rng.random()
        id = rng.choice([*newest][-1:] * 20 + [f"{a}:{n}" for a in "aab" for n in range(20)])
        if roll < 0.04:
            rng.choice([checkpoints.create_index] * 3 + [checkpoints.drop_index])("user")
        elif roll < 0.08:
            checkpoints.delete_session(id)
            newest.pop(id, None)
        elif roll < 0.12 and id in newest:
            checkpoints.fork(id, checkpoints.get(id).id, fork := f"fork:{step}")
            newest[fork] = newest[id]
        elif roll < 0.16:
            checkpoints.prune(id, keep_last=1)
        else:
            metadata = {rng.choice(["user"] * 8 + ["other", Name.USER]): rng.choice(USERS)}
            metadata |= {"long": "x" * 600} if rng.random() < 0.1 else {}
            checkpoints.append(id, [step], metadata=metadata)
            newest.pop(id, None)
            newest[id] = metadata

        prefix, user = rng.choice(["", "", "a", "b:1", "none"]), rng.choice(USERS)
        where = rng.choice([{"user": user}] * 5 + [None, {"user": user, "long": "x" * 600}])
        expected = [
            id
            for id, metadata in reversed(newest.items())
            if id.startswith(prefix)
            and all(key in metadata and metadata[key] == it for key, it in (where or {}).items())
        ]
        assert found(stores[0], 3, prefix=prefix, where=where) == expected[:3]
        if step % 30 == 0:
            assert in_pages(stores[1], 2, prefix=prefix, where=where) == expected


def test_an_index_made_while_others_write_misses_nothing(open_store, shared_location):
    store, is_done, last = open_store(shared_location), threading.Event(), {}

    def write(writer):
        checkpoints, rng = open_store(shared_location).checkpoints, random.Random(writer)
        for step in range(10**6):
            id, user = f"{writer}:{rng.choice([step, rng.randrange(20)])}", rng.randrange(3)
            checkpoints.append(id, [step], metadata={"user": user})
            last[id] = user
            if is_done.is_set() and step > 20:
                return

    with store.batch() as batch:
        for number in range(300):
            batch.checkpoints.append(f"old:{number}", [], metadata={"user": 0})
            last[f"old:{number}"] = 0
    writers = [threading.Thread(target=write, args=[number]) for number in range(2)]
    for writer in writers:
        writer.start()
    store.checkpoints.create_index("user")
    is_done.set()
    for writer in writers:
        writer.join()

    for user in range(3):
        expected = [id for id in found(store, 10**6) if last[id] == user]
        assert found(store, 10**6, where={"user": user}) == expected


def test_the_async_calls(store):
    async def main():
        await store.aio.checkpoints.create_index("user")
        await store.aio.checkpoints.create_index("user")
        await store.aio.checkpoints.put("run", [], metadata={"user": "ada"})
        await store.aio.checkpoints.drop_index("never made")
        return await store.aio.checkpoints.recent(where={"user": "ada"})

    assert [info.session_id for info in asyncio.run(main())] == ["run"]


def test_bad_arguments_are_named(store):
    with pytest.raises(lmstore.InvalidArgumentError, match="where must be a mapping"):
        store.checkpoints.recent(where=["user"])
    for key in "", 7, None:
        with pytest.raises(lmstore.InvalidIdError, match="key must be"):
            store.checkpoints.create_index(key)

import asyncio
import contextlib
import random
import weakref

import pytest

import lmstore
from tests.support.following import ENDED, Background, applied, notice_threads
from tests.support.processes import wait_until


def seen(changes):
    return [(change.start, change.messages) for change in changes]


def test_it_starts_with_the_newest_whole_and_then_gives_what_changed(store):
    checkpoints = store.checkpoints
    first = checkpoints.put("run", ["a"])
    newest = checkpoints.append("run", ["b"], metadata={"step": 2})
    changes = checkpoints.follow("run", timeout=0)
    checkpoints.append("run", ["c", "d"])
    checkpoints.put("run", ["a", "b", "C", "d"])
    checkpoints.append("run", [], data="only this changed")
    checkpoints.put("run", ["a", "b"])
    checkpoints.append("run", ["branch"], parent=first)
    checkpoints.put("run", [1])
    checkpoints.put("run", [True])

    change = next(changes)
    assert (change.checkpoint_id, change.metadata) == (newest, {"step": 2})
    assert seen([change, *changes]) == [
        (0, ["a", "b"]),
        (2, ["c", "d"]),
        (2, ["C", "d"]),
        (4, []),
        (2, []),
        (1, ["branch"]),
        (0, [1]),
        (0, [True]),
    ]


@pytest.mark.parametrize("size", [3, 400])
def test_each_change_of_a_random_history_starts_at_the_first_difference(store, size):
    rng, history = random.Random(size), {}
    history[first := store.checkpoints.put("run", [])] = mine = []
    for step in range(150):
        parent = rng.choice(list(history)[-4:]) if rng.random() < 0.2 else list(history)[-1]
        messages, new = history[parent].copy(), {"step": step, "text": rng.randbytes(size).hex()}
        if (kind := rng.randrange(8)) < 5 or not messages:
            history[store.checkpoints.append("run", [new], parent=parent)] = [*messages, new]
            continue
        at = len(messages) - 1 - min(int(rng.expovariate(0.15)), len(messages) - 1)
        messages[at : at + 1] = [] if kind == 5 else [new]
        messages = messages[kind == 7 :]
        history[store.checkpoints.put("run", messages, parent=parent)] = messages

    changes = list(store.checkpoints.follow("run", after=first, timeout=0))
    assert [change.checkpoint_id for change in changes] == list(history)[1:]
    for change in changes:
        assert not change.messages or mine[change.start : change.start + 1] != change.messages[:1]
        assert applied(mine, change) == history[change.checkpoint_id]


def test_a_reply_that_streams_is_sent_alone(store):
    messages = [f"message {number} " * 20 for number in range(40)]
    first = store.checkpoints.put("run", messages)
    ends = [["tool", ""], *(["tool", "token " * count] for count in (1, 2, 60, 61)), ["TOOL"], []]
    for end in ends:
        store.checkpoints.put("run", [*messages, *end])
    assert seen(store.checkpoints.follow("run", after=first, timeout=0)) == [
        (40, ends[0]),
        *((41, end[1:]) for end in ends[1:5]),
        (40, ["TOOL"]),
        (40, []),
    ]


def test_it_waits_for_a_session_and_ends_when_that_is_deleted(store):
    follower = Background(store.checkpoints.follow("run"))
    with store.batch() as batch:
        batch.checkpoints.append("run", ["a"])
        batch.checkpoints.append("run", ["b"])
    assert seen([follower.take(), follower.take()]) == [(0, ["a"]), (1, ["b"])]
    with store.batch() as batch:
        batch.checkpoints.delete_session("run")
        batch.checkpoints.append("run", ["another session of the same name"])
    assert follower.take() == ENDED
    wait_until(lambda: not notice_threads())


def test_a_timeout_or_closing_the_store_ends_it(store):
    assert list(store.checkpoints.follow("run", timeout=0.02)) == []
    store.checkpoints.append("run", ["a"])
    paused, waiting = store.checkpoints.follow("run"), Background(store.checkpoints.follow("other"))
    next(paused)
    store.close()
    assert waiting.take() == ENDED and list(paused) == []
    wait_until(lambda: not notice_threads())
    with pytest.raises(lmstore.ClosedError):
        store.checkpoints.follow("run")


def test_one_that_pruning_has_overtaken_goes_on_from_the_oldest_newer_checkpoint(store):
    checkpoints = store.checkpoints
    ids = [checkpoints.append("run", [0]), checkpoints.append("run", [1])]
    overtaken = checkpoints.follow("run", timeout=0)
    next(overtaken)
    ids += [checkpoints.append("run", [step]) for step in range(2, 7)]
    checkpoints.pin("run", ids[0])
    checkpoints.pin("run", ids[3])
    checkpoints.prune("run", keep_last=2)

    expected = [(0, [0, 1, 2, 3]), (0, [0, 1, 2, 3, 4, 5]), (6, [6])]
    assert seen(overtaken) == expected
    assert seen(checkpoints.follow("run", after=ids[1], timeout=0)) == expected


@pytest.mark.parametrize("per_writer", [1, 2, 6])
@pytest.mark.parametrize("deleted", range(6))
def test_it_goes_on_after_a_deleted_checkpoint_whoever_wrote_the_others(
    open_store, directory, per_writer, deleted
):
    ids = []
    for _ in range(6 // per_writer):
        with open_store(directory) as store:
            ids += [store.checkpoints.append("run", [step]) for step in range(per_writer)]
    checkpoints = open_store(directory).checkpoints
    checkpoints.delete("run", ids[deleted])
    ids.append(checkpoints.append("run", ["later"]))

    changes = list(checkpoints.follow("run", after=ids[deleted], timeout=0))
    repeated = [] if deleted % per_writer else ids[:deleted]  # Other writers' ids tell no order.
    assert [change.checkpoint_id for change in changes] == repeated + ids[deleted + 1 :]
    assert changes[0].start == 0


def test_an_id_from_a_former_session_of_that_name_hides_no_checkpoint(open_store, directory):
    with open_store(directory) as store:
        former = store.checkpoints.append("run", ["former"])
        store.checkpoints.delete_session("run")
    checkpoints = open_store(directory).checkpoints
    ids = [checkpoints.append("run", [step]) for step in range(4)]
    checkpoints.delete("run", ids.pop(2))

    changes = checkpoints.follow("run", after=former, timeout=0)
    assert [change.checkpoint_id for change in changes] == ids


def test_it_goes_on_after_a_deleted_checkpoint_in_a_backup(open_store, directory, tmp_path):
    with open_store(directory) as store:
        store.checkpoints.append("run", ["kept"])
        store.checkpoints.delete("run", deleted := store.checkpoints.append("run", ["deleted"]))
    with open_store(directory) as store:
        ids = [store.checkpoints.append("run", [step]) for step in range(2)]
        store.backup(tmp_path / "backup")

    changes = open_store(tmp_path / "backup").checkpoints.follow("run", after=deleted, timeout=0)
    assert [change.checkpoint_id for change in changes] == ids


def test_it_keeps_no_change_that_it_has_given(store):
    store.checkpoints.put("run", ["a"])
    changes = store.checkpoints.follow("run")
    given = weakref.ref(next(changes))
    assert given() is None


def test_async_followers_get_their_own_sessions_and_leave_no_thread_when_cancelled(store):
    async def follow(session_id, got):
        async for change in store.aio.checkpoints.follow(session_id):
            await got.put((session_id, change.messages))

    async def main():
        got = asyncio.Queue()
        tasks = [asyncio.create_task(follow(f"run-{number}", got)) for number in range(20)]
        for step, session_id in enumerate(["run-3", "run-11", "run-3"]):
            await store.aio.checkpoints.append(session_id, [step])
            assert await got.get() == (session_id, [step])
        assert len(notice_threads()) == 1
        await store.aio.checkpoints.delete_session("run-3")
        await tasks[3]
        assert [each async for each in store.aio.checkpoints.follow("none", timeout=0.01)] == []
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await asyncio.to_thread(wait_until, lambda: not notice_threads())
        assert got.empty()

    asyncio.run(main())


def test_a_follower_reads_what_its_own_buffered_store_wrote(open_store, shared_location):
    store = open_store(shared_location, durability="buffered")
    with contextlib.closing(store.checkpoints.follow("run", timeout=0)) as changes:
        store.checkpoints.append("run", ["a"])
        assert seen(changes) == [(0, ["a"])]


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"session_id": ""}, lmstore.InvalidIdError, "session_id"),
        ({"after": 3}, lmstore.InvalidIdError, "after must be a str"),
        ({"after": "nonsense"}, lmstore.NotFoundError, "after: there is no checkpoint 'nonsense'"),
        ({"after": "0" * 28}, lmstore.NotFoundError, "no checkpoint"),
        ({"session_id": "other", "after": "0" * 28}, lmstore.NotFoundError, "session 'other'"),
        *(
            ({"timeout": timeout}, lmstore.InvalidArgumentError, "timeout must be")
            for timeout in (-1, "1", True, float("nan"))
        ),
    ],
)
def test_a_bad_argument_is_named(open_store, arguments, error, words):
    store, arguments = open_store(":memory:"), {"session_id": "run", **arguments}
    store.checkpoints.append("run", ["a"])
    with pytest.raises(error, match=words):
        store.checkpoints.follow(**arguments)

    async def follow():
        await anext(store.aio.checkpoints.follow(**arguments))

    with pytest.raises(error, match=words):
        asyncio.run(follow())

"""`migrate`, to and from `SqliteSaver`, or with --postgres `PostgresSaver`."""

import asyncio
import itertools
import multiprocessing
import os
import signal
import tracemalloc
from typing import Annotated, TypedDict

import pytest
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from lmstore import ConflictError, InvalidArgumentError
from lmstore.integrations.langgraph import LMStoreSaver, migrate
from tests.support import graphs
from tests.support.graphs import chat_graph, extend, put, said, texts, thread
from tests.transfer.test_langgraph import THREAD, approve, build, start


@pytest.fixture
def new_address(shared_engine, tmp_path, request):
    """Return a function that gives the address of a new database, with the saver's tables."""
    numbers = itertools.count()

    def new_address():
        address = str(tmp_path / f"{next(numbers)}.db")
        if shared_engine == "postgres":
            server, new_schema = map(request.getfixturevalue, ["server", "new_schema"])
            address = server.url_in_new(new_schema())
        with connect(address) as saver:
            saver.setup()
        return address

    return new_address


def connect(address, classes=(SqliteSaver, PostgresSaver)):
    return classes[address.startswith("postgresql://")].from_conn_string(address)


@pytest.fixture
def theirs(new_address):
    with connect(new_address()) as saver:
        yield saver


@pytest.fixture
def ours(memory):
    return LMStoreSaver(memory)


@pytest.fixture(params=["in", "out"])
def savers(request, theirs, ours):
    return (theirs, ours) if request.param == "in" else (ours, theirs)


def listed(saver):
    """Leave out the snapshots of `notes`, which PostgresSaver repeats until the next change."""
    tuples = list(saver.list(None))
    for found in tuples:
        found.checkpoint["channel_values"].pop("notes", None)
    return sorted(tuples, key=lambda found: [*found.config["configurable"].values()])


def history(graph, config):
    return [(state.values, state.next, state.tasks) for state in graph.get_state_history(config)]


def test_a_run_that_is_interrupted_in_a_subgraph_resumes_on_the_target(savers):
    source, target = savers
    start(source), approve(source), start(source)
    start(source, thread("x" * 500))
    assert migrate(source, target) == len(listed(source))
    assert listed(target) == listed(source)
    assert len({found.config["configurable"]["checkpoint_ns"] for found in listed(target)}) == 4
    assert history(build(target, []), THREAD) == history(build(source, []), THREAD)
    assert migrate(source, target) == 0
    snapshots = [found.checkpoint["channel_values"].get("notes") for found in target.list(None)]
    assert (["greeted", "charged"],) in snapshots

    charges = []
    values = approve(target, charges)
    assert (charges, values["paid"], values["notes"]) == ([], [1, 4], ["greeted", "charged"] * 2)
    assert texts(values) == ["tea", "draft " * 200, "yes"] * 2


@pytest.mark.parametrize("state", [graphs.Chat, graphs.DeltaChat])
def test_branches_keep_their_own_histories(savers, state):
    old, new = (chat_graph(saver, state) for saver in savers)
    old.invoke(said("one"), thread())
    fork = old.get_state(thread()).config
    for config, text in (thread(), "two"), (thread(), "three"), (fork, "other"), (thread(), "on"):
        old.invoke(said(text), config)
    migrate(*savers)
    assert history(new, thread()) == history(old, thread())
    assert texts(new.invoke(said("end"), thread()))[::2] == ["one", "other", "on", "end"]


class Answers(TypedDict):
    log: Annotated[list, DeltaChannel(extend, snapshot_frequency=100)]


def questions(saver):
    """The node that finishes last is the one whose writes are applied first."""
    builder = StateGraph(Answers)
    builder.add_node("ask", lambda _: {"log": [interrupt("first?"), interrupt("second?")]})
    for name in "bcd":
        builder.add_node(name, lambda _, name=name: {"log": [name]}).add_edge(START, name)
    return builder.add_edge(START, "ask").compile(checkpointer=saver)


def ask(saver, *answers):
    for answer in answers:
        questions(saver).invoke(Command(resume=answer) if answer else {"log": []}, thread())
    return questions(saver).get_state(thread())


def test_new_writes_on_a_copied_checkpoint_arrive_in_their_order(savers):
    source, target = savers
    for answer, count in (None, 2), ("x", 1), ("y", 2):
        expected = ask(source, answer)
        assert migrate(source, target) == count
        assert listed(target) == listed(source)
        assert ask(target) == expected
    assert expected.values == {"log": ["x", "y", "b", "c", "d"]}


def test_a_run_that_ends_on_the_target_replays_in_the_order_that_it_ran(savers):
    source, target = savers
    ask(source, None, "x")
    migrate(source, target)
    assert ask(target, "y").values == {"log": ["x", "y", "b", "c", "d"]}


def test_a_round_trip_keeps_each_writes_path_and_index(theirs, ours):
    def positions(saver):
        writes = saver.writes.items()
        return {(key, at): write[3] for key, tasks in writes for at, write in tasks.items()}

    ask(first := InMemorySaver(), None, "x", "y")
    start(first)
    for pair in itertools.pairwise([first, theirs, ours, last := InMemorySaver()]):
        migrate(*pair)
    assert positions(last) == positions(first)
    assert listed(last) == listed(first)


@pytest.mark.parametrize("answers", [["x"], ["x", "y"]])
def test_a_thread_that_went_on_in_the_target_is_left_as_it_is(savers, answers):
    source, target = savers
    ask(source, None)
    migrate(source, target)
    ask(target, *answers)
    before = listed(target)
    assert migrate(source, target) == 0
    assert listed(target) == before


def test_a_thread_that_went_on_in_both_is_named_after_the_rest_is_copied(savers):
    source, target = savers
    put(source, "1", thread_id="a")
    migrate(source, target)
    put(source, "3", parent="1", thread_id="a"), put(target, "2", parent="1", thread_id="a")
    put(source, "1", thread_id="b"), put(target, "2", thread_id="b")
    put(source, "1", thread_id="c")
    with pytest.raises(ConflictError, match=r"thread '[ab]' has steps in each.*thread '[ab]'"):
        migrate(source, target)
    assert [graphs.ids_in(target, thread(id)) for id in "abc"] == [["2", "1"], ["2"], ["1"]]
    target.delete_thread("a"), target.delete_thread("b")
    migrate(source, target)
    assert listed(target) == listed(source)


def stop_at(saver, step, stop):
    """Call `stop` in place of one of the saver's writes."""
    steps = itertools.count()

    def counted(write):
        return lambda *arguments: stop() if next(steps) == step else write(*arguments)

    saver.put, saver.put_writes = counted(saver.put), counted(saver.put_writes)


def test_a_call_that_fails_at_any_write_is_finished_by_the_next(savers):
    source, target = savers
    start(source)
    expected = listed(source)
    for step in itertools.count():
        target.delete_thread("order/7")
        stop_at(target, step, lambda: 1 / 0)
        try:
            migrate(source, target)
            break
        except ZeroDivisionError as error:
            assert error.__notes__ == ["migrate stopped at thread 'order/7'"]
            del target.put, target.put_writes
        assert migrate(source, target) > 0
        assert listed(target) == expected
    assert step > 2 * len(expected)


def test_a_killed_process_is_finished_by_the_next(new_address, directory):
    def die_midway():
        with connect(address) as source, LMStoreSaver(directory) as target:
            stop_at(target, 9, lambda: os.kill(os.getpid(), signal.SIGKILL))
            migrate(source, target)

    with connect(address := new_address()) as source:
        start(source)
    (process := multiprocessing.get_context("fork").Process(target=die_midway)).start()
    process.join()
    assert process.exitcode == -signal.SIGKILL
    with connect(address) as source, LMStoreSaver(directory) as target:
        assert 0 < migrate(source, target) < len(listed(source))
        assert listed(target) == listed(source)


@pytest.mark.parametrize("threads", [1, 40])
def test_memory_is_set_by_a_checkpoint(theirs, new_address, threads):
    size, count = 100_000, 40
    for number in range(count):
        page = [graphs.noise(number, size)]
        put(theirs, str(number), {"page": page}, thread_id=str(number % threads))
    with connect(new_address()) as target:
        tracemalloc.start()
        try:
            assert migrate(theirs, target) == count
            assert tracemalloc.get_traced_memory()[1] < size * count / 2
        finally:
            tracemalloc.stop()


def test_a_pruned_thread_takes_along_what_its_delta_channels_replay(ours, theirs):
    class Noted(TypedDict):
        messages: Annotated[list, DeltaChannel(extend, snapshot_frequency=7)]
        notes: Annotated[list, DeltaChannel(extend, snapshot_frequency=1000)]

    def noting(saver):
        return chat_graph(saver, Noted, lambda now: {**graphs.answer(now), "notes": ["note"]})

    for turn in range(6):
        expected = noting(ours).invoke(said(str(turn)), thread())
    ours.prune(["thread"])
    assert len(listed(ours)) < 5
    assert migrate(ours, theirs) and not migrate(ours, theirs)
    assert noting(theirs).get_state(thread()).values == expected
    assert noting(theirs).invoke(said("more"), thread())["notes"] == ["note"] * 7


def test_a_parent_with_a_greater_id_is_copied_first(theirs, ours):
    put(theirs, "9", {"log": []})
    config, child, *_ = theirs.get_tuple(thread())
    child.update(id="10", channel_values={})
    theirs.put(config, child, {"counters_since_delta_snapshot": {"log": [1, 1]}}, {})
    assert migrate(theirs, ours) == 2


def test_transcripts_move_between_the_savers_that_hold_them(ours, theirs):
    first, last = InMemorySaver(), InMemorySaver()
    old, new = (chat_graph(saver, graphs.TranscriptChat) for saver in (first, last))
    old.invoke(said("one"), thread())
    fork = old.get_state(thread()).config
    for config, text in (thread(), "two"), (fork, "other"), (thread(), "on"):
        old.invoke(said(text), config)
        old.update_state(thread(), None, as_node="__copy__")
        migrate(first, ours), migrate(ours, last)
        assert history(new, thread()) == history(old, thread())
    assert texts(new.invoke(said("end"), thread()))[::2] == ["one", "other", "on", "end"]
    with pytest.raises(ConflictError, match="'thread' has a TranscriptChannel"):
        migrate(ours, theirs)
    assert listed(theirs) == []


def test_a_saver_of_another_class_is_read_through_the_interface(theirs):
    class Other(BaseCheckpointSaver):
        def list(self, config):
            return inner.list(config)

        def get_tuple(self, config):
            return inner.get_tuple(config)

    ask(inner := InMemorySaver(), None, "x", "y")
    start(inner)
    migrate(Other(), theirs)
    assert listed(theirs) == listed(inner)
    assert approve(theirs)["notes"] == ["greeted", "charged"]


def test_a_subclass_that_renames_its_threads_is_read_through_the_interface(theirs, ours):
    class Tenant(type(theirs)):
        def list(self, config):
            if config in (None, {"configurable": {"thread_id": "a"}}):
                yield self.get_tuple(config)

        def get_tuple(self, config):
            found = theirs.get_tuple(thread("acme/a"))
            found.config["configurable"].update(thread_id="a", checkpoint_ns="")
            return found

    put(theirs, "1", {"log": [1]}, thread_id="acme/a")
    assert migrate(Tenant(theirs.conn), ours) == 1
    assert ours.get_tuple(thread("a")).checkpoint["channel_values"] == {"log": [1]}


def test_async_savers_are_used_from_another_thread(new_address, ours):
    async def move():
        async with connect(address, (AsyncSqliteSaver, AsyncPostgresSaver)) as saver:
            assert await asyncio.to_thread(migrate, saver, back) == 0
            for pair in (ours, saver), (saver, back):
                with pytest.raises(InvalidArgumentError, match=r"await asyncio\.to_thread"):
                    migrate(*pair)
                await asyncio.to_thread(migrate, *pair)
            return saver

    address, back = new_address(), InMemorySaver()
    start(ours)
    without_its_loop = asyncio.run(move())
    assert listed(back) == listed(ours)
    with pytest.raises(InvalidArgumentError, match="needs its event loop"):
        migrate(without_its_loop, back)


def test_what_is_no_usable_saver_is_refused(ours):
    with pytest.raises(InvalidArgumentError, match="source must be a LangGraph saver"):
        migrate(SqliteSaver.from_conn_string(":memory:"), ours)
    with pytest.raises(InvalidArgumentError, match="target, BaseCheckpointSaver, has no sync"):
        migrate(ours, BaseCheckpointSaver())

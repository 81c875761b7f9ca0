"""`delete_thread(stop_runs=True)`."""

import pytest
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.graph import START, StateGraph

import lmstore
from lmstore.integrations.langgraph import LMStoreSaver
from tests.support.adapters import in_a_loop
from tests.support.graphs import Log, looping_graph, thread
from tests.support.processes import run_python

_STOP = """
    import sys
    from lmstore.integrations.langgraph import LMStoreSaver
    with LMStoreSaver(sys.argv[1]) as saver:
        saver.delete_thread("thread", stop_runs=True)
"""


def graph_that_calls(saver, stop, subgraph_from=99):
    """Calls `stop` at its third step of six. From `subgraph_from` on, a step is a subgraph."""

    def step(now):
        if now["log"] == ["stop", 1, 2]:
            stop()
        return {"log": [len(now["log"])]}

    def call_subgraph(now):
        return (
            step(now) if len(now["log"]) < subgraph_from else {"log": inner.invoke(now)["log"][-1:]}
        )

    inner = StateGraph(Log).add_node("inner", step).add_edge(START, "inner").compile()
    return looping_graph(saver, Log, call_subgraph, lambda now: len(now["log"]) % 7 == 0)


@pytest.mark.parametrize("is_new", [False, True])
@pytest.mark.parametrize("subgraph_from", [0, 4, 99])
@pytest.mark.parametrize("mode", ["sync", "async", "exit"])
def test_a_run_is_stopped_and_a_new_one_may_use_the_id(store, mode, subgraph_from, is_new):
    saver = LMStoreSaver(store)
    graph = graph_that_calls(
        saver, lambda: saver.delete_thread("thread", stop_runs=True), subgraph_from
    )
    if not is_new:
        graph.update_state(thread(), {"log": []})

    with pytest.raises(lmstore.ConflictError, match="stop_runs"):
        graph.invoke({"log": ["stop"]}, thread(), durability=mode)

    assert store.stats().counts.checkpoint_sessions == 0 and not list(saver.list(None))
    graph.invoke({"log": ["new"]}, thread(), durability=mode)
    assert graph.get_state(thread()).values["log"] == ["new", *range(1, 7)]


def test_another_process_stops_a_run(open_store, shared_location):
    saver = LMStoreSaver(open_store(shared_location))
    graph = graph_that_calls(saver, lambda: run_python(_STOP, shared_location))

    with pytest.raises(lmstore.ConflictError, match="stop_runs"):
        graph.invoke({"log": ["stop"]}, thread())
    assert not list(saver.list(None))


@in_a_loop
async def test_early_writes_stay_only_if_their_checkpoint_is_accepted(store):
    saver, root = LMStoreSaver(store), thread(checkpoint_ns="")
    deleted = saver.put(root, empty_checkpoint(), {}, {})
    await saver.adelete_thread("thread", stop_runs=True)
    new, stopped = empty_checkpoint(), empty_checkpoint()
    for checkpoint in new, stopped:
        saver.put_writes(thread(checkpoint_id=checkpoint["id"]), [("log", 1)], "task")

    with pytest.raises(lmstore.ConflictError):
        await saver.aput(deleted, stopped, {}, {})
    saver.put(root, new, {}, {})
    for config in deleted, thread(checkpoint_id=stopped["id"]):
        with pytest.raises(lmstore.ConflictError):
            await saver.aput_writes(config, [("log", 2)], "late task")

    assert saver.get_tuple(root).pending_writes == [("task", "log", 1)]
    assert saver.get_tuple(saver.put(root, stopped, {}, {})).pending_writes == []


def test_without_the_flag_a_run_goes_on(store):
    saver = LMStoreSaver(store)
    graph = graph_that_calls(saver, lambda: saver.delete_thread("thread"))
    graph.invoke({"log": ["stop"]}, thread())
    assert len(graph.get_state(thread()).values["log"]) == 7


def test_a_second_delete_does_not_let_a_stopped_run_write_again(store):
    saver = LMStoreSaver(store)
    run = {"checkpoint_ns": "", "__pregel_runtime": object()}
    deleted = saver.put(thread(**run), empty_checkpoint(), {}, {})["configurable"]["checkpoint_id"]
    saver.delete_thread("thread", stop_runs=True)
    with pytest.raises(lmstore.ConflictError):
        saver.put(thread(**run, checkpoint_id=deleted), empty_checkpoint(), {}, {})

    saver.delete_thread("thread", stop_runs=True)

    with pytest.raises(lmstore.ConflictError):
        saver.put_writes(
            thread(**run, checkpoint_id=empty_checkpoint()["id"]), [("log", 1)], "task"
        )
    assert store.stats().counts.checkpoint_sessions == 0

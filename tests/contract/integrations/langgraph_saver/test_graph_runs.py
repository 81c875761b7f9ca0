"""Real graphs, with scripted models."""

import asyncio
from collections import Counter

import pytest
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, Send, interrupt

from lmstore.integrations.langgraph import LMStoreSaver
from tests.support.adapters import run_example
from tests.support.graphs import (
    CHATS,
    Chat,
    Log,
    TranscriptChat,
    answer,
    approval_graph,
    chat_graph,
    looping_graph,
    said,
    texts,
    thread,
)
from tests.support.processes import python_process, run_in_threads
from tests.support.versions import needs_transcripts

MODES = ["sync", "async", "exit"]
each_mode = pytest.mark.parametrize("mode", MODES)
each_chat = pytest.mark.parametrize("state", CHATS.values(), ids=CHATS)


def story(graph, config=None):
    """Return a thread's history without its ids and times."""
    return [
        (step.metadata.get("source"), step.metadata["step"], step.next, texts(step.values))
        for step in graph.get_state_history(config or thread())
    ]


_RUN_UNTIL_KILLED = """
import sys, time
from lmstore.integrations.langgraph import LMStoreSaver
from tests.support.graphs import *

saver = LMStoreSaver(sys.argv[1])
for name, state in CHATS.items():
    for mode in "sync", "async", "exit":
        approval_graph(saver, state).invoke(said("go"), thread(name + mode), durability=mode)

def count(state):
    print(len(state["messages"]), flush=True)
    return answer(state)

endless = looping_graph(saver, Chat, count, lambda state: False)
endless.invoke(said("go"), thread("endless"), durability="sync")
"""


def test_interrupted_and_running_graphs_resume_in_a_new_process_after_sigkill(shared_location):
    with python_process(_RUN_UNTIL_KILLED, shared_location) as process:
        while int(process.stdout.readline()) < 30:
            pass
        assert process.poll() is None
        process.kill()
        process.wait()
        last_seen = max([30, *map(int, process.stdout.read().split())])

    with LMStoreSaver(shared_location) as saver:
        for name, state in CHATS.items():
            for mode in MODES:
                graph, config = approval_graph(saver, state), thread(name + mode)
                assert [asked.value for asked in graph.get_state(config).interrupts] == ["May I?"]
                resumed = graph.invoke(Command(resume="yes"), config, durability=mode)
                assert texts(resumed) == ["go", "answer 1", "yes", "answer 3"]

        end = last_seen + 5
        graph = looping_graph(saver, Chat, answer, lambda state: len(state["messages"]) == end)
        assert len(graph.get_state(thread("endless")).values["messages"]) >= last_seen
        finished = graph.invoke(None, thread("endless"))
        assert texts(finished) == ["go", *(f"answer {number}" for number in range(1, end))]


@each_chat
@each_mode
def test_time_travel_and_a_fork_leave_the_history_that_memory_has(saver, state, mode):
    def travel(saver):
        graph = chat_graph(saver, state)
        for turn in range(7):
            graph.invoke(said(f"turn {turn}"), thread(), durability=mode)
        past = next(s for s in graph.get_state_history(thread()) if len(texts(s.values)) == 4)
        fork = graph.update_state(past.config, said("instead"), as_node=START)
        forked = graph.invoke(None, fork, durability=mode)
        assert texts(forked) == ["turn 0", "answer 1", "turn 1", "answer 3", "instead", "answer 5"]
        graph.invoke(said("again"), past.config, durability=mode)
        return story(graph)

    assert travel(saver) == travel(InMemorySaver())


@each_chat
@each_mode
def test_an_async_run_interrupts_in_a_subgraph_and_resumes(saver, state, mode):
    async def run(saver):
        graph = approval_graph(saver, state)
        await graph.ainvoke(said("go"), thread(), durability=mode)
        waiting = await graph.aget_state(thread(), subgraphs=True)
        assert [task.name for task in waiting.tasks] == ["approve"]
        resumed = await graph.ainvoke(Command(resume="yes"), thread(), durability=mode)
        assert texts(resumed) == ["go", "answer 1", "yes", "answer 3"]
        return [texts(step.values) async for step in graph.aget_state_history(thread())]

    assert asyncio.run(run(saver)) == asyncio.run(run(InMemorySaver()))


@each_mode
def test_only_the_failed_one_of_parallel_branches_runs_again(saver, mode):
    runs = Counter()

    def branch(name):
        runs[name] += 1
        if name == "flaky" and runs[name] == 1:
            raise ConnectionError("the tool is down")
        return {"log": [name]}

    builder = StateGraph(Log).add_node("branch", branch)
    builder.add_conditional_edges(START, lambda _: [Send("branch", n) for n in ("a", "b", "flaky")])
    graph, config = builder.compile(checkpointer=saver), {**thread(), "max_concurrency": 1}
    with pytest.raises(ConnectionError):
        graph.invoke({"log": []}, config, durability=mode)
    errors = [task.error for task in graph.get_state(config).tasks]
    assert errors == [None, None, "ConnectionError('the tool is down')"]
    assert graph.invoke(None, config, durability=mode) == {"log": ["a", "b", "flaky"]}
    assert runs == {"a": 1, "b": 1, "flaky": 2}


def test_a_subgraph_with_its_own_memory_is_replayed_from_the_right_step(saver):
    def replay(saver):
        inner = chat_graph(True)
        builder = StateGraph(Log).add_edge(START, "expert")
        builder.add_node("expert", lambda s: {"log": texts(inner.invoke(said(s["log"][-1])))[-1:]})
        graph = builder.compile(checkpointer=saver)
        for question in "one", "two", "three":
            graph.invoke({"log": [question]}, thread())
        steps = [step for step in graph.get_state_history(thread()) if step.next == ("expert",)]
        return graph.get_state(thread()).values, graph.invoke(None, steps[1].config)

    latest, replayed = replay(saver)
    assert latest["log"] == ["one", "answer 1", "two", "answer 3", "three", "answer 5"]
    assert (latest, replayed) == replay(InMemorySaver())


def test_an_agent_calls_a_tool_and_trims_its_messages(saver):
    def add(a: int, b: int) -> int:
        """Add two numbers."""
        return a + b

    call = {"name": "add", "args": {"a": 2, "b": 3}, "id": "call"}
    model = GenericFakeChatModel(messages=iter([AIMessage("", tool_calls=[call]), "It is 5."]))
    builder = StateGraph(Chat).add_node("tools", ToolNode([add])).add_edge("tools", "model")
    builder.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    builder.add_edge(START, "model").add_conditional_edges("model", tools_condition)
    graph = builder.compile(checkpointer=saver)
    result = graph.invoke(said("2 + 3?"), thread(7))
    assert texts(result) == ["2 + 3?", "", "5", "It is 5."]
    graph.update_state(thread(7), {"messages": [RemoveMessage("2 + 3?")]})
    assert graph.get_state(thread("7")).values["messages"] == result["messages"][1:]


def test_the_functional_api_does_not_repeat_a_task_on_resuming(saver):
    drafts = []

    @task
    def draft(topic):
        drafts.append(topic)
        return f"On {topic}"

    @entrypoint(checkpointer=saver)
    def write(topic):
        return draft(topic).result(), interrupt("Publish?")

    write.invoke("tea", thread())
    assert write.invoke(Command(resume=True), thread()) == ("On tea", True)
    assert drafts == ["tea"]


@needs_transcripts
def test_a_run_that_loses_the_race_for_a_transcript_goes_on_in_a_fork(saver):
    rival = chat_graph(saver, TranscriptChat)
    rival.invoke(said("hello"), thread())

    def answer_late(state):
        rival.invoke(said("rival"), thread())
        return answer(state)

    graph = chat_graph(
        saver, TranscriptChat, lambda s: run_in_threads(1, lambda _: answer_late(s))[0]
    )
    result = graph.invoke(said("mine"), thread(), durability="sync")
    assert texts(result) == texts(graph.get_state(thread()).values)
    assert texts(result) == ["hello", "answer 1", "mine", "answer 3"]
    assert any("rival" in step[3] for step in story(graph))


def test_one_saver_serves_many_threads_at_once(open_store, location, durability):
    saver = LMStoreSaver(open_store(location, durability=durability))
    graph = looping_graph(saver, Chat, answer, lambda state: len(state["messages"]) == 12)
    results = run_in_threads(
        6, lambda n: graph.invoke(said(f"{n}"), thread(n), durability=MODES[n % 2])
    )
    for number, result in enumerate(results):
        history = list(saver.list(thread(number)))
        assert history[0].checkpoint["channel_values"] == result
        assert [len(step.pending_writes) > 0 for step in history] == [False] + [True] * 12


def test_the_example_resumes_in_a_second_saver(capsys):
    assert run_example("langgraph_agent.py", capsys) == [
        "Paused: Refund order 1042?",
        "human: Please refund order 1042.",
        "ai: I will ask for approval.",
        "ai: Order 1042 is refunded.",
        "Checkpoints: 4",
        "After pruning: 1",
    ]

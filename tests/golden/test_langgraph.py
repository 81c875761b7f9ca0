import pytest
from langgraph.types import Command

import lmstore
from tests.golden import checks, contents
from tests.golden.contents import CONVERSATION, LENGTHS, PLAIN_THREAD
from tests.golden.frameworks import THREADS, memories_in, saver_for, steps_of
from tests.golden.frozen import frozen_store
from tests.golden.reader import adapters
from tests.support.graphs import approval_graph, chat_graph, put, texts, thread
from tests.support.sameness import assert_same
from tests.support.versions import HAS_TRANSCRIPTS, needs_transcripts


def outline(messages):
    return [(message.type, message.id, message.content) for message in messages]


def test_a_thread_that_was_put_by_hand_loads_and_goes_on(sample):
    saver = saver_for(sample, PLAIN_THREAD)
    found = list(saver.list(thread(PLAIN_THREAD)))[::-1]

    steps = steps_of(saver, PLAIN_THREAD)
    assert_same(steps, contents.PLAIN_STEPS)
    assert [saver.get_tuple(each.config) for each in found] == found
    assert [each.metadata for each in found] == [{"at": step[1]} for step in steps]
    if HAS_TRANSCRIPTS:
        listed = saver_for(sample, "encrypted").list(None)
        threads = {each.config["configurable"]["thread_id"] for each in listed}
        assert threads == {PLAIN_THREAD, "forked", *THREADS}

    for thread_id in contents.EARLY_THREADS:
        late = put(saver, "4", thread_id=thread_id)
        assert saver.get_tuple(late).pending_writes == [contents.EARLY_WRITE]


def test_each_graph_has_its_history_and_resumes_in_its_subgraph(sample, close_and_read):
    for thread_id, state in THREADS.items():
        saver, config = saver_for(sample, thread_id), thread(thread_id)
        assert outline(saver.messages(config)) == CONVERSATION
        if state is None:
            with pytest.raises(lmstore.IncompatibleFormatError, match="versions of langgraph"):
                approval_graph(saver).invoke(Command(resume="yes"), config)
            continue
        graph = approval_graph(saver, state)
        history = list(graph.get_state_history(config))[::-1]
        found = [outline(step.values.get("messages", [])) for step in history]
        expected = [CONVERSATION[:length] for length in LENGTHS]
        if thread_id == "pruned":  # Those since the last snapshot are needed.
            assert 1 < len(found) < len(expected)
            del expected[: -len(found)]
        assert found == expected, thread_id
        assert [each.value for each in history[-1].interrupts] == ["May I?"]

        graph.invoke(Command(resume="yes"), config)
        saver.prune([thread_id])

        said = [content for _, _, content in CONVERSATION]
        assert texts(graph.get_state(config).values) == [*said, "yes", "answer 11"]
    close_and_read()


@needs_transcripts
def test_a_forked_transcript_has_both_its_branches(sample):
    graph = chat_graph(saver_for(sample, "forked"), THREADS["transcript"])
    history = [texts(step.values) for step in graph.get_state_history(thread("forked"))]

    assert history[0] == ["first", "answer 1", "other", "answer 3"]
    assert history[3] == ["first", "answer 1", "second", "answer 3"]


@pytest.mark.parametrize("thread_id", ["add_messages", "encrypted", "transcript", "delta"])
def test_the_other_reader_finds_a_graphs_messages(open_store, thread_id):
    loads = saver_for(open_store(":memory:"), thread_id).serde.loads_typed
    steps = adapters.thread(frozen_store().spaces[checks.THREADS], thread_id, loads)

    # A delta channel is its last snapshot, and the writes since.
    found, messages = [], []
    for step in (step for step in steps if not step.namespace):
        match step.values.get("messages", messages):
            case adapters.Transcript(_, entries):
                messages = [message for _, message in entries]
            case adapters.Snapshot(value) | value:
                messages = value
        found.append(outline(messages))
        if thread_id == "delta":
            written = [value for _, channel, value in step.writes if channel == "messages"]
            messages = messages + [message for value in written for message in value]

    assert found == [CONVERSATION[:length] for length in LENGTHS]
    assert thread_id != "delta" or any(
        isinstance(step.values.get("messages"), adapters.Snapshot) for step in steps
    )


def test_its_memories_load_are_searched_and_expire(sample, close_and_read):
    memories = memories_in(sample, ttl={"refresh_on_read": False})
    for (namespace, key), (value, _, _) in contents.MEMORIES.items():
        item = memories.get(namespace, key)
        assert_same((item.namespace, item.key, item.value), (namespace, key, value))
        assert item.updated_at.date() == contents.MADE_AT.date()
    assert memories.list_namespaces() == sorted({namespace for namespace, _ in contents.MEMORIES})
    scores = [(item.key, item.score) for item in memories.search(("users",), query="milk")]
    assert scores == [("mix", 1.0), ("drink", 0.0), ("expired", None)]

    assert memories.sweep_ttl() == 1
    memories.put(("users", "7"), "drink", {"text": ["milk"]})

    expected = contents.MEMORIES | {(("users", "7"), "drink"): ({"text": ["milk"]}, None, [(1, 0)])}
    del expected[("users", "8"), "expired"]
    assert adapters.memories(close_and_read().spaces[checks.MEMORIES]) == expected

"""What the real frameworks and `store.bundles` wrote, seen through the command."""

import asyncio
import json
import shutil
from collections import Counter
from typing import Annotated, TypedDict

import pytest
from google.adk.events import Event, EventActions
from google.genai import types
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.graph import START, StateGraph, add_messages

import lmstore
from lmstore.bundles import WriteSession
from lmstore.integrations.adk import LMStoreSessionService
from lmstore.integrations.langgraph import LMStoreSaver, LMStoreStore
from lmstore.integrations.openai_agents import LMStoreSession
from tests.contract.cli.test_json_keys import CHECKPOINT, DATED, NAMED, keys_by_kind
from tests.support.command import run_command, start_command

BUNDLE = "0123456789ab"
LONG = "acme-" + "x" * 500
EVERYTHING = [
    ("bundles", BUNDLE),
    ("langgraph", "acme"),
    ("langgraph", LONG),
    ("langgraph-store", "acme.a%2Fb/likes/tea"),
    ("openai-agents", "acme"),
    ("openai-agents", LONG),
    ("adk", "acme/a%2Fb/chat/1"),
    ("adk", "zoo/ada/chat"),
]


class Chat(TypedDict):
    messages: Annotated[list, add_messages]
    city: str


def one_node(name, node, **options):
    return StateGraph(Chat).add_node(name, node).add_edge(START, name).compile(**options)


def weather_graph(store):
    def look_up(state):
        call = {"name": "weather", "args": {"city": "Oslo"}, "id": "1"}
        messages = [AIMessage("", tool_calls=[call]), ToolMessage("Rain", tool_call_id="1")]
        return {"messages": messages, "city": "Oslo"}

    return one_node("inner", one_node("look_up", look_up), checkpointer=LMStoreSaver(store))


def thread(id):
    return {"configurable": {"thread_id": id}}


async def write_sessions(store):
    for id in ["acme", LONG]:
        await LMStoreSession(id, store).add_items([{"role": "user", "content": "Hello"}])
    service = LMStoreSessionService(store)
    await service.create_session(app_name="zoo", user_id="ada", session_id="chat")
    session = await service.create_session(app_name="acme", user_id="a/b", session_id="chat/1")
    parts = [types.Part(text="One moment."), types.Part.from_function_call(name="f", args={"n": 1})]
    content, actions = types.Content(role="model", parts=parts), EventActions(state_delta={"k": 2})
    await service.append_event(session, Event(author="guide", content=content, actions=actions))


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    location = tmp_path_factory.mktemp("frameworks") / "store"
    with lmstore.open(location) as store:
        for id in ["acme", LONG]:
            weather_graph(store).invoke({"messages": [("user", "Weather?")]}, thread(id))
        LMStoreStore(store).put(("acme", "a/b"), "likes/tea", {"milk": False})
        asyncio.run(write_sessions(store))
        transcript = b'{"type": "user", "message": {"role": "user", "content": "Fix it"}}\n'
        store.bundles.write(WriteSession(BUNDLE, "s1", transcript=transcript, prompts=["Please"]))
    return location


@pytest.fixture
def copied(written, directory):
    return shutil.copytree(written, directory)


def listed(*arguments, **options):
    rows = run_command("ls", *arguments, "--json", **options).json_lines
    return [(row["kind"], row["id"]) for row in rows]


def shown(*arguments):
    return "\n".join(filter(None, run_command("show", *arguments).lines[1:]))


def test_ls_shows_the_frameworks_own_names_where_no_framework_is_installed(written, tmp_path):
    for name in ["agents", "google", "langchain_core", "langgraph", "pydantic"]:
        (tmp_path / f"{name}.py").write_text("raise SystemExit(99)")
    assert listed(written, cwd=tmp_path) == EVERYTHING
    assert len(run_command("show", written, "acme", "--json", cwd=tmp_path).lines) == 2


def test_ls_takes_a_prefix_and_a_page_of_joined_names(written):
    assert listed(written, "acme/a%2Fb/ch") == [("adk", "acme/a%2Fb/chat/1")]
    assert listed(written, "--kind", "adk", "--after", "acme/a%2Fb/chat/1") == EVERYTHING[-1:]
    assert listed(written, "--recent") == [
        ("langgraph", LONG),
        ("langgraph", "acme"),
        EVERYTHING[0],
    ]


def test_ls_lists_the_sessions_of_adk_and_the_agents_sdk_newest_first(written):
    assert listed(written, "--recent", "--kind", "openai-agents") == [EVERYTHING[5], EVERYTHING[4]]
    assert listed(written, "--recent", "--kind", "adk") == EVERYTHING[6:]
    assert listed(written, "zoo/a", "--recent", "--kind", "adk") == EVERYTHING[7:]


def test_stats_counts_the_frameworks_own_things(written):
    kinds = run_command("stats", written, "--json").json["kinds"]
    assert kinds == Counter(kind for kind, _ in EVERYTHING)


def test_a_thread_reads_as_a_conversation_with_its_other_channels(written):
    assert shown(written, LONG, "--kind", "langgraph").startswith(
        "[1] user\n    Weather?\n[2] assistant\n    → weather\n      city: Oslo\n"
        "[3] tool\n    ← weather\n      Rain\nvalues\n    {'city': 'Oslo'}\n"
    )


def test_log_and_diff_follow_a_thread_and_its_subgraph(written, open_store):
    graph = weather_graph(open_store(written, readonly=True))
    history = [
        it.config["configurable"]["checkpoint_id"] for it in graph.get_state_history(thread("acme"))
    ]
    rows = run_command("log", written, "acme", "--json").json_lines
    assert [row["checkpoint_id"] for row in rows] == history
    earlier = run_command("show", written, "acme", rows[1]["number"], "--json").json
    assert (earlier["checkpoint_id"], len(earlier["messages"])) == (history[1], 1)
    (namespace,) = earlier["namespaces"]
    change = run_command("diff", written, "acme", "--namespace", namespace, "--json").json
    assert change["values"]["new"]["city"] == "Oslo" and "pending_writes" not in change
    assert change["new"]["checkpoint_id"] not in history
    assert [message["content"] for message in change["messages"][0]["added"]] == ["", "Rain"]


def test_an_adk_session_a_store_item_and_a_bundle_are_shown(written):
    assert shown(written, "acme/a%2Fb/chat/1") == (
        "[1] assistant (guide)\n    One moment.\n    → f\n      n: 1\n    (state)\n      k: 2\n"
        "state\n    {'k': 2}"
    )
    assert shown(written, "acme.a%2Fb/likes/tea") == "    {'milk': False}"
    assert shown(written, BUNDLE).endswith(
        "s1: prompt 1\n    Please\ns1: transcript\n[1] user\n    Fix it"
    )


def test_tail_asks_which_is_meant_and_then_follows_it(copied, open_store):
    outcome = run_command("tail", copied, "acme", code=2)
    assert "add --kind langgraph or --kind openai-agents" in outcome.stderr
    with start_command("tail", copied, "acme", "-k", "openai-agents", "-f", "--json") as process:
        try:
            assert json.loads(process.stdout.readline())["index"] == 0
            asyncio.run(LMStoreSession("acme", open_store(copied)).add_items([{"n": 2}]))
            assert json.loads(process.stdout.readline())["message"] == {"n": 2}
        finally:
            process.kill()


def test_an_export_by_prefix_takes_or_names_each_kind_that_rm_would_delete(written, directory):
    for prefix in "acme", BUNDLE[:4]:
        exported = run_command("export", written, "-", "--prefix", prefix)
        run_command("import", directory, "-", input=exported.stdout)
        left_out = set(listed(written, prefix)) - set(listed(directory))
        assert len(exported.stderr.splitlines()) == len(left_out)
        assert all(repr(id) in exported.stderr for _, id in left_out)


def test_rm_reaches_every_kind(copied, open_store):
    run_command("rm", copied, "--prefix", "acme", "--yes")
    run_command("rm", copied, BUNDLE, "--yes")
    assert listed(copied) == EVERYTHING[-1:]
    assert open_store(copied).verify().ok


def test_a_pruned_thread_still_resumes(copied, open_store):
    assert run_command("prune", copied, "--keep-last", 1, "-y", "--json").json["deleted"][
        "langgraph"
    ]
    graph = weather_graph(open_store(copied))
    assert len(list(graph.get_state_history(thread("acme")))) == 1
    assert graph.get_state(thread("acme")).values["messages"][-1].content == "Rain"


def test_prune_by_age_keeps_to_one_apps_sessions(copied):
    run_command("prune", copied, "-k", "adk", "--prefix", "acme/", "--older-than", "0s", "--yes")
    assert listed(copied, "-k", "adk") == EVERYTHING[-1:]


def test_the_json_of_each_kind_has_the_promised_keys(written):
    listing = run_command("ls", written, "--json").json_lines
    assert keys_by_kind(listing) == {
        "bundles": DATED | {"session_count", "file_count", "agent"},
        "langgraph": DATED | {"checkpoint_count", "message_count", "size"},
        "langgraph-store": DATED | {"ttl_minutes"},
        "openai-agents": DATED | {"revision", "message_count"},
        "adk": DATED | {"revision", "message_count"},
    }
    ids = BUNDLE, "acme", "acme.a%2Fb/likes/tea", "zoo/ada/chat"
    shown = [line for id in ids for line in run_command("show", written, id, "--json").json_lines]
    thread_keys = {"messages", "values", "pending_writes", "metadata", "namespaces"}
    assert keys_by_kind(shown) == {
        "bundles": NAMED | {"bundle"},
        "langgraph": NAMED | CHECKPOINT | thread_keys,
        "langgraph-store": DATED | {"ttl_minutes", "value"},
        "openai-agents": DATED | {"revision", "messages"},
        "adk": DATED | {"revision", "messages", "state"},
    }

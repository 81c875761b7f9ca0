"""What the first release stored keeps opening: data of every kind, from a killed writer."""

import asyncio
from pathlib import Path

import pytest
from google.adk.events import Event
from langgraph.types import Command

import lmstore
from lmstore.bundles import WriteTranscript
from lmstore.integrations.adk import LMStoreSessionService
from lmstore.integrations.openai_agents import LMStoreSession
from tests.faults.rig import ledger
from tests.golden import contents
from tests.golden.frameworks import THREADS, memories_in, saver_for
from tests.support import release
from tests.support.command import run_command
from tests.support.graphs import approval_graph, texts, thread
from tests.support.processes import python_process, run_python

_EVERYTHING = Path(__file__).with_name("everything.py").read_text("utf-8")
# The release's own script for its sample writes every kind.
_WRITER = """
import itertools, sys, lmstore
from tests.faults.rig import ledger
from tests.golden.make import fill
assert not hasattr(lmstore, "upgrade")
fill(sys.argv[1])
store = lmstore.open(sys.argv[1])
ledger.write_and_tell(store, "killed", itertools.count(), lambda count: print(count, flush=True))
"""
_ACKNOWLEDGED = 100


@pytest.fixture(params=["disk", "postgres"])
def location(request, directory):
    if request.param == "disk":
        return directory
    return request.getfixturevalue("server").url()


async def continue_agents(store):
    chat, new = LMStoreSession("chat", store), contents.message("new", 9000)
    await chat.add_items([new])
    assert await chat.get_items() == [*contents.AGENTS["chat"], new]

    service = LMStoreSessionService(store)
    names = {"app_name": "shop", "user_id": "user-7", "session_id": "monday"}
    await service.append_event(await service.get_session(**names), Event(id="4", author="user"))
    assert [event.id for event in (await service.get_session(**names)).events] == [*"1234"]


def continue_langgraph(store):
    said = [content for _, _, content in contents.CONVERSATION]
    for thread_id, state in THREADS.items():
        graph = approval_graph(saver_for(store, thread_id), state)
        resumed = graph.invoke(Command(resume="yes"), thread(thread_id))
        assert texts(resumed) == [*said, "yes", "answer 11"]
    listed = {each.thread_id for each in saver_for(store, "encrypted").threads()}
    assert listed == {contents.PLAIN_THREAD, "forked", *THREADS}
    memories = memories_in(store)
    memories.put(("users", "7"), "drink", {"text": ["coffee"]})
    assert memories.get(("users", "7"), "drink").value == {"text": ["coffee"]}


def continue_collections(store):
    stored = ledger.count(store, "killed")
    assert stored >= _ACKNOWLEDGED
    for step in range(stored, stored + 40):
        ledger.write(store, "killed", step)
    assert ledger.count(store, "killed") == stored + 40

    checkpoints, last = store.checkpoints, contents.SESSIONS["appended"][-1]
    checkpoints.create_index("step")
    assert [each.session_id for each in checkpoints.recent(where=last.metadata)] == ["appended"]
    checkpoints.fork("appended", checkpoints.get("appended").id, "new fork")
    checkpoints.delete_session("appended")
    assert checkpoints.get("new fork").messages == last.messages

    store.bundles.write(WriteTranscript(contents.MIRRORED, "s1", transcript=b"new", redact=False))
    assert store.bundles.load(contents.MIRRORED).sessions[0].transcript == b"new"


@pytest.mark.timeout(600)
def test_it_reads_the_same_before_and_after_its_upgrade_and_goes_on(
    location, tmp_path, monkeypatch
):
    monkeypatch.setenv("PYTHONHASHSEED", "0")  # Sets are printed.
    with python_process(_WRITER, location, cwd=release.built()) as writer:
        assert f"{_ACKNOWLEDGED}\n" in writer.stdout

    # The present code comes first, so that it meets the store as the kill left it.
    found = run_python(_EVERYTHING, location).splitlines()
    assert found == run_python(_EVERYTHING, location, cwd=release.built()).splitlines()
    assert len(found) > 300
    assert lmstore.verify(location).ok

    lmstore.upgrade(location)
    assert run_python(_EVERYTHING, location).splitlines() == found

    # An export is the way back.
    run_command("export", location, tmp_path / "export.jsonl")
    arguments = "import", tmp_path / "back", tmp_path / "export.jsonl"
    run_python("from lmstore.cli import main; main()", *arguments, cwd=release.built())
    assert run_python(_EVERYTHING, tmp_path / "back", cwd=release.built()).splitlines() == found

    with lmstore.open(location) as store:
        continue_collections(store)
        continue_langgraph(store)
        asyncio.run(continue_agents(store))
    assert lmstore.verify(location).ok

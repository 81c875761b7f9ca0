"""`lmstore export --messages`, read by DuckDB."""

import asyncio
import json
import re
from datetime import date

import duckdb
import pytest
from google.adk.events import Event
from google.genai import types

import lmstore
from lmstore.integrations.adk import LMStoreSessionService
from lmstore.integrations.langgraph import LMStoreSaver
from lmstore.integrations.openai_agents import LMStoreSession
from tests.support.command import call_command, run_command
from tests.support.graphs import DeltaChat, chat_graph, said, thread

CALL = {"type": "tool_use", "id": "1", "name": "weather", "input": {"city": "Oslo"}}
RESULT = {"type": "tool_result", "tool_use_id": "1", "content": [{"type": "text", "text": "Rain"}]}
CHAT = [
    {"role": "user", "content": 'Weather?\n"Oslo" \x1b[2J'},
    {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm"}, "One", CALL, "Two"]},
    {"role": "user", "content": [RESULT]},
    {"role": "assistant", "content": "half \ud83d", "at": date(2026, 3, 1), "p": float("nan")},
    7,
]


@pytest.fixture
def query(tmp_path):
    offline = {"autoinstall_known_extensions": False, "extension_directory": str(tmp_path)}
    with duckdb.connect(config=offline) as connection:
        yield lambda text: connection.execute(text).fetchall()


async def write_sessions(store):
    await LMStoreSession("acme", store).add_items([{"role": "user", "content": "Hello"}])
    service = LMStoreSessionService(store)
    session = await service.create_session(app_name="acme", user_id="ada", session_id="1")
    content = types.Content(role="model", parts=[types.Part(text="One moment.")])
    await service.append_event(session, Event(author="guide", content=content))


def test_duckdb_reads_the_newest_messages_of_every_kind(
    open_store, directory, tmp_path, query, monkeypatch, pytestconfig
):
    store = open_store(directory)
    store.checkpoints.put("run", [{"role": "user", "content": "Replaced"}])
    store.checkpoints.put("run", CHAT)
    store.entries.put("acme", {"role": "user", "content": "No message"})
    chat_graph(LMStoreSaver(store), DeltaChat).invoke(said("Hi"), thread("acme"))
    asyncio.run(write_sessions(store))
    monkeypatch.chdir(tmp_path)
    arguments = "export", directory, "messages.jsonl", "--messages"
    assert run_command(*arguments, "--json").json == {"written": 9}
    assert query("SELECT kind, id, index, role, text FROM 'messages.jsonl'") == [
        ("checkpoints", "run", 0, "user", CHAT[0]["content"]),
        ("checkpoints", "run", 1, "assistant", "One\nTwo"),
        ("checkpoints", "run", 2, "tool", "Rain"),
        ("checkpoints", "run", 3, "assistant", "half \ufffd"),
        ("checkpoints", "run", 4, "", ""),
        ("langgraph", "acme", 0, "user", "Hi"),
        ("langgraph", "acme", 1, "assistant", "answer 1"),
        ("openai-agents", "acme", 0, "user", "Hello"),
        ("adk", "acme/ada/1", 0, "assistant", "One moment."),
    ]
    lines = [json.loads(line) for line in (tmp_path / "messages.jsonl").read_bytes().splitlines()]
    assert [line["message"] for line in lines[:3]] == CHAT[:3]
    assert lines[3]["message"]["at"] == {"$date": "2026-03-01"}
    page = (pytestconfig.rootpath / "docs" / "export.md").read_text("utf-8")
    [documented] = re.findall(r"```sql\n(.*?)```", page, re.S)
    assert query(documented) == [("run", 1, "weather")]

    assert "Exported 4 messages" in run_command(*arguments, "--prefix", "acme").stderr
    run_command(*arguments, "--prefix", "typo", code=3)
    assert query("SELECT count(*) FROM 'messages.jsonl'") == [(4,)]


def test_neither_sort_of_export_replaces_the_other(directory, tmp_path):
    with lmstore.open(directory) as store:
        store.checkpoints.put("run", CHAT)
    call_command("export", directory, whole := tmp_path / "whole")
    (flat := tmp_path / "flat").write_text(
        call_command("export", directory, "-", "--messages").stdout
    )
    for arguments in [whole, "--messages"], [flat]:
        assert (
            "not an export of this" in call_command("export", directory, *arguments, code=5).stderr
        )

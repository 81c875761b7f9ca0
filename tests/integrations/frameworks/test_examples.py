"""Each example runs a real agent. It is killed in one process, and resumed in this one."""

import multiprocessing
import os
import runpy
import signal
import sys
from importlib import import_module

import pytest

import lmstore
from tests.support.processes import PATIENCE_SECONDS, PROJECT_ROOT, wait_until
from tests.support.replacing import export_of, import_into

CONVERSATIONS = {
    "agent_framework_workflow": "agent-framework:history/lmstore/trip",
    "claude_transcript": "claude:-projects-weather/7d0c2a52-6f0e-4c57-9b6e-3f1d2a8c9e41",
    "pydantic_conversation": "pydantic-ai:trip",
    "strands_session": "strands:session/trip/scopes/agent/default/snapshots/snapshot_latest.json",
}
if sys.version_info < (3, 11):  # These frameworks need 3.11.
    del CONVERSATIONS["agent_framework_workflow"], CONVERSATIONS["pydantic_conversation"]


def refuse_the_network(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        print(event, arguments, flush=True)
        os._exit(1)


def run_offline(*arguments):
    sys.addaudithook(refuse_the_network)
    sys.argv = list(arguments)
    runpy.run_path(sys.argv[0], run_name="__main__")


@pytest.mark.parametrize("example", CONVERSATIONS)
def test_a_killed_run_resumes_from_a_trimmed_export(example, tmp_path, monkeypatch, capfd):
    program = str(PROJECT_ROOT / "examples/frameworks" / f"{example}.py")
    first, second = str(tmp_path / "first"), str(tmp_path / "second")
    runpy.run_path(program)  # This only imports the framework, which a fork then need not.
    forking = multiprocessing.get_context("fork")
    killed = forking.Process(target=run_offline, args=[program, first, "--die"], daemon=True)
    killed.start()
    killed.join(PATIENCE_SECONDS)
    assert capfd.readouterr().out == "It snows. I have read 3 messages.\n"
    assert killed.exitcode == -signal.SIGKILL

    with lmstore.open(first, retention=lmstore.Retention(keep_last=1)) as store:
        sessions = len(store.checkpoints.list_sessions())
        wait_until(lambda: store.stats().counts.checkpoints == sessions)
        with lmstore.open(second) as copy:
            import_into(copy, export_of(store))

    monkeypatch.setattr(sys, "argv", [program, second])
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path))  # One example sets it.
    runpy.run_path(program, run_name="__main__")
    assert capfd.readouterr().out == "It snows. I have read 7 messages.\n"
    with lmstore.open(second) as store:
        messages = store.checkpoints.messages(CONVERSATIONS[example])
        found = [(match.id, match.index) for match in store.search("Snow in Oslo")]
    assert found == [(CONVERSATIONS[example], 2), (CONVERSATIONS[example], 6)]
    has_result = ["Snow in Oslo" in str(message) for message in messages]
    assert has_result == [False, False, True, False] * 2


@pytest.mark.parametrize("name", ["agent_framework", "claude_agent_sdk", "pydantic_ai", "strands"])
def test_a_missing_framework_names_its_extra(name, monkeypatch):
    for module in [name, *(each for each in sys.modules if each.startswith(f"{name}."))]:
        monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.delitem(sys.modules, f"lmstore.integrations.{name}", raising=False)

    with pytest.raises(ImportError, match=rf"lmstore\[{name.replace('_', '-')}\]"):
        import_module(f"lmstore.integrations.{name}")

import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"


def run(example, *arguments, cwd):
    command = [sys.executable, EXAMPLES / example, *arguments]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=120)


def test_the_demo_resumes_a_killed_writer_and_leaves_no_files(tmp_path):
    demo = run("demo.py", cwd=tmp_path)
    assert demo.returncode == 0
    # A kill in the middle of a write leaves a torn record, which the next process reports.
    assert all("breaks off at byte" in line for line in demo.stderr.splitlines())
    killed, resumed = map(int, re.findall(r"(?:writer after|at checkpoint) (\d+)", demo.stdout))
    assert 500 <= killed <= resumed < 1000
    assert "All 1,000 checkpoints load exactly" in demo.stdout
    for figure in ["Checkpoints a second", "Bytes on disk", "Resume time"]:
        assert re.search(rf"^{figure} +\d", demo.stdout, re.MULTILINE)
    assert list(tmp_path.iterdir()) == []


def test_the_demo_replays_a_folder_however_short(tmp_path):
    (tmp_path / "chat.jsonl").write_text('{"content": "hi"}\n{"content": "hello"}\n')
    demo = run("demo.py", tmp_path, cwd=tmp_path)
    assert (demo.returncode, demo.stderr) == (0, "")
    assert "resumed at checkpoint 1 and wrote the other 1" in demo.stdout


def test_the_demo_names_a_broken_line(tmp_path):
    (tmp_path / "chat.jsonl").write_text('{"content": "hi"}\n{"content": \n')
    demo = run("demo.py", tmp_path, cwd=tmp_path)
    assert demo.returncode == 2
    assert "chat.jsonl', line 2" in demo.stderr
    assert "Traceback" not in demo.stderr


def test_the_agent_loop_does_each_turn_once_despite_a_crash(tmp_path):
    agent = run("agent_loop.py", cwd=tmp_path)
    assert (agent.returncode, agent.stderr) == (0, "")
    assert agent.stdout.splitlines() == [
        "Turn 1: added tea",
        "Turn 2: added bread",
        "Turn 3: the process dies",
        "Resuming after turn 2",
        "Turn 3: added honey",
        "Turn 4: the total is 14",
        "Turn 5: Your basket is ready.",
        "State: {'basket': ['tea', 'bread', 'honey'], 'total': 14}",
        "Audited turns: [1, 2, 3, 4]",
        "Checkpoints: 5",
    ]


def test_the_chat_servers_two_workers_lose_no_turn(tmp_path):
    open_url = build_opener(ProxyHandler({})).open

    def call(worker, path, text=None):
        with open_url(f"{urls[worker]}/users/{path}", text and text.encode()) as response:
            return json.load(response)

    command = [sys.executable, EXAMPLES / "chat_server.py", tmp_path / "chats"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            urls = [server.stdout.readline().strip() for _ in range(2)]
            call(0, "ada/chats/older", "Hi")
            call(1, "bob/chats/his", "Hi")
            stream, streamed = open_url(f"{urls[1]}/users/ada/chats/trip/stream"), []
            with ThreadPoolExecutor(4) as pool, stream:
                list(pool.map(lambda n: call(n % 2, "ada/chats/trip", f"post {n}"), range(12)))
                while len(streamed) < 24:
                    if (line := stream.readline()).startswith(b"data: "):
                        change = json.loads(line[6:])
                        streamed[change["start"] :] = change["messages"]

            texts = [message["content"] for message in streamed]
            assert sorted(texts[::2]) == sorted(f"post {n}" for n in range(12))
            assert texts[1::2] == [f"That is message {n}." for n in range(1, 24, 2)]
            assert call(0, "ada/chats/trip") == streamed[-20:]
            assert call(1, "ada/chats") == ["trip", "older"]
            for path, headers, status in [
                ("trip/stream", {"Last-Event-ID": "unknown"}, "404"),
                ("x" * 500, {}, "400"),
            ]:
                with pytest.raises(HTTPError, match=status) as refused:
                    open_url(Request(f"{urls[0]}/users/ada/chats/{path}", headers=headers))
                refused.value.close()
        finally:
            server.terminate()
        assert server.stdout.read() == ""  # The pipe ends once both workers have.

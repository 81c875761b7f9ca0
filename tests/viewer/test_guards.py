"""Who may ask the viewer, and the command that starts it."""

import itertools
import json
import re
import signal
import socket
import sys
import threading
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import pytest

import lmstore
from lmstore.cli.commands.ui import command
from lmstore.store.kinds import KINDS
from lmstore.store.search import Searched
from lmstore.viewer import listing
from lmstore.viewer.app import ENDPOINTS
from tests.support.command import run_command
from tests.support.processes import PATIENCE_SECONDS
from tests.support.viewer import running_ui, serving


@pytest.fixture(scope="module")
def viewer():
    with lmstore.open(":memory:") as store:
        store.checkpoints.append("run", [{"role": "user", "content": "secret"}])
        with serving(store) as viewer:
            yield viewer


def test_every_request_for_data_needs_the_token_in_its_header(viewer):
    query = f"kind=checkpoints&id=run&root=messages&path=0.1&q=secret&token={viewer.token}"
    wrong = None, "Bearer ", viewer.token, f"Bearer {viewer.token[:-1]}", "Bearer é"
    for endpoint in ENDPOINTS:
        assert viewer.request(f"/api/{endpoint}?{query}").status == 200
        for given in wrong:
            reply = viewer.request(f"/api/{endpoint}?{query}", Authorization=given)
            assert (reply.status, json.loads(reply.body)["problem"]) == (401, "refused")


def test_the_page_needs_no_token_and_holds_none(viewer):
    page = viewer.request("/", Authorization=None)
    assert (page.status, viewer.token.encode() in page.body) == (200, False)
    assert viewer.request("/main.js").headers["content-type"].startswith("text/javascript")
    for outside in "/../app.py", "/%2e%2e/app.py", "/nothing":
        assert viewer.request(outside).status == 404


@pytest.mark.parametrize("target", ["/", "/api/store"])
def test_a_foreign_host_is_refused(viewer, target):
    for host in "example.test", "127.0.0.1.example.test", "localhost:1@example.test", "":
        assert viewer.request(target, Host=host).status == 403
    for host in f"localhost:{viewer.port}", "127.0.0.1:8000":
        assert viewer.request(target, Host=host).status == 200


def test_nothing_but_reading_is_offered(viewer):
    for method in "POST", "PUT", "DELETE", "OPTIONS":
        reply = viewer.request("/api/store", method, Origin="http://example.test")
        assert reply.status == 405
        assert "access-control-allow-origin" not in reply.headers


def test_the_command_opens_the_store_read_only_with_a_new_token(directory, monkeypatch):
    lmstore.open(directory).close()
    tokens = set()

    def make_app(store, token):
        tokens.add(token)
        store.entries.put("note", 1)
        pytest.fail("the viewer's store took a write")

    monkeypatch.setattr("lmstore.viewer.server.make_app", make_app)
    for _ in range(2):
        with pytest.raises(lmstore.ReadOnlyError):
            command([str(directory), "--no-browser"], standalone_mode=False)
    assert len(tokens) == 2


def test_an_abandoned_search_stops(viewer, monkeypatch):
    started, stopped, test_is_over = (threading.Event() for _ in range(3))

    def endless_steps(*_):
        started.set()
        try:
            while not test_is_over.wait(0.001):
                yield Searched("entries", [])
        finally:
            stopped.set()

    monkeypatch.setattr(listing, "search_steps", endless_steps)
    connection = HTTPConnection("127.0.0.1", viewer.port)
    try:
        connection.request(
            "GET", "/api/search?q=a", None, {"Authorization": f"Bearer {viewer.token}"}
        )
        assert started.wait(PATIENCE_SECONDS)
        assert not stopped.wait(0.05)
        connection.close()
        assert stopped.wait(PATIENCE_SECONDS)
    finally:
        test_is_over.set()


def test_every_answer_confines_the_browser(viewer):
    for reply in (
        *map(viewer.request, ["/", "/api/store", "/api/status", "/nothing"]),
        viewer.request("/", Host="example.test"),
    ):
        policy = dict(
            each.split(" ", 1) for each in reply.headers["content-security-policy"].split("; ")
        )
        assert policy["default-src"] == policy["frame-ancestors"] == "'none'"
        assert set(" ".join(policy.values()).split()) == {"'none'", "'self'", "blob:", "'script'"}
        assert policy["script-src"] == "'self'"
        assert reply.headers["referrer-policy"] == "no-referrer"
        assert reply.headers["cache-control"] == "no-store"
        assert reply.headers["x-content-type-options"] == "nosniff"


def test_a_bad_parameter_is_named_and_never_crashes(viewer):
    for endpoint, kind, id in itertools.product(
        ["status", "messages", "node"], KINDS, ["a", "x" * 600]
    ):
        assert viewer.ask(endpoint, kind=kind, id=id, root="state").status in (400, 404)
    run = {"kind": "checkpoints", "id": "run"}
    for name, value in ("kind", "?"), ("start", "-1"), ("count", "0"), ("count", "9" * 99):
        assert name in viewer.get("messages", 400, **run | {name: value})["message"]
    assert "path" in viewer.get("node", 400, **run, root="state", path="a")["message"]
    assert "no text" in viewer.get("bytes", 400, **run, root="state")["message"]
    assert "gone" in viewer.get("node", 404, **run, root="messages", path="0.9")["message"]
    assert "no checkpoint '7'" in viewer.get("status", 404, **run, checkpoint=7)["message"]
    assert "no subgraph" in viewer.get("status", 404, **run, namespace="x")["message"]
    assert "no checkpoints" in viewer.get("history", 400, kind="entries", id="run")["message"]


def test_the_command_opens_an_encrypted_store_in_the_browser_until_ctrl_c(directory, tmp_path):
    key = bytes(range(32))
    with lmstore.open(directory, key=key) as store:
        store.checkpoints.append("run", [{"role": "user", "content": "Hello"}])
    (tmp_path / "browser.py").write_text("import sys; print('opened', sys.argv[1])")
    env = {"LMSTORE_KEY": key.hex(), "BROWSER": f"{sys.executable} {tmp_path / 'browser.py'} %s"}

    with running_ui(directory, env=env) as (viewer, process):
        assert re.fullmatch(r"http://127\.0\.0\.1:\d+/#token=[\w-]{43}", viewer.link)
        assert viewer.get("conversations")["rows"][0]["last"] == {"role": "user", "text": "Hello"}
        opened = process.stdout.readline().decode().removeprefix("opened ").strip()
        redirect = Path(url2pathname(urlsplit(opened).path))
        assert viewer.token not in opened
        assert f'url={viewer.link}"' in redirect.read_text()
        assert redirect.parent.stat().st_mode & 0o077 == 0
        process.send_signal(signal.SIGINT)
        rest, errors = process.communicate()

    assert (process.returncode, rest, len(errors.splitlines())) == (130, b"", 1)
    assert viewer.token.encode() not in errors
    assert not redirect.exists()


def test_a_port_in_use_or_a_missing_extra_is_named(directory, tmp_path):
    lmstore.open(directory).close()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        outcome = run_command("ui", directory, "--no-browser", "--port", port, code=1)
    assert outcome.stdout == ""
    assert re.search(f"already in use.*{port}", outcome.stderr)

    (tmp_path / "uvicorn.py").write_text("raise ModuleNotFoundError('No module named uvicorn')")
    assert "'lmstore[ui]'" in run_command("ui", directory, code=1, cwd=tmp_path).stderr

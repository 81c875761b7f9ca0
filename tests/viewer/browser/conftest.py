"""The viewer in Chromium. `SCREENSHOTS=folder` saves a picture of each test's last view."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect, sync_playwright

import lmstore
from lmstore.viewer import app
from lmstore.viewer.query import Query
from tests.support.processes import PROJECT_ROOT
from tests.support.viewer import running_ui, serving

NO_BACKGROUND_NETWORKING = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]
# Drawing a toolbar, and a process for the GPU, only cost time here.
LESS_WORK = ["--kiosk", "--in-process-gpu", "--disable-software-rasterizer"]
RUNS = [
    *("langgraph", "openai_agents", "adk", "claude_transcript.py", "agent_framework_workflow.py"),
    *("pydantic_conversation.py", "strands_session.py"),
]
FRAMEWORKS = [
    *("agent_framework", "agents", "claude_agent_sdk", "google", "langchain_core"),
    *("langgraph", "pydantic", "pydantic_ai", "strands"),
]


@pytest.fixture(scope="session")
def tab():
    """The tests share one, since a new one takes longer than most of them."""
    chromium = shutil.which("chromium") or pytest.fail("these tests need chromium on the PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=NO_BACKGROUND_NETWORKING + LESS_WORK
        )
        context = browser.new_context()
        context.set_default_timeout(15_000)
        expect.set_options(timeout=15_000)
        yield context.new_page()


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """The command on the demo's store, with a run of each framework that it cannot import."""
    folder = tmp_path_factory.mktemp("demo")
    location = folder / "demo.lmstore"
    subprocess.check_call([sys.executable, PROJECT_ROOT / "examples/demo_store.py", location])
    command = [sys.executable, "-m", "tests.viewer.browser.framework_runs", location]
    subprocess.check_call([*command, *RUNS], cwd=PROJECT_ROOT)
    for name in FRAMEWORKS:
        (folder / f"{name}.py").write_text("raise SystemExit(99)")
    with running_ui(location, cwd=folder, env={"BROWSER": "echo"}) as (viewer, process):
        viewer.link = process.stdout.readline().decode().strip()  # What the browser was given.
        yield viewer


@pytest.fixture
def store(directory):
    with lmstore.open(directory, durability="buffered") as store:
        yield store


@pytest.fixture(scope="session")
def shared_viewer():
    with lmstore.open(":memory:") as empty, serving(empty) as viewer:
        yield viewer


@pytest.fixture
def viewer(shared_viewer, store, directory, monkeypatch):
    """One server shows each test's store in turn, since a new server means loading the page."""
    with lmstore.open(directory, readonly=True) as reader:
        monkeypatch.setattr(app, "Query", lambda _, *rest: Query(reader, *rest))
        yield shared_viewer


@pytest.fixture
def page(tab, request):
    """A script's error, a breach of the policy or a request to another origin fails the test."""
    faults = []

    def note_request(sent):
        is_own = sent.url.removeprefix("blob:").startswith(tab.url.partition("#")[0])
        if not (is_own or (sent.is_navigation_request() and sent.frame is tab.main_frame)):
            faults.append(sent.url)

    def note_message(message):
        if not message.text.startswith("Failed to load resource"):
            faults.append(message.text)

    listeners = {
        "pageerror": lambda error: faults.append(error),
        "console": note_message,
        "request": note_request,
    }
    tab.set_viewport_size({"width": 900, "height": 480})
    tab.emulate_media(color_scheme="light")
    for event, listener in listeners.items():
        tab.on(event, listener)
    yield tab
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    if folder := os.environ.get("SCREENSHOTS"):
        tab.screenshot(path=Path(folder, f"{request.node.name.replace('/', '-')}.png"))
    tab.evaluate("location.hash = '#/no-page'")  # The next test starts from no view.
    assert faults == []


@pytest.fixture
def visit(tab):
    """Return a function that opens one of a viewer's views, and before that its link if need be."""

    def visit(viewer, view="", **parameters):
        if not tab.url.startswith(viewer.base):
            tab.goto(viewer.link, wait_until="commit")
            tab.wait_for_url(f"{viewer.base}#/")
        tab.goto(f"{viewer.base}#/{view}{'?' * bool(parameters)}{urlencode(parameters)}")

    return visit

"""The viewer in Chromium. `SCREENSHOTS=folder` saves a picture of each test's last view."""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlencode

import pytest
from playwright.sync_api import sync_playwright

import lmstore
from tests.support.processes import PROJECT_ROOT
from tests.support.viewer import running_ui, serving

NO_BACKGROUND_NETWORKING = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]
# Two processes, since importing the frameworks takes most of these tests' time.
RUNS = [
    ["langgraph", "openai_agents", "claude_transcript.py", "agent_framework_workflow.py"],
    ["adk", "pydantic_conversation.py", "strands_session.py"],
]
FRAMEWORKS = [
    *("agent_framework", "agents", "claude_agent_sdk", "google", "langchain_core"),
    *("langgraph", "pydantic", "pydantic_ai", "strands"),
]


@pytest.fixture(scope="session")
def browser():
    chromium = shutil.which("chromium") or pytest.fail("these tests need chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=NO_BACKGROUND_NETWORKING)


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """The command on the demo's store, with a run of each framework that it cannot import."""
    folder = tmp_path_factory.mktemp("demo")
    location = folder / "demo.lmstore"
    subprocess.check_call([sys.executable, PROJECT_ROOT / "examples/demo_store.py", location])
    command = [sys.executable, "-m", "tests.viewer.browser.framework_runs", location]
    runs = [subprocess.Popen([*command, *names], cwd=PROJECT_ROOT) for names in RUNS]
    assert [run.wait() for run in runs] == [0, 0]
    for name in FRAMEWORKS:
        (folder / f"{name}.py").write_text("raise SystemExit(99)")
    with running_ui(location, "--no-browser", cwd=folder) as (viewer, _):
        yield viewer


@pytest.fixture
def store(directory):
    with lmstore.open(directory, durability="buffered") as store:
        yield store


@pytest.fixture
def viewer(store, directory):
    with lmstore.open(directory, readonly=True) as reader, serving(reader) as viewer:
        yield viewer


@pytest.fixture
def page(browser, request):
    """A script's error, a breach of the policy or a request to another origin fails the test."""
    faults = []
    with contextlib.closing(
        browser.new_context(viewport={"width": 1280, "height": 800})
    ) as context:
        context.set_default_timeout(10_000)
        page = context.new_page()

        def note_request(sent):
            if not sent.url.removeprefix("blob:").startswith(page.url.partition("#")[0]):
                faults.extend([] if sent.is_navigation_request() else [sent.url])

        def note_message(message):
            if not message.text.startswith("Failed to load resource"):
                faults.append(message.text)

        page.on("pageerror", faults.append)
        page.on("console", note_message)
        page.on("request", note_request)
        yield page
        if folder := os.environ.get("SCREENSHOTS"):
            page.screenshot(path=Path(folder, f"{request.node.name.replace('/', '-')}.png"))
    assert faults == []


@pytest.fixture
def visit(page):
    """Return a function that opens a viewer's link, and then one of its views."""

    def visit(viewer, view="", **parameters):
        if not page.url.startswith(viewer.base):
            page.goto(viewer.link)
            page.wait_for_url(f"{viewer.base}#/")
        page.goto(f"{viewer.base}#/{view}{'?' * bool(parameters)}{urlencode(parameters)}")

    return visit

"""Programs that were written against the first release keep working."""

import re
import subprocess
import sys

import pytest

from tests.support import release
from tests.support.processes import PROJECT_ROOT
from tests.surface import promises

EXAMPLES = (
    "adk_session_service",
    "agent_loop",
    "langgraph_agent",
    "langgraph_store",
    "openai_agents_session",
)


@pytest.fixture
def run(tmp_path_factory, monkeypatch):
    """Return a function that runs Python in an empty folder, on the lmstore in `root`."""

    def run(root, *arguments):
        monkeypatch.setenv("PYTHONPATH", str(root))
        folder = tmp_path_factory.mktemp("program")
        return subprocess.check_output([sys.executable, *arguments], cwd=folder, text=True)

    return run


def test_nothing_that_it_promised_is_removed_or_narrowed():
    then = (release.built() / "tests/surface/promised.txt").read_text("utf-8").splitlines()[1:]

    assert then and promises.broken(then, promises.current()) == []


@pytest.mark.parametrize("page", ["README.md", "docs/guide.md"])
def test_the_programs_in_its_docs_print_the_same(run, page):
    text = (release.built() / page).read_text("utf-8")
    program = "\n".join(re.findall(r"^```python\n(.*?)^```", text, re.M | re.S))

    assert program and run(PROJECT_ROOT, "-c", program) == run(release.built(), "-c", program)


@pytest.mark.parametrize("name", EXAMPLES)
def test_its_examples_print_the_same(run, name):
    example = release.built() / "examples" / f"{name}.py"

    assert run(PROJECT_ROOT, example) == run(release.built(), example) != ""


def test_its_demo_resumes_a_killed_writer(run):
    output = run(PROJECT_ROOT, release.built() / "examples" / "demo.py")

    assert "All 1,000 checkpoints load exactly" in output

import re
import subprocess
import sys
from pathlib import Path

import pytest

import lmstore

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def program_in(page):
    """A page's `python` blocks make one program. A fragment is in a `py` block."""
    blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.M | re.S)
    assert blocks
    return "\n".join(blocks)


def run_examples(page, folder):
    return subprocess.check_output([sys.executable, "-c", program_in(page)], cwd=folder, text=True)


def test_the_readme_program_prints_the_resumed_conversation(tmp_path):
    assert "'Reading it now'" in run_examples("README.md", tmp_path)


def test_the_guide_runs_as_one_program(tmp_path):
    assert run_examples("docs/guide.md", tmp_path) == ""


def test_the_page_on_serving_runs_as_one_program(tmp_path):
    assert "Hello" in run_examples("docs/serving.md", tmp_path)


def test_the_page_on_upkeep_runs_as_one_program(tmp_path):
    run_examples("docs/upkeep.md", tmp_path)
    assert (tmp_path / "backups" / "monday.lmstore").is_dir()
    assert (tmp_path / "rescued.lmstore").is_dir()


@pytest.mark.parametrize("page", ["langgraph.md", "langgraph-store.md"])
def test_a_page_on_langgraph_starts_with_a_whole_program(page, tmp_path, monkeypatch):
    pytest.importorskip("langgraph")
    monkeypatch.chdir(tmp_path)
    exec(program_in(f"docs/{page}"), names := {})  # A child would take seconds to import LangGraph.
    with names.get("saver") or names["store"], lmstore.open("agent.lmstore") as store:
        assert list(store.stats().spaces) == [page.removesuffix(".md")]


def test_the_index_lists_every_page():
    index = (ROOT / "docs" / "README.md").read_text("utf-8")
    assert [page for page in PAGES if f"({page.name})" not in index and page.stem != "README"] == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)

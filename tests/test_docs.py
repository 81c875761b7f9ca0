import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def run_examples(page, folder):
    blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.M | re.S)
    assert blocks
    command = [sys.executable, "-c", "\n".join(blocks)]
    return subprocess.check_output(command, cwd=folder, text=True)


def test_the_readme_program_prints_the_resumed_conversation(tmp_path):
    assert "'Reading it now'" in run_examples("README.md", tmp_path)


def test_the_guide_runs_as_one_program(tmp_path):
    assert run_examples("docs/guide.md", tmp_path) == ""


def test_the_page_on_serving_runs_as_one_program(tmp_path):
    assert "Hello" in run_examples("docs/serving.md", tmp_path)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)

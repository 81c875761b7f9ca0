"""Builds lmstore and tests it with the oldest dependencies that pyproject.toml allows.

Usage: lowest.py FOLDER [pytest's arguments]. It needs uv. FOLDER gets the environment and a copy of
the project, so the checkout's compiled modules stay as they are.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import tomllib

ROOT = Path(__file__).resolve().parents[1]
COPIED = "benchmarks", "csrc", "docs", "examples", "lmstore", "tests"
EXTRAS = "adk", "encryption", "langgraph", "openai-agents", "postgres", "replication", "ui"
# ADK itself needs later releases of these than lmstore does.
ABOVE_THEIR_BOUNDS = {"cryptography", "starlette", "uvicorn"}
# What CI has time for: the tests that lean most on a dependency's behaviour. The two lists run side
# by side, and each imports its own frameworks, which takes as long as the tests.
TESTS = [
    [
        "tests/contract/integrations/langgraph_saver/test_against_peers.py",
        "tests/contract/integrations/langgraph_saver/test_graph_runs.py",
        "tests/contract/integrations/langgraph_saver/test_stop_runs.py",
        "tests/integrations/langgraph_saver/test_missing_names.py",
        "tests/integrations/langgraph_saver/test_values.py",
        "tests/integrations/test_langgraph_store.py",
        "tests/golden/test_langgraph.py",
    ],
    [
        "tests/integrations/test_adk.py",
        "tests/integrations/test_openai_agents.py",
        "tests/golden/test_adk.py",
        "tests/golden/test_openai_agents.py",
        "tests/golden/test_collections.py",
        "tests/contract/codec/test_values.py",
        "tests/contract/cli/test_ls.py::test_a_terminal_cuts_the_contents_and_never_an_id",
    ],
]
# One engine and one seed are enough here, and a child process would import a framework again.
SELECTION = "-k", "not ([memory or -memory or disk-1] or disk-2] or process or import)"


def uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *arguments], cwd=ROOT, check=True)


def requirements():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    project = settings["project"]
    of_extras = [each for extra in EXTRAS for each in project["optional-dependencies"][extra]]
    # LangGraph 1.0.10 allows later releases of this part of itself, which it cannot import.
    of_extras.append("langgraph-prebuilt>=1.0.8")
    return [*settings["build-system"]["requires"], *project["dependencies"], *of_extras]


def check_bounds(wanted, pins):
    """A bound that the resolver cannot reach would pass untested."""
    for requirement in wanted:
        name, bound = re.match(r"([\w-]+).*?>=([\d.]+)", requirement).groups()
        is_reached = re.search(rf"^{name}=={re.escape(bound)}(\.\d+)*$", pins, re.MULTILINE)
        if not is_reached and name not in ABOVE_THEIR_BOUNDS:
            sys.exit(f"{name} {bound} cannot be installed beside the other oldest versions")


def install(folder):
    """Make the environment, and return its interpreter."""
    wanted, bounds, pins = requirements(), folder / "bounds.txt", folder / "pins.txt"
    python = folder / "bin" / "python"
    uv("venv", "--allow-existing", "--python", sys.executable, folder)
    bounds.write_text("\n".join(wanted))
    pins.unlink(missing_ok=True)  # uv would prefer the versions in it.
    uv("pip", "compile", "--python", python, "--resolution", "lowest-direct", bounds, "-o", pins)
    check_bounds(wanted, pins.read_text())
    uv("pip", "install", "--python", python, "-r", pins, "--group", "lowest")
    return python


def build(python, copy):
    shutil.rmtree(copy, ignore_errors=True)
    for name in COPIED:
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("*.so", "*.pyc"))
    for name in "README.md", "pyproject.toml", "setup.py":
        shutil.copy(ROOT / name, copy)
    command = python, "setup.py", "--quiet", "build_ext", "--inplace"
    subprocess.run(command, cwd=copy, env={**os.environ, "CFLAGS": "-O0"}, check=True)


def main(folder, *arguments):
    folder = Path(folder).resolve()
    python, copy = install(folder), folder / "project"
    build(python, copy)
    lists = [arguments] if arguments else [[*tests, *SELECTION] for tests in TESTS]
    commands = [[python, "-m", "pytest", "-q", *each] for each in lists]
    runs = [subprocess.Popen(each, cwd=copy, stdout=subprocess.PIPE) for each in commands]
    for run in runs:
        sys.stdout.buffer.write(run.communicate()[0])
    return any(run.returncode for run in runs)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

import subprocess
from pathlib import Path

import pytest

pytest.register_assert_rewrite("tests.faults.rig")

_FIGURES = pytest.StashKey[list]()


@pytest.fixture(scope="session")
def shim_library(tmp_path_factory):
    library = tmp_path_factory.mktemp("shim") / "shim.so"
    source = Path(__file__).parent / "rig" / "shim.c"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-Wall", "-Werror", "-o", library, source], check=True
    )
    return library


@pytest.fixture
def shimmed(shim_library, monkeypatch):
    """Preload the shim into every interpreter that the test starts. It is idle until armed."""
    monkeypatch.setenv("LD_PRELOAD", str(shim_library))


@pytest.fixture
def report(request):
    """Return a function that notes a line of figures, for the end of the run."""
    figures = request.config.stash.setdefault(_FIGURES, [])
    return lambda line: figures.append(f"{request.node.name}\n    {line}")


def pytest_terminal_summary(terminalreporter, config):
    if figures := config.stash.get(_FIGURES, None):
        terminalreporter.section("fault figures")
        terminalreporter.write_line("\n".join(figures))

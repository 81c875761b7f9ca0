import subprocess
from pathlib import Path

import pytest

from tests.faults.rig import IS_TORTURE

_FIGURES = pytest.StashKey[list]()


def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:
            # Forking beside threads is among the faults.
            item.add_marker(
                pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
            )
            if IS_TORTURE:
                item.add_marker(pytest.mark.timeout(900))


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
    if IS_TORTURE and (figures := config.stash.get(_FIGURES, None)):
        terminalreporter.section("fault figures")
        terminalreporter.write_line("\n".join(figures))

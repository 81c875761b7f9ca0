import subprocess
from pathlib import Path

import pytest

from tests.faults.rig import IS_TORTURE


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
def report(request, record_property):
    """Return a function that notes a line of figures, for the end of the run."""
    return lambda line: record_property("figures", f"{request.node.name}\n    {line}")


def pytest_terminal_summary(terminalreporter):
    results = terminalreporter.getreports("passed") + terminalreporter.getreports("failed")
    figures = [line for result in results for _, line in result.user_properties]
    if IS_TORTURE and figures:
        terminalreporter.section("fault figures")
        terminalreporter.write_line("\n".join(figures))

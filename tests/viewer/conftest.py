import pytest

from tests.support.viewer import serving

collect_ignore = ["browser"]  # They run only when their folder is named, as `make test-ui` does.


@pytest.fixture
def viewer(store):
    with serving(store) as viewer:
        yield viewer

import shutil

import pytest

import lmstore
from tests.support.contents import contents, fill


@pytest.fixture(scope="session")
def _filled_once(tmp_path_factory):
    path = tmp_path_factory.mktemp("filled") / "store"
    with lmstore.open(path) as store:
        fill(store)
        return path, contents(store)


@pytest.fixture
def filled(_filled_once, directory):
    """The directory of a closed store with some of everything."""
    return shutil.copytree(_filled_once[0], directory)


@pytest.fixture
def expected(_filled_once):
    """The contents of `filled`."""
    return _filled_once[1]

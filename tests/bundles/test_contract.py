"""The reusable contract, on `store.bundles` and on both built-in backends."""

import pytest

pytest.register_assert_rewrite("lmstore.bundles.testing")

from lmstore.bundles import open_backend  # noqa: E402
from lmstore.bundles.faces import Bundles  # noqa: E402
from lmstore.bundles.testing import BackendContract  # noqa: E402


class TestStore(BackendContract):
    @pytest.fixture
    def backend(self, store):
        return Bundles(store._backend)


class TestBufferedStore(BackendContract):
    @pytest.fixture
    def backend(self, open_store, directory):
        return Bundles(open_store(directory, durability="buffered")._backend)


class TestStoreBackend(BackendContract):
    @pytest.fixture
    def backend(self, shared_location):
        with open_backend(shared_location) as backend:
            yield backend


class TestJsonBackend(BackendContract):
    @pytest.fixture
    def backend(self, tmp_path):
        with open_backend(f"json:{tmp_path}/made/on/demand") as backend:
            yield backend

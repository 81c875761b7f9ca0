"""The reusable contract, on `store.bundles`, both built-in backends and the one in the docs."""

import pytest

from lmstore.bundles import open_backend
from lmstore.bundles.testing import BackendContract
from tests.support.processes import PROJECT_ROOT, run_python


def examples_in(page):
    text = (PROJECT_ROOT / "docs" / page).read_text(encoding="utf-8")
    return [block.partition("```")[0] for block in text.split("```python\n")[1:]]


class TestStore(BackendContract):
    @pytest.fixture
    def backend(self, store):
        return store.bundles


class TestBufferedStore(BackendContract):
    @pytest.fixture
    def backend(self, open_store, directory):
        return open_store(directory, durability="buffered").bundles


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


def documented_contract():
    names = {}
    for example in examples_in("bundles.md"):
        if example.startswith(("# sqlite_bundles.py", "# test_sqlite_bundles.py")):
            exec(example.replace("from sqlite_bundles import SqliteBackend", ""), names)
    return names["TestSqliteBackend"]


TestDocumentedBackend = documented_contract()


@pytest.mark.parametrize("page", ["bundles.md", "redaction.md"])
def test_the_examples_in_the_docs_run(page, tmp_path):
    examples = [example for example in examples_in(page) if not example.startswith("# test_")]
    assert len(examples) >= 2
    run_python("import os, sys; os.chdir(sys.argv[1])\n" + "\n".join(examples), tmp_path)

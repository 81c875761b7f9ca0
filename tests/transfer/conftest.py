import io
import json

import pytest

from lmstore.transfer.copying import store_source
from lmstore.transfer.detection import Options, open_source
from lmstore.transfer.export import export
from lmstore.transfer.job import Policy, perform, rehearse


def ignore(amount):
    pass


def merge(source, store, policy):
    tally = perform(source, store, rehearse(source, store, policy, ignore), ignore)
    return {noun: dict(+counts) for noun, counts in tally.items()}


@pytest.fixture
def bring_in():
    """Return what `lmstore import` does, without the cost of a process."""

    def bring_in(store, path, policy=Policy.STOP, **options):
        with open_source(str(path), Options(**options)) as source:
            return merge(source, store, policy)

    return bring_in


@pytest.fixture
def copy():
    return lambda source, store, policy=Policy.STOP: merge(store_source(source), store, policy)


@pytest.fixture
def exported(tmp_path):
    """Return a function that exports a store to a file, after `edit` has changed its records."""

    def exported(store, prefix="", edit=None):
        export(store, buffer := io.BytesIO(), prefix, ignore)
        content = buffer.getvalue()
        if edit:
            edit(records := [json.loads(line) for line in content.splitlines()])
            content = "".join(json.dumps(record) + "\n" for record in records).encode()
        (path := tmp_path / "export.jsonl").write_bytes(content)
        return path

    return exported


@pytest.fixture
def memory(open_store):
    return open_store(":memory:")

import io
import json

import pytest

from lmstore.extension.import_run import ImportRun, Policy
from lmstore.transfer.detection import open_source
from lmstore.transfer.export import export
from lmstore.transfer.source import ImportOptions
from lmstore.transfer.store_items import store_source


def ignore(amount):
    pass


def merge(source, store, policy, skip_invalid=False, report=None):
    dry_run = source.run(ImportRun(store, policy, ignore, skip_invalid))
    totals = source.run(ImportRun(store, policy, ignore, skip_invalid, dry_run, report)).totals
    return {noun: dict(+counts) for noun, counts in totals.items()}


@pytest.fixture
def notes():
    """The lines that the last `bring_in` would have printed on standard error."""
    return []


@pytest.fixture
def bring_in(notes, tmp_path):
    """Return what `lmstore import` does, without the cost of a process."""

    def report(line):
        notes.append(line.replace(f"{tmp_path}/", ""))

    def bring_in(store, path, policy=Policy.STOP, skip_invalid=False, **options):
        notes.clear()
        with open_source(str(path), ImportOptions(**options)) as source:
            return merge(source, store, policy, skip_invalid, report)

    return bring_in


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        path = tmp_path / "in" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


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

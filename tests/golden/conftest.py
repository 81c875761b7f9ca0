import sys
from urllib.parse import parse_qs, urlsplit

import pytest

from lmstore.cli import main
from tests.golden import frozen
from tests.golden.reader.store import Store, records_in
from tests.golden.values import TYPES
from tests.support.soundness import assert_sound

if sys.version_info < (3, 11):  # These need every framework, and obstore.
    collect_ignore = ["test_additions.py", "test_make.py"]


@pytest.fixture
def on_server(request, shared_engine, shared_location):
    """The server and the schema of `shared_location`, or None if it is a directory."""
    if shared_engine == "postgres":
        (schema,) = parse_qs(urlsplit(shared_location).query)["schema"]
        return request.getfixturevalue("server"), schema
    return None


@pytest.fixture
def run_main(monkeypatch):
    """Run the command in this process, which spares its start."""

    def run_main(*arguments):
        monkeypatch.setattr(sys, "argv", ["lmstore", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        assert ended.value.code == 0

    return run_main


@pytest.fixture(params=["rows", "export", "format 2"])
def source(request):
    """Format 1's rows, an import of its export, or format 2's rows."""
    return request.param


@pytest.fixture
def sample_name(source):
    return frozen.FORMAT_2 if source == "format 2" else frozen.FORMAT_1


@pytest.fixture
def sample_location(source, sample_name, shared_location, on_server, run_main, tmp_path):
    if source == "export":
        (tmp_path / "export.jsonl").write_bytes(frozen.content_of("export.jsonl"))
        run_main("import", shared_location, tmp_path / "export.jsonl")
    elif on_server:
        frozen.put_on_server(*on_server, sample_name)
    else:
        frozen.put_in_directory(shared_location, sample_name)
    return shared_location


@pytest.fixture
def sample(open_store, sample_location):
    return open_store(sample_location, types=TYPES)


@pytest.fixture
def close_and_read(sample, sample_location, on_server):
    """Return a function that verifies and closes the sample, and has the other reader read it."""

    def close_and_read():
        assert_sound(sample)
        sample.close()
        return Store(frozen.records_on(*on_server) if on_server else records_in(sample_location))

    return close_and_read

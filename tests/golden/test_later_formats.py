"""What docs/format.md promises about the stores, records and exports of later versions."""

import json

import lmdb
import msgpack
import pytest

import lmstore
from lmstore.engines.lmdb.directory_lock import DirectoryLock
from tests.golden import frozen
from tests.golden.reader.records import frame
from tests.golden.reader.store import records_in
from tests.support.command import run_command
from tests.support.processes import run_python

FORMAT = b"lmstore:format"
TIME = bytes(8)
NEW_TAG = [msgpack.ExtType(13, b""), 1]
NEW_KIND = [msgpack.ExtType(37, b""), "a.B", {"c": 1}, "attrs", "what it adds"]
# A later version need not keep the list of features.
LATER = {
    "version": frame(FORMAT, msgpack.packb({"version": 3})),
    "feature": frame(FORMAT, msgpack.packb({"version": 1, "features": ["journal"]})),
    "frame": frame(FORMAT, b"", first=b"\x20"),
}
each_later_format = pytest.mark.parametrize("later", LATER.values(), ids=LATER)


@pytest.fixture
def directory(directory):
    frozen.put_in_directory(directory)
    return directory


def put_record(directory, key, record, table=None):
    with lmdb.open(str(directory), max_dbs=32) as environment:
        database = environment.open_db(table)
        with environment.begin(database, write=True) as transaction:
            transaction.put(key, record)


@each_later_format
def test_a_later_store_is_refused_and_left_as_it_was(directory, tmp_path, later):
    put_record(directory, FORMAT, later)
    with lmdb.open(str(directory), max_dbs=32) as environment:
        table = environment.open_db(b"entries")
        with environment.begin(write=True) as transaction:
            transaction.drop(table)
    before = (directory / "data.mdb").read_bytes()

    for call in [
        lmstore.open,
        lambda directory: lmstore.open(directory, readonly=True),
        lmstore.verify,
        lmstore.compact,
        lambda directory: lmstore.salvage(directory, tmp_path / "saved"),
    ]:
        with pytest.raises(lmstore.IncompatibleFormatError, match=r"upgrade|newer"):
            call(directory)
    assert (directory / "data.mdb").read_bytes() == before
    assert [path.name for path in tmp_path.iterdir()] == [directory.name]


_UPGRADE = """
import sys, lmdb
with lmdb.open(sys.argv[1], max_dbs=32) as environment, environment.begin(write=True) as txn:
    txn.put(b"lmstore:format", bytes.fromhex(sys.argv[2]))
"""


@each_later_format
def test_an_open_store_stops_writing_once_another_process_upgrades_it(tmp_path, later):
    with lmstore.open(tmp_path) as store:
        store.checkpoints.put("run", ["kept"])
        run_python(_UPGRADE, tmp_path, later.hex())
        before = (tmp_path / "data.mdb").read_bytes()

        for write in [
            lambda: store.checkpoints.append("run", ["refused"]),
            lambda: store.checkpoints.delete_session("run"),
            lambda: store.entries.put("id", 1),
        ]:
            with pytest.raises(lmstore.IncompatibleFormatError, match=r"upgrade|newer"):
                write()
        with pytest.raises(lmstore.IncompatibleFormatError):
            store.checkpoints.get("run")
    assert (tmp_path / "data.mdb").read_bytes() == before


def test_a_migration_can_tell_that_even_a_reader_has_the_store_open(directory):
    with lmstore.open(directory, readonly=True), pytest.raises(BlockingIOError):
        DirectoryLock(str(directory), is_exclusive=True)


@pytest.mark.parametrize(
    "record",
    [
        frame(b"\0new", TIME + b"\xc0", first=b"\x11"),
        frame(b"\0new", TIME + msgpack.packb(NEW_TAG)),
    ],
    ids=["flag", "tag"],
)
def test_a_later_record_is_not_taken_for_damage(directory, record):
    put_record(directory, b"\0new", record, b"entries")

    with lmstore.open(directory, readonly=True) as store:
        with pytest.raises(lmstore.IncompatibleFormatError, match="newer"):
            store.entries.load("new")
        assert store.entries.load("value:complex") == 1.5 - 2j


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [(b"\6new", None, "adapter"), (b"\0new", NEW_TAG, "tag 13"), (b"\0new", NEW_KIND, "'attrs'")],
    ids=["space", "tag", "kind"],
)
def test_an_addition_outlasts_a_compaction_and_stops_an_export(directory, key, value, cause):
    record = frame(key, TIME + msgpack.packb(value))
    put_record(directory, key, record, b"entries")

    lmstore.compact(directory)

    assert records_in(directory)["entries"][key] == record
    assert cause in run_command("export", directory, "-", code=2).stderr


def test_an_object_of_a_later_kind_loads_as_a_placeholder(directory):
    put_record(directory, b"\0new", frame(b"\0new", TIME + msgpack.packb(NEW_KIND)), b"entries")

    with lmstore.open(directory, readonly=True) as store:
        assert store.entries.load("new").fields == {"c": 1}


def test_a_later_export_is_refused_and_nothing_is_imported(tmp_path):
    header, rest = frozen.content_of("export.jsonl").split(b"\n", 1)
    later = json.dumps(json.loads(header) | {"version": 2}).encode() + b"\n" + rest

    outcome = run_command("import", tmp_path / "store", "-", input=later, code=2)

    assert "upgrade" in outcome.stderr and not (tmp_path / "store").exists()

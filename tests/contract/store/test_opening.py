import os
import random
import stat
import sys

import lmdb
import pytest

import lmstore
from lmstore import Durability
from tests.support.disk import disk_bytes
from tests.support.processes import run_in_threads, run_python
from tests.support.samples import KIB, MIB
from tests.support.slots import SLOTS, assert_empty


def test_a_new_store_is_empty(store):
    assert isinstance(store, lmstore.Store)
    assert_empty(store)


def test_everything_is_there_after_reopening(open_store, shared_location):
    with open_store(shared_location) as store:
        store.checkpoints.put("id", ["message"])
        store.sessions.save("id", {"key": "state"})
        store.entries.put("id", "entry")

    store = open_store(shared_location, create=False)
    read = [SLOTS[slot].read(store) for slot in ["message", "session", "entry"]]
    assert read == ["message", "state", "entry"]


@pytest.mark.parametrize("spell", [str, lambda path: path], ids=["str", "path"])
def test_a_directory_is_made_with_its_parents_for_its_owner_only(open_store, tmp_path, spell):
    directory = tmp_path / "deep" / "é 🙂 %s" / "agent.lmstore"
    open_store(spell(directory)).entries.put("id", 1)

    modes = [stat.S_IMODE(path.stat().st_mode) for path in [directory, *directory.iterdir()]]
    assert len(modes) > 1
    if sys.platform != "win32":  # Windows has no such modes.
        assert [mode & 0o077 for mode in modes] == [0] * len(modes)


def test_an_empty_directory_becomes_a_store(open_store, directory):
    directory.mkdir()
    open_store(directory).entries.put("id", 1)

    assert open_store(directory).entries.load("id") == 1


def test_a_relative_path_is_fixed_at_opening(open_store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with open_store("agent.lmstore") as store:
        monkeypatch.chdir(tmp_path.parent)
        store.entries.put("id", 1)

    assert open_store(tmp_path / "agent.lmstore").entries.load("id") == 1


def test_stores_in_memory_are_separate_and_leave_no_files(open_store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    open_store(":memory:").entries.put("id", 1)

    assert_empty(open_store(":memory:"))
    assert os.listdir() == []


@pytest.mark.parametrize("options", [{"create": False}, {"readonly": True}], ids=str)
def test_a_missing_store_is_not_made_unless_asked_for(open_store, directory, options):
    with pytest.raises(lmstore.NotFoundError, match=directory.name):
        open_store(directory, **options)
    assert not directory.exists()

    directory.mkdir()
    with pytest.raises(lmstore.NotFoundError):
        open_store(directory, **options)
    assert list(directory.iterdir()) == []


def test_a_path_that_is_a_file_is_refused_and_left_alone(open_store, directory):
    directory.write_text("notes")

    with pytest.raises(lmstore.IncompatibleFormatError, match=directory.name):
        open_store(directory)
    with pytest.raises(lmstore.LMStoreError):
        open_store(directory / "below")
    assert directory.read_text() == "notes"


@pytest.mark.parametrize("readonly", [False, True])
@pytest.mark.parametrize("table", [None, b"theirs", b"meta"])
def test_someone_elses_lmdb_is_refused_and_left_alone(open_store, directory, table, readonly):
    with lmdb.open(str(directory), max_dbs=1) as environment:
        database = environment.open_db(table)
        with environment.begin(write=True, db=database) as transaction:
            transaction.put(b"key", b"value")
    before = (directory / "data.mdb").read_bytes()

    with pytest.raises(lmstore.IncompatibleFormatError):
        open_store(directory, readonly=readonly)
    assert (directory / "data.mdb").read_bytes() == before
    lmdb.open(str(directory)).close()  # This fails if the refusal left the files open.


def test_a_data_file_that_is_not_lmdb_is_refused_and_left_alone(open_store, directory):
    directory.mkdir()
    (directory / "data.mdb").write_bytes(b"not a database" * 2000)

    with pytest.raises((lmstore.IncompatibleFormatError, lmstore.CorruptError)):
        open_store(directory)
    assert (directory / "data.mdb").read_bytes() == b"not a database" * 2000


def test_an_emptied_data_file_is_not_taken_for_a_new_store(open_store, directory):
    with open_store(directory) as store:
        store.entries.put("id", 1)
    (directory / "data.mdb").write_bytes(b"")

    with pytest.raises(lmstore.CorruptError):
        open_store(directory)
    assert (directory / "data.mdb").read_bytes() == b""


@pytest.mark.parametrize(
    "options",
    [{"durability": "fast"}, {"durability": "process_local"}, {"max_size": -1}, {"types": [3]}],
    ids=str,
)
def test_a_bad_option_is_refused_before_anything_is_made(open_store, directory, options):
    with pytest.raises(lmstore.InvalidArgumentError):
        open_store(directory, **options)
    assert not directory.exists()


@pytest.mark.parametrize("nowhere", ["", "nul\0byte", "redis://localhost/0", None], ids=repr)
def test_what_names_no_location_is_refused(open_store, tmp_path, monkeypatch, nowhere):
    monkeypatch.chdir(tmp_path)

    with pytest.raises(lmstore.LMStoreError):
        open_store(nowhere)
    assert os.listdir() == []


def test_a_store_reports_its_durability(open_store, shared_location):
    assert open_store(shared_location).durability is Durability.CRASH_DURABLE
    assert open_store(":memory:").durability is Durability.PROCESS_LOCAL
    for buffered in ["buffered", Durability.BUFFERED]:
        assert open_store(shared_location, durability=buffered).durability is Durability.BUFFERED
    assert [each for each in Durability if each.survives_process_loss] == [Durability.CRASH_DURABLE]


def test_a_location_opened_twice_is_one_store_with_two_lifetimes(open_store, shared_location):
    first, second = open_store(shared_location), open_store(shared_location)
    first.checkpoints.put("run", ["a"])
    second.checkpoints.append("run", ["b"])
    assert first.checkpoints.get("run").messages == ["a", "b"]

    first.close()
    first.close()
    second.checkpoints.append("run", ["c"])
    assert second.checkpoints.get("run").messages == ["a", "b", "c"]


def test_a_directory_may_be_opened_under_two_names(open_store, directory, tmp_path):
    open_store(directory).entries.put("id", 1)
    (tmp_path / "link").symlink_to(directory)
    if sys.platform == "win32" and not (tmp_path / "link").exists():
        pytest.skip("wine makes no symbolic links")

    assert open_store(tmp_path / "link").entries.load("id") == 1


def test_threads_may_make_open_and_close_one_location_at_once(open_store, shared_location):
    def visit(number):
        for _ in range(5):
            with open_store(shared_location) as store:
                store.entries.append(number)

    run_in_threads(6, visit)

    assert open_store(shared_location).entries.count() == 30


def test_a_store_grows_unasked(store):
    value = random.Random(1).randbytes(4 * MIB)
    ids = [store.entries.append(value) for _ in range(8)]

    assert all(store.entries.load(id) == value for id in ids)


def test_a_store_stops_at_max_size_and_goes_on_after_a_delete(open_store, directory):
    store, rng = open_store(directory, max_size=2 * MIB), random.Random(1)
    stored = {}
    with pytest.raises(lmstore.StoreFullError):
        for number in range(100):
            value = rng.randbytes(50 * KIB)
            store.entries.put(f"id-{number}", value)
            stored[f"id-{number}"] = value

    assert len(stored) > 20
    assert dict(store.entries.load_all()) == stored
    assert disk_bytes(directory) < 2.25 * MIB
    assert store.entries.delete_prefix("id-") == len(stored)
    store.entries.put("again", value)
    assert store.entries.load("again") == value


def test_plain_use_imports_no_optional_library(directory):
    program = """
        import datetime, sys, lmstore
        with lmstore.open(sys.argv[1]) as store:
            store.checkpoints.put("run", [(1, 2), datetime.date.today()])
            store.checkpoints.get("run")
        print(sorted({"numpy", "pydantic", "langgraph"} & set(sys.modules)))
    """
    assert run_python(program, directory) == "[]"

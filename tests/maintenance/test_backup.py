import asyncio
import os
import stat
import sys
import threading
import time
from pathlib import Path

import pytest

import lmstore
from lmstore.engines.base import Table
from lmstore.maintenance import rebuild
from tests.support import damage, internals
from tests.support.contents import contents, fill, forget_secrets, holds_a_secret, message


def test_a_backup_reads_the_same_and_is_owner_only(store, open_store, tmp_path):
    fill(store)
    destination = tmp_path / "backups" / "monday"

    report = asyncio.run(store.aio.backup(destination))

    assert os.listdir(tmp_path / "backups") == ["monday"]
    assert report.saved == store.stats().counts
    assert report.file_bytes == os.path.getsize(destination / "data.mdb")
    for path in (destination.parent, destination, *destination.iterdir()):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0
    assert contents(open_store(destination, readonly=True)) == contents(store)


def test_a_backup_holds_nothing_that_was_deleted_pruned_or_replaced(store, directory):
    forget_secrets(store)
    store.backup(directory)
    assert not holds_a_secret(directory)


def test_numbers_are_not_reused_in_a_backup(store, open_store, directory, durability):
    gone = [store.entries.append(step) for step in range(5)]
    for id in gone:
        store.entries.delete(id)
    store.backup(directory)
    assert open_store(directory, durability=durability).entries.append("next") > gone[-1]


def test_buffered_writes_are_in_it(open_store, shared_location, directory):
    store = open_store(shared_location, durability="buffered")
    store.entries.put("just now", 1)
    store.backup(directory)
    assert open_store(directory).entries.list() == ["just now"]


def test_it_is_one_snapshot_of_a_store_that_is_being_written(store, open_store, directory):
    store.entries.extend(range(1000), prefix="ballast:")
    steps, is_done = [], threading.Event()

    def write():
        while not is_done.is_set():
            with store.batch() as batch:
                batch.checkpoints.append("run", [len(steps)])
                batch.entries.put("steps", len(steps) + 1)
            steps.append(None)
            time.sleep(0.001)

    store.checkpoints.append("run", [])
    writer = threading.Thread(target=write)
    writer.start()
    try:
        store.backup(directory)
    finally:
        is_done.set()
        writer.join()
    copy = open_store(directory)
    assert copy.checkpoints.get("run").messages == list(range(copy.entries.load("steps", 0)))


def test_a_suspended_backup_stops_no_write_resize_or_fork(
    open_store, directory, tmp_path, monkeypatch
):
    """The child is held in mid-read, by a module that its interpreter imports."""
    store = open_store(directory)
    store.entries.put("early", 1)
    os.mkfifo(latch := tmp_path / "latch")
    (tmp_path / "held_backup.py").write_text(
        "from lmstore.maintenance import rebuild\n"
        "def copy(*arguments):\n"
        "    build = rebuild.build\n"
        f"    rebuild.build = lambda *a: open({str(latch)!r}).read() or build(*a)\n"
        "    return rebuild.copy_directory(*arguments)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(rebuild, "copy_directory", __import__("held_backup").copy)
    backup = threading.Thread(target=store.backup, args=[tmp_path / "copy"])
    backup.start()
    with open(latch, "w"):
        store.entries.put("late", 2)
        internals.resize_map(store, 2**30)
        if (child := os.fork()) == 0:
            os._exit(0)
        os.waitpid(child, 0)
        stats = store.stats()
        assert (stats.readers, stats.reader_lag) == (1, 1)
        assert not (tmp_path / "copy").exists()
    backup.join()
    assert store.stats().readers == 0
    assert open_store(tmp_path / "copy").entries.list() == ["early"]


def test_a_store_in_memory_is_written_to_meanwhile(open_store, directory, monkeypatch):
    store = open_store(":memory:")
    store.entries.put("early", 1)

    real_build = rebuild.build

    def build(*arguments):
        writer = threading.Thread(target=store.entries.put, args=["late", 2], daemon=True)
        writer.start()
        writer.join(30)
        assert not writer.is_alive()
        return real_build(*arguments)

    monkeypatch.setattr(rebuild, "build", build)
    store.backup(directory)
    assert open_store(directory).entries.list() == ["early"]


def test_an_empty_directory_will_do(open_store, tmp_path):
    store = open_store(":memory:")
    store.entries.put("id", message(1))
    store.backup(tmp_path)
    assert os.listdir(tmp_path) == ["data.mdb"]


def test_the_root_of_a_new_filesystem_counts_as_empty(open_store, tmp_path):
    (tmp_path / "lost+found").mkdir()
    open_store(":memory:").backup(tmp_path)
    assert sorted(os.listdir(tmp_path)) == ["data.mdb", "lost+found"]


@pytest.mark.parametrize("name", ["file", "."])
def test_nothing_is_overwritten(open_store, tmp_path, name):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(lmstore.AlreadyExistsError, match="not an empty directory"):
        open_store(":memory:").backup(tmp_path / name)
    assert damage.files_of(tmp_path) == {"file": b"mine"}


_URL = "postgresql://me:hunter2@host/db"
_MISTYPED_URLS = [Path(_URL), "host=db password=hunter2"]


@pytest.mark.parametrize("destination", ["", ":memory:", None, _URL, *_MISTYPED_URLS])
def test_the_destination_must_be_a_directory(open_store, destination, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(lmstore.InvalidArgumentError, match="destination must") as refusal:
        open_store(":memory:").backup(destination)
    assert "hunter2" not in str(refusal.value)
    assert os.listdir() == []


@pytest.mark.parametrize("location", _MISTYPED_URLS)
def test_no_call_quotes_the_password_of_a_mistyped_url(location, directory):
    for call in lmstore.verify, lmstore.compact, lambda source: lmstore.salvage(source, directory):
        with pytest.raises(lmstore.LMStoreError) as refusal:
            call(location)
        assert "hunter2" not in str(refusal.value)


@pytest.mark.damages_store
def test_damage_is_named_and_leaves_no_half_backup(store, tmp_path):
    store.entries.put("hurt", message(1))
    damage.flip_row(store, Table.ENTRIES, b"\0hurt")
    with pytest.raises(lmstore.CorruptError) as refusal:
        store.backup(tmp_path / "backups" / "monday")
    assert refusal.value.id == "hurt"
    assert os.listdir(tmp_path / "backups") == []


def test_a_missing_interpreter_is_named(open_store, directory, tmp_path, monkeypatch):
    store = open_store(directory)
    monkeypatch.setattr(sys, "executable", str(Path(tmp_path, "no-python")))
    with pytest.raises(lmstore.EngineError, match=r"cannot start .*no-python"):
        store.backup(tmp_path / "copy")


def test_the_destination_cannot_be_in_the_store(open_store, directory):
    with pytest.raises(lmstore.InvalidArgumentError, match="outside the source"):
        open_store(directory).backup(directory / "backups" / "monday")
    assert sorted(os.listdir(directory)) == ["data.mdb", "lock.mdb"]


def test_a_read_that_is_run_again_leaves_nothing_of_the_first(open_store, directory, monkeypatch):
    store = open_store(":memory:")
    store.entries.put("deleted meanwhile", 1)
    read_long = internals.engine(store).read_long

    def read_twice(reading):
        read_long(reading)
        store.entries.delete("deleted meanwhile")
        return read_long(reading)

    with monkeypatch.context() as patch:
        patch.setattr(internals.engine(store), "read_long", read_twice)
        store.backup(directory)
    assert open_store(directory).entries.list() == []


def test_the_child_imports_nothing_from_a_new_working_directory(
    open_store, directory, tmp_path, monkeypatch
):
    """At a prompt, in a notebook or under `-c`, `sys.path` starts with the working directory."""
    store = open_store(directory)
    store.entries.put("id", 1)
    (workspace := tmp_path / "workspace").mkdir()
    for module in ["lmstore", "lmdb", "dataclasses"]:
        (workspace / f"{module}.py").write_text("raise SystemExit('a file of the workspace ran')")

    with monkeypatch.context() as patch:
        patch.setattr(sys, "path", ["", *sys.path])
        patch.chdir(workspace)
        store.backup("copy")
    assert open_store(workspace / "copy").entries.list() == ["id"]

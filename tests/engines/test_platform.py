"""What differs by platform. Wine and qemu run these tests too."""

import contextlib
import errno
import os
import random
import re
import shutil
import subprocess
import sys
from types import SimpleNamespace

import lmdb
import pytest

import lmstore
from lmstore.engines.lmdb import failures, journal, lockfile
from lmstore.util import platform
from tests.support.processes import PROJECT_ROOT, python_process, run_python

MIB = 2**20
HOLD_OPEN = """
    import sys, lmstore
    store = lmstore.open(sys.argv[1])
    print("open", flush=True)
    sys.stdin.readline()
"""


def test_an_unbuilt_checkout_says_what_to_do(tmp_path):
    built = shutil.ignore_patterns("*.so", "*.pyd", "__pycache__")
    shutil.copytree(PROJECT_ROOT / "lmstore", tmp_path / "lmstore", ignore=built)
    # -S keeps an editable install from supplying the extensions.
    command = [sys.executable, "-S", "-c", "import lmstore"]
    done = subprocess.run(command, cwd=tmp_path, input="", capture_output=True, text=True)

    message = done.stderr.splitlines()[-1]
    assert message.startswith(f"ModuleNotFoundError: lmstore was imported from {tmp_path}")
    assert "not built" in message and "pip install -e ." in message


def test_only_the_platform_module_flushes_or_locks_files():
    calls = re.compile(r"os\.f(data)?sync|fcntl\.")
    modules = (PROJECT_ROOT / "lmstore").rglob("*.py")
    assert [it.name for it in modules if calls.search(it.read_text("utf-8"))] == ["platform.py"]


def test_all_who_race_to_create_a_store_open_the_same_one(tmp_path):
    program = """
        import sys, lmstore
        while path := sys.stdin.readline().strip():
            with lmstore.open(path) as store:
                store.entries.put(sys.argv[1], 1)
            print("stored", flush=True)
    """
    with contextlib.ExitStack() as stack:
        racers = [stack.enter_context(python_process(program, name)) for name in "abc"]
        for path in (tmp_path / str(number) for number in range(5)):
            for racer in racers:
                print(path, file=racer.stdin, flush=True)
            assert [racer.stdout.readline() for racer in racers] == ["stored\n"] * 3
            with lmstore.open(path) as store:
                assert [store.entries.load(name) for name in "abc"] == [1] * 3
            assert sorted(os.listdir(path)) == ["data.mdb", "lock.mdb"]


def test_processes_with_maps_of_different_sizes_share_a_file_of_modest_length(
    open_store, directory
):
    store = open_store(directory)
    assert store.stats().file_bytes <= MIB
    program = """
        import random, sys, lmstore
        with lmstore.open(sys.argv[1]) as store:
            store.entries.put("large", random.Random(1).randbytes(5 * 2**20))
        with lmstore.open(sys.argv[1], max_size=9 * 2**20) as store:
            store.entries.put("small", 1)
    """
    run_python(program, directory)

    assert store.entries.load("large") == random.Random(1).randbytes(5 * MIB)
    assert store.entries.load("small") == 1
    assert 5 * MIB < store.stats().file_bytes < 12 * MIB


def test_compaction_shortens_the_file_and_on_windows_must_be_alone(directory):
    with lmstore.open(directory) as store:
        store.entries.put("kept", 1)
        store.entries.put("deleted", random.Random(1).randbytes(2 * MIB))
        store.entries.delete("deleted")
    if not platform.CAN_REPLACE_OPEN_FILES:
        with lmstore.open(directory), pytest.raises(lmstore.ConflictError, match="close it"):
            lmstore.compact(directory)

    report = lmstore.compact(directory)

    assert report.bytes_after == (directory / "data.mdb").stat().st_size < MIB // 2
    with lmstore.open(directory) as store:
        assert store.entries.load("kept") == 1


def test_a_user_of_the_store_is_seen_until_it_is_killed(directory):
    lock_file = str(directory / "lock.mdb")
    with python_process(HOLD_OPEN, directory) as user:
        assert user.stdout.readline() == "open\n"
        with open(lock_file, "rb") as file:
            assert lockfile.is_in_use(lock_file) and not platform.has_exited(user.pid)
            assert not platform.is_reader_dead(file.fileno(), user.pid)
    with open(lock_file, "rb") as file:
        assert not lockfile.is_in_use(lock_file) and platform.has_exited(user.pid)
        assert platform.is_reader_dead(file.fileno(), user.pid)


def test_a_path_lock_keeps_others_out_until_its_holder_is_killed(tmp_path):
    program = """
        import sys
        from lmstore.util.platform import path_lock
        with path_lock(sys.argv[1]):
            print("held", flush=True)
            sys.stdin.readline()
    """
    with python_process(program, tmp_path) as holder:
        assert holder.stdout.readline() == "held\n"
        with pytest.raises(BlockingIOError), platform.path_lock(str(tmp_path), may_wait=False):
            pass
    with platform.path_lock(str(tmp_path), may_wait=False):
        pass


@pytest.mark.parametrize(
    ("code", "kind", "cause"),
    [
        (112, lmstore.StoreFullError, "is full"),
        (1295, lmstore.StoreFullError, "quota"),
        (19, lmstore.ReadOnlyError, "read-only"),
        (8, lmstore.EngineError, "too little memory"),
        (5, lmstore.EngineError, "Permission denied"),
    ],
)
def test_win32_codes_are_not_read_as_errno(monkeypatch, code, kind, cause):
    monkeypatch.setattr(platform, "IS_WINDOWS", True)
    error = lmdb.Error("mdb_txn_commit")
    error.code = code

    translated = failures.translate(error, "store")

    assert type(translated) is kind and cause in str(translated)


@pytest.mark.parametrize("code", [None, errno.ENOTSUP, errno.EIO])
def test_macos_falls_back_to_fsync_only_where_a_full_flush_is_unsupported(monkeypatch, code):
    calls = []

    def fcntl(descriptor, command):
        calls.append(command)
        if code:
            raise OSError(code, "refused")

    monkeypatch.setattr(platform, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(platform, "fcntl", SimpleNamespace(fcntl=fcntl, F_FULLFSYNC="full"), False)
    monkeypatch.setattr(os, "fsync", lambda descriptor: calls.append("fsync"))

    with pytest.raises(OSError) if code == errno.EIO else contextlib.nullcontext():
        platform.flush_file(0, is_data_only=True)
    assert calls == ["full", "fsync"][: 1 + (code == errno.ENOTSUP)]


@pytest.mark.skipif(not platform.HAS_JOURNAL, reason="no journal can be made here")
def test_where_there_is_no_journal_a_store_with_one_is_refused_and_can_be_salvaged(
    directory, tmp_path, monkeypatch
):
    with lmstore.open(directory) as store:
        for number in range(8):
            store.entries.put("id", number)
        shutil.copytree(directory, copy := tmp_path / "copy")
    monkeypatch.setattr(journal, "HAS_JOURNAL", False)

    with pytest.raises(lmstore.EngineError, match=r"has a journal.*salvage"):
        lmstore.open(copy)
    assert not lmstore.salvage(copy, tmp_path / "salvaged").lost
    with lmstore.open(tmp_path / "salvaged") as store:
        assert store.entries.load("id") == 7

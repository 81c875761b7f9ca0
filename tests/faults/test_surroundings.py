"""Read-only files, PID namespaces, other programs and other versions of LMDB."""

import os
import shutil
import subprocess

import lmdb
import pytest

import lmstore
from tests.faults.rig.children import in_child, run_unshared
from tests.support.processes import run_python

_THROUGH_A_READ_ONLY_MOUNT = """
    import subprocess, sys, lmstore
    from tests.faults.rig.checks import error_of
    subprocess.run(["mount", "--bind", "-o", "ro", sys.argv[1], sys.argv[1]], check=True)
"""


@pytest.mark.parametrize("has_lock_file", [True, False])
def test_a_store_on_a_read_only_filesystem_can_be_read(open_store, directory, has_lock_file):
    with open_store(directory) as store:
        store.checkpoints.put("run", ["hello"])
    if not has_lock_file:
        (directory / "lock.mdb").unlink()
    program = """
    with lmstore.open(sys.argv[1], readonly=True) as store:
        assert store.checkpoints.get("run").messages == ["hello"]
        assert store.stats().counts.checkpoints == 1
        assert store.verify().ok
    with lmstore.open(sys.argv[1], create=False) as store:
        assert type(error_of(store.entries.put, "id", 1)) is lmstore.ReadOnlyError
    assert type(error_of(lmstore.open, f"{sys.argv[1]}/new")) is lmstore.ReadOnlyError
    print(repr(error_of(lmstore.open, sys.argv[1])))
    """
    printed = run_unshared(["-rm"], _THROUGH_A_READ_ONLY_MOUNT + program, directory)

    assert printed.startswith("ReadOnlyError")
    assert "readonly=True" in printed


def test_a_read_only_mount_of_a_store_in_use_is_refused(open_store, directory):
    open_store(directory)
    program = """
    print(error_of(lambda: lmstore.open(sys.argv[1], readonly=True)))
    """
    printed = run_unshared(["-rm"], _THROUGH_A_READ_ONLY_MOUNT + program, directory)

    assert "needs write access to lock.mdb" in printed


def test_two_processes_with_one_id_are_told_about_pid_namespaces(directory):
    program = """
        import subprocess, sys, lmstore
        store = lmstore.open(sys.argv[1])
        second = "import sys, lmstore; lmstore.open(sys.argv[1])"
        command = ["unshare", "-pf", sys.executable, "-c", second, sys.argv[1]]
        print(subprocess.run(command, capture_output=True, text=True).stderr.splitlines()[-1])
        store.entries.put("id", 1)
    """
    printed = run_unshared(["-rpf"], program, directory)

    assert "EngineError" in printed
    assert "one PID namespace" in printed


def test_another_pid_namespace_is_refused_until_the_store_is_closed(directory):
    program = """
        import sys, lmstore
        try:
            lmstore.open(sys.argv[1], readonly=True).close()
        except lmstore.EngineError as error:
            print(error)
    """
    with lmstore.open(directory):
        lmstore.compact(directory)  # This replaces the lock file, and the claim must outlast it.
        assert "shareProcessNamespace" in run_unshared(["-rpf"], program, directory)
    assert run_unshared(["-rpf"], program, directory) == ""


def test_a_program_that_the_process_runs_inherits_none_of_the_stores_files(open_store, directory):
    open_store(directory).entries.put("id", 1)
    listing = subprocess.check_output(["ls", "-l", "/proc/self/fd"], close_fds=False, text=True)

    assert "/proc/" in listing
    assert directory.name not in listing


def test_closing_gives_back_every_descriptor(directory):
    def leaked():
        before = os.listdir("/proc/self/fd")
        for _ in range(3):
            with lmstore.open(directory) as store, lmstore.open(directory):
                store.entries.append(1)
        return set(os.listdir("/proc/self/fd")) - set(before)

    assert in_child(leaked) == set()


def test_stores_that_are_never_closed_do_not_use_up_descriptors(directory):
    def leaked():
        lmstore.open(directory)
        before = os.listdir("/proc/self/fd")
        for _ in range(3):
            lmstore.open(directory).entries.append(1)
        return set(os.listdir("/proc/self/fd")) - set(before)

    assert in_child(leaked) == set()


def test_a_child_does_not_take_a_replaced_data_file_for_its_store(open_store, directory, tmp_path):
    open_store(tmp_path / "other").close()
    store = lmstore.open(directory)
    shutil.move(tmp_path / "other" / "data.mdb", directory / "data.mdb")

    def write():
        with pytest.raises(lmstore.EngineError, match="replaced"):
            store.entries.put("id", 1)

    with store:
        in_child(write)


def test_the_environment_cannot_choose_the_other_lmdb_format(open_store, directory, monkeypatch):
    monkeypatch.setenv("LMDB_DEFAULT_LIB_VERSION", "1")
    run_python("import sys, lmstore; lmstore.open(sys.argv[1]).entries.put('id', 1)", directory)

    assert open_store(directory).entries.load("id") == 1


def test_a_file_of_the_other_lmdb_format_is_refused(directory):
    lmdb.open(str(directory), lib_version=1).close()

    with pytest.raises(lmstore.IncompatibleFormatError):
        lmstore.open(directory)

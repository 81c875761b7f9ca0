"""Views of a store's directory from outside the package."""

import contextlib
from pathlib import Path

import lmdb

from tests.support.processes import python_process

_HOLD_WRITE_LOCK = """
import select, sys, lmdb
transaction = lmdb.open(sys.argv[1]).begin(write=True)
print("held", flush=True)
asked_to_release = select.select([sys.stdin], [], [], 20)[0]
transaction.abort()
sys.exit(0 if asked_to_release else 1)
"""


def disk_bytes(directory):
    return sum(path.stat().st_size for path in Path(directory).rglob("*") if path.is_file())


def commit_count(directory):
    """Return how many transactions were committed. This process must not have the store open."""
    with lmdb.open(str(directory), readonly=True, lock=False) as environment:
        return environment.info()["last_txnid"]


@contextlib.contextmanager
def write_lock_held(directory):
    """Keep another process in mid-commit. It gives up in the end, so a test fails, not hangs."""
    with python_process(_HOLD_WRITE_LOCK, directory) as holder:
        assert holder.stdout.readline() == "held\n"
        try:
            yield
        finally:
            holder.stdin.close()
        assert holder.wait() == 0, "the block waited for the write lock"

"""Views of a store's directory from outside the package."""

import contextlib
from pathlib import Path

import lmdb
import msgpack

import lmstore
from lmstore.engines.lmdb.header import checked_extent
from lmstore.engines.lmdb.pages import reader
from lmstore.engines.lmdb.pages.layout import PageFile
from lmstore.util.platform import MAP_SETS_FILE_LENGTH
from tests.golden.reader.records import frame
from tests.support.processes import python_process

_FORMAT = b"lmstore:format"
_HOLD_WRITE_LOCK = """
import os, sys, threading, lmdb
size = os.path.getsize(os.path.join(sys.argv[1], "data.mdb"))  # On Windows, a map cannot shrink it.
transaction = lmdb.open(sys.argv[1], map_size=size).begin(write=True)
if os.path.exists(journal := os.path.join(sys.argv[1], "journal")):
    import fcntl
    fcntl.flock(os.open(journal, os.O_RDONLY), fcntl.LOCK_EX)
print("held", flush=True)
(asking := threading.Thread(target=os.read, args=(0, 1))).start()
asking.join(20)
gave_up = asking.is_alive()
transaction.abort()
os._exit(gave_up)
"""


def file_bytes(path):
    """On Windows a data file is as long as its map, so count only up to its last page."""
    if MAP_SETS_FILE_LENGTH and path.name == "data.mdb":
        return checked_extent(str(path))
    return path.stat().st_size


def disk_bytes(directory):
    return sum(file_bytes(path) for path in Path(directory).rglob("*") if path.is_file())


@contextlib.contextmanager
def open_pages(path):
    """Read a store without LMDB and without pinning a commit, so nobody may be writing to it."""
    with open(Path(path, "data.mdb"), "rb", buffering=0) as file:
        yield reader.PageReader(reader.copy_journal(path), PageFile(file), path)


def format_version(directory):
    """The store must be closed in this process."""
    with lmdb.open(str(directory), readonly=True, lock=False) as environment:
        return msgpack.unpackb(environment.begin().get(_FORMAT)[1:-4])["version"]


def make_format_1(directory):
    """Make an empty store as the first release did."""
    lmstore.open(directory).close()
    record = frame(_FORMAT, msgpack.packb({"version": 1, "features": []}))
    with lmdb.open(str(directory)) as environment, environment.begin(write=True) as transaction:
        transaction.put(_FORMAT, record)
        transaction.delete(b"lmstore:epoch")


def commit_count(directory):
    """Return how many transactions were committed. The store must be closed everywhere."""
    with lmdb.open(str(directory), readonly=True, lock=False) as environment:
        return int.from_bytes(environment.begin().get(b"lmstore:epoch")[1:9], "big")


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

"""Creates a store's directory, and tells a store from any other directory."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import lmdb

from lmstore.engines.base import TABLES
from lmstore.engines.encryption import Key, new_cipher, rekeyed_error
from lmstore.engines.format import ENCRYPTED_FORMAT_RECORD, FORMAT_KEY, FORMAT_RECORD, check_format
from lmstore.engines.lmdb.rows import COUNTER_KEY, EPOCH_KEY, FIRST_EPOCH, counter_record
from lmstore.errors import (
    CorruptError,
    EngineError,
    IncompatibleFormatError,
    NotFoundError,
    WrongKeyError,
)
from lmstore.util.platform import copy_access, flush_file, path_lock, sync_directory

DATA_FILE, LOCK_FILE, JOURNAL_FILE = "data.mdb", "lock.mdb", "journal"
KEY_FILE = "wrapped.key"  # Not in the data file, where a free page could keep an earlier key.
_DRAFT_FILE = ".new"
DRAFT_PREFIX = ".lmstore-draft-"  # A directory in which one process builds a store.
NEXT_LOCK_PREFIX = ".lock-for-"

# py-lmdb bundles LMDB 0.9 and 1.0, which cannot read each other's files, so the version is fixed.
LMDB_OPTIONS: dict[str, Any] = {"lib_version": 0, "max_dbs": 32, "mode": 0o600, "max_spare_txns": 0}


def check_lmdb_build() -> None:
    """Refuse a py-lmdb without LMDB 0.9, such as one built against a system's LMDB 1.0."""
    try:
        lmdb.version(lib_version=LMDB_OPTIONS["lib_version"])
    except (lmdb.Error, TypeError):  # TypeError: a py-lmdb too old to have the parameter.
        raise EngineError(
            f"a store on disk needs py-lmdb 3 or later with its LMDB 0.9 engine, and this is "
            f"py-lmdb {lmdb.__version__} with LMDB {'.'.join(map(str, lmdb.version()))}: run "
            '`pip install --force-reinstall --no-cache-dir "lmdb>=3"` with LMDB_FORCE_SYSTEM unset'
        ) from None


def make_directory(path: str) -> None:
    """Create a directory and its parents, owner-only, and flush them to survive a power cut."""
    if not os.path.isdir(path):
        parent = os.path.dirname(os.path.abspath(path))
        make_directory(parent)
        os.makedirs(path, 0o700, exist_ok=True)
        sync_directory(parent)


def is_empty_directory(path: str) -> bool:
    """Drafts do not count, and neither does the `lost+found` at the root of a filesystem."""
    return os.path.isdir(path) and all(
        name.startswith(DRAFT_PREFIX) or name == "lost+found" for name in os.listdir(path)
    )


def read_wrapped_key(path: str) -> bytes | None:
    try:
        with open(os.path.join(path, KEY_FILE), "rb") as file:
            return file.read()
    except FileNotFoundError:
        return None


def replace_file(name: str, content: bytes, like: str | None = None) -> None:
    """Write a file atomically and durably, owner-only or with the owner and the mode of `like`."""
    with open(name + _DRAFT_FILE, "wb", opener=owner_only) as file:
        if like:
            copy_access(like, file.fileno())
        file.write(content)
        file.flush()
        flush_file(file.fileno())
    os.replace(name + _DRAFT_FILE, name)
    sync_directory(os.path.dirname(name))


def replace_wrapped_key(path: str, old: bytes, new: bytes) -> None:
    with path_lock(key_file := os.path.join(path, KEY_FILE)):
        if read_wrapped_key(path) != old:
            raise rekeyed_error(path)
        replace_file(key_file, new, like=key_file)


def owner_only(name: str, flags: int) -> int:
    return os.open(name, flags, 0o600)


def _write_empty_store(draft: str, key: Key) -> None:
    key_file = os.path.join(os.path.dirname(draft), KEY_FILE)
    if cipher := new_cipher(key):
        replace_file(key_file, cipher.wrap())
    else:
        with suppress(FileNotFoundError):  # A process may have been killed while making a store.
            os.unlink(key_file)
    os.truncate(draft, 0)
    with lmdb.open(draft, subdir=False, lock=False, map_size=2**20, **LMDB_OPTIONS) as env:
        txn = env.begin(write=True)
        for table in TABLES:
            env.open_db(table.encode(), txn)
        txn.put(FORMAT_KEY, ENCRYPTED_FORMAT_RECORD if cipher else FORMAT_RECORD)
        txn.put(COUNTER_KEY, counter_record(0))
        txn.put(EPOCH_KEY, FIRST_EPOCH)
        txn.commit()


def _create(path: str, key: Key) -> None:
    """Build the data file aside and rename it, so that a data file is never half made."""
    make_directory(path)
    data_file, draft = os.path.join(path, DATA_FILE), os.path.join(path, _DRAFT_FILE)
    with path_lock(draft, create=lambda: open(draft, "ab", opener=owner_only).close()):
        if os.path.exists(data_file):  # Another process was first.
            with suppress(FileNotFoundError):
                os.unlink(draft)
        else:
            _write_empty_store(draft, key)
            os.rename(draft, data_file)
            sync_directory(path)


def _check_no_store_was_here(path: str) -> None:
    """A new store would replace the journal or the key that a moved data file still needs.

    A key with no lock file beside it is left by a kill while a store was being made.
    """
    journal, key, lock, data = (  # The data file is last, since another process may be making it.
        os.path.exists(os.path.join(path, name))
        for name in (JOURNAL_FILE, KEY_FILE, LOCK_FILE, DATA_FILE)
    )
    if (journal or (key and lock)) and not data:
        raise CorruptError(
            f"{path!r} has a store's {KEY_FILE if key else JOURNAL_FILE}, but not its {DATA_FILE}: "
            "put that back, or move the whole directory away to start a new store"
        )


def check_is_lmstore(env: Any, path: str) -> None:
    with env.begin() as txn:
        record = txn.get(FORMAT_KEY)
    del txn  # Otherwise a traceback would keep the reader slot.
    check_format(record, path)
    check_key_file(record, path)


def check_key_file(format_record: bytes | None, path: str) -> None:
    is_encrypted = format_record == ENCRYPTED_FORMAT_RECORD
    if is_encrypted != os.path.exists(os.path.join(path, KEY_FILE)):
        fault = "is encrypted, and lacks" if is_encrypted else "is not encrypted, and yet has"
        raise WrongKeyError(f"{path!r} {fault} the file {KEY_FILE!r}")


def identify(path: str) -> tuple[int, int, int]:
    """Return the identity of a directory, unique while it is held open, and of its data file."""
    status = os.stat(path)
    return status.st_dev, status.st_ino, os.stat(os.path.join(path, DATA_FILE)).st_ino


@contextmanager
def swap_lock(path: str, *, is_exclusive: bool = False) -> Iterator[None]:
    """Hold it to open LMDB, so that the data file and the lock file are a pair. See swap.py."""
    with path_lock(os.path.join(path, DATA_FILE), is_shared=not is_exclusive):
        finish_swap(path)
        yield


def next_lock_file(path: str, data_file: str) -> str:
    """Return the name under which a new data file's lock file waits for the swap."""
    return os.path.join(path, f"{NEXT_LOCK_PREFIX}{os.stat(data_file).st_ino}")


def finish_swap(path: str) -> None:
    """If the data file has just been replaced, make that durable and replace the lock file too."""
    if os.path.exists(waiting := next_lock_file(path, os.path.join(path, DATA_FILE))):
        sync_directory(path)
        with suppress(FileNotFoundError):  # Another process was first.
            os.replace(waiting, os.path.join(path, LOCK_FILE))


def prepare(path: str, *, create: bool, key: Key) -> None:
    """Make sure that `path` has a data file."""
    data_file = os.path.join(path, DATA_FILE)
    if not os.path.exists(data_file):
        if os.path.lexists(path) and not os.path.isdir(path):
            raise IncompatibleFormatError(
                f"{path!r} is a file, and a store is a directory: name a new one, and if the file "
                "is another store's database, `lmstore import` it"
            )
        if not create:
            raise NotFoundError(f"there is no store at {path!r}")
        _check_no_store_was_here(path)
        _create(path, key)
    if not os.path.getsize(data_file):  # LMDB would take it for a new database.
        raise CorruptError(f"{data_file!r} is empty")

"""The LMDB engine: opening, upgrading and closing a directory. Its transactions are inherited."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import lmdb

from lmstore.engines.base import local_now
from lmstore.engines.encryption import Key, unlock
from lmstore.engines.format import FORMAT_KEY, FORMAT_RECORD, FORMAT_VERSION
from lmstore.engines.lmdb.directory import (
    check_lmdb_build,
    make_directory,
    read_wrapped_key,
    replace_wrapped_key,
)
from lmstore.engines.lmdb.directory_lock import DirectoryLock, in_use_error
from lmstore.engines.lmdb.environment import registry
from lmstore.engines.lmdb.failures import translate
from lmstore.engines.lmdb.journal import no_epoch
from lmstore.engines.lmdb.mounts import warn_if_on_network
from lmstore.engines.lmdb.rows import EPOCH_KEY, FIRST_EPOCH
from lmstore.engines.lmdb.transactions import LmdbTransactions, do_nothing
from lmstore.errors import LMStoreError, StoreFullError
from lmstore.util.log import logger

if TYPE_CHECKING:
    from lmstore.engines.feed import ChangeFeed
    from lmstore.engines.usage import Usage


class LmdbEngine(LmdbTransactions):
    now = staticmethod(local_now)
    is_remote = False

    def __init__(
        self, path: str, *, create: bool, max_size: int | None, will_write: bool, key: Key
    ) -> None:
        check_lmdb_build()
        super().__init__(os.path.realpath(path), max_size)
        self._directory_lock: DirectoryLock | None = None
        try:
            if create and not os.path.lexists(self.directory):
                make_directory(self.directory)
            if os.path.isdir(self.directory):
                # Lock before looking for a store, since a restore may be about to put one here.
                self._directory_lock = DirectoryLock(self.directory)
            registry.prepare(self.directory, create=create, key=key)
            self.cipher = unlock(read_wrapped_key(self.directory), key, self.directory)
            if not self._is_draft:
                warn_if_on_network(self.directory)  # A backup may be written to any filesystem.
            self._environment = registry.acquire(self.directory, self)
            self._unlock_directory()  # The environment holds its own lock by now.
            self._journal = self._environment.connection.journal
            self.format_version = self._read_format_version()  # The first read connects.
            if create:
                self._check_files_are_writable()
            if will_write and not self._environment.connection.is_readonly:
                self._environment.has_had_writer = True
                if self.format_version < FORMAT_VERSION:
                    with suppress(StoreFullError):  # The store works as it is, and can be pruned.
                        self._upgrade_if_alone()
        except BaseException as error:
            self._release()
            if isinstance(error, lmdb.Error | OSError):
                raise translate(error, self.directory) from None
            raise

    @property
    def journaling(self) -> LmdbEngine | None:
        return self if self.format_version > 1 else None

    def _read_format_version(self) -> int:
        return self.read(lambda _: self._journal.epoch.format_version)

    def replace_wrapped_key(self, old: bytes, new: bytes) -> None:
        replace_wrapped_key(self.directory, old, new)

    def upgrade(self) -> None:
        if self.format_version < FORMAT_VERSION:
            self._check_files_are_writable()
            self._upgrade_if_alone()
        if self.format_version < FORMAT_VERSION:
            raise in_use_error(self.directory)

    def _upgrade_if_alone(self) -> None:
        def set_format(rows: Any) -> None:
            if rows.get_own(EPOCH_KEY) is None:
                rows.txn.put(FORMAT_KEY, FORMAT_RECORD)
                rows.txn.put(EPOCH_KEY, FIRST_EPOCH)
                rows.has_changes = True

        def commit_format() -> None:
            self._write_to_lmdb(set_format, ())
            self._journal.epoch = no_epoch()  # So that the next read finds the new format.

        registry.if_alone(self, self._environment, commit_format)
        self.format_version = self._read_format_version()

    def swap_in_copy(self, draft: str) -> None:
        """Replace the data file with a copy of its rows, which is made in the directory `draft`."""
        from lmstore.engines.lmdb.swap import swap_in_copy

        try:
            swap_in_copy(
                self._environment,
                draft,
                lambda: self._write_to_lmdb(do_nothing, ()),
                lambda writing: self._write_to_lmdb(writing, (), keeps_journal=False),
            )
        except lmdb.Error as error:
            raise translate(error, self.directory) from None

    def open_feed(self, wake: Callable[[], None]) -> ChangeFeed:
        from lmstore.engines.lmdb.feed import DirectoryFeed

        return DirectoryFeed(self.directory, self.read)

    def usage(self) -> Usage:
        from lmstore.engines.lmdb.usage import measure

        self._clear_stale_readers()
        return self.read(lambda rows: measure(self._environment.connection.lmdb, rows))

    def close(self) -> None:
        """The last to close a store applies its journal, and gives the file's space back."""

        def remove_journal() -> None:
            # In two commits, so that the rows do not depend on one of LMDB's two meta pages alone.
            self._write_to_lmdb(do_nothing, ())
            self._write_to_lmdb(do_nothing, (), keeps_journal=False)
            self._journal.delete()

        try:
            if self._environment.has_had_writer and self._journal.exists():
                registry.if_alone(self, self._environment, remove_journal)
        except (LMStoreError, OSError) as error:
            logger().warning("the journal of %r is left in place: %s", self.directory, error)
        finally:
            self._release()

    def _release(self) -> None:
        registry.release(self)
        self._unlock_directory()

    def _unlock_directory(self) -> None:
        if self._directory_lock:
            self._directory_lock.release()

"""Transactions on a directory, replayed whenever the map has to be adjusted first."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

import lmdb

from lmstore.engines.base import Intent, RowReader, RowWriter, local_now
from lmstore.engines.disk.environment import INITIAL_MAP_SIZE, registry
from lmstore.engines.disk.failures import translate
from lmstore.engines.disk.rows import DiskRows
from lmstore.errors import StoreFullError

T = TypeVar("T")

_READER_SLOT_PATIENCE = 30.0


class DiskEngine:
    is_persistent = True
    now = staticmethod(local_now)

    def __init__(self, path: str, *, create: bool, max_size: int | None) -> None:
        self._path = os.path.realpath(path)
        self._max_size = max_size
        try:
            self._environment = registry.acquire(self._path, create=create)
        except (lmdb.Error, OSError) as error:
            raise self._failure(error) from None

    def _failure(self, error: Exception) -> Exception:
        return translate(error, self._path)

    def read(self, reading: Callable[[RowReader], T]) -> T:
        environment = self._environment
        waited = 0.0
        try:
            while True:
                try:
                    with environment.gate.passes.lock:
                        if environment.lmdb is not None:
                            rows = DiskRows(environment.lmdb.begin(), environment.databases)
                            try:
                                return reading(rows)
                            finally:
                                # The slot is freed with the object, which a traceback would keep.
                                rows.txn.abort()
                                rows.txn = None
                    environment.ensure_open()
                except lmdb.MapResizedError:
                    environment.resize(None)
                except lmdb.ReadersFullError:
                    if waited > _READER_SLOT_PATIENCE:
                        raise
                    with environment.gate.passes.lock:
                        environment.lmdb.reader_check()
                    time.sleep(0.005)
                    waited += 0.005
        except lmdb.Error as error:
            raise self._failure(error) from None

    def write(self, writing: Callable[[RowWriter], T], intents: Sequence[Intent]) -> T:
        environment = self._environment
        try:
            with environment.write_lock:
                while True:
                    try:
                        if self._max_size and environment.map_size != self._max_size:
                            environment.ensure_open()
                            environment.resize(self._max_size)
                        with environment.gate.passes.lock:
                            if environment.lmdb is not None:
                                return self._transact(writing, intents)
                        environment.ensure_open()
                    except lmdb.MapResizedError:
                        environment.resize(None)
                    except lmdb.MapFullError:
                        if self._max_size:
                            raise self._at_max_size() from None
                        environment.resize(max(2 * environment.map_size, INITIAL_MAP_SIZE))
        except lmdb.Error as error:
            raise self._failure(error) from None

    def _transact(self, writing: Callable[[RowWriter], T], intents: Sequence[Intent]) -> T:
        environment = self._environment
        rows = DiskRows(environment.lmdb.begin(write=True), environment.databases)
        try:
            result = writing(rows)
            if self._max_size and not all(intent.is_delete for intent in intents):
                self._keep_room_for_deletes(rows, self._max_size)
            rows.commit()
            return result
        finally:
            rows.txn.abort()
            rows.txn = None

    def _keep_room_for_deletes(self, rows: DiskRows, max_size: int) -> None:
        """A delete copies the pages that it changes, so it needs room too."""
        in_use = 0
        for database in rows.databases.values():
            stat = rows.txn.stat(database)
            pages = stat["branch_pages"] + stat["leaf_pages"] + stat["overflow_pages"]
            in_use += pages * stat["psize"]
        if in_use > max_size - max_size // 4:
            raise self._at_max_size()

    def _at_max_size(self) -> StoreFullError:
        return StoreFullError(f"{self._path!r} has reached max_size={self._max_size}")

    def close(self) -> None:
        registry.release(self._environment)

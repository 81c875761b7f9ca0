"""A `RowReader` over a data file's pages, which skips those that are lost."""

from __future__ import annotations

import os
import time
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from operator import itemgetter
from typing import Any

from lmstore.codec.framing import Row, unframe
from lmstore.engines.base import RowReader
from lmstore.engines.format import FORMAT_KEY, check_format
from lmstore.engines.lmdb.directory import JOURNAL_FILE, check_key_file
from lmstore.engines.lmdb.journal import BROKEN, check_size, damage_in, read_epoch
from lmstore.engines.lmdb.overlay import OverlayReader
from lmstore.engines.lmdb.pages.layout import PageFile
from lmstore.engines.lmdb.pages.survey import JOURNAL, MAIN, Damage, Survey
from lmstore.engines.lmdb.rows import COUNTER_KEY, EPOCH_KEY
from lmstore.errors import CorruptError
from lmstore.util.platform import lock_file

_CACHED_PAGES = 512
_LOCK_SECONDS = 2


def copy_journal(path: str) -> bytes | None:
    """Call this before the data file's headers are read: a later commit has all of the copy.

    It keeps writers out meanwhile, since a record that is half copied would look like damage.
    """
    with suppress(FileNotFoundError), open(os.path.join(path, JOURNAL_FILE), "rb") as file:
        # A writer that holds the lock for so long is suspended, and changes nothing either.
        deadline = time.monotonic() + _LOCK_SECONDS
        while time.monotonic() < deadline:
            with suppress(BlockingIOError):
                lock_file(file.fileno(), is_shared=True, may_wait=False)
                break
            time.sleep(0)
        return file.read()
    return None


class PageReader:
    """Valid while no later commit reuses its pages: see `snapshot_read.read_snapshot`.

    With `may_go_back`, it reads the previous commit if that is sound and the newest lost rows.
    `with_journal` adds the readable records of `journal` to its rows.
    """

    def __init__(
        self, journal: bytes | None, file: PageFile, path: str, *, may_go_back: bool = False
    ) -> None:
        self._file = file
        newest, *older = file.metas
        survey = Survey(file, newest)
        if may_go_back and older and any(damage.is_permanent for damage in survey.damage):
            earlier = Survey(file, older[0])
            if earlier.rows > survey.rows and not earlier.damage:
                lost = "the newest commit is damaged, so the one before it was read"
                survey, earlier.damage = earlier, [Damage(MAIN, lost)]
        self.survey = survey
        self._leaf = lru_cache(_CACHED_PAGES)(survey.leaf)
        self.damage = survey.damage
        if not older or newest.commit != older[0].commit + 1:
            lost = "one of the first two pages is damaged, which may have undone the newest commit"
            self.damage.append(Damage(MAIN, lost))
        self._check_format(path)
        self.with_journal: RowReader = self
        try:
            self._read_journal(journal, path)
        except CorruptError as error:
            # The file may have been made or replaced since the copy. Its first bytes name it.
            if (copy_journal(path) or b"")[:4] == (journal or b"")[:4]:
                self.damage.append(Damage(JOURNAL, str(error)))

    def _read_journal(self, journal: bytes | None, path: str) -> None:
        def content(salt: int, size: int) -> bytes:
            return (journal or b"")[:size].ljust(size, b"\0")

        if journal is None and EPOCH_KEY not in self.survey.main:
            return  # Format 1.
        epoch = read_epoch(self._own_record(EPOCH_KEY), content)
        status = epoch.catch_up()
        if epoch.end:
            self.with_journal = OverlayReader(self, epoch)
        if epoch.size:
            check_size(path, None if journal is None else len(journal), epoch.size)
        if status == BROKEN and epoch.is_damaged():
            raise damage_in(epoch, path)

    def _check_format(self, path: str) -> None:
        has_own_record = {FORMAT_KEY, COUNTER_KEY} & self.survey.main.keys()
        is_lmstore = has_own_record or any(damage.table == MAIN for damage in self.damage)
        try:
            record = self._own_record(FORMAT_KEY) if is_lmstore else None
            check_format(record, path)
            check_key_file(record, path)
        except CorruptError as error:
            self.damage.append(Damage(MAIN, f"the format record: {error}", is_loss=False))

    def _own_record(self, key: bytes) -> bytes:
        if key not in self.survey.main:
            raise CorruptError("a record is missing")
        return self._file.value(self.survey.main[key])

    def _range(
        self, table: str, start: bytes, stop: bytes, reverse: bool
    ) -> Iterator[tuple[bytes, Any]]:
        leaves, step = self.survey.leaves[table], -1 if reverse else 1
        first = max(0, bisect_right(leaves, start, key=itemgetter(0)) - 1)
        for index in range(first, bisect_left(leaves, stop, key=itemgetter(0)))[::step]:
            _, keys, values, _ = self._leaf(leaves[index][1])
            low, high = bisect_left(keys, start), bisect_left(keys, stop)
            yield from zip(keys[low:high][::step], values[low:high][::step], strict=True)

    def get(self, table: str, key: bytes) -> bytes | None:
        leaves = self.survey.leaves[table]
        if index := bisect_right(leaves, key, key=itemgetter(0)):
            _, keys, values, _ = self._leaf(leaves[index - 1][1])
            if (at := bisect_left(keys, key)) < len(keys) and keys[at] == key:
                return self._file.value(values[at])
        for damage in self.damage:
            if damage.table == table and damage.covers(key):
                raise CorruptError(damage.detail)
        return None

    def prefetch(self, table: str, keys: Iterable[bytes]) -> None:
        pass

    def keys(
        self, table: str, start: bytes, stop: bytes, limit: int | None, reverse: bool
    ) -> list[bytes]:
        return [key for key, _ in islice(self._range(table, start, stop, reverse), limit)]

    def rows(
        self, table: str, start: bytes, stop: bytes, limit: int | None, reverse: bool
    ) -> list[Row]:
        found = islice(self._range(table, start, stop, reverse), limit)
        return [(key, self._file.value(value)) for key, value in found]

    def count(self, table: str, start: bytes, stop: bytes) -> int:
        return sum(1 for _ in self._range(table, start, stop, False))

    def last_sequence(self) -> int:
        return int.from_bytes(unframe(COUNTER_KEY, self._own_record(COUNTER_KEY)), "big")

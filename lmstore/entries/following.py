"""Follows the entries under a prefix, in the order of their ids."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

from lmstore.codec.keys import decode_id, id_range
from lmstore.db.following import Following, Found
from lmstore.db.notice import Seen
from lmstore.db.transaction import Snapshot
from lmstore.engines.base import Table
from lmstore.entries.collection import EntryCollection


def follow(
    self: EntryCollection, prefix: str, *, after: str | None = None, timeout: float | None = None
) -> Following[tuple[str, Any]]:
    """Yield the ids and values under a prefix in id order, and then each one that is added.

    It starts after the id `after`, or with the first. There are no gaps if all writers append
    durably with exactly this prefix. It ends after `timeout` seconds with nothing new, or when the
    store is closed.

        for id, event in store.entries.follow("audit:run-7:"):
            print(event)
    """
    start, stop = id_range(self.space, prefix, after)

    def reads(start: bytes, after: str | None) -> Iterator[Found[tuple[str, Any]]]:
        while True:
            read_last = partial(
                Snapshot.keys, table=Table.ENTRIES, start=start, stop=stop, limit=1, reverse=True
            )
            # The scan passes over an entry that has expired, and the wait must start after it too.
            if keys := self.db.read(read_last):
                last_key = keys[0]
                for page in self.scan(prefix, after=after):
                    last_key = max(last_key, self.key_of(page[-1][0]))
                    yield page, None
                start, after = last_key + b"\0", decode_id(last_key)
            yield [], Seen(Table.ENTRIES, start, stop=stop)

    return Following(self.db, reads(start, after), timeout)

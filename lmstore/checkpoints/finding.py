"""Finds sessions, newest first, by prefix and by metadata."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import islice
from operator import itemgetter
from typing import Any, Generic, TypeVar, cast

from lmstore.checkpoints import indexes, lookup, schema
from lmstore.checkpoints.index_building import index_key, set_indexes
from lmstore.checkpoints.lookup import Located
from lmstore.checkpoints.model import CheckpointInfo
from lmstore.checkpoints.reading import CheckpointReading, Described, as_where, describe, has_all
from lmstore.checkpoints.schema import SessionRecord
from lmstore.codec.keys import (
    END,
    check_count,
    decode_id,
    encode_id,
    encode_number,
    id_range,
    split_object_id,
)
from lmstore.db.database import Database
from lmstore.db.transaction import Snapshot
from lmstore.engines.base import Table
from lmstore.errors import CorruptError

T = TypeVar("T")

_MAX_PAGE = 256
_NAMES_PER_ROW = 4  # So many names are listed in the time that one session is read.


@dataclass(frozen=True)
class Search(Generic[T]):
    """`choose_lists` gives the prefixes of lists that hold all the wanted sessions, or None.

    `describe` gives a session's order in those lists, and what is wanted of it, or else None.
    """

    choose_lists: Callable[[Snapshot], list[bytes] | None]
    describe: Callable[[Snapshot, bytes, SessionRecord], tuple[bytes, T] | None]


def newest_first(
    db: Database, space: bytes, prefix: str, search: Search[T], below: bytes, expected: int
) -> Iterator[T]:
    """Yield the sessions whose order is below `below`.

    The first `expected` come from one snapshot. Between snapshots, a write would move its session
    above the place that the search has reached, and so hide it.
    """
    count, rest = max(1, expected), cast("bytes | None", below)
    while rest is not None:
        found, rest = db.read(partial(_find, space, prefix, search, rest, count))
        yield from found
        count *= 4


def _find(
    space: bytes, prefix: str, search: Search[T], below: bytes, count: int, snapshot: Snapshot
) -> tuple[list[T], bytes | None]:
    """Return at least `count` sessions and the order to go on below, or else all and None.

    The lists hold sessions of every prefix. So the names under the prefix are listed alongside, and
    if those run out first, their sessions are read and sorted instead.
    """
    name_prefix, names_stop = id_range(space, prefix)
    named: list[tuple[bytes, bytes]] = []
    found: list[T] = []

    def has_more_names(limit: int) -> bool:
        start = named[-1][0] + b"\0" if named else name_prefix
        named.extend(names := snapshot.items(Table.CHECKPOINT_SESSIONS, start, names_stop, limit))
        return len(names) == limit

    def describe_all(object_ids: list[bytes]) -> Iterator[tuple[bytes, T] | None]:
        for at in range(0, len(object_ids), _MAX_PAGE):
            page = object_ids[at : at + _MAX_PAGE]
            snapshot.prefetch(Table.CHECKPOINT_HEADERS, map(schema.session_record_key, page))
            yield from (_describe(snapshot, object_id, search) for object_id in page)

    lists, size = search.choose_lists(snapshot), min(count, _MAX_PAGE)
    while lists is None and has_more_names(_MAX_PAGE):
        pass
    while lists is not None and (not prefix or has_more_names(_NAMES_PER_ROW * size)):
        rows = sorted(
            (key[len(start) :], *split_object_id(body))
            for start in lists
            for key, body in snapshot.items(indexes.TABLE, start, start + below, size, True)
        )[: -size - 1 : -1]
        wanted = [row for row in rows if row[2].startswith(name_prefix)]
        for row, each in zip(wanted, describe_all([row[1] for row in wanted]), strict=True):
            if each and each[0] == row[0]:
                found.append(each[1])
                if len(found) == count:
                    return found, row[0]
        if len(rows) < size:
            return found, None
        below, size = rows[-1][0], min(4 * size, _MAX_PAGE)

    described = filter(None, describe_all([object_id for _, object_id in named]))
    ordered = sorted(described, key=itemgetter(0), reverse=True)
    return found + [each for order, each in ordered if order < below], None


def _describe(snapshot: Snapshot, object_id: bytes, search: Search[T]) -> tuple[bytes, T] | None:
    session = lookup.session_at(snapshot, object_id)
    try:
        return search.describe(snapshot, object_id, session) if session else None
    except CorruptError as error:
        error.id = error.id or (session and decode_id(session.name))
        raise


def _describe_newest(
    where: Mapping[Any, Any], snapshot: Snapshot, object_id: bytes, session: SessionRecord
) -> tuple[bytes, tuple[str, Described]] | None:
    if not session.newest:
        return None
    newest = Located(session.newest_position, session.newest)
    [described] = describe(snapshot, object_id, session, [newest])
    if not indexes.may_match(described.metadata, where):
        return None
    return encode_number(session.last_write_sequence), (decode_id(session.name), described)


class CheckpointFinding(CheckpointReading):
    def recent(
        self,
        limit: int = 20,
        *,
        prefix: str = "",
        before: str | None = None,
        where: Mapping[Any, Any] | None = None,
    ) -> list[CheckpointInfo]:
        """Return the newest checkpoint of each of the most recently written sessions.

        For the next page, pass the last checkpoint's id as `before`. `where` keeps the sessions
        whose newest checkpoint has that metadata, and `create_index` makes that quick.

            sidebar = store.checkpoints.recent(20, where={"user": "ada"})
        """
        check_count("limit", limit)
        encode_id(prefix, "prefix", 0)
        space, wanted, below = self.space, as_where(where), END
        if (bound := self._parse(before, "before")) is not None:
            if not (last := self.db.read(lambda rows: lookup.locate_anywhere(rows, space, bound))):
                raise lookup.not_found("before", before, None)
            below = encode_number(last.record.last_write_sequence)

        def choose_lists(snapshot: Snapshot) -> list[bytes]:
            definitions = indexes.read_definitions(snapshot, space) if wanted else {}
            lists = indexes.lists_for(snapshot, definitions, wanted)
            start = indexes.lists_prefix(space)
            return [start + each for each in lists] if lists else [schema.recent_prefix(space)]

        self.db.check_open()
        search = Search(choose_lists, partial(_describe_newest, wanted))
        found = (
            self.info(*each) for each in newest_first(self.db, space, prefix, search, below, limit)
        )
        matching = (info for info in found if has_all(info.metadata, wanted))
        return list(islice(matching, min(limit, sys.maxsize)))

    def create_index(self, key: str) -> None:
        """Index the sessions by a key of their newest checkpoint's metadata, for `recent`.

        The index is stored, and every writer keeps it up. Making it again does nothing.
        """
        set_indexes(self.db, self.space, indexes.index_user_session, [index_key(key)], True)

    def drop_index(self, key: str) -> None:
        """Remove an index. It need not exist."""
        set_indexes(self.db, self.space, indexes.index_user_session, [index_key(key)], False)

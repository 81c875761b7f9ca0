"""Finding sessions and checkpoints in a snapshot."""

from __future__ import annotations

from typing import NamedTuple

from lmstore.checkpoints import ids, records
from lmstore.checkpoints.ids import StoredId
from lmstore.checkpoints.records import Head, Header, decode_head, decode_header
from lmstore.codec.keys import END, decode_number
from lmstore.engines.base import Table
from lmstore.errors import CorruptError, NotFoundError
from lmstore.transaction import Snapshot


class Located(NamedTuple):
    position: int
    header: Header


def read_head(snapshot: Snapshot, owner: bytes) -> Head:
    body = snapshot.get(Table.CHECKPOINT_HEADERS, records.head_key(owner))
    if body is None:
        raise CorruptError("the session's head is missing")
    return decode_head(body)


def find_session(snapshot: Snapshot, name: bytes) -> tuple[bytes, Head] | None:
    owner = snapshot.get(Table.CHECKPOINT_SESSIONS, name)
    return None if owner is None else (owner, read_head(snapshot, owner))


def header_at(snapshot: Snapshot, owner: bytes, position: int) -> Header | None:
    body = snapshot.get(Table.CHECKPOINT_HEADERS, records.header_key(owner, position))
    return None if body is None else decode_header(body)


def headers_before(
    snapshot: Snapshot, owner: bytes, position: int | None, limit: int
) -> list[Located]:
    """Return headers from just before `position`, or from the newest, backwards."""
    stop = records.head_key(owner) if position is None else records.header_key(owner, position)
    return [
        Located(decode_number(key[len(owner) :]), decode_header(body))
        for key, body in snapshot.items(Table.CHECKPOINT_HEADERS, owner, stop, limit, True)
    ]


def locate(snapshot: Snapshot, owner: bytes, stored: StoredId) -> Located | None:
    if isinstance(stored, str):
        body = snapshot.get(Table.CHECKPOINT_INDEX, records.id_key(owner, stored))
        offset = 0
    else:
        # The nearest row at or below the id starts its run, in which ids and positions keep step.
        first, key = records.id_key(owner, b""), records.id_key(owner, stored)
        run = snapshot.items(Table.CHECKPOINT_INDEX, first, key + b"\0", 1, True)
        body = run[0][1] if run else None
        offset = ids.distance(run[0][0][len(first) :], stored) if run else 0
    if body is None:
        return None
    position = decode_number(body) + offset
    header = header_at(snapshot, owner, position)
    return Located(position, header) if header and header.id == stored else None


def locate_anywhere(snapshot: Snapshot, space: bytes, stored: StoredId) -> Located | None:
    """Find a generated id without its session."""
    if isinstance(stored, bytes):
        prefix = records.hint_prefix(space, stored[: ids.HINT_SIZE])
        for key in snapshot.keys(Table.CHECKPOINT_INDEX, prefix, prefix + END):
            if found := locate(snapshot, key[len(prefix) :], stored):
                return found
    return None


def not_found(what: str, checkpoint_id: str | None, session_id: str | None) -> NotFoundError:
    where = "" if session_id is None else f" in session {session_id!r}"
    return NotFoundError(f"{what}: there is no checkpoint {checkpoint_id!r}{where}")

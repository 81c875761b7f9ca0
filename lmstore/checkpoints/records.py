"""The checkpoints' rows and their keys.

A session's `name` is its space and id. That maps to an `owner`, a space and a number that is
never reused, with which its other keys start.
"""

from __future__ import annotations

from typing import NamedTuple

from lmstore.checkpoints import ids
from lmstore.checkpoints.ids import StoredId
from lmstore.codec.keys import END, encode_number
from lmstore.codec.records import unpack_fields
from lmstore.revisions.revisions import Ref, RevisionsState

MESSAGES, DATA, SUMMARY, METADATA = range(4)


class Header(NamedTuple):
    id: StoredId
    parent: StoredId | bool | None  # True stands for the id just before this one.
    created: int
    rank: int  # The session's place in the order of recent writes, at this commit.
    message_count: int
    refs: tuple[Ref, ...]  # Indexed by MESSAGES, DATA, SUMMARY and METADATA.
    needs: tuple[int, ...]  # The positions of checkpoints that must outlive this one.
    needed_by: int

    @property
    def parent_id(self) -> StoredId | None:
        if isinstance(self.parent, bool):
            assert isinstance(self.id, bytes)
            return ids.preceding(self.id)
        return self.parent


class Head(NamedTuple):
    name: bytes
    total: int
    next_position: int
    rank: int
    newest_position: int
    newest: Header | None  # A copy, so that writing or resuming needs no other header.
    revisions: RevisionsState


def decode_header(body: bytes) -> Header:
    return Header._make(unpack_fields(body))


def decode_head(body: bytes) -> Head:
    *numbers, newest, revisions = unpack_fields(body)
    return Head._make((*numbers, newest and Header._make(newest), revisions))


def header_key(owner: bytes, position: int) -> bytes:
    return owner + encode_number(position)


def head_key(owner: bytes) -> bytes:
    """It follows the newest header, so that a commit changes one page for both."""
    return owner + END


def id_key(owner: bytes, stored: StoredId) -> bytes:
    return owner + (b"g" + stored if isinstance(stored, bytes) else b"c" + stored.encode())


def recent_prefix(space: bytes) -> bytes:
    return space + b"r"


def recent_key(space: bytes, rank: int) -> bytes:
    return recent_prefix(space) + encode_number(rank)


def hint_prefix(space: bytes, hint: bytes) -> bytes:
    return space + b"h" + hint


def attachment_prefix(owner: bytes, checkpoint_id: str) -> bytes:
    """An integration's own rows under this prefix are deleted with that checkpoint."""
    return owner + checkpoint_id.encode() + END


def claim(name: bytes) -> bytes:
    return b"c" + name

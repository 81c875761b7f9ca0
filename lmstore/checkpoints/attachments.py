"""Named byte strings that an integration keeps with a checkpoint, and that are deleted with it.

An attachment may be stored before its checkpoint. Those under the empty id belong to the session.
A large attachment is stored as a delta on its checkpoint's messages, since it often repeats them.
The delta refers to the messages' bytes and not to their chain, so an import may chain them anew.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from itertools import groupby
from typing import TypeAlias

from lmstore.checkpoints import schema
from lmstore.checkpoints.schema import MESSAGES, CheckpointRecord
from lmstore.checkpoints.session import SessionWriter
from lmstore.codec import native
from lmstore.codec.compression import compress_block, expand_block
from lmstore.codec.framing import Row, append_header, pack_fields, unpack_fields
from lmstore.codec.keys import END, encode_number
from lmstore.codec.native import Buffer
from lmstore.db import sharing
from lmstore.db.chain import as_rows
from lmstore.db.chain_reading import read_rows
from lmstore.db.large_values import MIN_SHARED_SIZE, pieces_of
from lmstore.db.revisions import size_of
from lmstore.db.transaction import Snapshot, Transaction
from lmstore.engines.base import Table
from lmstore.errors import CorruptError

NAME_SIZE = sharing.ATTACHMENT_NAME_SIZE  # A name never starts with END.
_TABLE = Table.CHECKPOINT_ATTACHMENTS
_MIN_DELTA_SIZE = 1024
# A diff's time grows with its base, so none is tried for a value far smaller than the base.
_MAX_BASE_RATIO = 64

# Returns the messages of the checkpoint that an attachment belongs to.
ReadBase: TypeAlias = Callable[[], Buffer]


def read_attachments(
    snapshot: Snapshot, object_id: bytes, checkpoint_id: str, read_base: ReadBase, name: bytes = b""
) -> dict[bytes, bytes]:
    """Return a checkpoint's attachments, or the named one."""
    prefix = schema.attachment_prefix(object_id, checkpoint_id)
    rows = snapshot.items(_TABLE, prefix + name, prefix + name + END)
    return _decode(snapshot, rows, len(prefix), read_base)


def first_key(object_id: bytes, name: bytes) -> bytes:
    """Return the key of the first row of an attachment under the empty id."""
    return schema.attachment_prefix(object_id, "") + name + encode_number(0)


def read_adjacent(
    snapshot: Snapshot, object_id: bytes, bases: Mapping[str, ReadBase]
) -> list[dict[bytes, bytes]]:
    """Return the attachments under each id in `bases`. It reads one range of rows."""
    prefixes = {schema.attachment_prefix(object_id, id): base for id, base in bases.items()}
    rows = _by_checkpoint(snapshot.items(_TABLE, min(prefixes), max(prefixes) + END), object_id)
    return [
        _decode(snapshot, rows.get(prefix, []), len(prefix), base)
        for prefix, base in prefixes.items()
    ]


def read_early(snapshot: Snapshot, object_id: bytes) -> list[bytes]:
    """Return the values that wait for their checkpoints, in a session that has none yet."""
    rows = snapshot.items(_TABLE, object_id, schema.attachment_prefix(object_id, ""))
    waiting = _by_checkpoint(rows, object_id).items()
    return [
        value
        for key, own in waiting
        for value in _decode(snapshot, own, len(key), no_base).values()
    ]


def _by_checkpoint(rows: list[Row], object_id: bytes) -> dict[bytes, list[Row]]:
    grouped = groupby(rows, lambda row: row[0][: row[0].index(END, len(object_id)) + 1])
    return {prefix: list(own) for prefix, own in grouped}


def _content(snapshot: Snapshot, row: Row) -> bytes:
    key, body = row
    if body[:1] != sharing.LINK:
        return expand_block(body)
    start, size = unpack_fields(body[1:])
    return b"".join(read_rows(snapshot, sharing.target_of(_TABLE, key), start, start + size))[:size]


def _decode(
    snapshot: Snapshot, rows: list[Row], skip: int, read_base: ReadBase
) -> dict[bytes, bytes]:
    found, chain = {}, b""
    for name, blocks in groupby(rows, lambda row: row[0][skip : skip + NAME_SIZE]):
        record = b"".join([_content(snapshot, row) for row in blocks])
        size, is_delta, content = unpack_fields(record)
        if is_delta:
            if not chain:  # `patch` takes a chain, so frame the messages as its first revision.
                base = read_base()
                chain = b"".join((append_header(0, 0, len(base)), base))
            content = bytes(native.patch(chain + content, len(chain), size))
        found[name] = content
    return found


def no_base() -> Buffer:
    """The `ReadBase` of attachments that have no checkpoint, and so should hold no delta."""
    raise CorruptError("the checkpoint that an attachment builds on is missing")


def suits_a_delta(size: int, base_size: int) -> bool:
    return min(size, base_size) >= _MIN_DELTA_SIZE and base_size <= _MAX_BASE_RATIO * size


def awaits_a_base(txn: Transaction, object_id: bytes, checkpoint_id: str, base_size: int) -> bool:
    """Return whether a checkpoint about to be added has an attachment that could be a delta."""
    if base_size < _MIN_DELTA_SIZE:
        return False
    try:
        attached = read_attachments(txn, object_id, checkpoint_id, no_base)
    except CorruptError:
        return True  # The session may be deleted and partly swept. The general path finds out.
    return any(suits_a_delta(len(value), base_size) for value in attached.values())


def add_without_base(
    txn: Transaction, object_id: bytes, checkpoint_id: str, name: bytes, value: bytes
) -> bool:
    """Store a value whole, without opening its session. Return False if the name is in use."""
    prefix = schema.attachment_prefix(object_id, checkpoint_id) + name
    if txn.items(_TABLE, prefix, prefix + END):
        return False
    _put_rows(txn, prefix, value, value)
    return True


def _put_rows(txn: Transaction, prefix: bytes, value: bytes, content: Buffer) -> None:
    """`content` is the value, or a delta that makes it."""
    record = pack_fields((len(value), content is not value, content))
    if len(record) < MIN_SHARED_SIZE:
        txn.put(_TABLE, prefix + encode_number(0), compress_block(record))
        return
    pieces = [record] if content is not value or txn.is_format_1 else pieces_of(record)
    for number, (target, _, body) in enumerate(as_rows(txn, pieces)):
        txn.put(_TABLE, prefix + encode_number(number) + target, body)


class Attachments:
    """One checkpoint's attachments during a transaction. `record` is None until it is stored."""

    def __init__(
        self, session: SessionWriter, checkpoint_id: str, record: CheckpointRecord | None = None
    ) -> None:
        self._txn = session.txn
        self._session = session
        self._id = checkpoint_id
        self._prefix = schema.attachment_prefix(session.object_id, checkpoint_id)
        self._base = record.refs[MESSAGES] if record else None

    def _read_base(self) -> Buffer:
        return no_base() if self._base is None else self._session.read(self._base)

    def read(self, name: bytes = b"") -> dict[bytes, bytes]:
        return read_attachments(self._txn, self._session.object_id, self._id, self._read_base, name)

    def suits_a_delta(self, value: bytes) -> bool:
        return self._base is not None and suits_a_delta(len(value), size_of(self._base))

    def add(self, name: bytes, value: bytes) -> None:
        """Store a value under a name that holds none."""
        content: Buffer = value
        if self.suits_a_delta(value):
            try:
                base = self._read_base()
                delta = native.diff(base, value, len(append_header(0, 0, 0)) + len(base))
                content = delta if len(delta) < len(value) // 2 else value
            except CorruptError:
                pass  # The value does not need a base, so store it whole.
        _put_rows(self._txn, self._prefix + name, value, content)

    def delete(self, name: bytes) -> None:
        self._txn.delete_under(_TABLE, self._prefix + name)

    def replace(self, name: bytes, value: bytes) -> None:
        self.delete(name)
        self.add(name, value)

"""Copies of a checkpoint or of a whole session, which share the source's bytes."""

from __future__ import annotations

from collections.abc import Iterator

from lmstore.checkpoints import indexes, lookup, schema
from lmstore.checkpoints.schema import DATA, MESSAGES, CheckpointRecord
from lmstore.checkpoints.session import SessionWriter, create_session, open_session
from lmstore.codec.compression import expand_block
from lmstore.codec.framing import Row, pack_fields
from lmstore.codec.keys import END, decode_number, encode_number
from lmstore.db import sharing
from lmstore.db.cache import SessionCache
from lmstore.db.revisions import INLINE_SIZE, Ref
from lmstore.engines.base import Table

_MIN_LINKED_SIZE = 4096  # A shorter value is copied, so that it keeps no long chain alive.
_MIN_SHARED_BY_COPIES = 128  # A link takes about half of this.


def fork_values(source: SessionWriter, record: CheckpointRecord, fork: SessionWriter) -> list[Ref]:
    """Return refs, in the new session `fork`, to the values of one of the source's checkpoints."""
    ends: dict[int, int] = {}
    for ref in () if fork.txn.is_format_1 else record.refs:
        if not isinstance(ref, bytes) and ref[3] >= _MIN_LINKED_SIZE:
            ends[ref[0]] = max(ref[2], ends.get(ref[0], 0))
    for number, end in ends.items():
        fork.revisions.link_to(source.revisions, number, end)
    return [
        ref
        if isinstance(ref, bytes) or ref[2] <= ends.get(ref[0], 0)
        else fork.revisions.put(bytes(source.revisions.read(ref)))
        for ref in record.refs
    ]


def _rows_of(source: SessionWriter, table: str, prefix: bytes, stop: bytes) -> Iterator[Row]:
    """Yield a range of the session's rows, with keys that lack its object id."""
    object_id = source.object_id
    for key, body in source.txn.scan(table, object_id + prefix, object_id + stop):
        yield key[len(object_id) :], body


def _records_of(source: SessionWriter) -> Iterator[tuple[int, CheckpointRecord]]:
    for key, body in _rows_of(source, Table.CHECKPOINT_HEADERS, b"", END):
        yield decode_number(key), schema.decode_checkpoint(body)


def _move_data_to_chains(source: SessionWriter) -> None:
    """Each copy has records of its own, so keep those small."""
    previous = None
    for position, record in _records_of(source):
        data = record.refs[DATA]
        if isinstance(data, bytes) and len(data) > INLINE_SIZE:
            ref = source.store(DATA, data, previous)
            record = record._replace(refs=(record.refs[MESSAGES], ref, *record.refs[DATA + 1 :]))
            source.amend({position: record})
        previous = record


def copy_session(cache: SessionCache, source: SessionWriter, name: bytes) -> SessionWriter:
    """Copy a session with external ids to an unused name, dated now."""
    txn = source.txn
    if not txn.is_format_1:
        _move_data_to_chains(source)
    txn.open_objects.pop(schema.lock_key(source.name)).save()
    session = lookup.read_session_record(txn, source.object_id)
    copy = create_session(txn, cache, name)
    object_id, sequence = copy.object_id, copy.last_write_sequence
    refcounts: dict[int, int] = {}

    def renewed(record: CheckpointRecord) -> CheckpointRecord:
        return record._replace(created=txn.now, last_write_sequence=sequence)

    for position, record in _records_of(source):
        key = schema.checkpoint_key(object_id, position)
        txn.put(Table.CHECKPOINT_HEADERS, key, pack_fields(renewed(record)))
        for number in [ref[0] for ref in record.refs if not isinstance(ref, bytes)]:
            refcounts[number] = refcounts.get(number, 0) + 1
    for key, body in _rows_of(source, Table.CHECKPOINT_INDEX, b"", END):
        if object_id + key != indexes.membership_key(object_id):
            txn.put(Table.CHECKPOINT_INDEX, object_id + key, body)
    _link_attachments(source, object_id)

    newest = session.newest and renewed(session.newest)
    session = session._replace(name=name, last_write_sequence=sequence, newest=newest)
    if not txn.is_format_1:
        session = session._replace(revisions=(session.revisions[0], ()))
    copy = txn.open_objects[schema.lock_key(name)] = SessionWriter(txn, cache, object_id, session)
    copy.added, copy.index_keys = None, indexes.keys_in_use(txn, name[:1])
    reopened = open_session(txn, cache, source.name)
    assert reopened is not None
    # Only the chains in use: the rows of others may be waiting to be swept.
    for number, refcount in refcounts.items():
        if txn.is_format_1:
            prefix = encode_number(number)
            for key, body in _rows_of(source, Table.PAYLOADS, prefix, prefix + END + END):
                txn.put(Table.PAYLOADS, object_id + key, body)
        else:
            copy.revisions.link_to(reopened.revisions, number).refcount = refcount
    return copy


def share_bytes(session: SessionWriter) -> None:
    """Move a session's bytes to shared values. So its copies share them again after a rebuild."""
    refs = (ref for _, record in _records_of(session) for ref in record.refs)
    for number in {ref[0] for ref in refs if not isinstance(ref, bytes)}:
        session.revisions.share(number, _MIN_SHARED_BY_COPIES)
    _link_attachments(session, session.object_id)


def _link_attachments(source: SessionWriter, object_id: bytes) -> None:
    """Give an object, which may be the source itself, the source's attachments as links."""
    txn, table = source.txn, Table.CHECKPOINT_ATTACHMENTS
    is_copy = object_id != source.object_id
    for key, body in _rows_of(source, table, b"", END + END):
        if target := sharing.target_of(table, object_id + key):
            if is_copy:
                sharing.add_link(txn, target)
        # The session's own attachments stay as they are, since `first_key` finds those.
        elif len(body) >= _MIN_SHARED_BY_COPIES and not (txn.is_format_1 or key[:1] == END):
            content = expand_block(body)
            if shared := sharing.share_value(txn, content):
                if not is_copy:
                    txn.delete(table, object_id + key)
                key, body = key + shared, sharing.link_body(0, len(content))
        txn.put(table, object_id + key, body)

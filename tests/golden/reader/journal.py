"""docs/format.md, "The journal"."""

import struct

from .records import crc32c

TABLES = [
    "checkpoint_sessions",
    "checkpoint_headers",
    "checkpoint_index",
    "checkpoint_attachments",
    "sessions",
    "entries",
    "payloads",
    "trash",
]
HEADER = struct.Struct(">8sIIQ4s4s")
STAMP, _DELETED, _END_MARK = 255, 0xFFFFFFFF, 0xFFFFFFFE


def _header(file, at):
    """Return a header's fields, or None if it is unsound."""
    *fields, checksum = HEADER.unpack_from(file, at)
    return fields if checksum == crc32c(file[at : at + 28], at ^ 0xFFFFFFFF) else None


def commits(file, salt):
    """Yield each record's sequence number and body. Damage fails an assertion."""
    first = _header(file, 0)
    assert first and first[0][:4] == salt[:4] and first[0] <= salt
    at, running = 0, crc32c(salt)
    while (header := _header(file, at)) and header[0] == salt:
        _, size, _, sequence, checksum = header
        if size >= _END_MARK:
            return
        body = file[at + HEADER.size : at + HEADER.size + size]
        if (running := crc32c(body, int.from_bytes(running, "big"))) != checksum:
            break
        yield sequence, body
        at += HEADER.size + size
    later = at
    while 0 <= (later := file.find(salt, later + 1)) <= len(file) - HEADER.size:
        header = _header(file, later)
        assert not header or header[2] <= at


def changes(commit):
    """Yield each table's number, key, and record or None."""
    while commit:
        table, key_size, size = struct.unpack_from(">BHI", commit)
        key, commit = commit[7 : 7 + key_size], commit[7 + key_size :]
        record, commit = (None, commit) if size == _DELETED else (commit[:size], commit[size:])
        yield table, key, record


def apply(commit, records):
    for table, key, record in changes(commit):
        if record is not None:
            records[TABLES[table]][key] = record
        elif table != STAMP:
            records[TABLES[table]].pop(key, None)

"""docs/format.md, "Replication"."""

from collections import namedtuple
from hashlib import sha256
from pathlib import Path

import zstandard

from . import journal
from .encryption import Keys, Plain
from .records import frame, unframe
from .store import EPOCH, MAIN, journal_in, records_in
from .values import unpack

Header = namedtuple("Header", "number previous time sequence base base_time gap keep")
Segment = namedtuple("Segment", "header digest wrapped_key commits")
Place = namedtuple(
    "Place", "url digest header position commits time key_digest snapshot has_history oldest"
)


def _segment(file, user_key):
    name, content = file.name.encode(), file.read_bytes()
    version, wrapped, inner = unpack(unframe(name, content))
    keys = Keys(wrapped, user_key) if wrapped else Plain
    header, commits = unpack(keys.body("replica", name + wrapped, inner))
    assert version == 1 and file.name == f"{header[0]:016}.segment"
    commits = unpack(zstandard.decompress(commits))
    assert all([*journal.changes(commit)][-1][0] == journal.STAMP for commit in commits)
    return Segment(Header(*header), sha256(content).digest(), wrapped, commits)


def segments_in(folder, user_key=None):
    """Return those that a restore to the newest time reads."""
    found = [_segment(file, user_key) for file in sorted(Path(folder).glob("*.segment"))]
    assert [s.header.previous for s in found] == [b"", *(s.digest for s in found[:-1])]
    tip = found[-1].header
    assert tip.base >= max(tip.gap, 1)
    return found[tip.base - 1 :]


def rows_after(commits):
    records = {table: {} for table in journal.TABLES}
    for commit in commits:
        journal.apply(commit, records)
    return {table: dict(sorted(rows.items())) for table, rows in records.items()}


def place_of(directory):
    content = Path(directory, "replica", "state").read_bytes()
    place, _, _ = unpack(unframe(b"lmstore:replica", content))
    return Place(*place)


def unshipped(directory, keys):
    """Yield each commit since the shipper's place, as a segment would hold it: not sealed."""
    own, (id, offset, check) = records_in(directory)[MAIN], place_of(directory).position
    commits = []
    while id != unframe(EPOCH, own[EPOCH])[20:]:
        body = unframe(id, Path(directory, "replica", f"{id.hex()}.backlog").read_bytes())
        id, records = body[:16], body[16:]
        assert records[:offset][-8:] == check
        while offset < len(records):
            start = offset + journal.HEADER.size
            offset = start + journal.HEADER.unpack_from(records, offset)[1]
            commits.append(records[start:offset])
        offset, check = 0, b""
    assert not offset
    for commit in commits + [commit for _, commit in journal_in(directory, own)]:
        yield b"".join(_opened(*change, keys) for change in journal.changes(commit))


def _opened(table, key, record, keys):
    record = record and frame(key, keys.body(journal.TABLES[table], key, record))
    size = b"\xff" * 4 if record is None else len(record).to_bytes(4, "big")
    return bytes([table]) + len(key).to_bytes(2, "big") + size + key + (record or b"")

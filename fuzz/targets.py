"""Each target takes any bytes, and may raise only lmstore's own errors."""

import contextlib
import itertools
import random
from datetime import datetime, timezone

import msgpack

import lmstore
from lmstore.codec import native
from lmstore.codec._objects import unpack_plain
from lmstore.codec.changes import PackedList
from lmstore.codec.compression import MAX_BLOCK_SIZE, compress_block, expand_block
from lmstore.codec.framing import Journal, append_header, encode_append, frame, unframe
from lmstore.codec.values import NIL, Codec
from tests.contract.codec.test_classes import LISTED
from tests.contract.codec.test_values import VALUES
from tests.native import reference

_CODEC = Codec([cls for cls, _ in LISTED.values()])
_SALT = 0x0102030400000007
_SESSION_KEY = b"\0\1\7\xff"


def _refusable():
    return contextlib.suppress(lmstore.CorruptError, lmstore.IncompatibleFormatError)


def _newest_in(session):
    """Return the bytes of a session record's sixth field, which the fast path must be given."""
    unpacker = msgpack.Unpacker()
    unpacker.feed(session)
    with contextlib.suppress(ValueError, msgpack.UnpackException):
        unpacker.read_array_header()
        for _ in range(6):
            start, _ = unpacker.tell(), unpacker.skip()
        return session[start : unpacker.tell()]
    return b""


def records(data):
    with _refusable():
        native.survey(data)
    part, whole = data[:5], data[5:]
    assert native.contains(whole, part) == (part in whole)
    assert native.contains(data, data[-3:].swapcase(), 0x20)
    with _refusable():
        unframe(data[:3], data[3:])
    with _refusable():
        assert len(expand_block(data)) <= max(len(data), MAX_BLOCK_SIZE)
    # A session record that passes its checksum, so that its fields get read.
    parent, record = (_SESSION_KEY, _newest_in(data)), frame(_SESSION_KEY, data)
    for id, new_data in itertools.product([b"\1\0", ":2"], [b"\1", bytes(200) + b"new"]):
        addition = id, 1, b"\xc0", new_data, b"", b"\x80", bytes(200), id == ":2"
        if tables := encode_append(parent, addition, 9, record, 8, lambda: 9):
            rows = [row for changes in tables[:3] for row in changes.items() if row[1]]
            assert len([unframe(*row) for row in rows]) >= 2


def record_seeds():
    header = [b"\0\xff", True, 5, 7, 2, [[0, 0, 300, 290], b"\xc0", [1, 0, 9, 2], b"\x80"], [], 0]
    chains = [[0, [300, 0, 1, 1, b"tail"]], [1, [9, 0, 1, 1, b""]]]
    yield msgpack.packb([b"\0run", 1, 1, 7, 0, header, [2, chains]])
    yield msgpack.packb([b"\0run", 1, 1, 7, 0, [":1", ":0", *header[2:6], [0], 0], [2, chains]])
    header[5][1:3] = [1, 0, 206, 200], b"\xc0"
    yield msgpack.packb([b"\0run", 1, 1, 7, 0, header, [2, chains]])
    yield b"key" + frame(b"key", b"body")
    yield compress_block(b"a message " * 400)


def revisions(data):
    start, size, chain = int.from_bytes(data[:2], "big"), int.from_bytes(data[2:4], "big"), data[4:]
    with _refusable():
        assert native.patch(chain, start, size) == reference.patch(chain, start)
    base, target = chain[:start], chain[start:]
    snapshot = append_header(0, 0, len(base)) + base
    chain = snapshot + native.diff(base, target, len(snapshot))
    assert native.patch(chain, len(snapshot), len(target)) == target


def revision_seeds():
    first = random.Random(0).randbytes(200)
    chain, start, base = append_header(0, 0, len(first)) + first, 0, first
    for value in (first + b"more", first[100:] + b"new" + first[:90], first[120:] + b"last"):
        start, chain = len(chain), chain + native.diff(base, value, len(chain) - start)
        base = value
        yield start.to_bytes(2, "big") + len(value).to_bytes(2, "big") + chain
    for _ in range(3):
        start, chain = len(chain), chain + append_header(len(chain) - start, len(base), 1) + b"+"
        base += b"+"
    yield start.to_bytes(2, "big") + len(base).to_bytes(2, "big") + chain


def journals(data):
    """The bytes as a whole file, and then as the bodies of records whose checksums are right."""
    bodies = [data[: len(data) // 3], data[len(data) // 3 :]]
    for file in data, reference.journal_file(_SALT, bodies), reference.journal_file(_SALT, [data]):
        journal, (versions, end) = Journal(file, _SALT, len(file)), reference.journal(file, _SALT)
        journal.catch_up()
        journal.is_damaged()
        assert journal.end == end
        for table in {table for table, _ in versions}:
            rows = sorted((key, record) for (its, key), record in versions.items() if its == table)
            assert [(key, journal.get(table, key, end)) for key, _ in rows] == rows
            start, stop = rows[len(rows) // 3][0], rows[-1][0]
            inside = [row for row in rows if start <= row[0] < stop]
            for step in 1, -1:
                found = journal.scan(table, start, stop, None, step < 0, 0, end)
                assert list(found.items()) == inside[::step]


def journal_seeds():
    rng = random.Random(0)
    changes = [
        reference.change(rng.randrange(2), rng.randbytes(1) * rng.randint(1, 2), record)
        for record in [b"", b"record", None] * 8
    ]
    yield b"".join(changes * 3)
    yield reference.journal_file(_SALT, [b"".join(changes[:5]), b"", b"".join(changes)])


def values(data):
    if (plain := unpack_plain(data)) is not NotImplemented:
        assert repr(plain) == repr(msgpack.unpackb(data, strict_map_key=False))
    with _refusable():
        value = _CODEC.unpack(data)
        packed = PackedList()  # It finds where each item ends in what the function returns.
        packed.update([value, None], _CODEC.trace_options, lambda _: data + NIL)
        packed.update([value], _CODEC.trace_options, lambda _: data)
        assert packed.packed == data


def value_seeds():
    state = lmstore.SessionState.with_data({"at": datetime(2024, 1, 1, tzinfo=timezone.utc)})
    for value in [*VALUES.values(), *(value for _, value in LISTED.values()), state]:
        if len(packed := _CODEC.pack(value, "seed")) < 4096:
            yield packed


TARGETS = {
    "journals": (journals, journal_seeds),
    "records": (records, record_seeds),
    "revisions": (revisions, revision_seeds),
    "values": (values, value_seeds),
}

"""Framed records, blocks, and the session record as the C fast path reads it."""

import contextlib
import itertools

import msgpack

from fuzz.targets import refusable
from lmstore.codec import native
from lmstore.codec.compression import MAX_BLOCK_SIZE, compress_block, expand_block
from lmstore.codec.framing import encode_append, frame, unframe

_SESSION_KEY = b"\0\1\7\xff"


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


def check(data):
    with refusable():
        native.survey(data)
    part, whole = data[:5], data[5:]
    assert native.contains(whole, part) == (part in whole)
    assert native.contains(data, data[-3:].swapcase(), 0x20)
    with refusable():
        unframe(data[:3], data[3:])
    with refusable():
        assert len(expand_block(data)) <= max(len(data), MAX_BLOCK_SIZE)
    # A session record that passes its checksum, so that its fields get read.
    parent, record = (_SESSION_KEY, _newest_in(data)), frame(_SESSION_KEY, data)
    for id, new_data in itertools.product([b"\1\0", ":2"], [b"\1", bytes(200) + b"new"]):
        addition = id, 1, b"\xc0", new_data, b"", b"\x80", bytes(200), id == ":2"
        if tables := encode_append(parent, addition, 9, record, 8, lambda: 9):
            rows = [row for changes in tables[:3] for row in changes.items() if row[1]]
            assert len([unframe(*row) for row in rows]) >= 2


def seeds():
    header = [b"\0\xff", True, 5, 7, 2, [[0, 0, 300, 290], b"\xc0", [1, 0, 9, 2], b"\x80"], [], 0]
    chains = [[0, [300, 0, 1, 1, b"tail"]], [1, [9, 0, 1, 1, b""]]]
    yield msgpack.packb([b"\0run", 1, 1, 7, 0, header, [2, chains]])
    yield msgpack.packb([b"\0run", 1, 1, 7, 0, [":1", ":0", *header[2:6], [0], 0], [2, chains]])
    header[5][1:3] = [1, 0, 206, 200], b"\xc0"
    yield msgpack.packb([b"\0run", 1, 1, 7, 0, header, [2, chains]])
    yield b"key" + frame(b"key", b"body")
    yield compress_block(b"a message " * 400)

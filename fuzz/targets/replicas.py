"""A replica's segments, the shipper's state, the backlog, a wrapped key and a sealed row.

The bytes go inside records whose checksums are right, so that they reach the parsers.
"""

import contextlib
import tempfile
from pathlib import Path
from types import SimpleNamespace

import lmstore
from fuzz.targets import refusable
from lmstore.codec.cipher import Cipher
from lmstore.codec.compression import compress_whole
from lmstore.codec.framing import check_record, frame, pack_fields, unframe
from lmstore.engines.lmdb import backlog
from lmstore.replication import restoring, state
from lmstore.replication.bucket import name_of
from tests.native import reference

_NAME, _KEY = name_of(1).encode(), bytes(32)
_CIPHER = Cipher(_KEY, bytes(48))
_HEADER = state.Header(number=1, time=5, base=1, base_time=5, gap=1)
_COMMIT = reference.change(5, b"\0id", frame(b"\0id", bytes(8) + b"\1")) + backlog.stamp(5)
_BACKLOG_ID, _NEXT_ID = bytes(16), bytes(15) + b"\1"


def _restore(body, folder):
    content = frame(_NAME, body)
    bucket = SimpleNamespace(url="file:///replica", get=lambda number: content)
    with refusable(), contextlib.suppress(lmstore.WrongKeyError):
        restoring._restore(bucket, [1], str(folder / "store"), None, None, lambda size: None)


def _restore_inner(body, folder):
    _restore(pack_fields([1, b"", frame(_NAME, body)]), folder)


def _restore_commits(body, folder):
    _restore_inner(pack_fields([_HEADER, compress_whole(body)]), folder)


def _restore_commit(body, folder):
    _restore_commits(pack_fields([body]), folder)


def _load_state(body, folder):
    (folder / "replica" / "state").write_bytes(frame(b"lmstore:replica", body))
    with refusable():
        loaded = state.load(folder)
        state.save(folder, loaded, like=folder / "replica" / "state")
        assert repr(state.load(folder)) == repr(loaded)


def _read_backlog(body, folder):
    (folder / "replica" / f"{_BACKLOG_ID.hex()}.backlog").write_bytes(frame(_BACKLOG_ID, body))
    head = SimpleNamespace(position=backlog.Position(_NEXT_ID, 0, b""), records=b"")
    commits, _ = backlog.read(folder, backlog.Position(_BACKLOG_ID, 0, b""), head) or ([], None)
    for commit in commits:
        with refusable():
            changes = backlog.changes_in(commit)
            assert b"".join(backlog.encode_change(*change) for change in changes) == commit


def _unwrap_and_open(body, _):
    with refusable(), contextlib.suppress(lmstore.WrongKeyError):
        assert Cipher.unwrap(frame(b"lmstore:key", body), _KEY, "").wrap() == _CIPHER.wrap()
    record = frame(b"key", body)
    assert check_record(b"key", _CIPHER.open("entries", b"key", record))
    sealed = _CIPHER.seal("entries", {b"key": record})[b"key"]
    assert _CIPHER.open("entries", b"key", sealed) == record


def _seed_by_part():
    inner = pack_fields([_HEADER, compress_whole(pack_fields([_COMMIT]))])
    place = state.Place("file:///replica", header=_HEADER, snapshot=(1, 2, b"key"))
    return {
        _restore: pack_fields([1, b"", frame(_NAME, inner)]),
        _restore_inner: inner,
        _restore_commits: pack_fields([_COMMIT, _COMMIT]),
        _restore_commit: _COMMIT,
        _load_state: pack_fields(state.State(place, (place,), "an error")),
        _read_backlog: _NEXT_ID
        + reference.journal_file(1, [_COMMIT, _COMMIT])[: 2 * 32 + 2 * len(_COMMIT)],
        _unwrap_and_open: unframe(b"lmstore:key", _CIPHER.wrap()),
    }


_PARTS = list(_seed_by_part())


def check(data):
    """The first byte chooses the part."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "replica").mkdir()
        _PARTS[sum(data[:1]) % len(_PARTS)](data[1:], Path(folder))


def seeds():
    for number, seed in enumerate(_seed_by_part().values()):
        yield bytes([number]) + seed

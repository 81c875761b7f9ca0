"""A damaged data file, as `open` checks it and as `verify` and `salvage` read it."""

import functools
import struct
import tempfile
from pathlib import Path

import lmstore
from fuzz.targets import refusable
from lmstore.db.transaction import Snapshot
from lmstore.engines.lmdb.header import checked_extent
from lmstore.engines.lmdb.pages.layout import PageFile
from lmstore.engines.lmdb.pages.reader import PageReader
from lmstore.maintenance.items import EntryItem
from lmstore.maintenance.verification import verify_pages
from lmstore.maintenance.walker import walk
from lmstore.store.kinds import indexers
from tests.support.damage import PAGE
from tests.support.samples import conversation

_EDIT = struct.Struct(">BHB")  # A page, an offset in it, and the new byte.


def _entries_in(folder):
    with open(Path(folder, "data.mdb"), "rb", buffering=0) as file:
        pages = PageReader(None, PageFile(file), folder, may_go_back=True)
        verify_pages(pages, indexers())
        items = walk(Snapshot(pages), on_damage=lambda problem: None)
        return {repr(item) for item in items if isinstance(item, EntryItem)}


@functools.cache
def _sound():
    """Return a small file with branch, leaf, overflow and free pages, and its entries."""
    with tempfile.TemporaryDirectory() as folder:
        with lmstore.open(folder) as store, store.batch() as batch:
            batch.entries.extend(conversation(12, size=700))
            batch.entries.put("overflow", conversation(1, size=5000))
            batch.checkpoints.put("run", conversation(3, size=1000))
            batch.sessions.save("run", {"step": 1})
        return Path(folder, "data.mdb").read_bytes(), _entries_in(folder)


def check(data):
    """A file is too large for an input, which is a list of edits and then how much to cut off."""
    sound, entries = _sound()
    content, end = bytearray(sound), len(data) - len(data) % _EDIT.size
    for page, offset, byte in _EDIT.iter_unpack(data[:end]):
        content[(page * PAGE + offset % PAGE) % len(content)] = byte
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "data.mdb")
        file.write_bytes(content[: len(content) - sum(data[end:]) * 64])
        with refusable():
            checked_extent(str(file))
        with refusable():
            found = _entries_in(folder)
            assert found == entries if content == sound and end == len(data) else found <= entries


def seeds():
    """Each changes nothing yet, but points at a page's header and at its last node."""
    sound, _ = _sound()
    for page in range(len(sound) // PAGE):
        offsets = (
            [*range(8, 20, 2), *range(40, 152, 8)] if page < 2 else [0, *range(10, 20), PAGE - 50]
        )
        yield b"".join(_EDIT.pack(page, at, sound[page * PAGE + at]) for at in offsets)

"""The files of JSON that `lmstore import` takes: exports, conversations, datasets and bundles."""

import contextlib
import json
import tempfile
from datetime import datetime, timezone
from io import BytesIO
from pathlib import Path
from unittest import mock

import lmstore
from lmstore.bundles import WriteSession
from lmstore.extension.import_run import ImportRun, Policy, SourceError
from lmstore.transfer.detection import open_source
from lmstore.transfer.export import export
from lmstore.transfer.source import ImportOptions

_MESSAGES = [
    {"role": "user", "content": "Which port? " * 30},
    {"role": "assistant", "content": "80"},
]


def _exported(store):
    export(store, file := BytesIO(), "", lambda size: None)
    return file.getvalue()


def _imported(content):
    """Import into an empty store, as the command does, and return the store's export."""
    with tempfile.TemporaryDirectory() as folder, lmstore.open(":memory:") as store:
        (file := Path(folder, "source.json")).write_bytes(content)
        with open_source(str(file), ImportOptions()) as source:
            dry_run = source.run(ImportRun(store, Policy.STOP, lambda size: None))
            try:
                source.run(ImportRun(store, Policy.STOP, lambda size: None, False, dry_run))
            except SourceError as error:
                raise AssertionError("the dry run let a faulty source through") from error
        return _exported(store)


def check(data):
    with contextlib.suppress(SourceError):
        exported = _imported(data)
        # In pieces this small, every line takes the path of a long one.
        with (
            mock.patch("lmstore.transfer.json_text.PIECE_SIZE", 64),
            mock.patch("lmstore.transfer.line_parser.PIECE_SIZE", 64),
        ):
            try:
                again = _imported(exported)
            except SourceError as error:
                raise AssertionError("an export does not import") from error
        assert again.partition(b"\n")[2] == exported.partition(b"\n")[2]  # The counter moves on.


def seeds():
    with lmstore.open(":memory:") as store:
        store.checkpoints.create_index("user")
        data = {"notes": "n" * 300, "seen": {b"\xff"}}
        first = store.checkpoints.put("run", _MESSAGES, data=data, metadata={"user": 7})
        store.checkpoints.put("run", [*_MESSAGES, 2**70], data=data | {"notes": "n" * 310})
        store.checkpoints.pin("run", first)
        yield _exported(store)
    with lmstore.open(":memory:") as store:
        store.sessions.save("run", {"at": datetime(2024, 1, 1, tzinfo=timezone.utc)})
        store.entries.put("id", {(1, 2.5): "\ud800"}, ttl=10**9)
        store.bundles.write(WriteSession("a1b2c3d4e5f6", "s", transcript=b"{}\n", prompts=["Hi"]))
        yield _exported(store)
        yield json.dumps(store.bundles.load("a1b2c3d4e5f6").to_json()).encode()
    yield "\r\n".join(map(json.dumps, _MESSAGES)).encode("utf-8-sig")
    yield json.dumps([{"id": "a", "messages": _MESSAGES}] * 1).encode()
    yield json.dumps({"step": 1, "seen": []}, indent=2).encode()

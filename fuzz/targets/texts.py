"""Text from a user or a browser: URLs, ages, times, the viewer's queries, and what is redacted."""

import contextlib
import functools
import json
from datetime import datetime
from urllib.parse import parse_qsl, quote

import click

import lmstore
from lmstore.bundles.locations import BackendLocation
from lmstore.cli import options
from lmstore.cli.commands import restore
from lmstore.codec.durations import seconds_in
from lmstore.engines import shown
from lmstore.engines.postgres.url import parse_url
from lmstore.replication.bucket import Bucket
from lmstore.viewer import images
from lmstore.viewer.app import ENDPOINTS
from lmstore.viewer.query import Query

_PASSWORD = "9f3a1c77e0b2d456"


def _invalid():
    # A replica's URL is an EngineError where obstore is not installed.
    errors = lmstore.InvalidArgumentError, lmstore.InvalidIdError, click.BadParameter
    return contextlib.suppress(*errors, lmstore.EngineError)


def _location(text):
    with _invalid():
        url = parse_url(text)
        again = parse_url(f"{url.for_libpq.partition('?')[0]}?schema={quote(url.schema, safe='')}")
        assert again.schema == url.schema
    assert _PASSWORD not in shown(f"postgresql://user:{_PASSWORD}{text}@host") or _PASSWORD in text
    with _invalid():
        Bucket(text)
    with _invalid():
        BackendLocation.parse(text).explain(OSError(text))


def _duration(text):
    with _invalid():
        assert seconds_in(options.days(None, None, text) * 86_400, "age") > 0
    with _invalid():
        assert options.count(text) >= 0
    with _invalid():
        assert restore._time(None, None, text).tzinfo


@functools.cache
def _store():
    store, picture = lmstore.open(":memory:"), {"type": "image", "source": {"data": "R0lGODlh"}}
    for text in "Hello", "Straße":
        message = {"role": "user", "content": [{"type": "text", "text": text}, picture]}
        store.checkpoints.append("run", [message], data={"said": [text]})
    store.sessions.save("run", {"step": 1})
    store.entries.put("notes/1", {"text": "Hello"})
    return store


def _query(text):
    images.raster_type(text)
    query = Query(_store(), dict(parse_qsl(text.encode(errors="replace").decode())), lambda: False)
    for endpoint in ENDPOINTS.values():
        with _invalid(), contextlib.suppress(lmstore.NotFoundError):
            if not isinstance(answer := endpoint(query), bytes):
                json.dumps(answer, default=datetime.isoformat)


def _redaction(text):
    """It keeps valid JSON valid."""
    assert type(lmstore.redact(text.encode(errors="surrogateescape"))) is bytes
    assert json.loads(lmstore.redact(json.dumps({"text": text}))).keys() == {"text"}


_SEEDS = {
    _location: [
        "postgresql://agent:secret@[::1]:5432,db2/agents?schema=a%20b&timeout=1.5&pool_size=2",
        "s3://agents/prod",
        "file:///backups/a%20b",
        "json:~/bundles",
        "sqlite://agent:secret@host/bundles?token=abc",
    ],
    _duration: ["1.5d", "20", "2026-03-01T14:30:00Z"],
    _query: [
        "kind=checkpoints&id=run&checkpoint=1&root=messages&path=0.1&start=0&count=2&q=ss&skip=0",
        "kind=checkpoints&id=run&root=changes&path=0&before=1&case=1&q=Hello",
        "kind=entries&id=notes/1&root=state&path=0.0&prefix=notes/&after=notes/0",
    ],
    _redaction: [
        'password="hunter2-Xk29" {"api_key": "a8Zq0\\u0041vL3mN7pR"} redis://a:s3cret@host',
        "Authorization: Bearer a8Zq0vL3mN7pR5tY\n-----BEGIN PRIVATE KEY-----\nAAAA\n",
    ],
}


def check(data):
    """The first byte chooses the parser. The rest is decoded as a command's argument is."""
    list(_SEEDS)[sum(data[:1]) % len(_SEEDS)](data[1:].decode(errors="surrogateescape"))


def seeds():
    for number, texts in enumerate(_SEEDS.values()):
        yield from (bytes([number]) + text.encode() for text in texts)

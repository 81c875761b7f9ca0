"""What docs/format.md promises to other readers and writers, and to other versions."""

import re
from hashlib import blake2b, sha256

import pytest

from lmstore.engines.postgres.definitions import definitions
from tests.support.processes import PROJECT_ROOT


def test_the_schema_of_format_1_is_as_it_was_frozen():
    """Stores that exist keep the old one, so a change needs a new format version or feature."""
    words = ";".join(definitions("s")).split()

    assert sha256(" ".join(words).encode()).hexdigest()[:16] == "aa86c34d870fe5a0"


def test_the_documented_queries_read_a_store(server, schema, open_store, url):
    store = open_store(url)
    for id in ["log", "log:2", "log:1", "log;"]:
        store.entries.put(id, "text")
    page = (PROJECT_ROOT / "docs" / "format.md").read_text("utf-8")
    script = re.search(r"^BEGIN .*?^COMMIT;", page, re.M | re.S)[0]

    with server.connect() as connection:
        results = connection.execute(script.replace("lmstore.", f"{schema}.")).results()
        ((format,),), rows = [each.fetchall() for each in results if each.description]

    assert format[1:-4] == b"\x82\xa7version\x02\xa8features\x90"
    assert [(key, record[9:-4]) for key, record in rows] == [
        (b"\0log:1", b"\xa4text"),
        (b"\0log:2", b"\xa4text"),
    ]


@pytest.mark.parametrize(
    ("lock_key", "write"),
    [
        (b"", lambda store: store.entries.put("id", 1)),
        (b"c\0run", lambda store: store.checkpoints.append("run", [1])),
        (b"s\0run", lambda store: store.sessions.save("run", {})),
        (b"\0id", lambda store: store.entries.put("id", 1)),
        (b"p\0log:", lambda store: store.entries.append(1, prefix="log:")),
    ],
)
def test_a_write_waits_for_the_documented_lock(
    server, schema, open_store, url, background, wait_for_a_waiter, lock_key, write
):
    store, lock = (
        open_store(url),
        blake2b(schema.encode() + b"\0" + lock_key, digest_size=8).digest(),
    )

    with server.connect() as other, other.transaction():
        other.execute(
            "SELECT pg_advisory_xact_lock(%s)", [int.from_bytes(lock, "big", signed=True)]
        )
        writing = background(write, store)
        wait_for_a_waiter()
        assert not writing.done()
    writing.result()

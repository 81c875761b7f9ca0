"""`lmstore import` of the tables of LangGraph's `SqliteStore`."""

import sqlite3
from contextlib import closing
from datetime import timezone

import pytest
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.store.sqlite import SqliteStore

import lmstore
from lmstore.extension.import_run import Policy, SourceError
from lmstore.integrations.langgraph import LMStoreStore
from tests.support.graphs import put

ITEM = "LangGraph store item"
USER = "users", "7"
INDEX = {
    "dims": 3,
    "embed": lambda texts: [[text.count(letter) + 0.5 for letter in "aeo"] for text in texts],
    "text_fields": ["text", "tags[*]"],
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "memories.db"


class WithoutExtensions(sqlite3.Connection):
    """Not every Python can load sqlite-vec, which `SqliteStore` needs only to search by meaning."""

    enable_load_extension = load_extension = lambda self, argument: None


@pytest.fixture
def source(path):
    with closing(sqlite3.connect(path, isolation_level=None, factory=WithoutExtensions)) as opened:
        (source := SqliteStore(opened, index=INDEX)).setup()
        source.put(USER, "drink", {"text": "green tea", "tags": ["cocoa", "java"], "cups": 1.0})
        source.put(USER, "k" * 500, {"text": "a banana"}, ttl=90)
        source.put(("teams", "é/%"), "", {"text": "zoo", "nested": {"a": [None]}})
        source.conn.execute("UPDATE store SET updated_at = '2024-05-01 09:30:00'")
        yield source


def found(store, **options):
    return {
        (item.namespace, item.key): (item.value, item.updated_at.replace(tzinfo=timezone.utc))
        for item in store.search((), refresh_ttl=False, **options)
    }


def test_items_keep_their_namespaces_times_and_vectors(
    source, path, store, open_store, bring_in, notes
):
    assert (bring_in(store, path), notes) == ({ITEM: {"written": 3}}, [])
    ours = LMStoreStore(store, index=INDEX)
    assert found(ours) == found(source)
    assert ours.list_namespaces() == source.list_namespaces()
    anew = LMStoreStore(open_store(":memory:"), index=INDEX)
    for name, (value, _) in found(source).items():
        anew.put(*name, value)
    for query in "aaa", "eee", "ooo":
        scores = [{i.key: i.score for i in each.search((), query=query)} for each in (ours, anew)]
        assert scores[0] == pytest.approx(scores[1], abs=1e-5)
    assert bring_in(store, path) == {ITEM: {"unchanged": 3}}


def test_an_item_expires_when_it_would_have_in_the_source(
    source, path, memory, bring_in, shift_clock
):
    def count_after(minutes):
        shift_clock(days=minutes / 1440)
        return len(found(LMStoreStore(memory, ttl={"omit_expired": True})))

    for left in 10, 60:  # The second is after a read in the source has restarted the TTL.
        change = f"UPDATE store SET expires_at = datetime('now', '+{left} minutes')"
        source.conn.execute(f"{change} WHERE ttl_minutes")
        bring_in(memory, path)
        assert (count_after(left - 1), count_after(left + 1)) == (3, 2)
    LMStoreStore(memory).get(USER, "k" * 500, refresh_ttl=True)
    assert bring_in(memory, path) == {ITEM: {"unchanged": 3}}
    assert (count_after(61 + 89), count_after(61 + 91)) == (3, 2)


def test_a_changed_item_is_a_conflict(source, path, memory, bring_in):
    bring_in(memory, path)
    source.put(USER, "drink", {"text": "coffee"})
    with pytest.raises(lmstore.AlreadyExistsError, match=r"users\.7/drink"):
        bring_in(memory, path)
    assert bring_in(memory, path, Policy.KEEP) == {ITEM: {"kept": 1, "unchanged": 2}}
    assert LMStoreStore(memory).get(USER, "drink").value["text"] == "green tea"
    bring_in(memory, path, Policy.OVERWRITE)
    assert found(LMStoreStore(memory)) == found(source)


def test_a_file_shared_with_the_saver_is_imported_whole_or_by_format(
    source, path, memory, bring_in, notes
):
    with SqliteSaver.from_conn_string(str(path)) as saver:
        put(saver, "1")
    assert bring_in(memory, path, format="langgraph-store") == {ITEM: {"written": 3}}
    assert len(notes) == 1 and "table 'checkpoints'" in notes[0]
    totals = {"LangGraph thread": {"written": 1}, ITEM: {"unchanged": 3}}
    assert (bring_in(memory, path), notes) == (totals, [])


def test_the_table_from_before_ttls_and_without_vectors_is_read(source, path, memory, bring_in):
    expected = found(source)
    source.conn.executescript(
        "DROP TABLE store_vectors; DROP INDEX idx_store_expires_at;"
        "ALTER TABLE store DROP expires_at; ALTER TABLE store DROP ttl_minutes"
    )
    bring_in(memory, path)
    assert found(LMStoreStore(memory)) == expected


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        ("store SET value = '{'", "not JSON"),
        ("store SET value = '[]'", "its value is not a JSON object"),
        ("store SET prefix = x'ff'", "its prefix or its key is not text"),
        ("store SET updated_at = 'soon'", "its updated_at is not a time"),
        ("store SET ttl_minutes = 5", "its expires_at is not a time"),
        ("store SET expires_at = '2030-01-01'", "its ttl_minutes is not a number"),
        ("store_vectors SET embedding = x'00'", "its embeddings are not lists of float32"),
        ("store_vectors SET embedding = x'0000807f'", "an embedding has a number that is not"),
    ],
)
def test_an_unreadable_row_is_named_or_skipped(source, path, memory, bring_in, damage, complaint):
    source.conn.execute(f"UPDATE {damage} WHERE key = 'drink'")
    with pytest.raises(SourceError, match=f"memories.db, item 'drink' of .+: {complaint}"):
        bring_in(memory, path)
    assert found(LMStoreStore(memory)) == {}
    for outcome in "written", "unchanged":
        assert bring_in(memory, path, skip_invalid=True) == {ITEM: {outcome: 2, "skipped": 1}}


def test_a_time_in_milliseconds_is_named(source, path, memory, bring_in):
    source.conn.execute("UPDATE store SET updated_at = 1700000000000 WHERE key = 'drink'")
    with pytest.raises(SourceError, match=r"item 'drink' .* updated_at is not a time"):
        bring_in(memory, path)

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta, timezone
from urllib.parse import quote

import pytest

import lmstore
from lmstore.codec.framing import frame, pack_fields
from tests.support import internals
from tests.support.postgres import PASSWORD, url_at
from tests.support.processes import run_in_threads
from tests.support.samples import AWKWARD_IDS, in_byte_order


def tables_in(server, schema):
    return {
        row[0]
        for row in server.run("SELECT tablename FROM pg_tables WHERE schemaname = %s", schema)
    }


def test_the_default_schema_is_lmstore_and_nothing_is_made_outside_it(server, open_store):
    server.run("CREATE DATABASE plain")
    store = open_store(server.url(database="plain").partition("?")[0])
    store.entries.put("id", 1)

    with server.connect("plain") as connection:
        used = connection.execute("SELECT DISTINCT schemaname FROM pg_stat_user_tables").fetchall()
    assert used == [("lmstore",)]


def test_each_schema_is_a_store_of_its_own(server, open_store, new_schema):
    first, second = (open_store(server.url(new_schema())) for _ in range(2))
    first.checkpoints.put("run", ["first"])

    assert second.checkpoints.list_sessions() == []


@pytest.mark.parametrize(
    "name", ["Mixed Case", 'a"; DROP SCHEMA public; --', "it's \\ $$ $1 {table} %s", "é🙂" * 10]
)
def test_any_text_can_name_a_schema(server, open_store, name):
    with open_store(server.url(quote(name, safe=""))) as store:
        store.checkpoints.put("run", ["hello"])
        store.entries.extend(range(3))
        with store.batch() as batch:
            for number in range(20):
                batch.entries.append(number)

        assert (store.checkpoints.get("run").messages, store.entries.count()) == (["hello"], 23)
    assert "entries" in tables_in(server, name)


def test_stores_that_open_at_once_make_one_schema(server, open_store, new_schema):
    for _ in range(3):
        url = server.url(new_schema())
        run_in_threads(8, lambda number, url=url: open_store(url).entries.append(number))

        assert open_store(url).entries.count() == 8


@pytest.mark.parametrize("options", [{"create": False}, {"readonly": True}])
def test_a_missing_store_is_not_made_when_that_is_forbidden(server, schema, url, options):
    with pytest.raises(lmstore.NotFoundError, match=schema):
        lmstore.open(url, **options)
    assert server.run("SELECT 1 FROM pg_namespace WHERE nspname = %s", schema) == []


def test_a_schema_that_holds_something_else_is_left_alone(server, schema, url):
    server.run("CREATE SCHEMA {schema} CREATE TABLE sessions (id int)", schema=schema)

    with pytest.raises(lmstore.IncompatibleFormatError, match="'sessions'"):
        lmstore.open(url)
    assert tables_in(server, schema) == {"sessions"}


def test_a_renamed_schema_stays_apart_from_a_new_store_under_its_old_name(
    server, schema, new_schema, open_store, url
):
    with lmstore.open(url) as store:
        store.checkpoints.put("run", ["old"])
    archive = new_schema()
    server.run("ALTER SCHEMA {schema} RENAME TO {archive}", schema=schema, archive=archive)
    new, old = open_store(url), open_store(server.url(archive))

    new.checkpoints.append("run", ["new"])
    old.checkpoints.append("run", ["older"])

    assert new.checkpoints.get("run").messages == ["new"]
    assert old.checkpoints.get("run").messages == ["old", "older"]


def test_tables_on_the_role_s_own_search_path_are_not_touched(server, new_schema, open_store, url):
    other = open_store(server.url(path := new_schema()))
    store = open_store(f"{url}&options=-csearch_path%3D{path}")
    store.entries.put("id", 1)

    assert (store.entries.list(), other.entries.list()) == (["id"], [])


LATER_FORMATS = [{"version": 3}, {"version": 1, "features": ["journal"]}]


def set_format(server, schema, fields):
    record = frame(b"lmstore:format", pack_fields(fields))
    server.run("UPDATE {schema}.lmstore_format SET record = %s", record, schema=schema)


def rows_in(server, schema):
    return {
        table: server.run("SELECT * FROM {schema}.{table} ORDER BY 1", schema=schema, table=table)
        for table in tables_in(server, schema)
    }


@pytest.mark.parametrize("later", LATER_FORMATS)
def test_a_later_format_is_refused_unchanged_whatever_else_it_has_changed(
    server, schema, url, directory, later
):
    with lmstore.open(url) as store:
        store.entries.append("kept")
    set_format(server, schema, later)
    server.run("DROP TABLE {schema}.trash; DROP SEQUENCE {schema}.numbers", schema=schema)
    before = rows_in(server, schema)

    for call in [lmstore.open, lmstore.verify, lambda url: lmstore.salvage(url, directory)]:
        with pytest.raises(lmstore.IncompatibleFormatError, match="upgrade"):
            call(url)
    assert rows_in(server, schema) == before and not directory.exists()


@pytest.mark.parametrize("later", LATER_FORMATS)
def test_a_store_that_is_open_stops_writing_once_another_host_upgrades_the_format(
    server, schema, url, later
):
    with lmstore.open(url) as store:
        store.entries.append("kept")
        set_format(server, schema, later)
        before = rows_in(server, schema)

        with pytest.raises(lmstore.IncompatibleFormatError, match="upgrade"):
            store.entries.append("refused")
    assert rows_in(server, schema) == before


def test_verify_reports_a_damaged_format_record(server, schema, url):
    lmstore.open(url).close()
    server.run("DELETE FROM {schema}.lmstore_format", schema=schema)

    with pytest.raises(lmstore.CorruptError, match="format record"):
        lmstore.open(url)
    (problem,) = lmstore.verify(url).problems
    assert problem.kind == "store" and "format record" in problem.detail


@pytest.mark.damages_store
def test_a_schema_that_is_dropped_under_a_store_is_an_engine_error(server, schema, open_store, url):
    store = open_store(url)
    server.run("DROP SCHEMA {schema} CASCADE", schema=schema)

    for call in [store.entries.list, lambda: store.entries.append(1)]:
        with pytest.raises(lmstore.EngineError, match="does not exist"):
            call()


@pytest.mark.damages_store
def test_a_damaged_row_is_named_and_the_others_stay_readable(server, schema, open_store, url):
    store = open_store(url)
    store.entries.put("damaged", "text")
    store.entries.put("sound", "text")
    flip = "UPDATE {schema}.entries SET record = set_byte(record, 10, 0) WHERE key = %s"
    server.run(flip, b"\0damaged", schema=schema)

    with pytest.raises(lmstore.CorruptError) as damage:
        store.entries.load("damaged")
    assert (damage.value.id, store.entries.load("sound")) == ("damaged", "text")


def test_order_is_by_bytes_whatever_the_database_s_collation_and_encoding(server, open_store):
    server.run(
        "CREATE DATABASE swedish TEMPLATE template0 ENCODING 'LATIN1'"
        " LOCALE_PROVIDER icu ICU_LOCALE 'sv'"
    )
    store = open_store(server.url(database="swedish"))
    for id in AWKWARD_IDS:
        store.entries.put(id, id)

    assert store.entries.load_all() == [(id, id) for id in in_byte_order(AWKWARD_IDS)]


def test_times_come_from_the_server_s_clock(open_store, url, monkeypatch):
    store = open_store(url)
    monkeypatch.setattr("time.time_ns", lambda: 10**9)
    monkeypatch.setattr("time.time", lambda: 1.0)
    store.checkpoints.put("run", [])

    age = datetime.now(timezone.utc) - store.checkpoints.get("run").created_at
    assert timedelta(0) <= age < timedelta(minutes=2)
    assert store.checkpoints.cleanup_old(0) == 1


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        ({"password": "not-" + PASSWORD}, "password authentication failed"),
        ({"database": "absent"}, '"absent" does not exist'),
    ],
)
def test_wrong_credentials_are_named_at_once_without_the_password(server, schema, wrong, cause):
    with pytest.raises(lmstore.EngineError, match=cause) as refusal:
        lmstore.open(url_at(server.port, schema, timeout=3600, **wrong))
    assert PASSWORD not in str(refusal.value)


def test_the_tokens_of_writers_that_are_long_gone_are_removed(server, schema, open_store, url):
    for number in range(3):
        open_store(url).entries.append(number)
    server.run("UPDATE {schema}.commits SET day = day - 8", schema=schema)
    for number in range(2):
        open_store(url).entries.append(number)

    assert server.run("SELECT count(*) FROM {schema}.commits", schema=schema) == [(2,)]


def test_an_unclosed_store_may_be_collected_on_its_pools_own_thread(url):
    with lmstore.open(url) as store, ThreadPoolExecutor(1) as collector:
        pool = internals.connection_pool(store)
        pool._workers.insert(0, collector.submit(threading.current_thread).result())
        assert collector.submit(pool.__del__).exception() is None

"""`lmstore import` and `migrate` of a database with the tables of LangGraph's PostgresSaver."""

import functools
import json

import pytest
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.store.postgres import PostgresStore
from langgraph.types import Send

import lmstore
from lmstore.extension.import_run import Policy, SourceError
from lmstore.integrations.langgraph import LMStoreSaver, LMStoreStore, migrate
from lmstore.transfer.detection import open_source
from lmstore.transfer.source import ImportOptions
from tests.support.command import run_command
from tests.support.graphs import encrypting, put, thread
from tests.support.postgres import PASSWORD, Pooler, free_port
from tests.transfer.conftest import bring_in as bring_in
from tests.transfer.conftest import memory as memory
from tests.transfer.conftest import merge
from tests.transfer.conftest import notes as notes
from tests.transfer.test_langgraph import approve, listed, start


@pytest.fixture
def address(server, schema):
    return server.url_in_new(schema)


@pytest.fixture
def source(address):
    with PostgresSaver.from_conn_string(address) as saver:
        saver.setup()
        yield saver


@pytest.mark.parametrize("serde", [None, encrypting()], ids=["plain", "encrypted"])
def test_an_interrupted_graph_resumes_and_a_second_import_catches_up(
    source, address, memory, bring_in, notes, serde
):
    source.serde = serde or source.serde
    saver = LMStoreSaver(memory, serde=serde)
    for step in start, approve, start:
        step(source)
        assert (bring_in(memory, address), notes) == ({"LangGraph thread": {"written": 1}}, [])
        assert listed(saver) == listed(source)
    assert bring_in(memory, address) == {"LangGraph thread": {"unchanged": 1}}
    saver.prune(["order/7"])
    charges = []
    assert (approve(saver, charges)["notes"], charges) == (["greeted", "charged"] * 2, [])


def test_values_in_the_checkpoints_own_json_arrive(source, address, memory, bring_in):
    put(source, "1", {"none": None, "text": "50% ?", "big": 2**70, "half": 0.5, "raw": b"\0"})
    bring_in(memory, address)
    assert listed(LMStoreSaver(memory)) == listed(source)


@pytest.mark.parametrize(("count", "serde"), [(2, None), (5001, encrypting())])
def test_an_old_checkpoint_takes_its_sends_from_its_parents_writes(
    source, address, memory, bring_in, count, serde
):
    source.serde, sends = serde or source.serde, [Send("n", 1)] * count
    source.put_writes(put(source, "1", {"a": 1}), [("__pregel_tasks", s) for s in sends], "task")
    put(source, "2", {"a": 2}, parent="1")
    source.conn.execute("""UPDATE checkpoints SET checkpoint = checkpoint || '{"v": 1}'""")
    expected = source.get_tuple(thread())
    assert expected.checkpoint["channel_values"]["__pregel_tasks"] == sends
    source.conn.execute("ALTER TABLE checkpoint_writes DROP COLUMN task_path")
    bring_in(memory, address)
    assert LMStoreSaver(memory, serde=serde).get_tuple(thread()) == expected


def test_both_passes_read_one_snapshot_also_behind_a_pooler(source, server, schema, memory):
    start(source)
    expected = listed(source)
    with Pooler(server) as pooler, open_source(pooler.url(schema), ImportOptions()) as opened:
        approve(source)
        merge(opened, memory, Policy.STOP)
    assert listed(LMStoreSaver(memory)) == expected


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        ("checkpoint_blobs SET blob = '' WHERE version = '2'", "its channel 'a' is damaged"),
        ("checkpoints SET checkpoint = '[]' WHERE checkpoint_id = '2'", "it is not a checkpoint"),
    ],
)
def test_an_unreadable_row_is_named_or_skipped(
    source, address, memory, bring_in, damage, complaint
):
    put(source, "1", {"a": [1]}), put(source, "2", {"a": [2]}, parent="1")
    source.conn.execute(f"UPDATE {damage}")
    with pytest.raises(SourceError, match=f"thread 'thread', checkpoint '2': {complaint}") as error:
        bring_in(memory, address)
    assert PASSWORD not in str(error.value) and listed(LMStoreSaver(memory)) == []
    for outcome in "written", "unchanged":
        assert bring_in(memory, address, skip_invalid=True) == {
            "LangGraph thread": {outcome: 1},
            "LangGraph checkpoint": {"skipped": 1},
        }


def test_the_items_of_a_postgres_store_arrive(address, memory, bring_in, notes):
    with PostgresStore.from_conn_string(address) as source:
        source.setup()
        for number in range(150):
            source.put(("users", "7"), str(number), {"n": number}, ttl=number % 2 * 5 or None)
        expected = source.get(("users", "7"), "149")
    for outcome in "written", "unchanged":
        assert bring_in(memory, address) == {"LangGraph store item": {outcome: 150}}
    assert len(notes) == 1 and "column 'created_at'" in notes[0]
    assert LMStoreStore(memory).get(("users", "7"), "149") == expected


def test_a_role_that_may_only_read_imports_and_no_message_has_its_password(
    source, server, schema, directory
):
    start(source)
    source.conn.execute(f"CREATE ROLE {schema} LOGIN PASSWORD '{PASSWORD}'")
    source.conn.execute(f"GRANT USAGE ON SCHEMA {schema} TO {schema}")
    url = server.url(schema, user=schema)
    denied = run_command("import", directory, url, code=1)
    assert "permission denied" in denied.stderr and not directory.exists()
    source.conn.execute(f"GRANT SELECT ON ALL TABLES IN SCHEMA {schema} TO {schema}")
    source.conn.execute("CREATE TABLE orders (id int)")
    done = run_command("import", directory, url, "--json")
    assert json.loads(done.stdout)["written"] == 1 and "table 'orders'" in done.stderr
    source.conn.execute("ALTER TABLE checkpoint_blobs ENABLE ROW LEVEL SECURITY")
    hidden = run_command("import", directory, url, "--overwrite", code=1)
    assert 'row-level security policy for table "checkpoint_blobs"' in hidden.stderr
    assert PASSWORD not in denied.stderr + done.stderr + hidden.stderr


def test_migrate_does_without_the_savers_private_cursor(source, memory):
    class Renamed(BaseCheckpointSaver):
        list = functools.wraps(PostgresSaver.list)(lambda _, config: source.list(config))
        get_tuple = staticmethod(source.get_tuple)

    start(source)
    assert migrate(Renamed(), saver := LMStoreSaver(memory)) == len(listed(source))
    assert approve(saver)["notes"] == ["greeted", "charged"]


def test_one_url_can_name_the_savers_tables_and_the_store_beside_them(source, address, server):
    start(source)
    try:
        run_command("import", address, address)
        with LMStoreSaver(address) as saver:
            assert listed(saver) == listed(source)
    finally:
        server.run("DROP SCHEMA IF EXISTS lmstore CASCADE")


def test_a_database_without_the_tables_is_explained(
    source, address, server, schema, location, store, bring_in
):
    bare = address.partition("?")[0]
    for url, complaint in [
        (bare, f"none of the tables of langgraph.*in the schema '{schema}': add .schema="),
        (location, "is a store: for that, use `lmstore copy`"),
        (address.replace(PASSWORD, PASSWORD + "x"), "password authentication failed"),
        (address.replace(str(server.port), str(free_port())), "Connection refused"),
        (address.replace("postgresql:", "postgresql+psycopg:"), "must start with postgresql://"),
        (f"host=127.0.0.1 password={PASSWORD}", "a server is named by a URL"),
    ]:
        with pytest.raises(lmstore.LMStoreError, match=complaint) as error:
            bring_in(store, url)
        assert PASSWORD not in str(error.value)
    assert "use `lmstore import`" in run_command("copy", bare, "new", code=3).stderr

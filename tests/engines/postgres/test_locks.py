import random

import pytest

import lmstore
from tests.support import internals
from tests.support.processes import run_in_threads, wait_until
from tests.support.samples import conversation


def test_a_write_holds_up_no_other_session_prefix_or_reader(open_store, url, in_mid_write):
    store = open_store(url)
    store.checkpoints.put("held", ["before"])

    with (
        in_mid_write(lambda held: held.checkpoints.append("held", ["during"])),
        in_mid_write(lambda held: held.entries.append(1, prefix="log:")),
    ):
        store.checkpoints.append("held-too", ["free"])
        store.sessions.save("held", {})
        for prefix in ["log", "log:x", ""]:
            store.entries.append(2, prefix=prefix)
        assert store.checkpoints.get("held").messages == ["before"]

    assert store.checkpoints.get("held").messages == ["before", "during"]
    assert store.entries.count() == 4


def test_a_write_holds_up_no_other_store_in_the_database(
    server, new_schema, open_store, in_mid_write
):
    other = open_store(server.url(new_schema()))

    with in_mid_write(lambda held: held.checkpoints.append("run", ["held"])):
        other.checkpoints.append("run", ["free"])
    assert other.checkpoints.get("run").messages == ["free"]


def test_a_write_gives_up_after_its_lock_timeout(open_store, url, in_mid_write):
    store = open_store(url, lock_timeout=0.05)

    with (
        in_mid_write(lambda held: held.checkpoints.append("run", ["held"])),
        pytest.raises(lmstore.EngineError, match="lock_timeout"),
    ):
        store.checkpoints.append("run", ["refused"])

    store.checkpoints.append("run", ["later"])
    assert store.checkpoints.get("run").messages == ["held", "later"]


def test_an_append_waits_for_its_session_and_builds_on_it(
    open_store, url, in_mid_write, background, wait_for_a_waiter
):
    # A default that would hide from it what the lock's last holder committed.
    store = open_store(url + "&options=-cdefault_transaction_isolation%3Dserializable")

    with in_mid_write(lambda held: held.checkpoints.append("run", ["first"])):
        second = background(store.checkpoints.append, "run", ["second"])
        wait_for_a_waiter()

    assert store.checkpoints.get("run", second.result()).messages == ["first", "second"]


def test_an_entry_append_waits_for_its_prefix_so_ids_are_in_commit_order(
    open_store, url, in_mid_write, background, wait_for_a_waiter
):
    store = open_store(url)

    with in_mid_write(lambda held: held.entries.append("first", prefix="log:")):
        second = background(store.entries.append, "second", prefix="log:")
        wait_for_a_waiter()
    second.result()

    assert [value for _, value in store.entries.scan()] == ["first", "second"]


def test_a_lock_that_is_never_freed_ends_in_an_error_that_says_so(open_store, url, in_mid_write):
    store = open_store(url + "&timeout=1")

    with (
        in_mid_write(lambda held: held.entries.put("id", "held")),
        pytest.raises(lmstore.EngineError, match="lock timeout"),
    ):
        store.entries.put("id", "late")
    assert store.entries.load("id") == "held"


def test_a_batch_with_more_ids_than_the_server_has_locks_lands_in_its_turn(
    open_store, url, in_mid_write, background, wait_for_a_waiter
):
    store = open_store(url)

    def put_many():
        with store.batch() as batch:
            for number in range(20_000):
                batch.entries.put(f"id-{number}", "batch")

    with in_mid_write(lambda held: held.entries.put("id-7", "held")):
        batch = background(put_many)
        wait_for_a_waiter()
    batch.result()

    assert (store.entries.count(), store.entries.load("id-7")) == (20_000, "batch")


def test_a_batch_lands_when_the_server_has_few_locks_left(server, open_store, url):
    store = open_store(url)
    with server.connect() as hog:
        hog.execute("""
            DO $$ DECLARE held int := 0; BEGIN
                LOOP PERFORM pg_advisory_lock(held + 1); held := held + 1; END LOOP;
            EXCEPTION WHEN out_of_memory THEN
                PERFORM pg_advisory_unlock(held - n) FROM generate_series(0, 199) AS n;
            END $$""")
        with store.batch() as batch:
            for number in range(1000):
                batch.entries.put(f"id-{number}", number)

    assert store.entries.count() == 1000


def deadlocks_so_far(server):
    return (server.folder / "log").read_text().count("deadlock detected")


def test_batches_in_opposite_orders_never_deadlock(server, open_store, url):
    sessions, before = [f"run-{number}" for number in range(6)], deadlocks_so_far(server)

    def write(writer):
        store, rng = open_store(url), random.Random(writer)
        for step in range(20):
            with store.batch() as batch:
                for session in rng.sample(sessions, len(sessions)):
                    batch.checkpoints.append(session, [[writer, step]])
                    batch.entries.put(session, [writer, step])

    run_in_threads(4, write)

    store = open_store(url)
    orders = [store.checkpoints.get(session).messages for session in sessions]
    assert len(orders[0]) == 80
    assert orders == [orders[0]] * len(sessions)
    assert [value for _, value in store.entries.scan()] == [orders[0][-1]] * len(sessions)
    assert deadlocks_so_far(server) == before


def test_of_stores_that_race_for_a_condition_one_wins(open_store, url):
    stores = [open_store(url) for _ in range(4)]
    source = stores[0].checkpoints.put("source", [])
    calls = [
        lambda store, id: store.entries.put(id, 1, overwrite=False),
        lambda store, id: store.sessions.save(id, {}, expect=None),
        lambda store, id: store.checkpoints.put(id, [], expect=None),
        lambda store, id: store.checkpoints.fork("source", source, "fork of " + id),
    ]

    def race(number):
        wins = 0
        for round in range(15):
            for call in calls:
                try:
                    call(stores[number], f"id-{round}")
                    wins += 1
                except (lmstore.ConflictError, lmstore.AlreadyExistsError):
                    pass
        return wins

    assert sum(run_in_threads(4, race)) == 15 * len(calls)


def test_stores_that_write_prune_and_delete_the_same_ids_leave_no_row_behind(
    server, schema, open_store, url
):
    messages, before = conversation(12, size=3000), deadlocks_so_far(server)

    def churn(writer):
        store, rng = open_store(url), random.Random(writer)

        def append_many(id):
            with store.batch() as batch:  # More rows than a delete takes at once.
                for _ in range(80):
                    batch.checkpoints.append(id, ["short"])

        calls = [
            lambda id: store.checkpoints.put(id, rng.sample(messages, 8)),
            lambda id: store.checkpoints.append(id, messages[:2]),
            append_many,
            lambda id: store.checkpoints.prune(id, keep_last=rng.randrange(3)),
            store.checkpoints.delete_session,
            store.checkpoints.get,
            lambda id: store.checkpoints.recent(),
            lambda id: store.sessions.save(id, {"messages": rng.sample(messages, 3)}),
            store.sessions.load,
            lambda id: store.sessions.cleanup_old(0),
            lambda id: store.entries.put(id, messages),
            store.entries.load,
            store.entries.delete_prefix,
        ]
        for _ in range(120):
            rng.choice(calls)(rng.choice(["run-a", "run-b"]))

    run_in_threads(4, churn)

    store = open_store(url)
    for collection in (store.checkpoints, store.sessions, store.entries):
        collection.delete_prefix("run-")
    wait_until(lambda: not server.run("SELECT 1 FROM {schema}.trash", schema=schema))
    assert internals.engine(store).usage().live_bytes == 0
    assert deadlocks_so_far(server) == before


def timeouts_so_far(server):
    return (server.folder / "log").read_text().count("canceling statement due to")


def test_a_write_whose_lock_wait_hits_statement_timeout_is_retried(
    server, open_store, url, in_mid_write, background
):
    open_store(url)
    store, before = open_store(url + "&options=-cstatement_timeout%3D100"), timeouts_so_far(server)

    with in_mid_write(lambda held: held.checkpoints.append("run", ["first"])):
        second = background(store.checkpoints.append, "run", ["second"])
        wait_until(lambda: second.done() or timeouts_so_far(server) > before + 1)

    assert store.checkpoints.get("run", second.result()).messages == ["first", "second"]


@pytest.mark.parametrize("setting", ["statement_timeout", "lock_timeout"])
@pytest.mark.parametrize("mode", ["SHARE", "ACCESS EXCLUSIVE"])  # CREATE INDEX, VACUUM (FULL).
def test_every_call_outlasts_a_table_lock_whatever_the_timeouts_of_its_role(
    server, schema, open_store, url, background, setting, mode
):
    open_store(url).entries.put("id", "before")
    store = open_store(f"{url}&options=-c{setting}%3D100")

    with server.connect() as holder, holder.transaction():
        holder.execute(f"LOCK {schema}.entries IN {mode} MODE")
        writing = background(store.entries.append, "once", prefix="log:")
        reading, verifying = background(store.entries.load, "id"), background(store.verify)
        wait_until(lambda: server.run("SELECT 1 FROM pg_locks WHERE NOT granted"))
        holder.execute("SELECT pg_sleep(0.3)")

    assert (reading.result(), verifying.result().problems) == ("before", ())
    id = writing.result()
    assert store.entries.load_all() == [("id", "before"), (id, "once")]


def test_a_cancel_that_reaches_the_commit_leaves_the_write_stored_once(
    server, schema, open_store, url
):
    store = open_store(url)
    with server.connect() as admin:
        admin.execute(f"""
            SET search_path = {schema};
            CREATE SEQUENCE turns;
            CREATE FUNCTION cancel_once() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                IF nextval('turns') = 1 THEN
                    PERFORM pg_cancel_backend(pg_backend_pid()), pg_sleep(10);
                END IF;
                RETURN NULL;
            END $$;
            CREATE CONSTRAINT TRIGGER at_commit AFTER INSERT ON entries INITIALLY DEFERRED
                FOR EACH ROW EXECUTE FUNCTION cancel_once()""")

    id = store.entries.append("once")

    assert store.entries.load_all() == [(id, "once")]
    assert server.run("SELECT last_value FROM {schema}.turns", schema=schema) == [(2,)]


def test_waiting_for_a_commit_during_a_read_is_refused(open_store, server, new_schema, monkeypatch):
    """A signal handler may do so. The read may hold the last connection, or the pool's lock."""
    monkeypatch.setattr(internals.settings, "deadlock_check_interval", 0.02)
    store = open_store(server.url(new_schema()) + "&pool_size=2", durability="buffered")

    def handler(snapshot):
        store.entries.put("from the handler", 1)
        with pytest.raises(lmstore.EngineError, match="signal handler"):
            store.flush()

    read = internals.database(store).read
    read(lambda _: read(handler))  # Each holds one of the two connections.

    assert store.entries.load("from the handler") == 1

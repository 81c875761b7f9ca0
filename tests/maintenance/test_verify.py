import asyncio
import dataclasses
import json
import os
import random

import pytest

import lmstore
from lmstore.checkpoints import lookup, schema
from lmstore.codec.framing import pack_fields
from lmstore.engines.base import Table
from tests.support import damage, internals
from tests.support.contents import fill, message, put_chosen
from tests.support.disk import write_lock_held
from tests.support.internals import Space
from tests.support.soundness import verify_here

pytestmark = pytest.mark.damages_store

A_WRONG_COUNT = "store", None, None  # Of a shared value's links, if one of those is lost.


@pytest.fixture
def full(open_store):
    store = open_store(":memory:")
    fill(store)
    return store


def named(report):
    return {(problem.kind, problem.space, problem.id) for problem in report.problems}


def test_a_sound_store_is_ok_and_all_of_it_was_checked(store):
    fill(store)
    report = asyncio.run(store.aio.verify())
    assert report.ok and report.problems == () and report.unreachable_rows == 0
    assert report.checked == store.stats().counts
    assert json.dumps(dataclasses.asdict(report))


def test_each_damaged_object_is_named_and_no_other(store, monkeypatch):
    internals.postpone_follow_ups(monkeypatch)
    fill(store)
    object_id = damage.object_id_of(store, "appended")
    thread = damage.object_id_of(store, "thread", Space.LANGGRAPH_CHECKPOINTS)
    damage.flip_row(store, Table.PAYLOADS, damage.keys_of(store, Table.PAYLOADS, object_id)[-1])
    attachment = damage.keys_of(store, Table.CHECKPOINT_ATTACHMENTS, thread)[0]
    damage.flip_row(store, Table.CHECKPOINT_ATTACHMENTS, attachment)
    damage.flip_row(store, Table.SESSIONS, Space.ADK + b"saved")
    damage.flip_row(store, Table.ENTRIES, b"\0none")

    report = store.verify()

    assert not report.ok
    assert named(report) == {
        ("checkpoints", "user", "appended"),
        ("checkpoints", "langgraph", "thread"),
        ("sessions", "adk", "saved"),
        ("entries", "user", "none"),
    }
    newest = store.checkpoints.list("appended", limit=1)[0].id
    assert str(report.problems[0]) == (
        f"checkpoint session 'appended', checkpoint '{newest}': "
        "a record does not match its checksum"
    )


@pytest.mark.parametrize("harm", ["flipped", "deleted"])
def test_harm_to_any_one_row_is_found(open_store, monkeypatch, harm):
    internals.postpone_follow_ups(monkeypatch)
    store = open_store(":memory:")
    for step in range(4):
        store.checkpoints.put("run", [message(step, 60_000 // 4**step)])
        store.checkpoints.append("other", [message(step)])
    store.sessions.save("state", {"key": message(1, 5000)})
    store.entries.put("large", message(2, 20_000))
    tables = internals.memory_tables(store)
    # Without its only row, an object is simply deleted.
    spared = (Table.CHECKPOINT_SESSIONS, Table.SESSIONS, Table.ENTRIES) if harm == "deleted" else ()
    rows = [(name, *row) for name, table in tables.items() for row in table.records.items()]
    assert len(rows) > 25

    for table, key, record in rows:
        if harm == "flipped":
            damage.flip_row(store, table, key)
        else:
            tables[table].set(key, None)
        report = store.verify()
        assert report.unreachable_rows if table in spared else not report.ok, (table, key)
        assert len(named(report) - {A_WRONG_COUNT}) <= 1, (table, key)
        tables[table].set(key, record)
    assert store.verify().ok


@pytest.mark.parametrize("block", [0, 1])
def test_an_attachment_that_lost_a_block_is_found(full, block):
    put_chosen(full, "large", "one", attachment=random.Random(0).randbytes(300_000))
    table = Table.CHECKPOINT_ATTACHMENTS
    keys = damage.keys_of(
        full, table, damage.object_id_of(full, "large", Space.LANGGRAPH_CHECKPOINTS)
    )
    damage.change(full, lambda txn: txn.delete(table, keys[block]))

    assert named(full.verify()) - {A_WRONG_COUNT} == {("checkpoints", "langgraph", "large")}


def _miscounted(session):
    (number, state), *others = session.revisions[1]
    return session._replace(
        revisions=(session.revisions[0], ((number, (*state[:3], 1, state[4])), *others))
    )


@pytest.mark.parametrize(
    ("mistake", "finding"),
    [
        (lambda session: session._replace(total=session.total + 1), "31 of 32 checkpoints remain"),
        (lambda session: session._replace(next_position=3), "behind its checkpoints"),
        (lambda session: session._replace(newest_position=3), "does not describe its newest"),
        (lambda session: session._replace(name=b"\0other"), "belongs to another session"),
        (lambda session: session._replace(last_write_sequence=1), "an index row is missing"),
        (_miscounted, "does not match its use"),
    ],
)
def test_a_wrong_session_record_with_a_sound_checksum_is_found(full, mistake, finding):
    object_id = damage.object_id_of(full, "appended")

    def apply(txn):
        session = mistake(lookup.read_session_record(txn, object_id))
        txn.put(
            Table.CHECKPOINT_HEADERS, schema.session_record_key(object_id), pack_fields(session)
        )

    damage.change(full, apply)
    (problem,) = full.verify().problems
    assert problem.id == "appended" and finding in problem.detail


@pytest.mark.parametrize(
    ("field", "error"), [(0, 1), (1, 1), (1, -1), (2, -1), (2, 1), (2, 9), (4, b"x")]
)
def test_a_chain_state_that_misfits_its_rows_is_found_while_all_reads(store, field, error):
    for step, size in enumerate([60_000, 2000, 2000]):
        store.checkpoints.append("run", [message(step, size)])
    object_id = damage.object_id_of(store, "run")

    def apply(txn):
        session = lookup.read_session_record(txn, object_id)
        count, [(number, state)] = session.revisions
        state = (*state[:field], state[field] + error, *state[field + 1 :])
        session = session._replace(revisions=(count, [(number, state)]))
        txn.put(
            Table.CHECKPOINT_HEADERS, schema.session_record_key(object_id), pack_fields(session)
        )

    damage.change(store, apply)
    assert len(store.checkpoints.get("run").messages) == 3
    (problem,) = verify_here(store).problems
    assert problem.id == "run" and "does not fit its rows" in problem.detail


def test_a_wrong_dependent_count_is_found(full):
    object_id = damage.object_id_of(full, "thread", Space.LANGGRAPH_CHECKPOINTS)

    def apply(txn):
        record = lookup.checkpoint_at(txn, object_id, 0)._replace(dependent_count=0)
        txn.put(Table.CHECKPOINT_HEADERS, schema.checkpoint_key(object_id, 0), pack_fields(record))

    damage.change(full, apply)
    assert named(full.verify()) == {("checkpoints", "langgraph", "thread")}


def test_a_counter_that_would_reuse_numbers_is_found(full):
    internals.rewind_memory_sequence(full, 3)
    assert "would reuse a number" in full.verify().problems[0].detail


def test_deleting_the_damaged_object_makes_the_store_ok_again(full):
    damage.flip_row(full, Table.ENTRIES, b"\0large")
    assert not full.verify().ok
    full.entries.delete("large")
    report = full.verify()
    assert report.ok and report.unreachable_rows > 0


def test_rows_that_wait_to_be_swept_are_no_problem(store, monkeypatch):
    with store.batch() as batch:
        for step in range(200):
            batch.checkpoints.append("run", [step])
    internals.postpone_sweeps(monkeypatch, store)
    store.checkpoints.delete_session("run")
    report = verify_here(store)
    assert damage.keys_of(store, Table.TRASH)
    assert report.ok and report.unreachable_rows == 0


def test_a_lost_page_is_named_with_the_ids_around_it(filled):
    lost = damage.leaves_of(filled, Table.ENTRIES)[3]
    damage.overwrite(filled, lost * damage.PAGE, bytes(damage.PAGE))
    (problem,) = lmstore.verify(filled).problems
    assert f"page {lost} is damaged; ids from 'log:" in str(problem)


def test_a_row_that_a_page_hides_is_missed(filled):
    """LMDB itself would answer that there is no such entry."""
    offset = damage.leaves_of(filled, Table.ENTRIES)[3] * damage.PAGE + 12
    lower = (filled / "data.mdb").read_bytes()[offset]
    damage.overwrite(filled, offset, bytes([lower - 2]))
    assert [problem.kind for problem in lmstore.verify(filled).problems] == ["entries"]


@pytest.mark.parametrize("share", [0, 0.5])
def test_a_truncated_store_gets_a_report(filled, share):
    os.truncate(filled / "data.mdb", int(os.path.getsize(filled / "data.mdb") * share))
    before = (filled / "data.mdb").read_bytes()
    assert not lmstore.verify(filled).ok
    assert (filled / "data.mdb").read_bytes() == before


def test_it_does_not_wait_for_a_writer(filled, open_store):
    store = open_store(filled, readonly=True)
    with write_lock_held(filled):
        assert store.verify().ok


def test_a_mistyped_path_is_refused_and_nothing_is_made(directory):
    with pytest.raises(lmstore.NotFoundError, match="there is no store"):
        lmstore.verify(directory)
    assert not directory.exists()


@pytest.mark.parametrize("call", ["verify", "stats"])
def test_a_closed_store_refuses(store, call):
    store.close()
    with pytest.raises(lmstore.ClosedError):
        getattr(store, call)()

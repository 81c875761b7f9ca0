"""Indexes come through every kind of copy, `verify` checks them, and they set a search's cost."""

import itertools
import json

import pytest

import lmstore
from lmstore.checkpoints import indexes, lookup
from lmstore.db import group_commit
from lmstore.db.transaction import Transaction
from lmstore.engines.base import Table
from lmstore.integrations.langgraph import LMStoreSaver
from lmstore.maintenance import restore
from tests.golden import frozen
from tests.golden.reader.store import Store, records_in
from tests.support import damage, internals
from tests.support.command import call_command, run_command
from tests.support.graphs import put, thread
from tests.support.processes import wait_until
from tests.support.soundness import verify_here

ADAS = ["run-2", "run-0"]


def fill(store, count=40):
    """Ada has the two sessions and threads in `ADAS`, which are among the oldest."""
    saver = LMStoreSaver(store)
    store.checkpoints.create_index("user")
    saver.create_index("user")
    for number in range(count):
        user = "ada" if f"run-{number}" in ADAS else number
        store.checkpoints.put(f"run-{number}", ["hi"], metadata={"user": user})
        put(saver, f"{number:03}", thread_id=f"run-{number}", user=user)
    return saver


@pytest.fixture
def sessions_read(monkeypatch):
    read, session_at = set(), lookup.session_at
    monkeypatch.setattr(lookup, "session_at", lambda rows, id: read.add(id) or session_at(rows, id))
    return read


def assert_indexed(store, sessions_read):
    sessions_read.clear()
    assert [it.session_id for it in store.checkpoints.recent(where={"user": "ada"})] == ADAS
    assert [it.thread_id for it in LMStoreSaver(store).threads(where={"user": "ada"})] == ADAS
    assert len(sessions_read) == 4


def test_a_search_reads_about_a_page_of_sessions(store, sessions_read):
    saver = fill(store, 120)
    assert_indexed(store, sessions_read)
    for search in [
        lambda: store.checkpoints.recent(2, prefix="run-0"),
        lambda: store.checkpoints.recent(2, prefix="run-"),
        lambda: saver.threads(limit=2, prefix="run-0"),
        lambda: saver.threads(limit=2),
        lambda: list(saver.list(None, limit=2)),
    ]:
        sessions_read.clear()
        assert search() and len(sessions_read) <= 2


@pytest.mark.parametrize("options", [{"prefix": "run-"}, {"where": {"user": "ada"}}])
def test_a_search_does_not_miss_a_session_that_is_written_meanwhile(store, monkeypatch, options):
    def write(id, user):
        store.checkpoints.append(id, [], metadata={"user": user})
        put(saver, f"{next(numbers):03}", thread_id=id, user=user)

    def read_and_write(*arguments):
        found = read(*arguments)
        write("run-0", "ada")
        for number in range(3):
            write(f"other-{number}", "bob")
        return found

    saver, numbers, read = LMStoreSaver(store), itertools.count(), store._db.read
    for id in "run-0", "other-0", "other-1", "other-2":
        write(id, "ada" if id == "run-0" else "bob")
    monkeypatch.setattr(type(store._db), "read", lambda _, *arguments: read_and_write(*arguments))
    if "prefix" in options:  # With few names under the prefix, the lists are not searched.
        for number in range(1, 5):
            write(f"run-{number}", "bob")
        write("run-0", "ada")
        write("other-0", "bob")

    assert [it.session_id for it in store.checkpoints.recent(1, **options)] == ["run-0"]
    assert [it.thread_id for it in saver.threads(limit=1, **options)] == ["run-0"]
    monkeypatch.undo()


def by_retention(directory):
    with lmstore.open(directory, retention=lmstore.Retention(keep_last=1)) as store:
        wait_until(lambda: len(list(internals.view(store, "langgraph").history("thread"))) == 2)


def by_the_command(directory):
    run_command("prune", directory, "--keep-last", "1", "--yes")


@pytest.mark.parametrize("prune", [by_retention, by_the_command])
def test_pruning_without_a_saver_keeps_a_thread_listed(directory, open_store, prune):
    with lmstore.open(directory) as store:
        saver = LMStoreSaver(store)
        for id, parent in ("3", "4"), ("1", "3"), ("0", "1"), ("8", "9"), ("4", "1"):
            put(saver, id, parent=parent)

    prune(directory)

    saver = LMStoreSaver(open_store(directory))
    latest = saver.get_tuple(thread("thread")).checkpoint["id"]
    assert [it.checkpoint_id for it in saver.threads()] == [latest]


def test_a_restore_lists_a_thread_whose_mark_comes_in_a_later_commit(
    directory, open_store, monkeypatch
):
    monkeypatch.setattr(restore, "in_batches", lambda items: (([item], 0) for item in items))
    with lmstore.open(":memory:") as store:
        put(saver := LMStoreSaver(store), "2", parent="9")
        put(saver, "9")
        store.backup(directory)

    assert [it.checkpoint_id for it in LMStoreSaver(open_store(directory)).threads()] == ["2"]


def test_a_host_that_opened_the_store_before_its_upgrade_keeps_up_the_indexes(
    store, monkeypatch, sessions_read
):
    fill(store, 0)
    with monkeypatch.context() as patch:
        patch.setattr(group_commit, "Transaction", lambda rows, _: Transaction(rows, True))
        for number, id in enumerate(reversed(ADAS)):
            store.checkpoints.put(id, [], metadata={"user": "ada"})
            put(LMStoreSaver(store), str(number), thread_id=id, user="ada")

    assert_indexed(store, sessions_read)


def test_dropping_and_deleting_leave_no_row(store):
    saver = fill(store, 5)
    store.checkpoints.drop_index("user")
    store.checkpoints.delete_prefix("run")
    saver.drop_index("user")
    saver.cleanup_old(0)
    internals.wait_for_sweep(store)

    assert not damage.keys_of(store, Table.CHECKPOINT_INDEX)


def by_export(source, target):
    call_command("export", source, file := source.parent / "export.jsonl")
    call_command("import", target, file)


def by_backup(source, target):
    with lmstore.open(source) as store:
        store.backup(target)


def by_compacting(source, target):
    lmstore.compact(source)
    source.rename(target)


def by_copy_into_a_store_in_use(source, target):
    with lmstore.open(target) as store:
        store.checkpoints.put("other", [], metadata={"user": "bob"})
        put(LMStoreSaver(store), "1", thread_id="other", user="bob")
    run_command("copy", source, target)


@pytest.mark.parametrize(
    "move", [by_export, by_backup, by_compacting, by_copy_into_a_store_in_use, lmstore.salvage]
)
def test_indexes_come_along(directory, tmp_path, open_store, sessions_read, move):
    with lmstore.open(directory) as store:
        fill(store)

    move(directory, tmp_path / "moved")

    Store(records_in(tmp_path / "moved"))
    assert_indexed(open_store(tmp_path / "moved", readonly=True), sessions_read)


@pytest.mark.parametrize("space", [b"\0", b"\1"])
@pytest.mark.parametrize("fault", ["a lost row", "a lost membership", "a row in another list"])
def test_verify_names_a_session_that_is_listed_wrongly(space, fault):
    def apply(txn):
        old = indexes.read_membership(txn, object_id)
        if fault == "a lost row":
            txn.delete(indexes.TABLE, indexes.lists_prefix(space) + old.rows[-1])
        else:
            wrong = old._replace(rows=(*old.rows[:-1], b"w" + old.rows[-1][:0:-1]))
            new = indexes.Membership((), ()) if fault == "a lost membership" else wrong
            indexes.set_membership(txn, object_id, space + name.encode(), old, new)

    with lmstore.open(":memory:") as store:
        fill(store, 3)
        object_id = damage.object_id_of(store, name := "run-1" + "\0" * space[0], space)
        damage.change(store, apply)

        [problem] = verify_here(store).problems
    assert problem.id == name and "indexes" in problem.detail


def test_threads_from_format_1_are_found_before_and_after_they_are_listed(directory, open_store):
    def threads(store):  # Through the view, since one of the sample's threads is encrypted.
        return internals.view(store, "langgraph").recent("", 100, {})

    frozen.put_in_directory(directory)
    with lmstore.open(directory, readonly=True) as reader, lmstore.open(directory) as unupgraded:
        expected = threads(reader)
        with pytest.raises(lmstore.ConflictError, match="indexes need format 2"):
            unupgraded.checkpoints.create_index("user")
        assert expected and threads(unupgraded) == expected

    store = open_store(directory)
    assert threads(store) == expected
    assert damage.keys_of(store, Table.CHECKPOINT_INDEX, indexes.lists_prefix(b"\1"))


def test_ls_where(directory):
    with lmstore.open(directory) as store:
        fill(store, 4)

    def listed(*arguments):
        lines = call_command("ls", directory, "--json", *arguments).stdout.splitlines()
        return [(row["kind"], row["id"]) for row in map(json.loads, lines)]

    kinds = "checkpoints", "langgraph"
    assert listed("--where", "user=ada") == [(kind, id) for kind in kinds for id in ADAS]
    assert listed("--where", "user=3", "--kind", "langgraph") == [("langgraph", "run-3")]
    assert "KEY=VALUE" in call_command("ls", directory, "--where", "user", code=2).stderr

import os
import random

import pytest

import lmstore
from lmstore.checkpoints import schema
from lmstore.engines.base import Table
from lmstore.maintenance import rebuild
from lmstore.maintenance.verification import verify_pages
from lmstore.store.kinds import indexers
from tests.support import damage, internals
from tests.support.contents import contents, fill, message, put_chosen
from tests.support.disk import open_pages
from tests.support.internals import Space
from tests.support.processes import python_process

pytestmark = pytest.mark.damages_store

A_ROW = 2000  # A message of this size does not fit in a chain's tail.


@pytest.fixture
def rescue(open_store, tmp_path, monkeypatch):
    """Salvage a closed store without the cost of a child, and check what always holds."""
    monkeypatch.setattr(rebuild, "in_child", lambda function, *arguments: function(*arguments))

    def rescue(source):
        before, destination = damage.files_of(source), tmp_path / f"rescued-{random.random()}"
        report = lmstore.salvage(source, destination)
        assert damage.files_of(source) == before
        with open_pages(destination) as pages:
            verified = verify_pages(pages, indexers())
        assert verified.ok and verified.checked == report.saved
        with lmstore.open(destination) as store:
            return report, contents(store)

    return rescue


def differing(found, expected):
    return {key[1:] for key in {*found, *expected} if found.get(key) != expected.get(key)}


def test_all_but_the_damaged_is_saved(open_store, shared_location, directory):
    store = open_store(shared_location)
    fill(store)
    expected = contents(store)
    damage.flip_row(store, Table.SESSIONS, b"\0saved")
    damage.flip_row(store, Table.ENTRIES, b"\0large")

    report = lmstore.salvage(shared_location, directory)

    assert not report.ok
    assert [(lost.kind, lost.id) for lost in report.lost] == [
        ("sessions", "saved"),
        ("entries", "large"),
    ]
    lost = differing(contents(open_store(directory)), expected)
    assert lost == {("sessions", "saved"), ("entries", "large")}


def test_a_sound_store_loses_nothing(filled, expected, rescue):
    report, found = rescue(filled)
    assert report.ok and found == expected


def test_the_checkpoints_before_a_damaged_delta_are_saved(directory, rescue):
    with lmstore.open(directory) as store:
        ids = [store.checkpoints.append("run", [message(step, A_ROW)]) for step in range(10)]
        damage.flip_row(store, Table.PAYLOADS, damage.keys_of(store, Table.PAYLOADS)[7])
    report, found = rescue(directory)
    assert [lost.checkpoint_id for lost in report.lost] == ids[7:]
    assert [checkpoint.id for checkpoint in found[b"\0", "checkpoints", "run"][0]] == ids[6::-1]


def test_a_damaged_session_record_loses_only_the_checkpoints_in_its_tail(directory, rescue):
    with lmstore.open(directory) as store:
        ids = [store.checkpoints.append("run", [message(step, A_ROW)]) for step in range(5)]
        ids += [store.checkpoints.append("run", [message(step)]) for step in range(2)]
        session = schema.session_record_key(damage.object_id_of(store, "run"))
        damage.flip_row(store, Table.CHECKPOINT_HEADERS, session)
    report, found = rescue(directory)
    assert [lost.checkpoint_id for lost in report.lost if lost.checkpoint_id] == ids[5:]
    assert [checkpoint.id for checkpoint in found[b"\0", "checkpoints", "run"][0]] == ids[4::-1]


def test_deltas_of_one_size_do_not_close_the_gap_that_a_missing_one_leaves(
    format_1_directory, rescue, monkeypatch
):
    internals.postpone_follow_ups(monkeypatch)
    directory = format_1_directory  # Nothing is shared there, so the rows are easy to count.
    with lmstore.open(directory) as store:
        history = [message(step, A_ROW) for step in range(30)]
        for step in range(2, 18):
            history[step] = message(100 + step, A_ROW)
            store.checkpoints.put("run", history)
        written = {each.id: each.messages for each in store.checkpoints.history("run")}
        missing = damage.keys_of(store, Table.PAYLOADS)[4]
        damage.change(store, lambda txn: txn.delete(Table.PAYLOADS, missing))
    saved = rescue(directory)[1][b"\0", "checkpoints", "run"][0]
    assert [each.messages == written[each.id] for each in saved] == [True] * 4


@pytest.mark.parametrize("row", ["name", "session", "index"])
def test_a_session_outlives_any_one_of_the_rows_that_lead_to_it(filled, expected, rescue, row):
    with lmstore.open(filled) as store:
        object_id = damage.object_id_of(store, "edited")
        rows = {
            "name": [(Table.CHECKPOINT_SESSIONS, b"\0edited")],
            "session": [(Table.CHECKPOINT_HEADERS, schema.session_record_key(object_id))],
            "index": [
                (Table.CHECKPOINT_INDEX, k) for k in damage.keys_of(store, "checkpoint_index")
            ],
        }
        for table, key in rows[row]:
            damage.flip_row(store, table, key)
    assert differing(rescue(filled)[1], expected) <= {("recent",)}


def test_a_checkpoint_is_not_saved_without_its_dependency(filled, rescue):
    with lmstore.open(filled) as store:
        object_id = damage.object_id_of(store, "thread", Space.LANGGRAPH_CHECKPOINTS)
        damage.flip_row(store, Table.CHECKPOINT_HEADERS, schema.checkpoint_key(object_id, 1))
    report, found = rescue(filled)
    assert [lost.checkpoint_id for lost in report.lost] == [None, "three"]
    assert [c.id for c in found[Space.LANGGRAPH_CHECKPOINTS, "checkpoints", "thread"][0]] == ["one"]


@pytest.mark.parametrize(
    ("table", "is_saved"), [(Table.CHECKPOINT_INDEX, True), (Table.PAYLOADS, False)]
)
def test_an_attachment_that_is_a_delta_needs_its_messages_but_no_index(
    directory, rescue, table, is_saved
):
    with lmstore.open(directory) as store:
        repeated = message("one", 4000)["content"].encode()
        put_chosen(store, "thread", "one", attachment=repeated, size=4000)
        expected = contents(store)
        for key in damage.keys_of(store, table):
            damage.flip_row(store, table, key)
    report, found = rescue(directory)
    assert (found == expected) is is_saved
    assert any("an attachment is lost" in lost.detail for lost in report.lost) is not is_saved


def test_the_pages_after_a_zeroed_one_are_saved(filled, expected, rescue):
    lost = damage.leaves_of(filled, Table.ENTRIES)[3]
    damage.overwrite(filled, lost * damage.PAGE, bytes(damage.PAGE))
    report, found = rescue(filled)
    missing = sorted(id for _, id in differing(found, expected))
    assert 0 < len(missing) <= damage.PAGE // 300
    (problem,) = report.lost
    assert f"ids from {missing[0]!r} to" in problem.detail


def test_the_leaves_under_a_zeroed_root_are_saved_and_old_ones_are_not(filled, rescue):
    with lmstore.open(filled) as store:
        for id in store.entries.list("log:")[::10]:
            store.entries.delete(id)
        expected = contents(store)
    damage.overwrite(
        filled, damage.root_of(filled, Table.ENTRIES) * damage.PAGE, bytes(damage.PAGE)
    )
    with open_pages(filled) as pages:
        assert pages.count(Table.ENTRIES, b"\0log:", b"\0log;") == 135
    report, found = rescue(filled)
    assert not report.ok and len(differing(found, expected)) <= 1


def test_pages_that_a_damaged_free_list_forgot_are_not_taken_for_lost_leaves(filled, rescue):
    with lmstore.open(filled) as store:
        store.entries.delete_prefix("log:")
        store.entries.extend(map(message, range(40)), prefix="new:")
        expected = contents(store)
    with open_pages(filled) as pages:
        file = pages.survey.file
        root = file.metas[0].free.root
        lists = file.page(root).values
    page = (filled / "data.mdb").read_bytes()[root * damage.PAGE :][: damage.PAGE]
    for numbers in lists:
        page = page.replace(numbers, numbers[:8].ljust(len(numbers), b"\x7f"))
    entries_root = damage.root_of(filled, Table.ENTRIES)
    damage.overwrite(filled, root * damage.PAGE, page)
    damage.overwrite(filled, entries_root * damage.PAGE, bytes(damage.PAGE))
    report, found = rescue(filled)
    assert not report.ok and found.keys() <= expected.keys()


@pytest.mark.parametrize("page", [0, 1])
def test_a_zeroed_first_page_costs_one_commit_at_most(filled, expected, rescue, page):
    damage.overwrite(filled, page * damage.PAGE, bytes(damage.PAGE))
    report, found = rescue(filled)
    assert "may have undone the newest commit" in report.lost[0].detail
    assert len(differing(found, expected)) <= 1


def test_a_file_cut_off_in_its_last_commit_gives_the_one_before(directory, rescue):
    with lmstore.open(directory) as store:
        early = store.entries.extend(map(message, range(100)))
        size = store.stats().file_bytes
        late = store.entries.extend(map(message, range(100)), prefix="late:")
    os.truncate(directory / "data.mdb", size + 100)
    report, found = rescue(directory)
    assert {key[2] for key in found if key[1] == "entries"} >= set(early)
    assert not report.ok and report.saved.entries < len(early + late)


@pytest.mark.parametrize("table", ["free list", Table.CHECKPOINT_INDEX])
def test_damage_to_what_is_rebuilt_does_not_undo_the_newest_commit(filled, rescue, table):
    with lmstore.open(filled) as store:
        with store.batch() as batch:
            for id in store.entries.list("log:", limit=20):
                batch.entries.delete(id)
            batch.checkpoints.put("newest", ["acknowledged"])
        expected = contents(store)
    with open_pages(filled) as pages:
        tree = pages.survey.main.get(table.encode()) or pages.survey.file.metas[0].free
    damage.overwrite(filled, tree.root * damage.PAGE, bytes(damage.PAGE))
    report, found = rescue(filled)
    assert differing(found, expected) <= {("recent",)}
    assert report.ok


def test_whatever_a_flipped_byte_takes_is_reported(filled, expected, rescue):
    """Half are aimed at the start of a page, where LMDB's own unchecked bytes are."""
    rng, sound = random.Random(0), (filled / "data.mdb").read_bytes()
    with open_pages(filled) as pages:
        used = [number for leaves in pages.survey.leaves.values() for _, number in leaves]
    reported = 0
    for _ in range(25):
        offset = rng.choice(used) * damage.PAGE + rng.randrange(rng.choice([32, damage.PAGE]))
        damage.overwrite(filled, offset, bytes([sound[offset] ^ 1 << rng.randrange(8)]))
        report, found = rescue(filled)
        assert report.lost or not differing(found, expected) - {("recent",)}, offset
        reported += not report.ok
        damage.overwrite(filled, 0, sound)
    assert reported > 5


def test_a_store_that_is_being_written_is_read_at_one_commit(filled, open_store, tmp_path):
    program = """
        import itertools, sys, lmstore
        store = lmstore.open(sys.argv[1])
        for step in itertools.count():
            with store.batch() as batch:
                batch.checkpoints.append("live", [step])
                batch.entries.put("step", step)
            if not step:
                print("writing", flush=True)
    """
    with python_process(program, filled) as writer:
        assert writer.stdout.readline() == "writing\n"
        assert lmstore.salvage(filled, tmp_path / "rescued").ok
        assert lmstore.verify(filled).ok
    rescued = open_store(tmp_path / "rescued")
    assert rescued.checkpoints.get("live").messages[-1] == rescued.entries.load("step")


@pytest.mark.parametrize("key", [None, "5a" * 32])
@pytest.mark.parametrize("meets_a_reused_page", [False, True])
def test_a_salvage_that_a_writer_overtakes_starts_again(
    directory, tmp_path, monkeypatch, key, meets_a_reused_page
):
    def write(id):
        with lmstore.open(directory, key=key) as store:
            store.entries.put(id, True)

    def overtaken(*arguments):
        monkeypatch.setattr(rebuild, "restore", restore)
        restore(*arguments)
        write("later")
        if meets_a_reused_page:
            raise lmstore.CorruptError("a page has been reused")

    restore = rebuild.restore
    write("earlier")
    monkeypatch.setattr(rebuild, "in_child", lambda function, *arguments: function(*arguments))
    monkeypatch.setattr(rebuild, "restore", overtaken)
    assert lmstore.salvage(directory, tmp_path / "rescued", key=key).ok
    with lmstore.open(tmp_path / "rescued", key=key) as rescued:
        assert rescued.entries.list() == ["earlier", "later"]


def test_a_file_with_nothing_to_read_is_refused(filled, tmp_path):
    os.truncate(filled / "data.mdb", 0)
    with pytest.raises(lmstore.CorruptError, match="first two pages"):
        lmstore.salvage(filled, tmp_path / "rescued")
    assert os.listdir(tmp_path) == [filled.name]


@pytest.mark.parametrize("inside", [".", "rescued"])
def test_the_destination_cannot_be_in_the_source(filled, inside):
    with pytest.raises(lmstore.InvalidArgumentError, match="outside the source"):
        lmstore.salvage(filled, filled / inside)

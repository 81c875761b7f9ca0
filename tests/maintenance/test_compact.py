import os
import stat

import pytest

import lmstore
from lmstore.engines.base import Table
from lmstore.engines.lmdb.swap import compaction_draft
from lmstore.maintenance import compaction
from tests.support import damage
from tests.support.adapters import in_a_loop
from tests.support.contents import SECRET, contents, forget_secrets, holds_a_secret, message
from tests.support.processes import run_in_threads


def test_it_gives_space_back_and_keeps_the_rest(filled, expected, open_store):
    with lmstore.open(filled) as store:
        gone = store.entries.extend([message(step, 10_000) for step in range(300)], prefix="gone:")
        store.entries.delete_prefix("gone:")

    report = lmstore.compact(filled)

    assert report.bytes_after == os.path.getsize(filled / "data.mdb") < report.bytes_before / 4
    assert sorted(os.listdir(filled)) == ["data.mdb", "lock.mdb"]
    store = open_store(filled)
    assert contents(store) == expected
    assert store.entries.append("next", prefix="gone:") > gone[-1]


def test_it_erases_what_deleting_does_not(directory):
    with lmstore.open(directory) as store:
        forget_secrets(store)
        expected = contents(store)
    assert holds_a_secret(directory)
    lmstore.compact(directory)
    assert not holds_a_secret(directory)
    with lmstore.open(directory) as store:
        assert contents(store) == expected


def test_a_delete_that_is_only_in_the_journal_is_erased_too(open_store, directory):
    store = open_store(directory)
    store.entries.put("deleted", SECRET)
    store.entries.extend(range(1000))
    for number in range(5):
        store.entries.put("kept", number)
    store.entries.delete("deleted")
    assert (directory / "journal").exists() and holds_a_secret(directory)
    store.compact()
    assert not holds_a_secret(directory)


def test_the_file_keeps_its_permissions(filled):
    (filled / "data.mdb").chmod(0o640)
    lmstore.compact(filled)
    assert stat.S_IMODE((filled / "data.mdb").stat().st_mode) == 0o640


def test_root_leaves_the_files_to_their_owner(directory):
    if os.name != "posix" or os.geteuid():
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("this test needs root, since only root can give a file away")
    lmstore.open(directory).close()
    (directory / "lock.mdb").unlink()
    os.chown(directory / "data.mdb", 1234, 1234)
    lmstore.compact(directory)
    assert {path.stat().st_uid for path in directory.iterdir()} == {1234}


def test_an_interrupt_leaves_no_copy_and_spares_that_of_another_compaction(directory, monkeypatch):
    def interrupted_child(work):
        copy.parent.mkdir(exist_ok=True)
        copy.touch()
        raise KeyboardInterrupt

    lmstore.open(directory).close()
    copy = directory / ".lmstore-draft-compaction" / "data.mdb"
    monkeypatch.setattr(compaction, "in_child", interrupted_child)
    with pytest.raises(KeyboardInterrupt):
        lmstore.compact(directory)
    assert sorted(os.listdir(directory)) == ["data.mdb", "lock.mdb"]
    with compaction_draft(str(directory)):
        with pytest.raises(KeyboardInterrupt):
            lmstore.compact(directory)
        assert copy.exists()


@in_a_loop
async def test_an_open_store_goes_on_with_its_iterators_indexes_and_expiry_times(
    open_store, filled
):
    store = open_store(filled)
    store.checkpoints.create_index("step")
    store.entries.put("expiring", 1, ttl=3600)
    history = [*store.checkpoints.get("edited").messages, "new"]
    store.checkpoints.put("edited", history)
    forget_secrets(store)
    expected, newest = contents(store), store.checkpoints.list("edited")
    paused, follower = store.checkpoints.history("edited"), store.checkpoints.follow("edited")
    mine = next(follower).messages
    next(paused)

    await store.aio.compact()

    assert not holds_a_secret(filled)
    assert contents(store) == expected
    assert [each.id for each in paused] == [each.id for each in newest[1:]]
    store.checkpoints.put("edited", [*history, "newer"])
    change = next(follower)
    mine[change.start :] = change.messages
    assert mine == store.checkpoints.get("edited").messages == [*history, "newer"]


def test_two_at_once_take_turns_and_keep_the_key(open_store, directory):
    store = open_store(directory, key=bytes(32))
    forget_secrets(store)
    expected, wrapped = contents(store), (directory / "wrapped.key").read_bytes()
    run_in_threads(2, lambda _: store.compact())
    assert contents(store) == expected
    assert (directory / "wrapped.key").read_bytes() == wrapped


def test_it_removes_what_a_damaged_session_left_behind(open_store, directory):
    store = open_store(directory)
    newest = store.checkpoints.put("damaged", [message(1, 9000)])
    store.checkpoints.append("damaged", [SECRET * 200])
    store.checkpoints.fork("damaged", newest, "fork")
    damage.flip_row(store, Table.CHECKPOINT_SESSIONS, b"\0damaged")
    store.checkpoints.delete_session("damaged")
    assert store.verify().unreachable_rows

    store.compact()

    assert not store.verify().unreachable_rows and not holds_a_secret(directory)
    assert store.checkpoints.get("fork").messages == [message(1, 9000)]


def test_a_store_of_format_1_must_not_be_open_elsewhere(format_1_directory):
    with pytest.raises(lmstore.ConflictError, match="close it everywhere"):
        lmstore.compact(format_1_directory)


def test_a_store_that_cannot_be_written_or_has_no_file_is_refused(open_store, filled):
    with pytest.raises(lmstore.ReadOnlyError):
        open_store(filled, readonly=True).compact()
    with pytest.raises(lmstore.InvalidArgumentError, match="has no file"):
        open_store(":memory:").compact()


def test_a_frozen_program_compacts_in_its_own_process(filled, expected, open_store, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("sys.frozen", True, raising=False)
        lmstore.compact(filled)
    assert contents(open_store(filled)) == expected


@pytest.mark.parametrize("harm", ["row", "page"])
def test_a_damaged_store_is_left_for_salvage(filled, harm):
    if harm == "row":
        with lmstore.open(filled) as store:
            damage.flip_row(store, Table.ENTRIES, b"\0large")
    else:
        lost = damage.leaves_of(filled, Table.ENTRIES)[3]
        damage.overwrite(filled, lost * damage.PAGE, bytes(damage.PAGE))
    before = (filled / "data.mdb").read_bytes()
    with pytest.raises(lmstore.CorruptError, match="nothing was changed"):
        lmstore.compact(filled)
    assert (filled / "data.mdb").read_bytes() == before
    assert sorted(os.listdir(filled)) == ["data.mdb", "lock.mdb"]


@pytest.mark.parametrize(
    ("place", "advice"),
    [(":memory:", "has no file"), ("postgresql://me:hunter2@host/db", "VACUUM")],
)
def test_other_engines_get_advice(place, advice):
    with pytest.raises(lmstore.InvalidArgumentError, match=advice) as refusal:
        lmstore.compact(place)
    assert "hunter2" not in str(refusal.value)


def test_a_mistyped_path_is_refused_and_nothing_is_made(directory):
    with pytest.raises(lmstore.NotFoundError):
        lmstore.compact(directory)
    assert not directory.exists()

"""A damaged journal gives a named error or loses a torn last record, never a silent rollback."""

import logging
import os
import shutil
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest

import lmstore
from lmstore.engines.lmdb import journal as journal_module
from lmstore.engines.lmdb.pages import reader
from lmstore.util.platform import lock_file
from lmstore.util.settings import settings
from tests.faults.rig import sized
from tests.faults.rig.children import in_child
from tests.support.command import run_command
from tests.support.disk import open_pages
from tests.support.processes import run_python

COUNT = 40

_WRITE_AND_DIE = """
    import os, sys, lmstore
    store = lmstore.open(sys.argv[1], durability=sys.argv[2])
    for number in range(int(sys.argv[3])):
        store.entries.put(f"{number:02}", str(number) * 100)
    store.flush()
    store.entries.put("last", 1, overwrite=False)
    os._exit(0)
"""
IDS = [*(f"{number:02}" for number in range(COUNT)), "last"]


@pytest.fixture
def journal(directory, durability):
    """The journal of a store whose writer was killed."""
    run_python(_WRITE_AND_DIE, directory, durability, COUNT)
    return directory / "journal"


def record_offsets(journal):
    """Return where each record starts, and then where the end mark does."""
    content, offsets = journal.read_bytes(), [0]
    while (size := struct.unpack_from(">I", content, offsets[-1] + 8)[0]) < 0xFFFFFFFE:
        offsets.append(offsets[-1] + 32 + size)
    assert len(offsets) > COUNT - 8
    return offsets


def overwrite(path, offset, content):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(content)


def ids_in(directory, **options):
    with lmstore.open(directory, **options) as store:
        return store.entries.list()


def files_of(directory):
    return {name: (directory / name).read_bytes() for name in ("data.mdb", "journal")}


def test_readers_and_upkeep_include_the_journal_without_applying_it(journal, directory, tmp_path):
    before = files_of(directory)

    assert ids_in(directory, readonly=True) == IDS
    assert lmstore.verify(directory).checked.entries == len(IDS)
    assert lmstore.salvage(directory, tmp_path / "salvaged").ok
    with lmstore.open(directory, readonly=True) as store:
        store.backup(tmp_path / "backup")

    assert files_of(directory) == before
    assert ids_in(tmp_path / "salvaged") == ids_in(tmp_path / "backup") == IDS


@pytest.mark.parametrize("finish", [ids_in, lmstore.compact])
def test_the_last_writer_and_a_compaction_take_in_the_journal_and_remove_it(journal, finish):
    finish(journal.parent)

    assert not journal.exists()
    assert ids_in(journal.parent) == IDS


DAMAGE = {
    "the first header": lambda path, at: overwrite(path, 3, b"?"),
    "the first sector": lambda path, at: overwrite(path, 0, bytes(512)),
    "a header in the middle": lambda path, at: overwrite(path, at[20] + 9, b"\x01"),
    "a body in the middle": lambda path, at: overwrite(path, at[20] + 60, b"?"),
    "a sector in the middle": lambda path, at: overwrite(path, at[20], bytes(512)),
    "a flushed last record": lambda path, at: overwrite(path, at[-2] + 40, b"?"),
    "cut short": lambda path, at: path.write_bytes(path.read_bytes()[: at[20]]),
    "missing": lambda path, at: path.unlink(),
}


@pytest.mark.parametrize("durability", sized(["buffered"], ["buffered", "crash_durable"]))
@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_named_and_salvage_saves_what_came_before(journal, directory, tmp_path, damage):
    offsets = record_offsets(journal)
    DAMAGE[damage](journal, offsets)

    for is_readonly in True, False:
        with pytest.raises(lmstore.CorruptError, match="journal"):
            ids_in(directory, readonly=is_readonly)
    with pytest.raises(lmstore.CorruptError, match="journal"):
        lmstore.compact(directory)
    assert "journal" in lmstore.verify(directory).problems[0].detail
    (lost,) = lmstore.salvage(directory, tmp_path / "salvaged").lost

    assert "journal" in lost.detail
    sound = 20 if "middle" in damage or damage == "cut short" else 0
    sound = len(offsets) - 2 if "last" in damage else sound
    assert ids_in(tmp_path / "salvaged") == IDS[: len(IDS) - (len(offsets) - 1) + sound]


def test_the_journal_of_another_store_is_refused(journal, directory, tmp_path):
    run_python(_WRITE_AND_DIE, tmp_path / "other", "crash_durable", COUNT)
    shutil.copy(tmp_path / "other" / "journal", journal)

    with pytest.raises(lmstore.CorruptError, match="another copy"):
        ids_in(directory)


def test_an_older_data_file_is_not_taken_for_the_whole_store(journal, directory):
    older = (directory / "data.mdb").read_bytes()
    program = """
        import os, sys, lmstore
        store = lmstore.open(sys.argv[1])
        store.entries.put("too large for the journal", os.urandom(2**21))
        os._exit(0)
    """
    run_python(program, directory)
    (directory / "data.mdb").write_bytes(older)

    with pytest.raises(lmstore.CorruptError, match="journal"):
        ids_in(directory)


def test_a_torn_tail_is_dropped_with_a_warning_and_the_store_goes_on(journal, directory, caplog):
    *_, last, end = record_offsets(journal)
    overwrite(journal, last + 40, bytes(end + 32 - last - 40))

    assert lmstore.verify(directory).ok
    with caplog.at_level(logging.WARNING), lmstore.open(directory) as store:
        assert store.entries.list() == IDS[:-1]
        store.entries.put("next", 1)

    assert "breaks off" in caplog.text
    assert ids_in(directory) == [*IDS[:-1], "next"]


def test_a_flushed_record_whose_end_mark_never_arrived_is_kept(journal, directory):
    overwrite(journal, record_offsets(journal)[-1], bytes(32))

    with lmstore.open(directory, readonly=True) as store:
        assert in_child(store.entries.list) == store.entries.list() == IDS
    assert lmstore.verify(directory).checked.entries == len(IDS)
    assert ids_in(directory) == IDS


def test_two_threads_that_open_at_once_both_see_such_a_record(journal, directory, monkeypatch):
    overwrite(journal, record_offsets(journal)[-1], bytes(32))
    read_epoch, seen_by_other = journal_module.read_epoch, []

    def let_another_thread_overtake(*arguments):
        monkeypatch.setattr(journal_module, "read_epoch", read_epoch)
        with ThreadPoolExecutor() as pool:
            seen_by_other.extend(pool.submit(ids_in, directory, readonly=True).result())
        return read_epoch(*arguments)

    monkeypatch.setattr(journal_module, "read_epoch", let_another_thread_overtake)
    assert ids_in(directory, readonly=True) == seen_by_other == IDS


def test_lock_timeout_bounds_the_wait_for_a_writer_in_mid_record(journal, directory, monkeypatch):
    monkeypatch.setattr(settings, "min_opening_timeout", 0)
    overwrite(journal, record_offsets(journal)[-1], bytes(32))

    with open(journal, "rb") as writer:
        lock_file(writer.fileno())
        with pytest.raises(lmstore.EngineError, match="lock_timeout"):
            lmstore.open(directory, readonly=True, lock_timeout=0.05)

    assert ids_in(directory, readonly=True) == IDS


def test_no_new_store_replaces_the_journal_of_a_moved_data_file(journal, directory, tmp_path):
    moved = (directory / "data.mdb").rename(tmp_path / "moved")
    with pytest.raises(lmstore.CorruptError, match=r"journal, but not its data\.mdb"):
        lmstore.open(directory)

    moved.rename(directory / "data.mdb")
    assert ids_in(directory) == IDS


def test_damage_is_reported_while_a_writer_goes_on(directory, tmp_path, monkeypatch):
    copy_journal = reader.copy_journal

    def write_and_copy(path):
        store.entries.append("meanwhile")
        return copy_journal(path)

    with lmstore.open(directory) as store:
        for number in range(COUNT):
            store.entries.append(number)
        overwrite(directory / "journal", record_offsets(directory / "journal")[20] + 40, b"?")
        monkeypatch.setattr(reader, "copy_journal", write_and_copy)

        with open_pages(str(directory)) as pages:
            assert "journal" in pages.damage[0].detail


def test_failing_reads_leak_no_descriptor(directory):
    lmstore.open(directory).close()
    with lmstore.open(directory, readonly=True) as store:
        run_python(_WRITE_AND_DIE, directory, "crash_durable", COUNT)
        os.truncate(directory / "journal", 4096)
        before = len(os.listdir("/proc/self/fd"))
        for _ in range(10):
            with pytest.raises(lmstore.CorruptError, match="4096 bytes"):
                store.entries.list()

        assert len(os.listdir("/proc/self/fd")) == before


def test_a_journal_left_behind_revives_nothing(journal, directory):
    stale = journal.read_bytes()
    with lmstore.open(directory) as store:
        store.entries.delete_prefix("0")
    journal.write_bytes(stale)

    assert ids_in(directory, readonly=True) == IDS[10:]
    assert lmstore.verify(directory).ok
    assert ids_in(directory) == IDS[10:] and not journal.exists()


def test_a_journal_that_is_removed_during_a_read_is_not_taken_for_a_missing_one(
    open_store, directory, monkeypatch
):
    def compact_then_read_epoch(*arguments):
        monkeypatch.undo()
        run_command("compact", directory)
        return journal_module.read_epoch(*arguments)

    store = open_store(directory)
    run_python(_WRITE_AND_DIE, directory, "crash_durable", COUNT)
    monkeypatch.setattr(journal_module, "read_epoch", compact_then_read_epoch)

    assert store.entries.list() == IDS

"""Verify, backup, compact and salvage know nothing of bundles, and cover them all the same."""

import fnmatch

import pytest

import lmstore
from lmstore.bundles import WriteSession, WriteTranscript, open_backend
from lmstore.bundles.rows import key_of
from lmstore.engines.base import Table
from tests.support.bundles import (
    ID,
    decompressed_records,
    everything_in,
    numbered,
    transcript_of,
    write_some,
)
from tests.support.damage import change, flip_row, keys_of
from tests.support.soundness import assert_sound

OLD_LINE, DELETED_LINE = transcript_of(1, 900), transcript_of(1, 901)


def fill(store):
    write_some(store, 3)
    store.bundles.write(WriteSession(numbered(9), "s", transcript=DELETED_LINE))
    store.bundles.write(WriteSession(ID, "s", transcript=transcript_of(20) + OLD_LINE))
    store.bundles.write(WriteTranscript(ID, "s", transcript=transcript_of(22)))
    store.bundles.delete(numbered(9))


def test_a_backup_has_the_bundles_and_nothing_replaced_or_deleted(store, open_store, directory):
    fill(store)
    assert OLD_LINE in decompressed_records(store)
    store.backup(directory)
    backup = open_store(directory)
    assert everything_in(backup.bundles) == everything_in(store.bundles)
    assert backup.bundles.list() == store.bundles.list()
    records = decompressed_records(backup)
    assert transcript_of(22) in records
    assert (OLD_LINE in records, DELETED_LINE in records) == (False, False)


def test_a_mirror_carries_on_after_a_compaction(open_store, directory, remote):
    with open_store(directory, bundle_mirrors=[remote.location]) as store:
        fill(store)
    lmstore.compact(directory)
    remote.calls.clear()
    store = open_store(directory, bundle_mirrors=[remote.location])
    write_some(store, 1, first=5)
    store.flush()
    assert (remote.calls, remote.bundles) == ([numbered(5)], everything_in(store.bundles))
    assert OLD_LINE not in decompressed_records(store)


@pytest.mark.damages_store
def test_a_damaged_transcript_is_found_salvaged_around_and_mended_from_a_mirror(
    open_store, shared_location, directory, tmp_path
):
    files = f"json:{tmp_path}/files"
    with open_store(shared_location, bundle_mirrors=[files]) as store:
        fill(store)
        store.flush()
        sound = everything_in(store.bundles)
        flip_row(store, Table.PAYLOADS, keys_of(store, Table.PAYLOADS)[0])
        (problem,) = store.verify().problems
        assert (problem.space, problem.id) == ("bundles", f"bundle/{ID}/transcript/0")
    assert [lost.id for lost in lmstore.salvage(shared_location, directory).lost] == [problem.id]

    saved = open_store(directory, bundle_mirrors=[files])
    assert saved.bundles.load(numbered(2)) == sound[numbered(2)]
    saved.bundles.write(WriteTranscript(ID, "s", prompts=["a change"]))
    saved.flush()
    assert f"'{ID}' is damaged" in saved.stats().mirrors[0].last_error
    saved.bundles.save(open_backend(files).load(ID))
    saved.flush()
    assert (everything_in(saved.bundles), saved.stats().mirrors[0].lag) == (sound, 0)


def row_of(store, pattern):
    (key,) = fnmatch.filter(keys_of(store, Table.ENTRIES), key_of(pattern.replace("ID", ID)))
    return key


@pytest.mark.damages_store
@pytest.mark.parametrize("is_lost", [False, True])
@pytest.mark.parametrize("mend", ["save", "delete"])
@pytest.mark.parametrize(
    "kind",
    [
        "bundle/ID/root",
        "bundle/ID/metadata/0",
        "bundle/ID/prompts/0",
        "listing/*/ID",
        "change/*/ID",
    ],
)
def test_a_bundle_with_any_record_damaged_is_mended_or_deleted(
    open_store, remote, kind, mend, is_lost
):
    store = open_store(":memory:", bundle_mirrors=[remote.location])
    write_some(store, 1)
    store.bundles.write(WriteSession(ID, "s"))
    store.flush()
    sound, key = store.bundles.load(ID), row_of(store, kind)
    if is_lost:
        change(store, lambda txn: txn.delete(Table.ENTRIES, key))
    else:
        flip_row(store, Table.ENTRIES, key)
    if kind.startswith("bundle"):
        with pytest.raises(lmstore.CorruptError) as raised:
            store.bundles.load(ID)
        assert raised.value.id == ID
    assert store.bundles.read_session_content(numbered(0), 0).transcript == b"0"

    store.bundles.save(sound) if mend == "save" else store.bundles.delete(ID)
    store.flush()
    assert remote.calls[2:] == [ID]
    assert remote.bundles == everything_in(store.bundles)
    assert {info.bundle_id for info in store.bundles.list()} == remote.bundles.keys()
    assert (ID in remote.bundles) == (mend == "save")
    assert_sound(store)


@pytest.mark.damages_store
@pytest.mark.parametrize("mend", ["save", "delete"])
def test_a_bundle_that_lost_all_its_entries_is_not_taken_for_deleted(open_store, remote, mend):
    """A bundle's entries are neighbours, so one damaged page can take them all."""
    store = open_store(":memory:", bundle_mirrors=[remote.location])
    store.bundles.write(WriteSession(ID, "s"))
    store.flush()
    sound = store.bundles.load(ID)
    lost = fnmatch.filter(keys_of(store, Table.ENTRIES), key_of(f"bundle/{ID}/*"))
    change(store, lambda txn: txn.delete(Table.ENTRIES, *lost))

    store.bundles.forget_mirror(remote.location)
    store.flush()

    assert remote.bundles == {ID: sound}
    with pytest.raises(lmstore.CorruptError, match=ID):
        store.bundles.load(ID)
    store.bundles.save(sound) if mend == "save" else store.bundles.delete(ID)
    store.flush()
    assert remote.bundles == ({ID: sound} if mend == "save" else {})
    assert [info.bundle_id for info in store.bundles.list()] == list(remote.bundles)


@pytest.mark.damages_store
def test_a_mirror_whose_record_is_damaged_is_filled_again(open_store, shared_location, remote):
    with open_store(shared_location, bundle_mirrors=[remote.location]) as store:
        write_some(store, 2)
    store = open_store(shared_location)
    flip_row(store, Table.ENTRIES, row_of(store, "mirror/*"))
    write_some(store, 1, first=2)
    remote.bundles.clear()
    open_store(shared_location, bundle_mirrors=[remote.location]).flush()
    assert remote.bundles == everything_in(store.bundles)
    assert_sound(store)

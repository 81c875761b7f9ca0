"""Format 1's sample on its way to format 2."""

import pytest

import lmstore
from tests.golden import frozen
from tests.golden.reader.store import MAIN, Store, records_in
from tests.support.command import run_command
from tests.support.disk import format_version


@pytest.fixture
def directory(directory):
    frozen.put_in_directory(directory)
    return directory


def test_a_read_only_opener_changes_nothing(directory):
    with lmstore.open(directory, readonly=True) as store:
        assert store.entries.load("value:complex") == 1.5 - 2j
    assert lmstore.verify(directory).ok

    assert (directory / "data.mdb").read_bytes() == frozen.content_of("data.mdb")


def test_the_upgrade_changes_no_row_of_any_table(directory):
    run_command("upgrade", directory)

    records = records_in(directory)
    assert format_version(directory) == 2
    assert records | {MAIN: None} == frozen.frozen_records() | {MAIN: None}
    assert Store(records).counter == frozen.frozen_store().counter


def test_the_upgrade_waits_until_nobody_else_has_the_store_open(directory):
    with lmstore.open(directory, readonly=True) as reader:
        with lmstore.open(directory) as store:
            ids = [store.entries.append(step, prefix="new:") for step in range(20)]
            assert not (directory / "journal").exists()
        assert "open" in run_command("upgrade", directory, code=5).stderr
        assert reader.entries.list("new:") == ids
    assert format_version(directory) == 1

    with lmstore.open(directory) as store:
        ids += [store.entries.append(step, prefix="new:") for step in range(20)]
        assert (directory / "journal").exists()
        assert store.entries.list("new:") == ids
    assert format_version(directory) == 2


def test_a_server_is_upgraded_only_when_asked(shared_location, on_server, open_store):
    def version():
        if not on_server:
            return format_version(shared_location)
        return Store(frozen.records_on(*on_server)).version

    if on_server:
        frozen.put_on_server(*on_server)
        with lmstore.open(shared_location) as store:
            store.entries.put("new", 1)
    else:
        frozen.put_in_directory(shared_location)
    assert version() == 1

    for _ in range(2):
        lmstore.upgrade(shared_location)
        assert version() == 2
    assert open_store(shared_location).entries.load("value:complex") == 1.5 - 2j


def test_a_mistyped_location_is_not_made(tmp_path):
    run_command("upgrade", tmp_path / "typo", code=3)
    assert not (tmp_path / "typo").exists()

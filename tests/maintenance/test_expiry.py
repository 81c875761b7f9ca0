"""Expiry times in the sweep, in `verify`, and in every copy of a store."""

import gc
import json
import re
import threading

import pytest

import lmstore
from lmstore.engines.base import Table
from tests.golden.reader.export import Export
from tests.golden.reader.store import Store, records_in
from tests.support import damage, internals
from tests.support.command import call_command
from tests.support.processes import wait_until
from tests.support.soundness import verify_here

DAY = 86_400


def fill(store):
    store.entries.put("forever", 1)
    store.entries.put("later", "x" * 20_000, ttl=3 * DAY)
    store.entries.put("soon", "y" * 20_000, ttl=DAY)


def row_count(store):
    """Count all rows but the one which says that the store has used a TTL."""
    return sum(map(len, internals.all_rows(store).values())) - 1


def test_the_sweep_leaves_no_row_of_an_expired_entry(store, shift_clock, monkeypatch):
    monkeypatch.setattr(internals.settings, "expiry_sweep_interval", 0.005)
    store.entries.extend(range(600), ttl=DAY)
    fill(store)
    store.entries.put("soon", "rewritten, so it stays")

    shift_clock(days=4)

    wait_until(lambda: row_count(store) == 2)
    assert store.entries.list() == ["forever", "soon"]


def test_an_opener_that_may_write_sweeps(open_store, shared_location, shift_clock):
    with open_store(shared_location) as store:
        fill(store)
    shift_clock(days=4)
    reader = open_store(shared_location, readonly=True)
    assert reader.entries.list() == ["forever"] and row_count(reader) > 1

    open_store(shared_location)

    wait_until(lambda: row_count(reader) == 1)


@pytest.mark.damages_store
@pytest.mark.parametrize(("row", "ids"), [(0, ["soon"]), (2, ["later", "soon"])])
def test_verify_names_the_entries_that_the_index_has_lost(store, row, ids):
    fill(store)
    key = damage.keys_of(store, Table.TRASH)[row]
    damage.change(store, lambda txn: txn.delete(Table.TRASH, key))

    assert [each.id for each in verify_here(store).problems if "expiry" in each.detail] == ids


@pytest.mark.parametrize("way", ["backup", "salvage", "compact", "copy", "export"])
def test_a_copy_has_the_expiry_times_and_no_expired_entry(
    open_store, directory, tmp_path, shift_clock, way
):
    copy = directory if way == "compact" else tmp_path / "copy"
    shift_clock(days=-2)
    with open_store(directory) as store:
        store.entries.put("past", 1, ttl=DAY)
        store.entries.put("forever", 1)
        store.entries.put("soon", 1, ttl=3 * DAY)
        store.entries.put("later", "x" * 20_000, ttl=5 * DAY)
    shift_clock(days=0)
    if way == "export":
        exported = call_command("export", directory, "-").stdout
        assert '"past"' not in exported
        for _ in range(2):
            call_command("import", copy, "-", input=exported)
        assert Export(exported.encode()).spaces[0] == Store(records_in(copy)).spaces[0]
    else:
        call_command(way, *{directory: None, copy: None})

    store = open_store(copy, readonly=True)
    for days, ids in enumerate([["forever", "later", "soon"], ["forever", "later"], ["forever"]]):
        shift_clock(days=2 * days)
        assert store.entries.list() == ids


def test_an_import_compares_expiry_times_and_skips_what_has_expired(
    open_store, directory, format_1_directory, tmp_path
):
    source = open_store(tmp_path / "source")
    source.entries.put("id", 1, ttl=DAY)
    exported = call_command("export", tmp_path / "source", "-").stdout
    expired = re.sub('"expires":"[0-9]+', '"expires":"2001', exported)
    assert "upgrade" in call_command("import", directory, "-", input=exported, code=5).stderr
    source.entries.put("id", 1)

    assert "id" in call_command("import", tmp_path / "source", "-", input=exported, code=5).stderr
    call_command("import", tmp_path / "source", "-", "--overwrite", input=expired)
    assert source.entries.load("id") == 1


def test_the_command_lists_folders_and_shows_no_expired_entry(open_store, directory, shift_clock):
    shift_clock(days=-2)
    with open_store(directory) as store:
        fill(store)
        store.entries.extend(range(3), prefix="log/")
        store.entries.append(1, prefix="tmp/", ttl=DAY)
    shift_clock(days=0)

    listed = call_command("ls", directory, "--delimiter", "/", "--json").stdout.splitlines()
    found = [(line["id"], line.get("folder")) for line in map(json.loads, listed)]
    assert found == [("forever", None), ("later", None), ("log/", True)]
    assert "--after later" in call_command("ls", directory, "--delimiter", "/", "-n", 2).stderr
    call_command("show", directory, "soon", code=3)
    for flags in ["--delimiter", ""], ["--delimiter", "/", "--kind", "sessions"]:
        assert "delimiter" in call_command("ls", directory, *flags, code=2).stderr


def test_the_sweep_ends_with_a_store_that_is_dropped_unclosed(location):
    before, store = {*threading.enumerate()}, lmstore.open(location)
    store.entries.put("later", 1, ttl=DAY)
    [sweep] = [it for it in {*threading.enumerate()} - before if it.name == "lmstore-expiry"]
    del store
    wait_until(lambda: (gc.collect(), sweep.join(0.1)) and not sweep.is_alive())

import random

import pytest

import lmstore
from lmstore.engines.base import Table
from tests.support import damage, internals
from tests.support.contents import message
from tests.support.disk import open_pages


def test_the_page_reader_agrees_with_lmdb(open_store, directory):
    """Long keys make the tree three levels deep, and deletes merge its pages."""
    store, rng = open_store(directory), random.Random(0)
    ids = [rng.randbytes(150).hex() for _ in range(1500)]
    for turn in range(3):
        with store.batch() as batch:
            for id in rng.sample(ids, 700):
                batch.entries.put(id, rng.randbytes(rng.choice([0, 100, 100, 9000])))
        store.entries.delete_prefix("0123456789abcdef"[turn])
    keys = [b"\0" + id.encode()[: rng.choice([2, 300])] for id in ids]

    def compare(lmdb):
        with open_pages(directory) as pages:
            assert not pages.damage and pages.survey.main[b"entries"].depth >= 3
            assert pages.last_sequence() == lmdb.last_sequence()
            for key in keys:
                assert pages.get(Table.ENTRIES, key) == lmdb.get(Table.ENTRIES, key)
            for _ in range(100):
                limit, reverse = rng.choice([None, 0, 1, 40]), rng.random() < 0.5
                query = Table.ENTRIES, *sorted(rng.sample(keys, 2)), limit, reverse
                assert pages.rows(*query) == lmdb.rows(*query)
                assert pages.keys(*query) == lmdb.keys(*query)

    internals.engine(store).read(compare)


@pytest.fixture
def rewritten(directory):
    """Return the number of the entries' leaf, and of a free page with an older copy of it."""
    with lmstore.open(directory) as store:
        store.entries.extend(map(message, range(60)), prefix="b")
        store.entries.put("a", "old")
        old = damage.leaves_of(directory, Table.ENTRIES)[0]
        store.entries.put("a", "new")
    return damage.leaves_of(directory, Table.ENTRIES)[0], old


def test_a_branch_that_leads_to_an_old_page_is_found_and_put_right(directory, rewritten):
    """Every checksum passes, and LMDB would return the old value."""
    root = damage.root_of(directory, Table.ENTRIES) * damage.PAGE
    node = int.from_bytes((directory / "data.mdb").read_bytes()[root + 16 : root + 18], "little")
    damage.overwrite(directory, root + node, rewritten[1].to_bytes(4, "little"))
    with open_pages(directory) as pages:
        assert [each.table for each in pages.damage if each.is_loss] == [Table.ENTRIES]
        assert b"new" in pages.get(Table.ENTRIES, b"\0a")
        assert pages.count(Table.ENTRIES, b"\0", b"\1") == 61


def test_a_branch_that_leads_to_itself_ends(directory, rewritten):
    number = damage.root_of(directory, Table.ENTRIES)
    root = number * damage.PAGE
    node = int.from_bytes((directory / "data.mdb").read_bytes()[root + 16 : root + 18], "little")
    damage.overwrite(directory, root + node, number.to_bytes(4, "little"))
    with open_pages(directory) as pages:
        assert pages.damage and pages.count(Table.ENTRIES, b"\0", b"\1") == 61

import random

import lmdb
import pytest

import lmstore
from lmstore.codec.framing import frame, pack_fields
from lmstore.engines.format import FORMAT_KEY
from lmstore.engines.lmdb.directory import make_directory
from tests.support import internals


def test_a_relative_directory_is_made_with_its_parents(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_directory("made/here")

    assert (tmp_path / "made" / "here").is_dir()


@pytest.mark.parametrize("last_write", ["put", "delete"])
def test_a_store_that_turns_newer_while_open_is_refused(tmp_path, last_write):
    newer = pack_fields({"version": 1, "features": ["journal"]})
    with lmstore.open(tmp_path) as store, lmstore.open(tmp_path) as other:
        store.entries.put("kept", 1)
        if last_write == "delete":
            store.entries.delete("never there")  # It commits nothing.
        key, record = FORMAT_KEY, frame(FORMAT_KEY, newer)
        internals.engine(other).write(lambda rows: rows.txn.put(key, record), ())

        with pytest.raises(lmstore.IncompatibleFormatError, match="journal"):
            store.entries.put("refused", 2)
        with pytest.raises(lmstore.IncompatibleFormatError, match="journal"):
            store.entries.list()


def test_stores_that_take_turns_never_hand_out_a_number_twice(open_store, directory):
    stores, chance, ids = [open_store(directory) for _ in range(2)], random.Random(1), []
    for _ in range(150):
        entries = chance.choice(stores).entries
        match chance.randrange(6):
            case 0:
                entries.delete("missing")  # LMDB does not count a commit that changes nothing.
            case 1:
                entries.extend([])
            case 2 if ids:
                with pytest.raises(lmstore.AlreadyExistsError):
                    entries.put(ids[0], None, overwrite=False)
            case _:
                ids.append(entries.append(len(ids)))

    assert stores[0].entries.load_all() == [(id, number) for number, id in enumerate(ids)]


def version_with_only_lmdb_1(lib_version=1):
    if lib_version != 1:
        raise lmdb.Error("lib_version=0: this build has no LMDB 0.x engine.")
    return 1, 0, 0


@pytest.mark.parametrize("version", [version_with_only_lmdb_1, lambda: (0, 9, 29)])
def test_an_unsuitable_py_lmdb_is_named_with_what_to_install(directory, monkeypatch, version):
    monkeypatch.setattr(lmdb, "version", version)

    with pytest.raises(lmstore.EngineError, match=r'LMDB 0\.9 engine.*pip install .*"lmdb>=3"'):
        lmstore.open(directory)
    assert not directory.exists()
    lmstore.open(":memory:").close()

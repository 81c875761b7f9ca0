import pytest

import lmstore
from lmstore.codec.records import frame_all, pack_fields
from lmstore.engines.disk.directory import make_directory
from lmstore.engines.disk.rows import FORMAT_KEY


def test_a_relative_directory_is_made_with_its_parents(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_directory("made/here")

    assert (tmp_path / "made" / "here").is_dir()


@pytest.mark.parametrize("last_write", ["put", "delete"])
def test_a_store_that_turns_newer_while_open_takes_no_more_writes(tmp_path, last_write):
    newer = pack_fields({"version": 1, "features": ["journal"]})
    with lmstore.open(tmp_path) as store, lmstore.open(tmp_path) as other:
        store.entries.put("kept", 1)
        if last_write == "delete":
            store.entries.delete("never there")  # It commits nothing.
        ((key, record),) = frame_all({FORMAT_KEY: newer})
        other._backend.engine.write(lambda rows: rows.txn.put(key, record), ())

        with pytest.raises(lmstore.IncompatibleFormatError, match="journal"):
            store.entries.put("refused", 2)
        assert store.entries.list() == ["kept"]

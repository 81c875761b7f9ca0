"""The files in which a store keeps commits for its replica. Each names the one after it."""

from types import SimpleNamespace

import pytest

from lmstore.codec.framing import frame
from lmstore.engines.lmdb import backlog

IDS = [number.to_bytes(16, "big") for number in range(3)]


def read_chain(folder, next_ids):
    (folder / "replica").mkdir()
    for id, next_id in zip(IDS, next_ids, strict=False):
        (folder / "replica" / f"{id.hex()}.backlog").write_bytes(frame(id, next_id))
    end = SimpleNamespace(position=backlog.Position(IDS[2], 0, b""), records=b"")
    return backlog.read(folder, backlog.Position(IDS[0], 0, b""), end)


def test_a_chain_leads_to_the_end_of_the_log(tmp_path):
    assert read_chain(tmp_path, IDS[1:]) == ([], (IDS[2], 0, b""))


@pytest.mark.timeout(5)
@pytest.mark.parametrize("next_ids", [[IDS[0]], [IDS[1], IDS[0]]], ids=["itself", "an earlier one"])
def test_a_file_that_leads_back_is_a_gap(tmp_path, next_ids):
    assert read_chain(tmp_path, next_ids) is None

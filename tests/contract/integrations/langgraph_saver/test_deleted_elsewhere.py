"""The fast path's cached parent may belong to a thread that another store has deleted."""

import random

from lmstore.db.committer import Committer
from lmstore.integrations.langgraph import LMStoreSaver
from tests.support.graphs import put


def test_the_unswept_writes_of_a_thread_that_another_store_deleted_are_no_damage(
    monkeypatch, open_store, shared_location
):
    ours, theirs = (LMStoreSaver(open_store(shared_location)) for _ in range(2))
    values = {"text": random.Random(0).randbytes(3000)}
    put(ours, "1", values)
    config = put(theirs, "2", values, parent="1")
    for task in range(70):
        theirs.put_writes(config, [*values.items()], str(task))

    with monkeypatch.context() as patch:
        patch.setattr(Committer, "sweep_once", lambda committer: None)
        theirs.delete_thread("thread")
        put(ours, "2", values, parent="1")

    assert ours.get_tuple(config).checkpoint["channel_values"] == values

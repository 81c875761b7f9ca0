"""Every row that a commit changes, and the counter, is in its change set."""

import contextlib
import random

import lmstore
from lmstore.db import commit_queue
from lmstore.db.group_commit import commit_group
from lmstore.db.write import Write
from tests.native.test_append import write_at_random
from tests.support import internals


def test_the_change_sets_of_a_store_rebuild_it(no_journal, store, open_store, monkeypatch):
    change_sets = []
    internals.postpone_follow_ups(monkeypatch)

    def recorded(*arguments):
        change_sets.append(commit_group(*arguments))
        return change_sets[-1]

    with monkeypatch.context() as patch:
        patch.setattr(commit_queue, "commit_group", recorded)
        write_at_random(store, rng := random.Random(1))
        store.entries.put("large", rng.randbytes(300_000))
        store.sessions.save("run", {"notes": rng.randbytes(9000)})
        store.bundles.write(lmstore.bundles.WriteSession("0123456789ab", "run", transcript=b"x"))
        with contextlib.suppress(lmstore.AlreadyExistsError), store.batch() as batch:
            batch.entries.put("rolled back", 1)
            batch.entries.put("large", 1, overwrite=False)
        store.checkpoints.delete_session("run")
        store.entries.append("last")
        internals.wait_for_sweep(store)
        internals.follow_up_now(store)

    def replay(txn):
        for changes in change_sets:
            for table, keys in changes:
                for key in keys:
                    body = internals.database(store).read(
                        lambda rows, t=table, k=key: rows.get(t, k)
                    )
                    if body is not None:
                        txn.put(table, key, body)
        txn.next_sequence(max(changes.last_sequence for changes in change_sets) - 1)

    copy = open_store(":memory:")
    internals.database(copy).write(Write(replay, ()))

    assert internals.all_rows(copy) == internals.all_rows(store)
    assert max(copy.entries.list(prefix="0")) < copy.entries.append("later")

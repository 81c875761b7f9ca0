"""Every row that a commit changes, and the counter, is changed through `Transaction`."""

import contextlib
import random

import lmstore
from lmstore.db.transaction import Transaction
from lmstore.db.write import Write
from tests.native.test_append import write_at_random
from tests.support import internals


def test_what_its_transactions_change_rebuilds_a_store(no_journal, store, open_store, monkeypatch):
    changed, transactions, change = set(), set(), Transaction.change
    internals.postpone_follow_ups(monkeypatch)

    def recorded(txn, table, changes):
        changed.update((table, key) for key in changes)
        transactions.add(txn)
        change(txn, table, changes)

    with monkeypatch.context() as patch:
        patch.setattr(Transaction, "change", recorded)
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
        for table, key in changed:
            body = internals.database(store).read(lambda rows, t=table, k=key: rows.get(t, k))
            if body is not None:
                txn.put(table, key, body)
        txn.next_sequence(max(each.effects.last_sequence for each in transactions) - 1)

    copy = open_store(":memory:")
    internals.database(copy).write(Write(replay, ()))

    assert internals.all_rows(copy) == internals.all_rows(store)
    assert max(copy.entries.list(prefix="0")) < copy.entries.append("later")

"""A numbered series of forks, appends and deletes, like that of ledger.py.

Each generation forks the one before, adds a document that other writers add too, and deletes its
source. Every fifth starts anew, which frees the chains of all those before it.
"""

import random

from tests.support import internals

_FAMILY = 5


def _messages(generation):
    """So many documents make more rows than a delete removes at once."""
    first = generation - generation % _FAMILY
    seeds = [*range(3), *(each % 7 for each in range(first, generation + 1))]
    documents = [random.Random(seed).randbytes(9000) for seed in seeds]
    return documents[:3] * 12 + documents[3:]


def write(store, name, step):
    (generation, part), checkpoints = divmod(step, 3), store.checkpoints
    session_id, source = f"{name}/{generation}", f"{name}/{generation - 1}"
    if part == 1:
        checkpoints.append(session_id, _messages(generation)[-1:])
    elif part == 2:
        checkpoints.delete_session(source)
    elif generation % _FAMILY:
        checkpoints.fork(source, checkpoints.list(source, limit=1)[0].id, session_id)
    else:
        checkpoints.put(session_id, _messages(generation)[:-1])


def count(store, name):
    """Return how many writes are stored, once sure that they are exactly the first so many."""
    found = {
        int(session_id.rpartition("/")[2]): store.checkpoints.get(session_id).messages
        for session_id in store.checkpoints.list_sessions(f"{name}/")
    }
    if not found:
        return 0
    newest = max(found)
    has_appended = found[newest] == _messages(newest)
    assert has_appended or found[newest] == _messages(newest)[:-1]
    has_deleted = has_appended and len(found) == 1
    older = {newest - 1: _messages(newest - 1)} if newest and not has_deleted else {}
    assert found == older | {newest: found[newest]}
    return 3 * newest + 1 + has_appended + has_deleted


def assert_deleting_all_leaves_no_row(store):
    for session_id in store.checkpoints.list_sessions():
        store.checkpoints.delete_session(session_id)
    internals.wait_for_sweep(store)
    assert not any(internals.all_rows(store).values())

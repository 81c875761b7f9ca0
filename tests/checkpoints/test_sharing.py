"""What is stored once, what a slice reads, and what `verify` and upkeep make of shared bytes."""

import random

import pytest

import lmstore
from lmstore.bundles import WriteSession
from lmstore.codec.framing import pack_fields
from lmstore.db import sharing
from lmstore.db.write import Write
from lmstore.engines.base import Table
from tests.support import internals
from tests.support.damage import flip_row
from tests.support.processes import run_in_threads
from tests.support.samples import KIB, conversation, noise
from tests.support.soundness import verify_here

DOCUMENT = noise(random.Random(0), 200 * KIB)


def stored_bytes(store):
    internals.follow_up_now(store)
    return sum(len(body) for rows in internals.all_rows(store).values() for _, body in rows)


def keys_under(store, prefix):
    return [key for key, _ in internals.all_rows(store)[Table.PAYLOADS] if key.startswith(prefix)]


def screenshot(number):
    return {"id": number, "url": "data:image/png;base64,iVBORw0KGgo" + DOCUMENT[number % 2 :]}


WAYS = {
    "new sessions": lambda store, n: store.checkpoints.put(f"run {n}", [{n: DOCUMENT}]),
    "appends": lambda store, n: store.checkpoints.append("run", [{n: DOCUMENT.encode()}]),
    "data": lambda store, n: store.checkpoints.put(f"run {n}", [], data={n: DOCUMENT}),
    "a window": lambda store, n: store.checkpoints.put("run", [screenshot(n), "end"]),
    "JSON text": lambda store, n: store.entries.append(f'{{"id": {n}, "text": "{DOCUMENT}"}}'),
    "bundles": lambda store, n: store.bundles.write(
        WriteSession(f"{n:012}", "run", transcript=f"{DOCUMENT}\n".encode() + b"{}\n" * n)
    ),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_large_value_is_stored_once(store, way):
    for number in range(2):
        WAYS[way](store, number)
    before = stored_bytes(store)
    for number in range(2, 12):
        WAYS[way](store, number)

    assert stored_bytes(store) - before < len(DOCUMENT) / 2


def test_session_states_share_nothing(store):
    for name in "ab":
        store.sessions.save(name, {"document": DOCUMENT})

    assert not keys_under(store, sharing.VALUES)


@pytest.mark.parametrize("history", ["appended", "one put", "sliding", "forked"])
def test_a_slice_reads_its_own_blocks(store, monkeypatch, history):
    messages, session_id = conversation(2500, size=KIB), "run"
    if history == "appended":
        with store.batch() as batch:
            for message in messages:
                batch.checkpoints.append("run", [message])
    else:
        newest = store.checkpoints.put("run", messages)
    for step in range(40 if history == "sliding" else 0):
        messages = [*messages[1:], {"step": step}]
        store.checkpoints.put("run", messages)
    internals.follow_up_now(store)
    if history == "forked":
        store.checkpoints.fork("run", newest, session_id := "fork")
        store.checkpoints.append("fork", ["its own"])
        store.checkpoints.delete_session("run")
        messages.append("its own")
    sizes = internals.count_payload_bytes_read(monkeypatch)

    for start in 0, 1200, -21:
        found = store.checkpoints.messages(session_id, start=start, stop=start + 20)
        assert found == messages[start : start + 20]
        assert sum(sizes) < 700 * KIB
        sizes.clear()


def test_forks_of_forks_go_to_any_depth_and_are_swept_in_the_end(open_store, directory):
    store = open_store(directory, durability="buffered")
    newest = store.checkpoints.put("0", messages := conversation(6, size=KIB))
    for depth in range(1, 1100):
        store.checkpoints.fork(str(depth - 1), newest, str(depth))
        newest = store.checkpoints.append(str(depth), [depth])
        store.checkpoints.delete_session(str(depth - 1))

    assert store.checkpoints.get("1099").messages == [*messages, *range(1, 1100)]
    store.checkpoints.delete_session("1099")
    internals.wait_for_sweep(store)
    assert stored_bytes(store) == 0


def test_a_compaction_keeps_the_sharing_and_no_byte_that_was_deleted(directory):
    messages, secret = conversation(300, size=KIB), random.Random(1).randbytes(9000)
    with lmstore.open(directory) as store:
        ids = [store.checkpoints.append("source", [message]) for message in messages]
        store.checkpoints.append("source", [secret, secret[::-1][:500]])
        for number in range(20):
            store.checkpoints.fork("source", ids[-1 - number % 4], f"fork {number}")
            store.checkpoints.append(f"fork {number}", [DOCUMENT])
            store.checkpoints.prune(f"fork {number}", keep_last=1)
        store.checkpoints.delete_session("source")
    assert secret[::-1][:100] in (directory / "data.mdb").read_bytes()

    assert lmstore.compact(directory).bytes_after < 3 * (300 * KIB + len(DOCUMENT))

    content = (directory / "data.mdb").read_bytes()
    assert secret[:100] not in content and secret[::-1][:100] not in content
    with lmstore.open(directory) as store:
        assert store.checkpoints.get("fork 4").messages == [*messages, DOCUMENT]


def test_forks_of_a_short_session_still_share_after_a_compaction(directory):
    rng = random.Random(2)
    with lmstore.open(directory, durability="buffered") as store:
        ids = [store.checkpoints.append("source", [noise(rng, 400)]) for _ in range(70)]
        for number in range(50):
            store.checkpoints.fork("source", ids[-1], f"fork {number}")
    lmstore.compact(directory)
    with lmstore.open(directory) as store:
        assert stored_bytes(store) < 3 * 70 * 400


def test_branches_from_one_root_do_not_pile_up_in_its_chain(store):
    rng = random.Random(3)
    root = store.checkpoints.put("tree", [first := noise(rng, KIB)])
    store.checkpoints.pin("tree", root)
    for _ in range(100):
        store.checkpoints.append("tree", [last := noise(rng, 6 * KIB)], parent=root)
    store.checkpoints.prune("tree", keep_last=1)
    internals.wait_for_sweep(store)
    assert store.checkpoints.get("tree").messages == [first, last]
    assert stored_bytes(store) < 100 * KIB and verify_here(store).ok


@pytest.fixture
def shared(store):
    """Two sessions with one document, a fork of the first, and a session that shares nothing."""
    for name in "ab":
        newest = store.checkpoints.put(name, [{name: DOCUMENT}])
    store.checkpoints.fork("b", newest, "c")
    store.checkpoints.put("d", ["unshared"])
    return store


@pytest.mark.damages_store
@pytest.mark.parametrize("wrong_by", [-1, 1])
@pytest.mark.parametrize("which", ["a chain", "a value"])
def test_verify_catches_a_count_that_is_wrong(shared, which, wrong_by):
    key = keys_under(shared, sharing.COUNTS)[which == "a value"]
    assert verify_here(shared).ok

    def miscount(txn):
        links, is_held = sharing.read_count(txn, key[1:])
        txn.put(Table.PAYLOADS, key, pack_fields((links + wrong_by, is_held)))

    internals.database(shared).write(Write(miscount, ()))

    (problem,) = verify_here(shared).problems
    assert "links, and a count of" in problem.detail


@pytest.mark.damages_store
def test_a_damaged_value_is_named_for_each_session_and_is_not_shared_further(shared):
    flip_row(shared, Table.PAYLOADS, keys_under(shared, sharing.VALUES)[0])

    assert {problem.id for problem in verify_here(shared).problems} == {"a", "b", "c"}
    shared.checkpoints.put("new", [DOCUMENT])
    assert shared.checkpoints.get("new").messages == [DOCUMENT]
    for name in "abc":
        shared.checkpoints.delete_session(name)
    internals.wait_for_sweep(shared)
    assert verify_here(shared).ok


def test_two_stores_race_to_add_and_to_drop_a_values_last_link(open_store, shared_location):
    stores, document = [open_store(shared_location) for _ in range(2)], DOCUMENT[: 9 * KIB]

    def add_and_drop(number):
        checkpoints, name = stores[number].checkpoints, str(number)
        for _ in range(60):
            checkpoints.fork(name, checkpoints.put(name, [document]), f"{name} fork")
            checkpoints.delete_session(name)
            assert checkpoints.get(f"{name} fork").messages == [document]
            checkpoints.delete_session(f"{name} fork")

    run_in_threads(2, add_and_drop)

    for store in stores:
        internals.wait_for_sweep(store)
    assert stored_bytes(stores[0]) == 0

"""Holds what the independent reader finds to what the stores with the additions were given."""

from datetime import timedelta
from hashlib import sha256
from pathlib import Path

import msgpack

from tests.golden import additions
from tests.golden.checks import THREADS, USER, load_plain, moment
from tests.golden.reader import adapters, replica
from tests.golden.reader.encryption import Keys, Plain
from tests.golden.reader.export import Export
from tests.golden.reader.store import END, MAIN, Store, journal_in, records_in
from tests.support.sameness import assert_same


def keys_of(directory):
    file = Path(directory, "wrapped.key")
    return Keys(file.read_bytes(), additions.KEY) if file.exists() else Plain


def _assert_user_space(space, is_replica):
    for session_id, steps in additions.sessions(is_replica=is_replica).items():
        assert [each[4:] for each in space.checkpoints[session_id]] == [s[1:] for s in steps]
    session_id, position = additions.PINNED
    assert space.pins == {space.checkpoints[session_id][position].id}
    assert space.indexes == {additions.INDEX, additions.UNFINISHED_INDEX}
    states = {id: state.value for id, state in space.states.items()}
    assert states == additions.states(is_replica=is_replica)

    entries = {id: entry for id, entry in space.entries.items() if ":" not in id}
    for id, (_, ttl) in additions.ENTRIES.items():
        if entry := entries.get(id):
            assert ttl == (entry.expires and moment(entry.expires) - moment(entry.time))
    live = {id: entry.value for id, entry in entries.items() if id != "expired"}
    assert live == additions.live_entries(is_replica=is_replica)


def _assert_threads(space):
    for thread_id, expected in additions.THREADS.items():
        steps = adapters.thread(space, thread_id, load_plain)
        assert_same([(s.namespace, s.id, s.parent, s.values, s.writes) for s in steps], expected)
    assert space.indexes == {additions.INDEX}
    assert adapters.out_of_order(space, "unordered\0") == {":": ":9"}

    *others, newest = space.checkpoints["fan-out\0"]
    held = [id for each in [*others, newest] for id in each.needs]
    assert len(newest.needs) < len(others) and sorted(held) == sorted(each.id for each in others)

    detached = space.checkpoints[additions.DETACHED_THREAD + "\0"][0]
    history = adapters.history(space, additions.DETACHED_THREAD, detached.id, lambda piece: piece)
    notes = [load_plain(piece) for *_, piece in history["notes"][1]]
    assert detached.summary[0] == "detached" and notes == [[1], [3], [5], [7]]


def _assert_prefixed(space):
    def newest(*names):
        return space.checkpoints[adapters.prefixed_id(*names)][-1]

    main, subagent = (newest("claude", *key.values()) for key in additions.CLAUDE_KEYS)
    assert main.messages == subagent.messages == additions.CLAUDE_ENTRIES
    assert main.summary["session_id"] == additions.NAME and "data" in main.summary
    assert subagent.summary == {"subpath": "subagents/1"}

    trip = newest("pydantic-ai", "trip")
    parents = {each["entry_id"]: each["parent_entry_id"] for each in trip.messages + trip.data}
    assert parents == additions.PYDANTIC_ENTRIES
    assert [each["parts"][0]["content"] for each in trip.messages] == ["first", "right"]
    assert (trip.summary, trip.metadata["head_id"]) == ("A trip", "right")

    values = (space.checkpoints[adapters.strands_id("strands", key)] for key in additions.STRANDS)
    assert [(each.messages, each.data, each.summary) for (each,) in values] == [
        (additions.STRANDS_MESSAGES, additions.STRANDS_OTHERS, None),
        ([], b"\xff", None),
        ([], "text", f"text/{additions.NAME}"),
    ]

    history = newest("agent-framework", "history", "lmstore", "trip").messages
    assert [each["contents"][0]["text"] for each in history] == additions.HISTORY
    for position, id in enumerate(additions.WORKFLOW_IDS):
        run = space.entries[adapters.prefixed_id("agent-framework", "checkpoints", id)].value
        found = space.checkpoints[run][position]
        assert run.startswith(adapters.prefixed_id("agent-framework", "workflows", "flow", ""))
        assert found.metadata == {"checkpoint_id": id, "timestamp": additions.MADE_AT}
        assert type(found.data["state"]["at"]["__pickled__"]) is bytes


def _assert_spaces(spaces, *, is_replica=False):
    _assert_user_space(spaces[USER], is_replica)
    _assert_threads(spaces[THREADS])
    _assert_prefixed(spaces[USER])


def _assert_store(store, *, is_replica):
    _assert_spaces(store.spaces, is_replica=is_replica)
    adapters.check_thread_lists(store)
    ttls = {name: timedelta(microseconds=lease["ttl"]) for name, lease in store.leases.items()}
    assert ttls == additions.LEASES
    _, ids = store.tombstone(b"\1%b\0" % additions.STOPPED_THREAD.encode())
    assert set(ids) == {f":{additions.STOPPED_ID}"}


def assert_store_and_replica(folder):
    """Check a store and its replica, and that the backlog and journal are what lies between."""
    keys, records = keys_of(folder / "store"), records_in(folder / "store")
    store, segments = Store(records, keys), replica.segments_in(folder / "bucket", additions.KEY)
    _assert_store(store, is_replica=False)

    tip, place = segments[-1], replica.place_of(folder / "store")
    assert (place.digest, place.header) == (tip.digest, [*tip.header])
    assert place.key_digest == sha256(tip.wrapped_key).digest()
    assert bool(tip.wrapped_key) == (keys is not Plain)
    shipped = [commit for segment in segments for commit in segment.commits]
    own = {MAIN: records[MAIN]}
    _assert_store(Store(replica.rows_after(shipped) | own, keys, is_sealed=False), is_replica=True)
    rows = replica.rows_after([*shipped, *replica.unshipped(folder / "store", keys)])
    for table, found in rows.items():
        bodies = {key: keys.body(table, key, record) for key, record in records[table].items()}
        assert {key: record[1:-4] for key, record in found.items()} == bodies

    assert _missing_layouts(folder / "store", store, segments) == []


def assert_export(content):
    _assert_spaces(Export(content).spaces)


def _missing_layouts(directory, store, segments):
    """Return those of format 2's ways of laying out rows of which a store has no example."""
    payloads, own = store.tables["payloads"], records_in(directory)[MAIN]
    counts = {key[1:]: msgpack.unpackb(body) for key, body in payloads.items() if key[0] == 0xFD}
    to_chains = {target: is_held for target, (_, is_held) in counts.items() if target[0] != 0xFE}
    ends = [end for chain in store.chains.values() for end in chain.ends_of_pieces]
    short = next(owner for owner, head in store.heads.items() if head.name == b"\0short")
    examples = {
        "unapplied journal": len(journal_in(directory, own)) > 1,
        "backlog": list(Path(directory, "replica").glob("*.backlog")),
        "snapshot in pages": not segments[0].header.base,
        "generation": b"lmstore:generation" in own,
        "piece of the chain": 0 in ends,
        "piece of revisions": any(ends),
        "link to a chain in use": True in to_chains.values(),
        "link to a deleted session": False in to_chains.values(),
        "value with several links": any(t[0] == 0xFE and n > 2 for t, (n, _) in counts.items()),
        "link in an attachment": any(
            body[0] == 2 for body in store.tables["checkpoint_attachments"].values()
        ),
        "sealed short session": any(row[0] == 1 for row in store.chains[short, 0].rows.values()),
        "unfinished index": store.definitions[USER][additions.UNFINISHED_INDEX] is not True,
        "expired entry": "expired" in store.spaces[USER].entries,
        "expiry index": END + b"u" in store.tables["trash"],
    }
    return [layout for layout, example in examples.items() if not example]

"""Holds what the independent reader found to what the sample was given."""

from datetime import timedelta

import msgpack

from tests.golden import contents
from tests.golden.reader import adapters
from tests.golden.reader.export import EPOCH
from tests.golden.reader.store import END, number
from tests.golden.values import AS_STORED
from tests.support.sameness import assert_same

USER, THREADS, MEMORIES, AGENTS, ADK, BUNDLES = range(6)
_SWEPT = ["checkpoint_headers", "checkpoint_index", "checkpoint_attachments", "payloads"]


def moment(microseconds):
    return EPOCH + timedelta(microseconds=microseconds)


def assert_user_space(space):
    assert list(space.checkpoints) == list(contents.SESSIONS)
    for session_id, found in space.checkpoints.items():
        pruned = contents.PRUNED.get(session_id, 0)
        steps, ids = contents.SESSIONS[session_id][pruned:], [each.id for each in found]
        assert_same([each[4:] for each in found], [step[1:] for step in steps])
        for checkpoint, step in zip(found, steps, strict=True):
            if step.parent is None:
                assert checkpoint.parent is None
            elif step.parent < pruned:
                assert checkpoint.parent not in [None, *ids]
            else:
                assert checkpoint.parent == ids[step.parent - pruned]
            assert timedelta(0) <= moment(checkpoint.time) - contents.MADE_AT < timedelta(hours=1)
    assert_same({id: state.value for id, state in space.states.items()}, contents.STATES)
    assert_entries({id: entry.value for id, entry in space.entries.items()}, AS_STORED)


def assert_entries(found, values):
    named = {f"value:{id}": value for id, value in sorted((values | contents.ENTRIES).items())}
    log = sorted(id for id in found if id.startswith("log:"))
    assert_same(found, dict(zip(log, contents.LOG, strict=True)) | named)


def event_outline(event):
    """Leave out the fields to which ADK gives defaults."""
    fields = {name: event[name] for name in ["id", "timestamp", "author", "content"]}
    return fields | {"actions": {"state_delta": event["actions"].get("state_delta", {})}}


def assert_adapters(spaces):
    assert_same(adapters.agents_sessions(spaces[AGENTS]), contents.AGENTS)
    sessions = adapters.adk_sessions(spaces[ADK]).items()
    assert {
        names: (state, [*map(event_outline, events)]) for names, (state, events) in sessions
    } == contents.ADK
    assert adapters.memories(spaces[MEMORIES]) == contents.MEMORIES

    steps = adapters.thread(spaces[THREADS], contents.PLAIN_THREAD, load_plain)
    found = [(s.namespace, s.id, s.parent, s.values, s.writes) for s in steps]
    assert_same(found, contents.PLAIN_STEPS)
    assert [step.metadata for step in steps] == [{"at": step.id} for step in steps]


def load_plain(piece):
    """What LangGraph's serializer does with the values that have no class."""
    tag, content = piece
    return {"null": lambda _: None, "bytes": bytes, "msgpack": msgpack.unpackb}[tag](content)


def missing_layouts(store):
    """Return the ways of laying out rows of which a store has no example."""
    chains, tables = store.chains.values(), store.tables
    headers = [header for session in store.headers.values() for header in session.values()]
    rows = [
        (offset < chain.state.sealed, block[0])
        for chain in chains
        if chain.state
        for offset, block in chain.rows.items()
    ]
    revisions = [revision for chain in chains for revision in chain.revisions.values()]
    states = [msgpack.unpackb(body) for body in tables["sessions"].values()]
    mirror = [e.value for id, e in store.spaces[BUNDLES].entries.items() if "mirror/" in id]
    examples = {
        **{f"rows in {table!r}": rows for table, rows in tables.items()},
        **{
            f"{kind.__name__} ref of stream {stream}": any(
                isinstance(header.refs[stream], kind) for header in headers
            )
            for stream in range(4)
            for kind in (bytes, list)
        },
        **{
            f"{kind.__name__} as a parent": any(type(header.parent) is kind for header in headers)
            for kind in (bool, bytes, str, type(None))
        },
        **{
            f"{kind.__name__} ref of {name}": any(
                state[at] and isinstance(state[at], kind) for state in states
            )
            for at, name in [(3, "saved"), (4, "patches")]
            for kind in (bytes, list)
        },
        **{f"trash in {table}": store.dead[table] for table in _SWEPT},
        "loose raw row": (False, 0) in rows,
        "loose compressed row": (False, 1) in rows,
        "sealed raw row": (True, 0) in rows,
        "sealed compressed row": (True, 1) in rows,
        "tail after rows": any(chain.state and chain.state.tail and chain.rows for chain in chains),
        "tail alone": any(not chain.rows for chain in chains),
        "retired chain": any(
            owner + number(chain) + END in tables["payloads"] for owner, chain in store.chains
        ),
        "large entry": any(not chain.state for chain in chains),
        "edit": any(sum(type(step) is int for step in steps) > 2 for _, steps in revisions),
        "pruned run": any(session and 0 not in session for session in store.headers.values()),
        "session with no checkpoint": {} in store.headers.values(),
        "needs": any(header.needs and header.needed_by for header in headers),
        "delta attachment": any(is_delta for _, is_delta, _ in store.attachments),
        "attachment in parts": any(parts > 1 for _, _, parts in store.attachments),
        "session's attachment": any(id == "" for id, _, _ in store.attachments),
        "buffered id": any(id[-14] != "0" for id in store.spaces[USER].entries if "log:" in id),
        "mirror": any(record["cursor"] and record["owed"] for record in mirror),
        "transient change": any("transient" in id for id in store.spaces[BUNDLES].entries),
    }
    return [layout for layout, example in examples.items() if not example]

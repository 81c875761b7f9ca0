"""A store with some of everything in it, and what a user can see of one."""

import random

from lmstore.checkpoints import lookup, schema
from lmstore.checkpoints.attachments import Attachments
from lmstore.checkpoints.session import create_session, open_session
from lmstore.codec.compression import expand_block
from lmstore.codec.values import EMPTY_MAP, NIL
from lmstore.db.transaction import Snapshot
from lmstore.db.write import Write
from lmstore.engines.base import Table
from lmstore.maintenance.scans import EVERYTHING, under
from tests.support import internals
from tests.support.disk import open_pages
from tests.support.internals import Space

SPACES = [space for name, space in vars(Space).items() if name.isupper()]


def message(number, size=300):
    return {"role": "user", "content": random.Random(number).randbytes(size // 2).hex()}


def put_chosen(
    store, session_id, checkpoint_id, *, parent=None, depends_on=(), attachment=None, size=300
):
    """Write as LangGraph's saver does: with an external id, dependencies and an attachment."""
    db, name = internals.database(store), Space.LANGGRAPH_CHECKPOINTS + session_id.encode()
    packed = db.codec.pack(message(checkpoint_id, size), "message")

    def apply(txn):
        session = open_session(txn, db.cache, name) or create_session(txn, db.cache, name)
        refs = (session.store(schema.MESSAGES, packed, session.newest), NIL, NIL, EMPTY_MAP)
        positions = tuple(session.locate(needed).position for needed in depends_on)
        session.add(checkpoint_id, parent, 1, refs, positions)
        if attachment:
            Attachments(session, checkpoint_id, session.newest).add(b"task 1 of 12", attachment)

    db.write(Write(apply, (schema.lock_key(name),)))


def fill(store):
    checkpoints, history = store.checkpoints, []
    with store.batch() as batch:
        for step in range(30):
            batch.checkpoints.append("appended", [message(step, 3000)], metadata={"step": step})
            history = [*history[-8:], message(step)]
            history[len(history) // 2] = message(-step)
            data = {"step": step, "notes": "n" * 400}
            batch.checkpoints.put("edited", history, data=data, summary="s" * 200)
    root = checkpoints.put("branched", [message(1)])
    for step in range(3):
        checkpoints.put("branched", [message(1), message(step + 2)], parent=root)
    checkpoints.put("branched", [], parent=None)
    checkpoints.fork("branched", root, "a/fork \0 \N{SNOWMAN}")
    checkpoints.prune("edited", keep_last=20)
    checkpoints.append("appended", [message(99, 3000)])

    store.sessions.save("saved", {"plan": [message(5, 5000)], "set": {1, 2}})
    state = store.sessions.state("patched")
    for step in range(3):
        state[f"key {step}"] = message(step)
        state.remove(f"key {step - 2}")
        store.sessions.commit("patched", state)
    store.entries.extend([message(step) for step in range(150)], prefix="log:")
    store.entries.put("large", message(7, 300_000))
    store.entries.put("none", None)

    put_chosen(store, "thread", "one", attachment=b"pending")
    put_chosen(store, "thread", "two", parent="one", depends_on=["one"])
    put_chosen(store, "thread", "three", parent="two", depends_on=["two"], attachment=b"more")
    for space in SPACES[2:]:
        db, own_checkpoints, sessions, entries = internals.key_space(store, space)
        db.write(own_checkpoints.append("appended", [space]))
        db.write(sessions.save("saved", {"space": space}))
        db.write(entries.put("none", space))


def contents(store):
    """Return all that can be read, in every space, through the collections and not the walk."""
    found = {}
    for space in SPACES:
        db, checkpoints, sessions, entries = internals.key_space(store, space)
        found[space, "recent"] = [info.id for info in checkpoints.recent(10**6)]
        for id in checkpoints.list_sessions():
            found[space, "checkpoints", id] = _history(db, checkpoints, space, id)
        for id in sessions.ids():
            found[space, "sessions", id] = sessions.load(id), sessions.state(id).revision
        for id, value in entries.load_all():
            found[space, "entries", id] = value
    return found


def _history(db, checkpoints, space, session_id):
    def attachments(snapshot):
        object_id, _ = lookup.find_session(snapshot, space + session_id.encode())
        rows = snapshot.items(Table.CHECKPOINT_ATTACHMENTS, *under(object_id))
        return [(key[len(object_id) :], body) for key, body in rows]

    described = list(checkpoints.walk(session_id, None, 256))
    ids = {found.position: found.record.id for found in described}
    depends_on = [[ids[position] for position in found.record.depends_on] for found in described]
    if space in SPACES[2:]:  # There, a generated id is not looked up.
        loaded = [checkpoints.list(session_id), checkpoints.get(session_id)]
    else:
        loaded = [checkpoint for page in checkpoints.history(session_id) for checkpoint in page]
    return loaded, depends_on, db.read(attachments)


SECRET = "a secret that must not outlive its deletion"


def forget_secrets(store):
    """Write the secret in each place where it outlasts its removal, and remove it."""
    kept = [message(step) for step in range(3)]
    store.checkpoints.put("pruned", [*kept, SECRET], data=[SECRET, kept], summary=[SECRET, kept])
    store.checkpoints.put("pruned", kept, data=kept, summary=kept)
    store.checkpoints.prune("pruned", keep_last=1)
    store.checkpoints.put("deleted", [SECRET])
    store.checkpoints.delete_session("deleted")
    store.sessions.save("replaced", {"kept": kept, "key": SECRET})
    store.sessions.save("replaced", {"kept": kept})
    state = store.sessions.state("patched")
    for value in (SECRET * 5, "harmless"):
        state["key"] = value
        store.sessions.commit("patched", state)
    store.entries.put("replaced", SECRET)
    store.entries.put("replaced", "harmless")


def holds_a_secret(directory):
    """Look in the files, free pages and all, and in every block once it is expanded."""
    with open_pages(directory) as pages:
        tables = Table.PAYLOADS, Table.CHECKPOINT_ATTACHMENTS
        rows = [row for table in tables for row in Snapshot(pages).items(table, *EVERYTHING)]
    places = [expand_block(body) for _, body in rows if body[:1] == b"\1"]
    # LMDB's lock file holds no data, and closing it would drop this process's locks.
    places += [path.read_bytes() for path in directory.iterdir() if path.name != "lock.mdb"]
    return any(SECRET.encode() in place for place in places)

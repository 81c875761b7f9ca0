"""docs/format.md, "Integrations"."""

import hashlib
import itertools
import json
import re
import struct
from collections import namedtuple
from datetime import datetime, timedelta

import msgpack

from .values import unpack, unpack_all

Step = namedtuple("Step", "namespace id parent checkpoint values metadata writes")
Snapshot = namedtuple("Snapshot", "value")
Transcript = namedtuple("Transcript", "id entries")
Item = namedtuple("Item", "value ttl vectors")

_LISTING_EPOCH = datetime.fromisoformat("0001-01-01T00:00+23:59")


def part(name, limit):
    whole = name.encode("utf-8", "surrogatepass")
    if len(whole) < limit and not re.search("[\0\x1a\ud800-\udfff]", name):
        return name + "\0"
    start = name.encode("utf-8", "ignore")[: limit - 66].decode("utf-8", "ignore")
    return start.replace("\0", "") + "\x1a" + hashlib.sha256(whole).hexdigest() + "\0"


def _logs(space, letter, limit):
    """Yield the record and the items of each session of OpenAI Agents or ADK."""
    for id, state in space.states.items():
        if id.startswith(letter):
            log = state.value
            assert log["version"] == 1
            assert id == letter + "".join(part(name, limit) for name in log["names"])
            ids = (f"{id}{position:012x}" for position in range(log["first"], log["end"]))
            yield log, [space.entries[id].value for id in ids if id in space.entries]


def agents_sessions(space):
    return {log["names"][0]: items for log, items in _logs(space, "", 388)}


def adk_sessions(space):
    """Return each session's state and events, by its three names."""
    sessions = {}
    for log, items in _logs(space, "l", 128):
        id, state = "s", {}
        for name, prefix in zip(log["names"], ["app:", "user:", ""], strict=True):
            id += part(name, 128)
            if id in space.states:
                state |= {prefix + key: value for key, value in space.states[id].value.items()}
        times, greatest, events = zip(*items, strict=True) if items else ((), (), ())
        assert list(greatest) == list(itertools.accumulate(times, max))
        assert not items or log["own"] == {"updated": times[-1], "greatest": greatest[-1]}
        sessions[tuple(log["names"])] = state, [json.loads(event) for event in events]
    return sessions


def _path(labels, key):
    parts = [part(label, 80) for label in labels] or ["\0"]
    taken = [each for each in itertools.accumulate(parts) if len(each.encode()) <= 200]
    rest = part("\x1a" + ".".join(labels), 80) if len(taken) < len(parts) else ""
    return taken[-1] + rest + "\0" + part(key, 118)


def memories(space):
    """Return the items of LangGraph's store, by namespace and key."""
    items = {}
    for id, entry in space.entries.items():
        if id.startswith("i"):
            version, labels, key, value, ttl = entry.value
            assert (version, id[1:]) == (1, _path(labels, key))
            timer, vectors = (space.entries.get(letter + id[1:]) for letter in "tv")
            assert (timer and timer.value) == ttl
            if vectors:
                vectors = list(struct.iter_unpack(f"<{vectors.value[0]}f", vectors.value[1]))
            items[tuple(labels), key] = Item(value, ttl, vectors)
    return items


def _attachment_name(*names):
    return b"\0" + hashlib.blake2b(msgpack.packb(names), digest_size=11).digest()


def _token(namespace):
    digest = hashlib.blake2b(namespace.encode(), digest_size=10).hexdigest()
    has_task_id = re.search(":[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", namespace)
    return namespace and ("t" if has_task_id else "n") + digest


def _build(shape, pieces, loads):
    match shape:
        case None:
            return loads(tuple(next(pieces)))
        case int(count):
            return [_build(None, pieces, loads) for _ in range(count)]
        case [0, *shapes]:
            parts = [_build(each, pieces, loads) for each in shapes]
            return dict(zip(parts[::2], parts[1::2], strict=True))
        case [1, inner]:
            return Snapshot(_build(inner, pieces, loads))
    kind, id = shape
    assert kind == 2
    return Transcript(id, [(message_id, loads((tag, bin))) for tag, bin, message_id in pieces])


def _value(shape, count, packed, loads, messages=None):
    pieces = unpack_all(packed) if isinstance(packed, bytes) else itertools.islice(messages, count)
    pieces = list(pieces)
    assert len(pieces) == count
    return _build(shape, iter(pieces), loads)


def _writes(checkpoint_id, attachments, loads):
    found = {}
    for (id, name), content in attachments.items():
        if id == checkpoint_id and name != _attachment_name("history", ""):
            task, _, writes = unpack(content)
            assert name == _attachment_name(task)
            for idx, path, channel, value in writes:
                found[path, task, idx] = task, channel, _value(*value, loads)
    return [found[order] for order in sorted(found)]


def _step(checkpoint, attachments, loads):
    version, namespace, _, needs_parent = checkpoint.summary
    token, id = checkpoint.id.split(":", 1)
    assert version in (1, "detached") and token == _token(namespace)
    assert not needs_parent or checkpoint.needs[0] == checkpoint.parent
    (piece, channels), messages = checkpoint.data, iter(checkpoint.messages)
    return Step(
        namespace,
        id,
        checkpoint.parent and checkpoint.parent.split(":", 1)[1],
        loads(tuple(piece)),
        {name: _value(*value, loads, messages) for name, *value in channels},
        loads(tuple(checkpoint.metadata["serialized"])),
        _writes(checkpoint.id, attachments, loads),
    )


def thread(space, thread_id, loads):
    """Return a LangGraph thread's steps, oldest first. `loads` is its serializer's."""
    session_id = part(thread_id, 400)
    attachments = space.attachments.get(session_id, {})
    if session_id != thread_id + "\0":
        assert attachments["", _attachment_name("thread")] == thread_id.encode()
    steps = [_step(checkpoint, attachments, loads) for checkpoint in space.checkpoints[session_id]]
    for step in steps:
        for value in step.values.values():
            if isinstance(value, Transcript):
                name = _attachment_name("transcript", step.namespace, value.id)
                assert unpack(attachments["", name])[1] >= len(value.entries)
    return steps


def history(space, thread_id, checkpoint_id, loads):
    """Return the seed and the writes of each delta channel that a detached checkpoint lacks."""
    attachments = space.attachments[part(thread_id, 400)]
    channels = unpack(attachments[checkpoint_id, _attachment_name("history", "")])
    return {
        name: (seed and _value(*seed, loads), [(*w[:2], _value(*w[2], loads)) for w in writes])
        for name, (seed, writes) in channels.items()
    }


def check_thread_lists(store, space=1):
    """Check each thread's rows in the indexes. No key of theirs may be a dotted path."""
    for owner, (keys, rows) in store.memberships.items():
        if owner[0] != space or not rows:
            continue
        session_id, headers = store.heads[owner].name[1:].decode(), store.headers[owner].values()
        bound, its_owner = rows[0].removeprefix(b"i").split(b"\0", 1)
        assert its_owner == owner and all(h.id.split(":", 1)[1].encode() <= bound for h in headers)
        if not (roots := [header for header in headers if header.id.startswith(":")]):
            assert len(rows) == 1
            continue
        latest, parents = max(roots), {header.parent for header in roots}
        mark = out_of_order(store.spaces[space], session_id).get(":", "")
        if latest.id <= mark or latest.id in parents:
            latest = [header for header in roots if header.id not in parents][-1]
        checkpoints = store.spaces[space].checkpoints[session_id]
        (tag, packed), *_ = (c.metadata["serialized"] for c in checkpoints if c.id == latest.id)
        lists = store.lists(msgpack.unpackb(packed) if tag == "msgpack" else None, keys[1:])
        order = struct.pack(">QQ", 2**62 + latest.created, latest.rank)
        assert keys[0] == "" and rows[1:] == [each + order for each in [b"t", *lists]]


def out_of_order(space, session_id):
    found = space.attachments.get(session_id, {}).get(("", _attachment_name("order")))
    return unpack(found) if found else {}


def _encoded(name, limit, kept=""):
    def escape(found):
        content = found[0].encode(errors="surrogatepass")
        return found[0] if found[0] == kept else "".join(f"%{byte:02X}" for byte in content)

    whole = re.sub("[%:/\0-\x1f\x7f\ud800-\udfff]", escape, name).encode()
    if len(whole) <= limit:
        return whole.decode()
    start = whole[: limit - 34].decode(errors="ignore")
    return f"{start}%~{hashlib.sha256(whole).hexdigest()[:32]}"


def prefixed_id(prefix, *names):
    return f"{prefix}:" + "/".join(_encoded(name, 99) for name in names)


def strands_id(prefix, key):
    return f"{prefix}:{_encoded(key, 300, kept='/')}"


def bundles(space):
    """Return each bundle as the document of the JSON layout, with its transcripts as bytes."""
    records = {id: record.value for id, record in (space.entries | space.states).items()}
    assert all(record["version"] == 1 for record in records.values())

    def session(folder, slot):
        described = records[f"{folder}/metadata/{slot}"]
        metadata, prompts = described["metadata"], records[f"{folder}/prompts/{slot}"]["prompts"]
        transcript = b"".join(records[f"{folder}/transcript/{slot}"]["parts"])
        contents = {"transcript": transcript, "prompts": "\n\n---\n\n".join(prompts)}
        given = {key: value for key, value in contents.items() if value}
        named = {"session_id": metadata["session_id"], "metadata": metadata}
        return named | given | described["extra"]

    documents = {}
    for id, root in records.items():
        if found := re.fullmatch("(bundle/(.*))/root", id):
            since = datetime.fromisoformat(records[root["listing"]]["created_at"]) - _LISTING_EPOCH
            assert (
                root["listing"] == f"listing/{since // timedelta(microseconds=1):016x}/{found[2]}"
            )
            assert re.fullmatch(f"change/[0-9a-f]{{16}}/{found[2]}", root["change"])
            assert root["change"] in records
            slots = range(len(root["summary"]["sessions"]))
            extra = records.get(f"{found[1]}/extra", {"extra": {}})["extra"]
            sessions = [session(found[1], slot) for slot in slots]
            documents[found[2]] = {"summary": root["summary"], "sessions": sessions, **extra}
    return documents

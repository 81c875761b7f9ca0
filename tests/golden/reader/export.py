"""docs/export.md."""

import base64
import collections
import datetime
import decimal
import json
import uuid
import zoneinfo

from .model import Checkpoint, Entry, Space, State
from .values import Array, Instance, Scalar, path

SPACES = ["user", "langgraph", "langgraph-store", "openai-agents", "adk", "bundles"]
BYTES = {"$utf8": str.encode, "$base64": base64.b64decode}
EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.timezone.utc)


def _moment(kind):
    def build(held):
        if isinstance(held, str):
            return kind.fromisoformat(held)
        return kind.fromisoformat(held["local"]).replace(tzinfo=held["zone"], fold=held["fold"])

    return build


def _instance(held):
    added = [held[key] for key in ["fields_set", "extra", "private", "attributes"] if key in held]
    return Instance(held["class"], held["fields"], held.get("kind"), tuple(added))


TAGS = {
    "$dict": dict,
    "$int": lambda text: int(text, 0),
    "$float": float,
    "$str": lambda parts: "".join(chr(part) if isinstance(part, int) else part for part in parts),
    "$tuple": tuple,
    "$set": set,
    "$frozenset": frozenset,
    "$ordereddict": collections.OrderedDict,
    "$deque": lambda held: collections.deque(held["items"], held["maxlen"]),
    "$datetime": _moment(datetime.datetime),
    "$time": _moment(datetime.time),
    "$date": datetime.date.fromisoformat,
    "$timedelta": lambda parts: datetime.timedelta(*parts),
    "$timezone": lambda held: datetime.timezone(**held),
    "$zoneinfo": zoneinfo.ZoneInfo,
    "$uuid": uuid.UUID,
    "$decimal": decimal.Decimal,
    "$complex": lambda parts: complex(*parts),
    "$path": lambda held: path(held["class"], held["text"]),
    "$ndarray": lambda held: Array(held["dtype"], held["data"], tuple(held["shape"])),
    "$npscalar": lambda held: Scalar(held["dtype"], held["data"]),
    "$object": _instance,
}


def tag_of(written):
    if isinstance(written, dict) and len(written) == 1 and next(iter(written)).startswith("$"):
        return next(iter(written))
    return None


def _with_bytes(members):
    tag = tag_of(members)
    return BYTES[tag](members[tag]) if tag in BYTES else members


def decode(written):
    if tag := tag_of(written):
        return TAGS[tag](decode(written[tag]))
    if isinstance(written, dict):
        return {key: decode(member) for key, member in written.items()}
    return [decode(item) for item in written] if isinstance(written, list) else written


def _edit(old, steps):
    if isinstance(old, dict):
        return _edit_members(dict(old), steps)
    new = old[:0]
    for step in steps:
        match step:
            case {"copy": [start, stop]}:
                new += old[start:stop]
            case {"add": parts}:
                new += parts
            case _:
                new += [_edit(old[step["index"]], step["edit"])]
    return new


def _edit_members(members, steps):
    moved = []
    for step in steps:
        match step:
            case {"key": key, "set": value}:
                members[key] = value
            case {"key": key, "edit": inner}:
                members[key] = _edit(members[key], inner)
            case {"key": key, "remove": True}:
                del members[key]
        if "at" in step:
            moved.append((step["at"], (step["key"], members.pop(step["key"]))))
    pairs = list(members.items())
    for position, pair in moved:
        pairs.insert(position, pair)
    return dict(pairs)


def _resolve(line, field, base):
    if tag_of(line[field]) == "$same":
        line[field] = base[field]
    elif tag_of(line[field]) == "$edit":
        line[field] = _edit(base[field], line[field]["$edit"])
    return decode(line[field])


def _microseconds(line, name="time"):
    moment = datetime.datetime.fromisoformat(line[name].replace("Z", "+00:00"))
    return (moment - EPOCH) // datetime.timedelta(microseconds=1)


class Export:
    def __init__(self, content):
        header, *lines, end = (
            json.loads(text, object_hook=_with_bytes) for text in content.splitlines()
        )
        assert (header["format"], header["version"]) == ("lmstore-export", 1)
        assert end == {"type": "end", "records": len(lines)}
        self.counter, self.bundles = header["counter"], {}
        self.spaces, self._earlier = collections.defaultdict(Space), {}
        for space, keys in header.get("indexes", {}).items():
            self.spaces[SPACES.index(space)].indexes.update(keys)
        for line in lines:
            getattr(self, "_" + line["type"])(self.spaces[SPACES.index(line["space"])], line)

    def _checkpoint(self, space, line):
        base = line["base"] and self._earlier[line["space"], line["session"], line["base"]]
        self._earlier[line["space"], line["session"], line["id"]] = line
        values = (_resolve(line, field, base) for field in Checkpoint._fields[4:])
        facts = line["id"], line["parent"], _microseconds(line), line.get("needs", [])
        space.checkpoints.setdefault(line["session"], []).append(Checkpoint(*facts, *values))
        if line.get("pinned"):
            space.pins.add(line["id"])

    def _attachment(self, space, line):
        attachments, base = space.attachments.setdefault(line["session"], {}), line["base"]
        base = base and {"value": attachments[base["checkpoint"], base["key"]]}
        attachments[line["checkpoint"], line["key"]] = _resolve(line, "value", base)

    def _state(self, space, line):
        state = State(line["revision"], _microseconds(line), decode(line["value"]))
        space.states[line["session"]] = state

    def _entry(self, space, line):
        expires = _microseconds(line, "expires") if "expires" in line else None
        space.entries[line["id"]] = Entry(_microseconds(line), decode(line["value"]), expires)

    def _bundle(self, space, line):
        self.bundles[line["id"]] = decode(line["value"])

"""What the sample of each format was given, and so must give back. None of it may change."""

import base64
import hashlib
from datetime import datetime, timezone
from typing import Any, NamedTuple

# The clock started here, and moved on by a millisecond whenever it was read.
MADE_AT = datetime(2025, 1, 1, tzinfo=timezone.utc)


def text(seed, size):
    """Return text that compresses well, and shares nothing with another seed's."""
    return (hashlib.sha256(str(seed).encode()).hexdigest() * (size // 64 + 1))[:size]


def message(seed, size):
    return {"role": "user", "content": text(seed, size)}


class Step(NamedTuple):
    parent: int | None  # A position in its session.
    messages: list
    data: Any = None
    summary: Any = None
    metadata: dict = {}  # noqa: RUF012


def _appended(step):
    messages = [message(each, 1500 if each < 38 else 100) for each in range(step + 1)]
    return Step(step - 1 if step else None, messages, metadata={"step": step})


def _edited(step):
    """A sliding window, a message that grows in place, and keys that come, go and move."""
    notes = {"role": "system", "content": text("notes", 600 + 10 * step)}
    data = {
        "first": text("first", 300),
        "log": text("log", 300 + 20 * step),
        "last": (step, b"\xff"),
    }
    if step % 4 == 1:
        data["passing"] = {step}
    if step % 4 == 3:
        data["first"] = data.pop("first")
    messages = [notes, *(message(-each, 3000) for each in range(step, step + 3))]
    metadata = {"step": step, "long": text("metadata", 2000 * (step == 9))}
    return Step(step - 1 if step else None, messages, data, text("summary", 700), metadata)


_ROOT = Step(None, [message("root", 900)], {"at": MADE_AT}, "A root", {"kind": "root"})

FORK = "a/fork \0 \N{SNOWMAN}"
# Least recently written first.
SESSIONS = {
    "edited": [_edited(step) for step in range(22)],
    "branched": [
        _ROOT,
        Step(0, [*_ROOT.messages, "left"]),
        Step(0, [*_ROOT.messages, "right"]),
        Step(None, []),
        Step(1, [*_ROOT.messages, "left", "again"]),
    ],
    FORK: [_ROOT],
    "appended": [_appended(step) for step in range(44)],
}
PRUNED = {"edited": 3}  # How many of the oldest are gone.

STATES = {
    "chained": {"plan": text("plan", 5000), "version": 2},
    "empty": {},
    "inline": {"seen": {"a.py"}},
    "long patches": {"kept": 1, "added": text("added", 900), "again": True},
    "patched": {"kept": 1, "added": (2,)},
}

ENTRIES = {"large": text("large", 20_000), "larger than two blocks": text("larger", 2**18)}
LOG = [{"line": line} for line in range(4)]  # The last was appended by a buffered store.

LONG_NAME = "é\0" * 300
AGENTS = {
    "chat": [message("asked", 40), {"role": "assistant", "content": text("said", 20_000)}],
    LONG_NAME: [message("hashed", 40)],
}


def _event(id, timestamp, **delta):
    content = {"parts": [{"text": f"Event {id}"}], "role": "user"}
    fields = {"id": id, "timestamp": timestamp, "author": "user", "content": content}
    return fields | {"actions": {"state_delta": delta}}


_SHARED = {"app:open": True, "user:name": "Ada"}
# Each session's state and events. The clock steps back between two events.
ADK = {
    ("shop", "user-7", "monday"): (
        _SHARED | {"basket": ["tea"]},
        [_event("1", 20.5, basket=[]), _event("2", 10.25), _event("3", 30.0, basket=["tea"])],
    ),
    ("shop", LONG_NAME, "idle"): ({"app:open": True}, []),
}

EMBEDDINGS = {"tea": [0.0, 2.0], "coffee": [-3.0, 0.0], "milk": [4.0, 0.0]}
# Each item's value, its TTL in minutes, and its unit vectors.
MEMORIES = {
    (("users", "7"), "drink"): ({"text": ["tea"], "since": MADE_AT}, None, [(0.0, 1.0)]),
    (("users", "7"), "mix"): ({"text": ["coffee", "milk"]}, 1e9, [(-1.0, 0.0), (1.0, 0.0)]),
    (("users", "8"), "expired"): ({"cups": (1, 2)}, 5.0, None),
    (("x" * 100, "y" * 70, "z" * 70), LONG_NAME): ({"deep": True}, None, None),
}

# A LangGraph thread that was put by hand. Each has its namespace, id, parent, values and writes.
PLAIN_THREAD = LONG_NAME
PLAIN_STEPS = [
    ("", "1", None, {"count": 1}, [("a", "count", 2), ("a", "notes", None), ("b", "count", 3)]),
    ("child", "2", None, {"blob": b"\xff", "report": text("report", 700)}, []),
    ("", "3", "1", {"count": 2, "notes": {"k": [1.0]}}, [("c", "report", text("long", 140_000))]),
]
# On the checkpoint "4", which has not arrived, of that thread and of one that has nothing else.
EARLY_WRITE = ("d", "count", 4)
EARLY_THREADS = [PLAIN_THREAD, "early"]

# The threads that graphs ran. Each had this many turns, and then one that waits for approval.
TURNS = 4
CONVERSATION = [
    said
    for turn in range(TURNS + 1)
    for said in [
        ("human", f"human-{turn}", text(turn, 600)),
        ("ai", f"ai-{2 * turn + 1}", f"answer {2 * turn + 1}"),
    ]
]
# How much of it each checkpoint has: a turn's are before its input, after it, and after the answer.
LENGTHS = [2 * turn + step for turn in range(TURNS + 1) for step in range(3)]
KEY = b"a sample's key.."


def _bundle_session(bundle_id, session_id, transcript, prompts, **more):
    metadata = {
        "checkpoint_id": bundle_id,
        "session_id": session_id,
        "strategy": "manual",
        "created_at": "2025-01-01T09:30:00.250000+01:00",
        "checkpoints_count": 1,
        "files_touched": ["parser.py"],
        "model": "small",
        **more,
    }
    contents = {"transcript": transcript, "prompts": "\n\n---\n\n".join(prompts)}
    return {"session_id": session_id, "metadata": metadata, **contents}


def _bundle(bundle_id, sessions, **more):
    summary = {
        "checkpoint_id": bundle_id,
        "strategy": "manual",
        "checkpoints_count": len(sessions),
        "files_touched": ["parser.py"],
        "sessions": [{"metadata": f"/{slot}/metadata.json"} for slot in range(len(sessions))],
    }
    return {"summary": summary, "sessions": sessions, **more}


MIRRORED, OWED = "a1b2c3d4e5f6", "01JGFJJZ000000000000000000"
MIRROR = "sample:mirror"
# As in the JSON layout, but with each transcript as bytes.
BUNDLES = {
    OWED: _bundle(OWED, [_bundle_session(OWED, "s", b"\xff\0", ["one"])]),
    MIRRORED: _bundle(
        MIRRORED,
        [
            _bundle_session(MIRRORED, "s1", text("lines", 2**18 + 9).encode(), ["one", "two"]),
            _bundle_session(MIRRORED, "s2", b"{}\n", ["three"], agent="A", novel=1) | {"own": 2},
        ],
        unknown=[3],
    ),
}


def in_json_layout(bundle):
    sessions = [
        session | {"transcript": base64.b64encode(session["transcript"]).decode()}
        for session in bundle["sessions"]
    ]
    return bundle | {"sessions": sessions}

"""What the stores with format 2's additions were given. None of it may change."""

import json
from datetime import timedelta

from tests.golden.contents import MADE_AT, Step, message, text

KEY = bytes(range(32))
CENTURY = timedelta(days=36_500)
DOCUMENT = text("document", 9000)  # Long enough to be stored once for the whole store.


def _line(*versions, **metadata):
    """Return checkpoints that each follow the one before."""
    return [
        Step(at - 1 if at else None, each, metadata=metadata) for at, each in enumerate(versions)
    ]


# Over 1 MiB, which gets a message index. Its pieces come from an edit and from appends.
_LONG = [message(number, 5000) for number in range(215)]
_EDITED = [*_LONG[2:100], "edited", *_LONG[101:]]
_SOURCE = [message("source", 5000)]
_SHORT = [message("short", 200 + number) for number in range(9)]

SESSIONS = {
    "long": _line(_LONG, _EDITED, [*_EDITED, 1], [*_EDITED, 1, 2], user="ada"),
    "long/fork": _line([*_EDITED, 1, 2], [*_EDITED, 1, 2, "forked"], user="ada"),
    "orphan": _line(_SOURCE, [*_SOURCE, "own"], user=7),
    "orphan/fork": _line([*_SOURCE, "own"], user=7),
    "quotes": _line([{"id": 1, "content": DOCUMENT}], user=True, topic="tea"),
    "quotes too": _line([{"id": 2, "content": DOCUMENT}], user=("a", "tuple")),
    "short": _line(*(_SHORT[: count + 1] for count in range(9))),
}
# Each starts at its source's newest checkpoint. The source of "orphan" was then deleted.
FORKS = {"long/fork": "long", "orphan": "deleted", "orphan/fork": "orphan"}
PINNED = "short", 1
INDEX, UNFINISHED_INDEX = "user", "topic"

# Each entry's value and TTL. The short TTL has passed by now.
ENTRIES = {
    "expired": (1, timedelta(days=1)),
    "expiring": ([DOCUMENT, text("own", 8000)], CENTURY),
    "lasting": (3, None),
}
# Each lease's TTL. Their holder was killed.
LEASES = {"expired": timedelta(days=1), "held": CENTURY}

# What the replica lacks: the last checkpoint of "short" is in the backlog, and these are in the
# journal, which also deletes the entry "lasting".
UNSHIPPED_STATE, UNSHIPPED_ENTRY = {"in": "the journal"}, [DOCUMENT, text("unshipped", 8000)]


def sessions(*, is_replica):
    return SESSIONS | ({"short": SESSIONS["short"][:-1]} if is_replica else {})


def states(*, is_replica):
    return {} if is_replica else {"unshipped": UNSHIPPED_STATE}


def live_entries(*, is_replica):
    last = {"lasting": 3} if is_replica else {"unshipped": UNSHIPPED_ENTRY}
    return {"expiring": ENTRIES["expiring"][0]} | last


# LangGraph threads that were put by hand, as in `contents.PLAIN_STEPS`. Each has its id as "user"
# in its metadata, except that "copy" is a copy of "source".
_SOURCE_THREAD = [
    ("", "1", None, {"notes": text("notes", 700)}, [("a", "report", DOCUMENT)]),
    ("", "2", "1", {"report": DOCUMENT}, [("b", "notes", text("written", 300))]),
]
THREADS = {
    "source": _SOURCE_THREAD,
    "copy": _SOURCE_THREAD,
    "unordered": [("", "9", None, {}, []), ("", "10", "9", {}, [])],
    # More subgraphs can be resumed than one checkpoint lists.
    "fan-out": [
        ("", "1", None, {}, []),
        *((f"worker {number}", "2", None, {}, []) for number in range(67)),
    ],
}
STOPPED_THREAD, STOPPED_ID = "stopped", "last"
# A graph with two delta channels ran this often, and the thread was then pruned.
DETACHED_THREAD, DETACHED_TURNS = "detached", 5

# The adapters under a prefix.
NAME = "a/b:c%\n" + "é" * 200
CLAUDE_KEYS = [
    {"project_key": "shop", "session_id": NAME},
    {"project_key": "shop", "session_id": NAME, "subpath": "subagents/1"},
]
CLAUDE_ENTRIES = [{"type": "user", "uuid": "1", "message": {"role": "user", "content": "Hello"}}]
# Each of Pydantic AI's entries, with its parent. The last one starts a branch.
PYDANTIC_ENTRIES = {"first": None, "left": "first", "right": "first"}
STRANDS_MESSAGES = [{"role": "user", "content": [{"text": "Hello"}]}]
STRANDS_OTHERS = {"scope": "agent", "data": {"messages": [], "state": {"step": 1}}}
STRANDS = {
    "trip/snapshot_latest.json": json.dumps(
        STRANDS_OTHERS | {"data": STRANDS_OTHERS["data"] | {"messages": STRANDS_MESSAGES}}
    ).encode(),
    "bytes": b"\xff",
    f"text/{NAME}": b"text",
}
HISTORY = ["Hello", "Goodbye"]
WORKFLOW_IDS, WORKFLOW_TIME = ["first", "second"], MADE_AT.isoformat()
WORKFLOW_STATE = {"at": MADE_AT}  # The framework pickles a datetime.

import asyncio
import dataclasses
import enum
import json
import random
import threading
from collections import OrderedDict, deque
from pathlib import PurePosixPath

import pydantic
import pytest

import lmstore
from lmstore.bundles import WriteSession
from tests.support.searching import (
    FIELD_NAMES,
    as_json,
    assert_search_equals_model,
    phrases_from,
    random_message,
    random_text,
)

DAY = 86_400


def places(store, text, **options):
    return [(match.kind, match.id, match.index) for match in store.search(text, **options)]


class History:
    """Random writes to a store, and to a model of it. `written` keeps what is gone too."""

    def __init__(self, store, rng):
        self.store, self.rng = store, rng
        self.model, self.written, self.versions, self.expiring = {}, [], {}, set()
        self.edits = []  # Phrases that lie partly in one revision and partly in another.
        self.document = "".join(random_text(rng) for _ in range(250))  # Large enough to be shared.

    def note(self, kind, id, messages, rest):
        self.model[kind, id] = messages, rest
        self.written += messages[-2:], rest

    def checkpoint(self):
        rng, checkpoints, id = self.rng, self.store.checkpoints, f"run-{self.rng.randrange(5)}"
        versions = self.versions.setdefault(id, [])
        action = rng.choice(["append"] * 4 + ["edit", "edit", "remove", "branch", "large", "other"])
        if not versions or action == "append":
            messages, rest = versions[-1][1:] if versions else ([], [None, None, None])
            added = [random_message(rng, id == "run-0") for _ in range(rng.randint(1, 6))]
            made = checkpoints.append(id, added), messages + added, [*rest[:2], None]
        elif action == "branch":
            parent, messages, rest = rng.choice(versions)
            added = [random_message(rng, id == "run-0")]
            made = checkpoints.append(id, added, parent=parent), messages + added, [*rest[:2], None]
        elif action == "other":
            return self.fork_prune_or_delete(id, versions)
        else:
            messages = list(versions[-1][1])
            at = rng.randrange(len(messages))
            old, cut = messages[at]["content"], rng.randrange(len(messages[at]["content"][:50]))
            new = (
                self.document if action == "large" else old[:cut] + random_text(rng, 1) + old[cut:]
            )
            messages[at] = {**messages[at], "content": new}
            self.edits.append((new[max(0, cut - 10) : cut + 30], False))
            if action == "remove":
                del messages[at + 1 : at + 3]
            rest = [[random_text(rng, 30)], random_text(rng), {"note_field": random_text(rng)}]
            named = dict(zip(["data", "summary", "metadata"], rest, strict=True))
            made = checkpoints.put(id, messages, **named), messages, rest
        versions.append(made)
        return self.note("checkpoints", id, *made[1:])

    def fork_prune_or_delete(self, id, versions):
        rng, checkpoints = self.rng, self.store.checkpoints
        if (chance := rng.random()) < 0.3:
            checkpoints.prune(id, keep_last=1)
            del versions[:-1]
            return
        other = f"run-{(int(id[-1]) + 1) % 5}"
        checkpoints.delete_session(other)
        self.model.pop(("checkpoints", other), None)
        self.versions[other] = []
        if chance < 0.9:
            source, *contents = rng.choice(versions)
            self.versions[other] = [(checkpoints.fork(id, source, other), *contents)]
            self.note("checkpoints", other, *contents)

    def state(self):
        rng, id = self.rng, f"run-{self.rng.randrange(3)}"
        values = dict(self.model.get(("sessions", id), [0, {}])[1])
        state, key = self.store.sessions.state(id), f"note_field{rng.randrange(4)}"
        if key in values and rng.random() < 0.3:
            del state[key], values[key]
        else:
            state[key] = values[key] = self.document if rng.random() < 0.1 else random_message(rng)
        self.store.sessions.commit(id, state)
        self.note("sessions", id, [], values)

    def entry(self):
        rng, id = self.rng, f"note-{self.rng.randrange(9)}"
        value = [random_message(rng), self.document * 2 * (rng.random() < 0.1)]
        ttl = rng.choice([None, DAY])
        self.store.entries.put(id, value, ttl=ttl)
        self.expiring = self.expiring | {id} if ttl else self.expiring - {id}
        self.note("entries", id, [], value)

    def bundle(self):
        rng, id = self.rng, f"{self.rng.randrange(2):012x}"
        lines, prompts = [random_message(rng) for _ in range(3)], [random_text(rng)]
        transcript = "\n".join(as_json(rng, {"x": line}) for line in lines).encode()
        self.store.bundles.write(
            WriteSession(id, "s", transcript=transcript, prompts=prompts, redact=False)
        )
        # The store adds some fields of its own, such as a time.
        bundle = self.store.bundles.load(id)
        added = {**bundle.summary.to_json(), "sessions": 0}, bundle.sessions[0].metadata.to_json()
        self.note("bundles", id, [], [lines, prompts, added])


@pytest.mark.parametrize("key", [None, bytes(32)], ids=["plain", "encrypted"])
def test_it_finds_what_a_plain_model_does(open_store, location, engine, key, shift_clock):
    store, rng = open_store(location, key=key), random.Random(f"{engine} {key}")
    history, found, sought, count = History(store, rng), 0, 0, 8 if engine == "postgres" else 36
    writes = [history.checkpoint] * 12 + [history.state, history.entry] * 3 + [history.bundle]

    for day in [2] if engine == "postgres" else [2, 4, 6]:
        for _ in range(50):
            rng.choice(writes)()
        shift_clock(days=day)
        for id in history.expiring:
            history.model.pop(("entries", id), None)
        rests = [rest for (kind, _), (_, rest) in history.model.items() if kind == "checkpoints"]
        phrases = phrases_from(rng, history.written, count) + phrases_from(rng, rests, count // 4)
        phrases += history.edits[-count // 4 :] + FIELD_NAMES
        found += assert_search_equals_model(store, history.model, phrases)
        sought += len(phrases)

    assert 0.4 * sought < found < 0.9 * sought  # Some phrases were only in what is gone.


def test_a_phrase_across_two_blocks_or_two_deltas_is_found(store):
    text = "".join(f"{number:07} " for number in range(17_000))
    store.checkpoints.put("blocks", [text])
    store.entries.put("blocks", text)
    store.sessions.save("blocks", {"text": text})
    store.checkpoints.put("deltas", [f"{text[:300]}the old ending{text[300:600]}"])
    store.checkpoints.put("deltas", [f"{text[:300]}the new ending{text[300:600]}"])

    for start in range(2**17 - 60, 2**17 + 20, 10):  # A block holds 128 KiB.
        assert len(places(store, text[start : start + 24])) == 3
    assert places(store, f"{text[290:300]}the new ending") == [("checkpoints", "deltas", 0)]
    assert places(store, "old") == []


def test_each_value_of_the_newest_checkpoint_is_searched(open_store):
    store = open_store(":memory:")
    store.checkpoints.put("run", [], data="a" * 900, summary="b" * 900, metadata={"k": "c" * 900})

    for text in "aaa", "bbb", "ccc":
        assert places(store, text) == [("checkpoints", "run", None)]


def test_a_name_inside_a_string_of_json_is_text(open_store):
    store = open_store(":memory:")
    store.checkpoints.put("run", [{"city": "Tromsø"}, json.dumps({"city": "Tromsø"})])

    assert [match.excerpt for match in store.search("Tromsø")] == ["Tromsø"] * 2
    assert [match.excerpt for match in store.search("city")] == ['{"city": "Troms\\u00f8"}']


def test_no_match_joins_two_strings_or_lies_in_a_key_or_in_bytes(open_store):
    store = open_store(":memory:")
    store.checkpoints.put("run", [["ab", "cd"], {"secret": b"bytes", "n": 12345}])

    for text in "abcd", "bc", "secret", "bytes", "12345", "run":
        assert places(store, text) == places(store, text, ignore_case=True) == []


@pytest.mark.parametrize(
    ("stored", "sought"),
    [
        ("Straße", "STRASSE"),
        ("STRASSE", "straße"),
        ("GROẞ", "gross"),
        ("İzmir", "i\u0307z"),
        ("ΟΔΟΣ", "οδος"),
        ("οδος", "ΟΔΟΣ"),
        ("5 \u212a", "5 k"),
        ("5 k", "5 \u212a"),
        ("oﬃce", "OFFICE"),
        ("\U00010400", "\U00010428"),
        ("A\ud800", "a\ud800"),
    ],
)
def test_ignore_case_compares_casefolded_text(open_store, stored, sought):
    store = open_store(":memory:")
    text = "ß" * 70 + f"<{stored}>" + "ﬃ" * 70
    store.entries.put("escaped", json.dumps([json.dumps([text])]))
    store.entries.put("literal", text)

    matches = list(store.search(sought, ignore_case=True))

    assert [match.id for match in matches] == ["escaped", "literal"]
    assert matches[0].excerpt == matches[1].excerpt
    assert matches[1].excerpt.startswith("ß" * 59 + f"<{stored}>" + "ﬃ" * 56)
    assert places(store, sought) == []


class Colour(enum.Enum):
    TEAL = 1


@dataclasses.dataclass
class Note:
    body: object


class Reply(pydantic.BaseModel, extra="allow"):
    wording: str


def test_objects_are_searched_alike_with_their_classes_or_without(open_store, shared_location):
    writer = open_store(shared_location, types=[Colour, Note, Reply])
    holders = [Note, lambda text: Reply(wording=text), lambda text: Reply(wording="", more=text)]
    holders += [lambda text: (1, {text}), lambda text: deque([OrderedDict(key=text)])]
    holders += [lambda text: lmstore.SessionState.with_data({"key": text})]
    others = [Colour.TEAL, PurePosixPath("needle")]
    writer.checkpoints.put("run", [hold("a needle") for hold in holders] + others)

    for store in writer, open_store(shared_location):
        assert [match.index for match in store.search("needle")] == [0, 1, 2, 3, 4, 5]
        assert [match.index for match in store.search("TEAL")] == [6]
        for name in "Note", "body", "wording", "more", "dataclass", "model":
            assert places(store, name) == []
    assert writer.checkpoints.get("run").messages[0] == Note("a needle")


def test_kind_prefix_and_limit_narrow_it(store):
    store.checkpoints.put("a/1", ["x x", "y", "x"], data="x", summary="x")
    store.checkpoints.put("b/1", ["x"])
    store.sessions.save("a/1", {"key": "x"})
    store.entries.put("a/2", "x")
    everything = [("checkpoints", "a/1", index) for index in (0, 2, None)]
    everything += ("checkpoints", "b/1", 0), ("sessions", "a/1", None), ("entries", "a/2", None)

    async def awaited(**options):
        return [match async for match in store.aio.search("x", **options)]

    for limit in None, *range(8):
        assert places(store, "x", limit=limit) == everything[:limit]
    assert places(store, "x", prefix="a/") == everything[:3] + everything[4:]
    assert places(store, "x", kind="sessions") == everything[4:5]
    assert places(store, "x", prefix="\0/" + "é" * 199) == []
    assert asyncio.run(awaited(prefix="a", limit=4)) == [*store.search("x", prefix="a", limit=4)]


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("", {}, "empty"),
        (b"x", {}, "text must be a str, not bytes"),
        ("x", {"kind": "threads"}, "one of checkpoints, sessions"),
        ("x", {"kind": ["entries"]}, "one of checkpoints, sessions"),
        ("x", {"prefix": None}, "prefix must be a str"),
        ("x", {"ignore_case": "no"}, "True or False"),
        ("x", {"limit": -1}, "limit must be an int of at least 0"),
    ],
)
def test_a_bad_argument_is_refused_at_the_call(open_store, text, options, cause):
    with pytest.raises((lmstore.InvalidArgumentError, lmstore.InvalidIdError), match=cause):
        open_store(":memory:").search(text, **options)


def test_a_closed_store_refuses_a_search_and_ends_one(store):
    store.entries.extend(["x", "x"])
    matches = store.search("x")
    next(matches)
    store.close()

    for call in lambda: store.search("x"), lambda: next(matches):
        with pytest.raises(lmstore.ClosedError):
            call()


def test_an_excerpt_of_a_huge_message_is_short(open_store):
    store = open_store(":memory:")
    store.checkpoints.put("run", ["ß" * 3_000_000 + "Needle" + "y" * 3_000_000])

    for text, ignore_case in ("Needle", False), ("NEEDLE", True):
        (match,) = store.search(text, ignore_case=ignore_case)
        assert match.excerpt == "ß" * 60 + "Needle" + "y" * 60


def test_it_reads_as_it_goes_and_sees_writes_between_matches(open_store, location, durability):
    store = open_store(location, durability=durability)
    with store.batch() as batch:
        for number in range(300):
            batch.entries.put(f"{number:03}", "x" if number % 100 < 3 else "y")
    matches = store.search("x")
    store.entries.put("000", "x, later")

    assert next(matches).excerpt == "x, later"
    store.entries.delete("001")
    store.entries.put("002", "y")
    store.entries.put("999", "x")
    assert [match.id for match in matches] == ["100", "101", "102", "200", "201", "202", "999"]


def test_a_session_is_found_while_it_is_rewritten_and_pruned(open_store, directory):
    store = open_store(directory)
    messages, is_done = ["a needle", *map(str, range(3000))], threading.Event()
    store.checkpoints.put("kept", messages)

    def write():
        while not is_done.is_set():
            store.checkpoints.put("kept", messages)
            store.checkpoints.prune("kept", keep_last=1)
            store.checkpoints.put("gone", messages[:9])
            store.checkpoints.delete_session("gone")

    (writer := threading.Thread(target=write)).start()
    try:
        found = [places(store, "needle")[-1:] for _ in range(15)]
    finally:
        is_done.set()
        writer.join()
    assert found == [[("checkpoints", "kept", 0)]] * 15

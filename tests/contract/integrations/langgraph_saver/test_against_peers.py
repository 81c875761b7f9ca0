"""Random calls give what LangGraph's own savers give."""

import random
import sqlite3
from contextlib import closing

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.base import WRITES_IDX_MAP
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver

from lmstore.integrations.langgraph import LMStoreSaver
from tests.support.graphs import encrypting, ids_in, noise, put, thread
from tests.support.sameness import assert_same
from tests.support.versions import HAS_DELTAS, HAS_TRANSCRIPTS, has, needs_transcripts

if HAS_DELTAS:
    from langgraph.checkpoint.serde.types import _DeltaSnapshot
if HAS_TRANSCRIPTS:
    from langgraph.checkpoint.base import TranscriptConflictError
    from langgraph.checkpoint.serde.types import _TranscriptEntry, _TranscriptRef, _TranscriptWrite

THREADS = ["a", "ab", "é/\x1a" * 200]
NAMESPACES = ["", "", "child", "node:1f0c2b1e-0000-4000-8000-000000000000|inner"]
CHANNELS = ["messages", "notes", "count"]
FILTERS = [None, None, {"source": "loop"}, {"step": 1, "source": "input"}, {"absent": None}]
# Older peers differ in the order of pending writes, and in where a delta channel's history starts.
PEERS_AGREE = has("langgraph-checkpoint", "4.4")


@pytest.fixture
def sqlite():
    with closing(sqlite3.connect(":memory:")) as connection:
        yield SqliteSaver(connection)


class Calls:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.messages = []
        self.version = 0
        self.stored = set()

    def id(self):
        return f"{self.random.randrange(12):02}"

    def place(self, **more):
        pick = self.random.choice
        return {"thread_id": pick(THREADS), "checkpoint_ns": pick(NAMESPACES), **more}

    def value(self):
        rng, messages = self.random, self.messages
        match rng.randrange(5):
            case 0 if messages:
                rng.choice(messages).content += "!"
            case 1 if len(messages) > 8:
                del messages[rng.randrange(len(messages))]
            case _:
                kind = rng.choice([AIMessage, HumanMessage])
                messages.insert(rng.choice([0, 99, 99]), kind(noise(rng.random(), 200)))
        del messages[:-14]
        wrapped = [messages, messages, {"inner": messages, "n": 1}]
        wrapped += [_DeltaSnapshot(messages)] if HAS_DELTAS else []
        return rng.choice(
            [*wrapped, None, 1, 1.0, True, b"x", (1, 2), {2: "b"}, [], noise(1, 2000)]
        )

    def put(self):
        rng, checkpoint_id = self.random, self.id()
        self.version += 1
        versions = dict.fromkeys(rng.sample(CHANNELS, rng.randrange(4)), self.version)
        checkpoint = {
            "v": 4,
            "id": checkpoint_id,
            "ts": "2026-01-01T00:00:00+00:00",
            "channel_values": {name: self.value() for name in versions if rng.random() < 0.7},
            "channel_versions": versions,
            "versions_seen": {"node": versions},
        }
        earlier = [f"{number:02}" for number in range(int(checkpoint_id))]
        place = self.place(checkpoint_id=rng.choice([None, *earlier[-3:]]), user="ada")
        metadata = {"source": rng.choice(["loop", "input"]), "step": rng.randrange(3)}
        where = place["thread_id"], place["checkpoint_ns"]
        # We alone refuse a delta channel whose parent is missing.
        if rng.random() < 0.7 * HAS_DELTAS and (*where, place["checkpoint_id"]) in self.stored:
            metadata["counters_since_delta_snapshot"] = {"messages": [1, 1]}
        self.stored.add((*where, checkpoint_id))
        return lambda saver: saver.put({"configurable": place}, checkpoint, metadata, versions)

    def put_writes(self):
        rng, config = self.random, {"configurable": self.place(checkpoint_id=self.id())}
        # The two peers disagree on a batch that mixes both kinds.
        channels = rng.choice([CHANNELS, CHANNELS, list(WRITES_IDX_MAP)])
        writes = [(rng.choice(channels), self.value()) for _ in range(rng.randrange(4))]
        task_id, path = rng.choice("xyz"), rng.choice(["", "~a", "~b"])
        return lambda saver: saver.put_writes(config, writes, task_id, path)

    def get_tuple(self):
        config = {"configurable": self.place(checkpoint_id=self.random.choice([None, self.id()]))}
        return lambda saver: comparable(saver.get_tuple(config))

    def list(self):
        rng, place = self.random, self.place(checkpoint_id=self.random.choice([None] * 5 + ["03"]))
        options = {"filter": rng.choice(FILTERS), "limit": rng.choice([None, 0, 2])}
        options["before"] = rng.choice([None, {"configurable": {"checkpoint_id": self.id()}}])
        config = {"configurable": place}
        return lambda saver: [comparable(found) for found in saver.list(config, **options)]

    def list_widely(self):
        config = self.random.choice([None, thread(self.random.choice(THREADS))])
        wanted = self.random.choice(FILTERS[2:])
        # Equal ids in different namespaces come in no set order.
        return lambda saver: sorted(
            repr(found.config) for found in saver.list(config, filter=wanted)
        )

    def history(self):
        config = {"configurable": self.place(checkpoint_id=self.random.choice([None, self.id()]))}
        channels = self.random.sample(CHANNELS, self.random.randrange(3))
        return lambda saver: saver.get_delta_channel_history(config=config, channels=channels)

    def delete_thread(self):
        thread_id = self.random.choice(THREADS)
        self.stored = {place for place in self.stored if place[0] != thread_id}
        return lambda saver: saver.delete_thread(thread_id)

    def next(self):
        calls = [self.put, self.put_writes, self.get_tuple, self.list, self.list_widely]
        calls += [self.history, self.delete_thread]
        return self.random.choices(calls, [60, 60, 20, 10, 3, 20 * PEERS_AGREE, 1])[0]()


def comparable(found):
    if found and not PEERS_AGREE:
        found.pending_writes.sort(key=repr)
    return found and (*found._replace(checkpoint=sorted(found.checkpoint.items())),)


@pytest.mark.parametrize("seed", range(3))
def test_random_calls_give_what_both_peers_give(store, sqlite, seed):
    saver = LMStoreSaver(store, serde=encrypting() if seed == 2 else None)
    calls, memory = Calls(seed), InMemorySaver()
    for _ in range(500):
        call = calls.next()
        ours = call(saver)
        assert_same(ours, call(memory))
        assert ours == call(sqlite)
    assert len(ids_in(saver)) > 20
    assert ids_in(saver) == ids_in(sqlite)


def test_a_mixed_batch_of_writes_is_decided_write_by_write_as_in_memory(saver):
    def outcome(saver):
        config = put(saver, "1")
        for value in "first", "second":
            saver.put_writes(config, [("notes", value), ("__resume__", value)], "task")
        return saver.get_tuple(config).pending_writes

    expected = [("task", "__resume__", "second"), ("task", "notes", "first")]
    assert outcome(saver) == sorted(outcome(InMemorySaver())) == expected


def test_listing_is_in_one_order_and_filters_by_dotted_path_as_in_sqlite(saver, sqlite):
    for each in saver, sqlite:
        for number in range(30):
            where = {"ns": NAMESPACES[number % 4], "thread_id": THREADS[number % 3]}
            put(each, f"{number:02}", **where, user={"plan": number % 2})
    for config in None, thread("a"):
        for options in {}, {"limit": 7}, {"limit": -1}, {"filter": {"user.plan": 1}, "limit": 3}:
            assert ids_in(saver, config, **options) == ids_in(sqlite, config, **options) != []


def test_a_value_with_no_new_version_is_saved_as_in_sqlite(saver, sqlite):
    for each in saver, sqlite:
        config = put(each, "1", {"notes": ["old"]})
        checkpoint = {**each.get(config), "id": "2", "channel_values": {"notes": ["edited"]}}
        assert each.get(each.put(config, checkpoint, {}, {})) == checkpoint


def outcome_of(call, saver):
    try:
        return call(saver)
    except TranscriptConflictError:
        return "conflict"
    except ValueError:
        return "refused"


@needs_transcripts
@pytest.mark.parametrize("seed", range(2))
def test_random_transcript_writes_are_stored_or_refused_as_in_memory(saver, seed):
    rng, memory = random.Random(seed), InMemorySaver()
    pointers, calls, outcomes = {None: None}, [], set()

    def sometimes(right, *wrong):
        return rng.choice(wrong) if rng.random() < 0.07 else right

    for number in range(150):
        checkpoint_id, parent = f"{number:03}", rng.choice(list(pointers)[-6:])
        held = pointers[parent]
        if held and rng.random() < 0.7:
            name, base, fork = *held, (None, None)
        else:
            base = rng.randint(0, held.head) if held else 0
            name, fork = f"t{number}", (held.transcript_id, base) if held else (None, None)
        name, base = sometimes(name, "t0", "other"), sometimes(base, base + 1, 0)
        fork = sometimes(fork, ("t0", 1), ("t0", None), (None, None))
        head = base + rng.randrange(3)
        entries = [
            _TranscriptEntry(seq, sometimes(f"m{number}-{seq}", "", "m"), noise(number + seq, 200))
            for seq in range(base + 1, sometimes(head, head + 1) + 1)
        ]
        write = _TranscriptWrite(name, base, head, entries, *fork)
        write = sometimes(write, rng.choice(list(pointers.values())) or write)
        versions = {"messages": checkpoint_id}
        is_new = rng.random() < 0.9
        checkpoint = {"id": checkpoint_id, "channel_values": {"messages": write}}
        checkpoint["channel_versions"] = versions
        arguments = thread(checkpoint_ns="", checkpoint_id=parent), checkpoint, {}
        calls.append(lambda s, a=arguments, v=versions if is_new else {}: s.put(*a, v))

        outcome = outcome_of(calls[-1], saver)
        assert outcome == outcome_of(calls[-1], memory)
        outcomes.add(outcome if isinstance(outcome, str) else "stored")
        if isinstance(outcome, str):
            assert saver.get_tuple(thread(checkpoint_id=checkpoint_id)) is None
            calls.pop()
        elif is_new:
            pointers[checkpoint_id] = _TranscriptRef(
                *saver.get(outcome)["channel_values"]["messages"]
            )
            replay = rng.choice(calls)
            assert not isinstance(outcome_of(replay, saver), str)
        if ref := rng.choice(list(pointers.values())):
            ref = sometimes(ref, ref._replace(head=ref.head // 2), ref._replace(head=999))
            read = lambda s, ref=ref: s.get_transcript(config=thread(), ref=ref)  # noqa: E731
            assert outcome_of(read, saver) == outcome_of(read, memory)
    assert outcomes == {"stored", "conflict", "refused"}


@needs_transcripts
def test_a_replay_that_changes_a_transcript_is_refused(saver):
    def write(message_id, head=1):
        entries = [_TranscriptEntry(seq + 1, message_id, "text") for seq in range(head)]
        return {"messages": _TranscriptWrite("t", 0, head, entries)}

    put(saver, "1", write("first"))
    with pytest.raises(TranscriptConflictError, match="replay changes an entry"):
        put(saver, "1", write("another"))
    with pytest.raises(ValueError, match="replay changes the pointer"):
        put(saver, "1", write("first", 2))
